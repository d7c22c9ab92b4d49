#include "host/plan/costs.hpp"

#include <cmath>

#include "host/base/error.hpp"
#include "host/plan/program.hpp"

namespace convolt {

Costs::Costs(const PlanOptions& options, const Precedents* precedents)
    : device_(device_of(options)), family_(options.family), precedents_(precedents) {}

bool Costs::decide(const std::string& question, const std::function<bool()>& is_cheaper) {
  const std::string key = numbered(question);
  if (!precedents_) return (answers_[key] = is_cheaper() ? 1 : 0) != 0;
  return std::ranges::all_of(*precedents_, [&](const Answers& twin) { return twin.contains(key); }) &&
         precedents_->front().at(key) != 0;
}

bool Costs::is_fixed(const std::string& question, std::int64_t size) {
  const std::string key = numbered(question);
  answers_[key] = size;
  return !precedents_ || std::ranges::all_of(*precedents_, [&](const Answers& twin) {
    return twin.contains(key) && twin.at(key) == size;
  });
}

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
