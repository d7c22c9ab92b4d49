#pragma once

#include "cuda/core/layer.hpp"
#include "cuda/core/packing.hpp"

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
  struct Place {
    FastDivisor size;
    FilterAxis axis;
    int step;
    int channel_step;
  };

  Offset count;
  Offset digit_count;
  Place digits[max_digits];  ///< The fastest first.
  FastDivisor flat[3];       ///< What `flat` counts through before depth: channels, width, height.
  Offset line_start;
  Offset start[filter_axes];
  Offset sizes[filter_axes];
  Offset strides[filter_axes];
};

}  // namespace convolt
