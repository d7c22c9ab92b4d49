#pragma once

#include "cuda/core/channel_epilogue.hpp"
#include "cuda/core/weight_layout.hpp"

namespace convolt {

/// Pairs are height and width.
struct BlockTile {
  int patch[2];    ///< The depthwise outputs of one thread, which has two channels,
  int patches[2];  ///< and how many such make the output tile.
  int box[2];      ///< The input pixels that are expanded: a halo tile, or the map where that is smaller.
  int channels;    ///< Of the wide tensor, in a slice. Each iteration of the main loop takes one.
  int warps;
  int stages;
  int line_padding;      ///< Bytes after each line of the halo tile.
  int expand_warps_n;    ///< The expansion's warps along N. The rest lie along M.
  int project_warps[2];  ///< Along M and N.
  int project_n;         ///< Fragments of a warp.
  bool wgmma;
  int splits;  ///< Blocks that share a tile's slices.
  CONVOLT_FIELDS(patch, patches, box, channels, warps, stages, line_padding, expand_warps_n, project_warps,
                 project_n, wgmma, splits)

  constexpr int size(int axis) const { return patch[axis] * patches[axis]; }
  constexpr int pixels() const { return size(0) * size(1); }
  constexpr int patch_count() const { return patches[0] * patches[1]; }
};

/// Layers around a wide tensor, of which any may be missing:
///
///   x -> expansion (1x1) -> depthwise, or else a gate -> projection (1x1) -> y
///                               `-> each tile's sums
struct BlockConfig {
  LayerConfig last;  ///< It writes y. A projection's epilogue is this one's.
  TensorConfig x;
  int in_channels;  ///< Of the expansion.
  int channels;     ///< Of the wide tensor.
  AxisConfig axes[2];
  bool overhangs[2];   ///< Some tile passes the output's end.
  bool box_overhangs;  ///< The map may be smaller than the box.
  ChannelEpilogue expansion;
  ChannelEpilogue depthwise;
  bool projects;
  bool sums;        ///< Of each tile and channel of y, times `sum_scale`, as a second output.
  bool in_cluster;  ///< Where the splits of a projection meet. Otherwise they do in the workspace.
  BlockTile tile;
  CONVOLT_FIELDS(last, x, in_channels, channels, axes, overhangs, box_overhangs, expansion, depthwise,
                 projects, sums, in_cluster, tile)

  constexpr bool expands() const { return in_channels > 0; }
  constexpr bool gates() const { return taps() == 0; }
  constexpr int taps() const { return axes[0].kernel * axes[1].kernel; }
  constexpr int slices() const { return ceil_div(channels, tile.channels); }
  constexpr int slices_per_block() const { return ceil_div(slices(), tile.splits); }
  constexpr int threads() const { return tile.warps * warp_size; }

  /// The inputs under so many outputs.
  constexpr int reach(int axis, int outputs) const {
    return (outputs - 1) * axes[axis].stride + axes[axis].kernel;
  }
  constexpr int halo(int axis) const { return reach(axis, tile.size(axis)); }

  // The halo tile is [plane][line][pixel][up to 32 channels]. Planes lie half the banks apart.
  constexpr int plane_channels() const { return lesser(tile.channels, 32); }
  constexpr int pixel_bytes() const { return 2 * plane_channels(); }
  constexpr int line_bytes() const { return halo(1) * pixel_bytes() + tile.line_padding; }
  constexpr int plane_bytes() const { return round_up(halo(0) * line_bytes() + 64, 128) - 64; }
  constexpr int halo_bytes() const { return gates() ? 0 : tile.channels / plane_channels() * plane_bytes(); }

  constexpr int box_pixels() const { return tile.box[0] * tile.box[1]; }
  /// Of the expansion's K. Only mma.sync has half a K step.
  constexpr int input_chunks() const { return round_up(in_channels / 8, tile.wgmma ? 2 : 1); }
  constexpr int input_column_bytes() const { return (box_pixels() | 1) * chunk_bytes; }
  /// The last fragments read past the box.
  constexpr int input_bytes() const {
    return input_chunks() * input_column_bytes() +
           (16 * expand_m() * expand_warps_m() - box_pixels()) * chunk_bytes;
  }
  /// wgmma expands the next slice during the depthwise layer of this one.
  constexpr bool expands_ahead() const { return expands() && tile.wgmma; }
  constexpr int expand_warps_m() const { return tile.warps / tile.expand_warps_n; }
  constexpr int expand_m() const { return ceil_div(box_pixels(), 16 * expand_warps_m()); }
  constexpr int expand_n() const { return tile.channels / 8 / tile.expand_warps_n; }
  /// The fragments along M that a warp works on at once.
  constexpr int expand_group() const { return even_part(expand_m(), greater(8 / expand_n(), 1)); }
  /// Whether all of a warp's B is worth keeping in registers from one group to the next.
  constexpr bool holds_b() const { return expand_m() > expand_group() && in_channels * expand_n() <= 192; }
  /// The channels in a row that a lane ends with.
  constexpr int expand_vector() const { return 2 * lesser(expand_n(), 4); }

  // Padding spreads a row of the projection's A over the banks.
  constexpr int project_m() const { return ceil_div(tile.pixels(), 16 * tile.project_warps[0]); }
  constexpr int a_column_bytes() const {
    return project_m() * tile.project_warps[0] * 16 * chunk_bytes + greater(1024 / tile.channels, 16);
  }
  constexpr int a_bytes() const { return projects ? tile.channels / 8 * a_column_bytes() : 0; }
  constexpr int project_threads() const { return tile.project_warps[0] * tile.project_warps[1] * warp_size; }
  constexpr int block_n() const { return tile.project_warps[1] * tile.project_n * 8; }
  constexpr int n_tiles() const { return projects ? ceil_div(last.out_channels, block_n()) : 1; }
  /// The fragments along N that a warp stores.
  constexpr int stored_n() const { return ceil_div(tile.project_n, in_cluster ? tile.splits : 1); }
  constexpr int store_vector() const { return 2 * power_of_two_in(tile.project_n | stored_n(), 4); }

  // A stage holds all that is loaded for one slice, in this order.
  constexpr int expand_weight_bytes() const { return tile.channels * input_chunks() * chunk_bytes; }
  constexpr int filter_bytes() const { return taps() * tile.channels * 2; }
  constexpr int project_weight_bytes() const { return projects ? block_n() * tile.channels * 2 : 0; }
  constexpr int operand_bytes() const { return tile.channels * 4; }
  constexpr bool one_warp_loads() const { return expand_weight_bytes() + project_weight_bytes() <= 4096; }
  constexpr int filters_at() const { return expand_weight_bytes(); }
  constexpr int project_weights_at() const { return filters_at() + filter_bytes(); }
  constexpr int expand_operands_at() const { return project_weights_at() + project_weight_bytes(); }
  constexpr int filter_operands_at() const {
    return expand_operands_at() + expansion.varying() * operand_bytes();
  }
  constexpr int gate_at() const { return filter_operands_at() + depthwise.varying() * operand_bytes(); }
  constexpr int streamed_at() const { return gate_at() + (gates() ? tile.channels * 2 : 0); }
  constexpr int stage_bytes() const {
    return streamed_at() + (gates() ? a_bytes() : expands() ? 0 : halo_bytes());
  }

  // The stages come first in shared memory.
  constexpr int input_at() const { return tile.stages * stage_bytes(); }
  constexpr int halo_at() const { return input_at() + (expands() ? input_bytes() : 0); }
  constexpr int a_at() const { return halo_at() + (expands() ? halo_bytes() : 0); }
  constexpr int sums_at() const { return a_at() + (gates() ? 0 : a_bytes()); }
  constexpr int inbox_at() const { return sums_at() + (sums ? tile.patch_count() * operand_bytes() : 0); }
  constexpr int barrier_at() const {
    return inbox_at() +
           (in_cluster ? (tile.splits - 1) * project_m() * stored_n() * project_threads() * chunk_bytes : 0);
  }
  constexpr int shared_bytes() const { return barrier_at() + chunk_bytes; }

  /// Both GEMMs permute N, so that a lane ends with `vector` channels in a row.
  constexpr WeightLayout expand_layout() const {
    using enum WeightAxis;
    const int vector = expand_vector();
    return {{{slices(), out_channel, tile.channels},
             {input_chunks(), in_channel, 8},
             {tile.channels / (4 * vector), out_channel, 4 * vector},
             {vector / 2, out_channel, 2},
             {4, out_channel, vector},
             {2, out_channel},
             {8, in_channel}},
            x.type};
  }
  constexpr WeightLayout filter_layout() const {
    using enum WeightAxis;
    return {{{slices(), group, tile.channels},
             {axes[0].kernel, height},
             {axes[1].kernel, width},
             {tile.channels, group}},
            x.type};
  }
  constexpr WeightLayout project_layout() const {
    using enum WeightAxis;
    const int vector = store_vector();
    return {{{slices(), in_channel, tile.channels},
             {n_tiles(), out_channel, block_n()},
             {tile.channels / 8, in_channel, 8},
             {block_n() / (4 * vector), out_channel, 4 * vector},
             {vector / 2, out_channel, 2},
             {4, out_channel, vector},
             {2, out_channel},
             {8, in_channel}},
            x.type};
  }
};

/// With a gate, a sample's pixels count as one line.
struct BlockArgs {
  LayerArgs last;
  FastDivisor tiles[2];
  int in[2];
  int out[2];
  int x_batch_stride;
  int gate_batch_stride;
  float sum_scale;
};

}  // namespace convolt
