#include "host/plan/costs.hpp"

#include <cmath>

#include "host/base/error.hpp"
#include "host/plan/program.hpp"

namespace convolt {

Costs::Costs(const PlanOptions& options) : device_(device_of(options)), family_(options.family) {}

double Costs::of_layer(const Node& conv, const Shape& x, const Shape& w) {
  const Operation operation{std::get<op::Conv>(conv.op), x, w, conv.shape, conv.multiplied_as, nhwc, nhwc};
  const auto [known, is_new] = layers_.try_emplace(to_string(operation), INFINITY);
  if (!is_new) return known->second;
  try {
    const std::vector<Ranked> ranked = ranked_candidates(operation, {.family = family_, .device = device_});
    if (!ranked.empty()) known->second = ranked.front().cost;
  } catch (const InputError&) {
    // Lowering names the layer and the cause, if this form of it is the one that stays.
    return INFINITY;
  }
  return known->second;
}

double Costs::of_pass(double bytes) const { return estimate_pass(device_, bytes); }

}  // namespace convolt
