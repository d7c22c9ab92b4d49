#pragma once

#include "cuda/core/space.hpp"
#include "cuda/core/vector.cuh"

namespace convolt {

/// An element of an index space.
template <const SpaceConfig& space>
struct Position {
  using Index = IndexType<space.wide>;

  Index at[max_rank] = {};

  /// Moves axes `first` to `end - 1` to the start of their `number`th vector.
  template <int first, int end>
  __forceinline__ void seek(Index number, const SpaceSizes& sizes) {
#pragma unroll
    for (int axis = end - 1; axis >= first; --axis) {
      at[axis] = (axis == first ? number : divmod(number, sizes[axis])) *
                 (axis == space.vector_axis ? space.vector : 1);
    }
  }

  template <const SpaceTensor& tensor>
  __forceinline__ Offset byte_offset(const SpaceStrides& strides) const {
    Index offset = 0;
#pragma unroll
    for (int axis = 0; axis < space.rank; ++axis) {
      if ((tensor.axes >> axis & 1) != 0) offset += at[axis] * static_cast<Index>(strides[axis]);
    }
    return Offset{offset} * bytes_of(tensor.type);
  }

  /// Whether it is the first of the positions that share its element of `tensor`.
  template <const SpaceTensor& tensor>
  __forceinline__ bool is_first_for() const {
    bool first = true;
#pragma unroll
    for (int axis = 0; axis < space.rank; ++axis) first &= (tensor.axes >> axis & 1) != 0 || at[axis] == 0;
    return first;
  }

  template <const SpaceTensor& tensor, int count = space.vector>
  __forceinline__ Floats<count> load(const char* base, const SpaceStrides& strides) const {
    return load_floats<tensor.type, count, tensor.vector>(base + byte_offset<tensor>(strides),
                                                          step<tensor>(strides));
  }

  template <const SpaceTensor& tensor, int count>
  __forceinline__ void store(char* base, const SpaceStrides& strides, const Floats<count>& values) const {
    store_floats<tensor.type, tensor.vector>(base + byte_offset<tensor>(strides), step<tensor>(strides),
                                             values);
  }

 private:
  template <const SpaceTensor& tensor>
  __forceinline__ static Index step(const SpaceStrides& strides) {
    return tensor.vector > 1 ? 1 : static_cast<Index>(strides[space.vector_axis]);
  }
};

}  // namespace convolt
