// The rules of a padded or resized axis that the reference and the kernel share.
#pragma once

#include "cuda/core/arithmetic.hpp"
#include "cuda/core/fields.hpp"

namespace convolt {

CONVOLT_ENUM(AxisBorder, fill, edge, reflect, wrap)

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

/// A nearest element as PyTorch finds it: in float32, which now and then lands beside the exact one.
struct FloatPosition {
  float scale = 0;  ///< Zero where positions are exact.
  float centre = 0;

  constexpr bool operator==(const FloatPosition&) const = default;

  template <class Index>
  constexpr Index of(Index index) const {
    return static_cast<Index>((static_cast<float>(index) + centre) * scale);
  }
};

}  // namespace convolt
