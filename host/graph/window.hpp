// The one description of a sliding window, for convolution and pooling alike.
#pragma once

#include <array>
#include <cstdint>

#include "convolt/types.hpp"

namespace convolt {

/// One axis of a window. `Int` is a number, or a formula while sizes are unknown.
///
/// Tap `t` of output `o` reads input `o * stride + t * dilation - pad_begin`. In a transposed
/// convolution input and output change places, and output padding makes `pad_end` smaller, even negative.
template <class Int>
struct BasicAxis {
  Int kernel = 1;
  Int stride = 1;
  Int dilation = 1;
  Int pad_begin = 0;
  Int pad_end = 0;

  Int extent() const { return dilation * (kernel - 1) + 1; }
  bool operator==(const BasicAxis&) const = default;
};

using Axis = BasicAxis<std::int64_t>;

/// Depth, height and width. Tensors with fewer spatial axes have unit axes in front.
using Window = std::array<Axis, 3>;
using Extents = std::array<std::int64_t, 3>;

/// The depth, height and width of a shape [batch, channels, spatial...].
inline Extents spatial_extents(const Shape& shape) {
  Extents extents{1, 1, 1};
  for (std::size_t axis = 2; axis < shape.size(); ++axis) extents.at(axis + 3 - shape.size()) = shape[axis];
  return extents;
}

}  // namespace convolt
