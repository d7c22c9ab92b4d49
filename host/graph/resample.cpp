#include "host/graph/resample.hpp"

namespace convolt {

Tap source_tap(const AxisMap& map, std::int64_t output_index, std::int64_t source_length) {
  const bool listed = !map.indices.empty();
  const std::int64_t position = map.scale * output_index + map.shift;
  const std::int64_t below = listed                      ? map.indices.at(output_index)
                             : map.in_float32.scale != 0 ? map.in_float32.of(output_index)
                                                         : floor_div(position, map.divisor);
  const std::int64_t remainder = map.linear && !listed ? position - below * map.divisor : 0;
  const std::int64_t low = bring_inside(below, source_length, map.border);
  const std::int64_t high = bring_inside(below + 1, source_length, map.border);
  if (remainder == 0 || low < 0 || high < 0 || low == high) return {low, low, 0};
  return {low, high, static_cast<double>(remainder) / static_cast<double>(map.divisor)};
}

}  // namespace convolt
