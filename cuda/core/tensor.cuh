// A layer's tensors in global memory, in either layout.
#pragma once

#include "cuda/core/layer.hpp"
#include "cuda/core/vector.cuh"

namespace convolt {

/// The axis that a vector of elements follows.
enum class Along { channels, pixels };

constexpr Along contiguous_axis(TensorConfig tensor) {
  return tensor.channels_last() ? Along::channels : Along::pixels;
}

template <class Index>
struct Coord {
  Index sample;
  Index channel;
  Index pixel;
};

template <const TensorConfig& config, class Index>
class TensorView {
 public:
  static constexpr int element_bytes = bytes_of(config.type);

  __forceinline__ TensorView(const char* base, const Strides& strides) : base_(base), strides_(strides) {}

  __forceinline__ Index batch_stride() const { return pick(config.strides.batch, strides_.batch); }
  __forceinline__ Index channel_stride() const { return pick(config.strides.channel, strides_.channel); }
  __forceinline__ Index pixel_stride() const { return pick(config.strides.pixel, strides_.pixel); }

  __forceinline__ Index offset(const Coord<Index>& coord) const {
    return coord.sample * batch_stride() + coord.channel * channel_stride() + coord.pixel * pixel_stride();
  }
  __forceinline__ const char* at(Index offset) const { return base_ + Offset{offset} * element_bytes; }

  /// A vector must start at a multiple of `count` along its axis.
  template <Along along, int count>
  __forceinline__ Floats<count> load(Index offset) const {
    return load_floats<config.type, count, vector(along)>(at(offset), step(along));
  }

  template <Along along, int count>
  __forceinline__ void store(Index offset, const Floats<count>& values) const {
    store_floats<config.type, vector(along)>(const_cast<char*>(at(offset)), step(along), values);
  }

 private:
  __forceinline__ static Index pick(Offset fixed, Offset given) {
    return static_cast<Index>(fixed == at_run_time ? given : fixed);
  }
  __forceinline__ Index step(Along along) const {
    return along == Along::channels ? channel_stride() : pixel_stride();
  }
  static constexpr int vector(Along along) {
    const Offset stride = along == Along::channels ? config.strides.channel : config.strides.pixel;
    return stride == 0 ? 0 : stride == 1 ? config.vector : 1;
  }

  const char* base_;
  const Strides& strides_;
};

/// A position on the three spatial axes. Those that a layer does not use hold zero.
template <class Index>
struct Point {
  Index at[3];
};

/// A sample, and a position in it.
template <class Index>
struct Corner {
  Index sample;
  Point<Index> point;
};

/// Takes a point off the low end of `rest`, which counts through a grid of `sizes` in row-major order.
template <int rank, class Index, class Size>
__forceinline__ Point<Index> divmod_point(Index& rest, const Size (&sizes)[3]) {
  Point<Index> point{};
#pragma unroll
  for (int axis = 2; axis >= 3 - rank; --axis) point.at[axis] = divmod(rest, sizes[axis]);
  return point;
}

template <int rank, class Index>
__forceinline__ bool is_inside(const Point<Index>& point, const FastDivisor (&sizes)[3]) {
  bool inside = true;
  repeat<3, 3 - rank>([&](int axis) { inside &= within(point.at[axis], sizes[axis].value); });
  return inside;
}

template <int rank, class Index>
__forceinline__ Index pixel_of(const Point<Index>& point, const FastDivisor (&sizes)[3]) {
  Index pixel = 0;
#pragma unroll
  for (int axis = 3 - rank; axis < 3; ++axis)
    pixel = pixel * static_cast<Index>(sizes[axis].value) + point.at[axis];
  return pixel;
}

}  // namespace convolt
