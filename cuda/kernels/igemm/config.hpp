#pragma once

#include "cuda/core/gemm.hpp"
#include "cuda/core/weight_layout.hpp"

namespace convolt {

struct GemmTile {
  int m;
  int n;
  int k_bytes;  ///< Of a K block.
  int warps_m;
  int warps_n;
  int stages;
  CONVOLT_FIELDS(m, n, k_bytes, warps_m, warps_n, stages)

  constexpr int threads() const { return warps_m * warps_n * warp_size; }
  constexpr int stage_bytes() const { return (m + n) * k_bytes; }
};

struct IgemmConfig {
  LayerConfig layer;
  GemmTile tile;
  ALoad a_load;
  bool skips_taps;  ///< As in GemmConfig.
  bool split_k;     ///< Between the blocks along y.
  FusedPool pool;
  CONVOLT_FIELDS(layer, tile, a_load, skips_taps, split_k, pool)

  constexpr int chunk() const { return chunk_elements(layer.x.type); }
  constexpr int block_k() const { return tile.k_bytes / bytes_of(layer.x.type); }
  /// A chunk of weights may straddle taps only if they are visited in the order that they are stored in.
  constexpr int k_per_tap() const { return round_up(layer.in_channels, skips_taps ? chunk() : 1); }
  constexpr int packed_k() const { return round_up(layer.taps() * k_per_tap(), chunk()); }
  constexpr int n_tiles() const { return ceil_div(layer.out_channels, tile.n); }
  constexpr int store_vector() const {
    if (layer.y.channels_last()) return power_of_two_in(layer.out_channels, layer.y.vector);
    return layer.phases() > 1 ? 1 : power_of_two_in(tile.m / pool.size(), layer.y.vector);
  }

  constexpr GemmConfig gemm() const { return {layer, tile.m, k_per_tap(), skips_taps, 1, pool}; }
  constexpr WeightLayout weight_layout() const {
    using enum WeightAxis;
    return {.modes = {{layer.groups, group}, {layer.out_channels, out_channel}, {packed_k(), flat}},
            .type = layer.x.type,
            .flat_channels = k_per_tap()};
  }

  constexpr int threads() const { return tile.threads(); }
  constexpr int shared_bytes() const {
    return greater(tile.stages * tile.stage_bytes(),
                   epilogue_tile_bytes(layer.y.channels_last(), tile.m, tile.n));
  }
};

using IgemmArgs = GemmArgs;

}  // namespace convolt
