// The index space of the generic kernels, whose tensors may have any strides.
#pragma once

#include "cuda/core/launch.hpp"

namespace convolt {

/// After merging the axes that can be merged.
constexpr int max_rank = 8;

struct SpaceConfig {
  int rank;
  int vector_axis;  ///< A thread takes `vector` elements along it, and its size counts such vectors.
  int vector;
  bool wide;
  CONVOLT_FIELDS(rank, vector_axis, vector, wide)
};

struct SpaceTensor {
  Storage type;
  int axes;    ///< A bit for each axis whose stride is not zero.
  int vector;  ///< The width of an access along the vector axis, as for load_floats.
  CONVOLT_FIELDS(type, axes, vector)
};

using SpaceSizes = FastDivisor[max_rank];
using SpaceStrides = Offset[max_rank];

}  // namespace convolt
