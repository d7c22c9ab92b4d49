// The sizes of what cuda/core/epilogue_tile.cuh keeps in shared memory, and how it pools.
#pragma once

#include "cuda/core/arithmetic.hpp"
#include "cuda/core/fields.hpp"

namespace convolt {

/// Floats in a line of the tile, which follows the output's contiguous axis.
constexpr int swizzled_pitch(int length) {
  return length <= 16 ? next_power_of_two(length) : round_up(length, 32);
}

constexpr int epilogue_tile_bytes(bool channels_last, int m, int n) {
  return 4 * (channels_last ? m * swizzled_pitch(n) : n * swizzled_pitch(m));
}

/// Of a channels-first tile that is padded rather than swizzled. Four pairs of lines cover every bank.
constexpr int padded_pitch(int m) { return round_up(m + 12, 16) - 12; }

/// A pool with windows that tile a convolution's output, applied before that output is stored.
struct FusedPool {
  int window[3];
  bool average;
  CONVOLT_FIELDS(window, average)

  constexpr int size() const { return window[0] * window[1] * window[2]; }
};

constexpr FusedPool no_pool{{1, 1, 1}, false};

}  // namespace convolt
