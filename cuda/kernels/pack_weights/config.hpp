#pragma once

#include "cuda/core/weight_layout.hpp"

namespace convolt {

/// Sizes are all left to run time, so that a whole network packs with one kernel.
struct PackConfig {
  Storage from;
  Storage to;
  bool wide;
  Math math;
  CONVOLT_FIELDS(from, to, wide, math)

  static constexpr int threads() { return 256; }
  static constexpr int shared_bytes() { return 0; }
};

struct PackArgs {
  struct Mode {
    FastDivisor size;
    WeightAxis axis;
    int step;
    int channel_step;
  };

  Offset count;
  Offset mode_count;
  Mode modes[max_modes];  ///< The fastest first.
  FastDivisor flat[3];    ///< What `flat` counts through before depth: channels, width, height.
  Offset line_start;
  Offset start[weight_axes];
  Offset sizes[weight_axes];
  Offset strides[weight_axes];
};

}  // namespace convolt
