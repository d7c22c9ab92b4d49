// A convolution as an implicit GEMM: M counts output pixels, N output channels, and K taps and input
// channels.
#pragma once

#include "cuda/core/epilogue_tile.hpp"
#include "cuda/core/layer.hpp"

namespace convolt {

/// How the input, which is the A operand, reaches shared memory.
CONVOLT_ENUM(ALoad,
             tma,       ///< Channels-last: one im2col load a stage.
             gather,    ///< Any strides: an element at a time, through registers.
             planes,    ///< Channels-first: cp.async along pixels. The stage has a row for each channel.
             span,      ///< Likewise, in aligned chunks of the planes as they lie, with no padding.
             lines,     ///< Likewise, where each line is whole chunks. Padding arrives as chunks of zeros.
             channels)  ///< Channels-last: cp.async along channels.

struct GemmConfig {
  LayerConfig layer;
  int tile_m;
  int k_per_tap;    ///< The input channels, with any padding.
  bool skips_taps;  ///< Each tile works out which taps reach its outputs, and visits only those.
  /// If above 1, the last axis is cut into so many bands of outputs, which count as phases. A tile then lies
  /// in one band, and may skip taps along that axis too.
  int bands;
  FusedPool pool;

  constexpr int phase_count(int a) const { return layer.phased(a).phases() * (a == 2 ? bands : 1); }
};

struct GemmArgs {
  LayerArgs layer;
  FastDivisor grid[3];  ///< Outputs along each axis, in one phase.
  Offset m;             ///< In one phase.
};

}  // namespace convolt
