// What lies outside a padded or resized axis.
#pragma once

#include "cuda/common/arithmetic.hpp"

namespace convolt {

enum class AxisBorder { fill, edge, reflect, wrap };

/// The element that stands at `index` of an axis, which may lie outside it. -1 is the fill value.
template <class Index>
constexpr Index bring_inside(Index index, Index length, AxisBorder border) {
  if (index >= 0 && index < length) return index;
  if (border == AxisBorder::fill || length == 0) return -1;
  if (border == AxisBorder::edge || length == 1) return index < 0 ? 0 : length - 1;
  const Index period = border == AxisBorder::wrap ? length : 2 * (length - 1);
  const Index phase = index % period + (index % period < 0 ? period : 0);
  return phase < length ? phase : period - phase;
}

}  // namespace convolt
