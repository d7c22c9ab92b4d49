#pragma once

#include "cuda/core/interpolation.hpp"
#include "cuda/core/space.hpp"

namespace convolt {

/// The coordinates are the same along a vector, so a thread finds its taps once.
struct GatherConfig {
  SpaceConfig space;
  SpaceTensor x;
  SpaceTensor y;
  Interpolation mode;
  GatherBorder border;
  int count;
  int axes[max_gathered_axes];
  SpaceTensor coordinates[max_gathered_axes];  ///< They arrive in `Pointers::operands`.
  CONVOLT_FIELDS(space, x, y, mode, border, count, axes, coordinates)

  static constexpr int threads() { return 256; }
  static constexpr int shared_bytes() { return 0; }
};

struct GatherArgs {
  struct Axis {
    SpaceStrides coordinates;
    float scale;
    float shift;
    Offset length;  ///< In the source.
  };

  SpaceSizes sizes;
  Offset vectors;
  SpaceStrides x;
  SpaceStrides y;
  Axis axes[max_gathered_axes];
  float cubic_a;
  float outside;
};

}  // namespace convolt
