#pragma once

#include "cuda/core/resample.hpp"
#include "cuda/core/space.hpp"

namespace convolt {

/// How an axis of the output finds its elements in the source.
CONVOLT_ENUM(AxisKind, same,
             shifted,  ///< Padding: index `i` reads `i + first`.
             nearest,  ///< It reads `(scale * i + remainder) / divisor + first`.
             rounded,  ///< It reads `in_float32.of(i)`.
             linear,   ///< It blends the nearest element with the next, by what the division leaves.
             listed)   ///< It reads the index at `i + first` of the table in `Pointers::w`.

struct SampledAxis {
  AxisKind kind;
  AxisBorder border;
  CONVOLT_FIELDS(kind, border)
};

struct ResampleConfig {
  SpaceConfig space;
  SpaceTensor x;
  SpaceTensor y;
  SampledAxis axes[max_rank];
  int repeats;  ///< Vectors that a thread takes along an axis that is not resampled. They share their taps.
  CONVOLT_FIELDS(space, x, y, axes, repeats)

  static constexpr int threads() { return 256; }
  static constexpr int shared_bytes() { return 0; }
};

struct ResampleArgs {
  /// No term of the division is negative.
  struct Axis {
    Offset length;  ///< In the source.
    Offset first;
    Offset scale;
    Offset remainder;
    FastDivisor divisor;
    FloatPosition in_float32;
    float reciprocal;  ///< Of the divisor.
  };

  SpaceSizes sizes;
  Offset vectors;
  SpaceStrides x;
  SpaceStrides y;
  Offset x_repeat;  ///< Elements from one of a thread's vectors to the next.
  Offset y_repeat;
  Axis axes[max_rank];
  float fill;
};

}  // namespace convolt
