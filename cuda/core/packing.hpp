// The order in which a family wants its filter, as data, so that one kernel packs for all.
#pragma once

#include "cuda/core/launch.hpp"

namespace convolt {

/// The axes of a filter. `flat` counts through depth, height, width and channel, the last fastest, and `line`
/// through the last two only.
enum class FilterAxis { group, filter, channel, depth, height, width, flat, line };
constexpr int filter_axes = 6;

/// One axis of the packed array. Each step along it moves by `step` along `axis` of the filter.
/// A place that falls outside the filter holds zero.
struct Digit {
  Offset size;
  FilterAxis axis;
  int step = 1;
  int channel_step = 0;  ///< Moved as well. Backwards along with `group`, it lays groups on a diagonal.
};

constexpr int max_digits = 12;

}  // namespace convolt
