#pragma once

#include "cuda/core/team.hpp"
#include "cuda/core/weight_layout.hpp"

namespace convolt {

/// Sizes are all left to run time, so that a whole network packs with one kernel.
struct PackConfig {
  Storage from;
  Storage to;
  bool wide;
  Math math;
  int vector;  ///< Neighbouring input channels that a thread packs.
  CONVOLT_FIELDS(from, to, wide, math, vector)

  static constexpr int threads() { return 256; }
  /// For 3xF16, a block takes a column and finds its range.
  static constexpr Teams team() { return {threads(), threads(), 1}; }
  constexpr int shared_bytes() const { return math == Math::f16x3 ? team().shared_bytes(2) : 0; }
};

struct PackArgs {
  struct Mode {
    FastDivisor size;
    WeightAxis axis;
    int step;
    int channel_step;
  };

  Offset count;    ///< Of one term.
  Offset columns;  ///< For 3xF16.
  Offset mode_count;
  Mode modes[max_modes];  ///< The fastest first.
  FastDivisor flat[3];    ///< What `flat` counts through before depth: channels, width, height.
  Offset line_start;
  Offset start[weight_axes];
  Offset sizes[weight_axes];
  Offset strides[weight_axes];
};

}  // namespace convolt
