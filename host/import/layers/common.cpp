#include "host/import/layers/common.hpp"

#include <algorithm>
#include <numeric>

#include "host/base/error.hpp"

namespace convolt::layers {

Traced dropout(const Call& call, std::string_view name) {
  // A probability may be a variable that the text does not define, as it has no effect on inference.
  if (call.args[name].kind == Syntax::Kind::name) return call.x;
  const double probability = call.args.real(name);
  if (probability < 0 || probability > 1)
    throw input_error("{} must be from 0 to 1, not {}", name, probability);
  return call.x;
}

void refuse_rank(const Call& call, std::string_view layout) {
  throw input_error("expects the axes [{}], but {} gives {} ({})", layout, call.tracer.source_of(call.x),
                    call.x.rank(), to_string(call.x.shape));
}

std::string_view spatial_names(int rank) {
  return rank == 1 ? "length" : rank == 2 ? "height, width" : "depth, height, width";
}

std::optional<Traced> parameter_if(bool wanted, const Call& call, std::string_view name, const Sizes& shape) {
  if (!wanted) return {};
  return call.tracer.parameter(name, shape);
}

AxisMap resize_map(Sampling sampling, std::int64_t numerator, std::int64_t denominator) {
  using enum Sampling;
  const std::int64_t shared = std::gcd(numerator, denominator);
  AxisMap map{.scale = numerator / shared, .divisor = denominator / shared};
  if (map.scale == map.divisor) return map;
  constexpr std::int64_t finest = std::int64_t{1} << 31;
  if (std::max(map.scale, map.divisor) > finest) {
    throw input_error("an axis cannot be resized by {}/{}: both must be at most 2^31", map.divisor,
                      map.scale);
  }
  map.linear = sampling == linear_centre || sampling == linear_start;
  map.border = AxisMap::Border::edge;
  if (sampling == nearest_centre || sampling == linear_centre) {
    // Element i covers [i, i + 1), and a blend is between the elements' centres.
    map.shift = map.scale - (map.linear ? map.divisor : 0);
    map.scale *= 2;
    map.divisor *= 2;
  }
  return map;
}

}  // namespace convolt::layers
