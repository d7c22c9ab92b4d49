#pragma once

#include "cuda/core/launch.hpp"

namespace convolt {

/// What a pool does beyond its LayerConfig.
struct PoolRule {
  bool average;
  bool counts_padding;
  bool adaptive;
  int pad_end[3];  ///< Past this, taps are the overhang of ceil_mode, which never counts.
  int divisor;     ///< If not zero, in place of the count.
  CONVOLT_FIELDS(average, counts_padding, adaptive, pad_end, divisor)

  /// A word of elements that change no result: zeros, or for a maximum minus infinity.
  constexpr unsigned padding_word(Storage type) const {
    return average ? 0 : type == Storage::f32 ? 0xff800000 : type == Storage::f16 ? 0xfc00fc00 : 0xff80ff80;
  }
};

}  // namespace convolt
