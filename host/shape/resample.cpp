#include "host/shape/resample.hpp"

#include <algorithm>

#include "cuda/common/arithmetic.hpp"

namespace convolt {
namespace {

std::int64_t modulo(std::int64_t a, std::int64_t b) { return a - floor_div(a, b) * b; }

std::int64_t bring_inside(std::int64_t index, std::int64_t length, AxisMap::Border border) {
  using enum AxisMap::Border;
  if (index >= 0 && index < length) return index;
  if (border == fill || length == 0) return -1;
  if (border == wrap) return modulo(index, length);
  if (border == edge || length == 1) return std::clamp<std::int64_t>(index, 0, length - 1);
  const std::int64_t period = 2 * (length - 1);
  const std::int64_t phase = modulo(index, period);
  return std::min(phase, period - phase);
}

}  // namespace

Tap source_tap(const AxisMap& map, std::int64_t output_index, std::int64_t source_length) {
  const bool listed = !map.indices.empty();
  const std::int64_t position = map.scale * output_index + map.shift;
  const std::int64_t below = listed ? map.indices.at(output_index) : floor_div(position, map.divisor);
  const std::int64_t remainder = map.linear && !listed ? modulo(position, map.divisor) : 0;
  const std::int64_t low = bring_inside(below, source_length, map.border);
  const std::int64_t high = bring_inside(below + 1, source_length, map.border);
  if (remainder == 0 || low < 0 || high < 0 || low == high) return {low, low, 0};
  return {low, high, static_cast<double>(remainder) / static_cast<double>(map.divisor)};
}

}  // namespace convolt
