// The index space of the generic kernels, whose tensors may have any strides.
#pragma once

#include "cuda/core/fields.hpp"
#include "cuda/core/launch.hpp"

namespace convolt {

/// After merging the axes that can be merged.
constexpr int max_rank = 8;

struct SpaceConfig {
  int rank;
  int run_axis;  ///< A thread takes `run` elements along it, and its size counts such runs.
  int run;
  bool wide;
  CONVOLT_FIELDS(rank, run_axis, run, wide)
};

struct SpaceTensor {
  Storage type;
  int axes;    ///< A bit for each axis whose stride is not zero.
  int vector;  ///< Along the run axis, as for load_floats.
  CONVOLT_FIELDS(type, axes, vector)
};

using SpaceSizes = FastDivisor[max_rank];
using SpaceStrides = Offset[max_rank];

}  // namespace convolt
