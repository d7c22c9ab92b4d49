#pragma once

#include "cuda/core/epilogue_tile.hpp"
#include "cuda/core/halo.hpp"
#include "cuda/core/weight_layout.hpp"

namespace convolt {

/// A bundle is a group, or a few narrow groups whose weights make one block-diagonal B.
struct GroupedTile {
  TileShape
      positions;     ///< Of the window: M. In a transposed convolution each gives an output in every phase.
  int stack;         ///< Successive lines of positions that one warp takes, an m16 fragment for each.
  int merged;        ///< Groups in a bundle.
  int bundles;       ///< In a block. If several, each is one K block.
  int in_channels;   ///< Of a bundle, in a K block.
  int out_channels;  ///< Of a bundle, in a block.
  int warps_n;
  bool persistent;  ///< A block keeps its weights, which are one K block, for several output tiles.
  CONVOLT_FIELDS(positions, stack, merged, bundles, in_channels, out_channels, warps_n, persistent)
};

struct GroupedConfig {
  LayerConfig layer;
  AxisConfig window[3];  ///< PhasedAxis::window of each axis.
  GroupedTile tile;
  HaloConfig halo;
  FusedPool pool;
  int store_vector;
  /// Between a tile's lines. Under a dilation, lines this far apart share inputs, so as many tiles
  /// interleave, and `window` has no dilation on that axis.
  int line_step = 1;
  CONVOLT_FIELDS(layer, window, tile, halo, pool, store_vector, line_step)

  constexpr int phase_count(int axis) const { return layer.phased(axis).phases(); }
  constexpr TileShape outputs() const {
    const int* size = tile.positions.size;
    return {tile.positions.samples,
            {size[0] * phase_count(0), size[1] * phase_count(1), size[2] * phase_count(2)}};
  }

  constexpr int bundle_in_channels() const { return tile.merged * layer.in_channels; }
  constexpr int bundle_out_channels() const { return tile.merged * layer.out_channels; }
  constexpr int bundle_tiles() const { return ceil_div(layer.groups, tile.merged * tile.bundles); }
  constexpr int n_tiles() const { return ceil_div(bundle_out_channels(), tile.out_channels); }
  constexpr int k_blocks() const { return ceil_div(bundle_in_channels(), tile.in_channels); }
  constexpr int chunks() const { return tile.in_channels / chunk_elements(layer.x.type); }
  /// N counts through [phase][output channel].
  constexpr int bundle_n() const { return layer.phases() * tile.out_channels; }
  constexpr int taps() const { return window[0].kernel * window[1].kernel * window[2].kernel; }

  /// With one spatial axis, the lines of a stack are the parts of the tile's only line.
  constexpr int stack_width() const { return tile.positions.size[2] / (layer.rank < 2 ? tile.stack : 1); }
  constexpr int stacks() const { return tile.positions.lines() / (layer.rank < 2 ? 1 : tile.stack); }
  constexpr int warps_m() const { return ceil_div(stacks() * ceil_div(stack_width(), 8), 2); }
  constexpr int warp_bundles() const { return greater(tile.bundles / tile.warps_n, 1); }
  constexpr int warp_n() const { return tile.bundles * bundle_n() / tile.warps_n / warp_bundles(); }

  /// Lines of the window that are unrolled together, and so share A fragments. Wide 3xTF32 tiles have no
  /// registers for that, and time enough to read them again.
  constexpr int unrolled_lines() const {
    return window[1].kernel > 8 || (layer.math == Math::tf32x3 && warp_n() > 16) ? 1 : window[1].kernel;
  }
  /// The K steps in a 3xTF32 chain: see cuda/core/warp_mma.cuh.
  constexpr int chain() const {
    return layer.math == Math::tf32x3 && unrolled_lines() <= 3 ? unrolled_lines() : 1;
  }
  constexpr int epilogue_n() const {
    return lesser(tile.bundles * tile.out_channels, layer.total_out_channels());
  }

  /// [bundle][N tile][K block][tap of the window][chunk][phase][output channel][input channel in the chunk]
  constexpr WeightLayout weight_layout() const {
    using enum WeightAxis;
    const int chunk = chunk_elements(layer.x.type);
    // As a transposed convolution's window moves on by one input, each phase's tap goes back by the stride.
    const auto step = [&](int a) { return layer.transposed ? -phase_count(a) : 1; };
    const auto first = [&](int a) { return layer.axes[a].pad - step(a) * window[a].pad; };
    return {.modes = {{Offset{bundle_tiles()} * tile.bundles, group, tile.merged},
                      {n_tiles(), out_channel, tile.out_channels},
                      {k_blocks(), in_channel, tile.in_channels},
                      {window[0].kernel, depth, step(0)},
                      {window[1].kernel, height, step(1)},
                      {window[2].kernel, width, step(2)},
                      {chunks(), in_channel, chunk},
                      {phase_count(0), depth},
                      {phase_count(1), height},
                      {phase_count(2), width},
                      {tile.merged, group, 1, -layer.in_channels},
                      {tile.out_channels / tile.merged, out_channel},
                      {chunk, in_channel}},
            .type = layer.x.type,
            .first_tap = {first(0), first(1), first(2)}};
  }
  /// Of one bundle, in a K block.
  constexpr int weight_bytes() const { return taps() * chunks() * bundle_n() * chunk_bytes; }
  constexpr int block_weight_bytes() const { return tile.bundles * weight_bytes(); }
  constexpr int stage_bytes() const { return block_weight_bytes() + halo.bytes(); }
  /// The epilogue tile overwrites the halo tile, and the weights too unless the block is persistent.
  constexpr int epilogue_bytes() const {
    const int m = outputs().pixels();
    return round_up(layer.y.channels_last() ? epilogue_tile_bytes(true, m, epilogue_n())
                                            : 4 * epilogue_n() * padded_pitch(m),
                    128);
  }
  /// Of a channels-first epilogue tile, if a thread keeps its pixels. Vectors of 8 would meet in banks that
  /// way.
  constexpr int stored_lines_at_once() const {
    return greater(threads() * store_vector / outputs().pixels(), 1);
  }
  constexpr bool stores_by_pixel() const {
    return !layer.y.channels_last() && pool.size() == 1 && store_vector < 8;
  }
  constexpr int halo_pitch() const { return greater(halo.bytes(), epilogue_bytes()); }

  constexpr int threads() const { return warps_m() * tile.warps_n * warp_size; }
  constexpr int shared_bytes() const {
    return tile.persistent ? block_weight_bytes() + 2 * halo_pitch()
                           : greater(lesser(k_blocks(), 2) * stage_bytes(), epilogue_bytes());
  }
};

struct GroupedArgs {
  LayerArgs layer;
  TileSchedule schedule;
};

}  // namespace convolt
