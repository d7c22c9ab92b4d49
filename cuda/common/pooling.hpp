#pragma once

#include "cuda/common/fields.hpp"

namespace convolt {

/// What a pool does beyond its LayerConfig.
struct PoolRule {
  bool average;
  bool counts_padding;
  bool adaptive;
  int pad_end[3];  ///< Past this, taps are the overhang of ceil_mode, which never counts.
  int divisor;     ///< If not zero, in place of the count.
  CONVOLT_FIELDS(average, counts_padding, adaptive, pad_end, divisor)
};

}  // namespace convolt
