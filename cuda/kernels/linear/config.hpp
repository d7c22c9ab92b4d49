#pragma once

#include "cuda/core/weight_layout.hpp"

namespace convolt {

struct LinearTile {
  int m;  ///< 8, or a multiple of 16.
  int n;
  int warps;     ///< That split K.
  int prefetch;  ///< K blocks whose loads a warp starts before it waits for the first.
  CONVOLT_FIELDS(m, n, warps, prefetch)
};

/// Each row of A is contiguous in the input, and each output channel's weights are packed in the same order.
struct LinearConfig {
  LayerConfig layer;
  LinearTile tile;
  int load_vector;  ///< Elements in one load of the input.
  bool split_k;     ///< Between the blocks along y, too.
  CONVOLT_FIELDS(layer, tile, load_vector, split_k)

  constexpr int chunk() const { return chunk_elements(layer.x.type); }
  constexpr int gemm_k() const { return layer.taps() * layer.in_channels; }
  constexpr int packed_k() const { return round_up(gemm_k(), chunk()); }
  /// A chunk for each of the four lanes that share a row of a fragment.
  constexpr int block_k() const { return 4 * chunk(); }
  constexpr int iterations() const { return ceil_div(gemm_k(), block_k() * tile.prefetch * tile.warps); }
  constexpr int n_tiles() const { return ceil_div(layer.out_channels, tile.n); }
  constexpr int fragments() const { return ceil_div(tile.m, 16) * tile.n / 8; }

  constexpr WeightLayout weight_layout() const {
    using enum WeightAxis;
    const LayoutMode n{layer.out_channels, out_channel};
    if (layer.x.channels_last())
      return {.modes = {n, {packed_k(), flat}}, .type = layer.x.type, .flat_channels = layer.in_channels};
    const auto taps = [&](int a, WeightAxis axis) { return LayoutMode{layer.axes[a].kernel, axis}; };
    return {{n, {layer.in_channels, in_channel}, taps(0, depth), taps(1, height), taps(2, width)},
            layer.x.type};
  }

  constexpr int threads() const { return tile.warps * warp_size; }
  constexpr int shared_bytes() const { return threads() * fragments() * chunk_bytes; }
};

struct LinearArgs {
  LayerArgs layer;
  FastDivisor pixels;  ///< Of the output.
  Offset m;
};

}  // namespace convolt
