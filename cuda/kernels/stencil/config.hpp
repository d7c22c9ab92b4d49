#pragma once

#include "cuda/core/halo.hpp"
#include "cuda/core/pooling.hpp"
#include "cuda/core/weight_layout.hpp"

namespace convolt {

/// Where a thread reads its inputs.
CONVOLT_ENUM(StencilSource,
             global,  ///< In place, through the L1 cache.
             span,    ///< Channels-first: a contiguous range, copied to shared memory as it lies.
             halo)    ///< Channels-last: a halo tile of one channel block.

/// A thread's tile along one axis. It reads lines that lie `spacing` apart in the input, and tap `t` of its
/// output `i` falls on line `i * slide + t * step`.
struct TileAxis {
  int outputs;
  /// Between them. Under a dilation, outputs this far apart share inputs, so `pitch` tiles interleave. With 3
  /// outputs and a pitch of 2, the outputs belong to tiles 0 1 0 1 0 1 | 2 3 2 3 2 3: periods of 6.
  int pitch;
  int taps;  ///< That are unrolled: all, or 1 on an axis whose taps are a loop.
  int slide;
  int step;
  int spacing;
  int length;  ///< Of the input, if one period covers the axis and its padding is compiled away. Else zero.
  /// Lines from the first up to the second are inside the input for every tile, and need no check.
  int sure[2];
  bool overhangs;  ///< Some tile has outputs past the end.
  CONVOLT_FIELDS(outputs, pitch, taps, slide, step, spacing, length, sure, overhangs)

  constexpr int lines() const { return (outputs - 1) * slide + (taps - 1) * step + 1; }
  constexpr int period() const { return outputs * pitch; }
  /// The only tile on the axis.
  constexpr bool alone() const { return length != 0 && pitch == 1; }
};

struct StencilConfig {
  LayerConfig layer;
  bool pools;
  PoolRule rule;
  StencilSource source;
  bool channels_last;  ///< Neighbouring threads take neighbouring channels, and not neighbouring tiles.
  int channel_vector;  ///< Output channels of a thread.
  int channel_block;   ///< Output channels that neighbouring threads cover before they move to the next tile.
  TileAxis tile[3];
  int rolled;      ///< The taps of this many outer axes are a loop.
  int in_vector;   ///< Pixels of a row that one access reads.
  int out_vector;  ///< Likewise, writes.
  int in_width;    ///< Of a small map, whose rows then lie at constant offsets. Else zero.
  int out_width;
  int band;           ///< The axis along which spans split a plane, or -1 if they hold whole planes.
  TileShape outputs;  ///< Of a block with a halo tile.
  HaloConfig halo;
  bool stages_output;  ///< A span's outputs leave through shared memory, since rows are too ragged to store.
  int warps;
  CONVOLT_FIELDS(layer, pools, rule, source, channels_last, channel_vector, channel_block, tile, rolled,
                 in_vector, out_vector, in_width, out_width, band, outputs, halo, stages_output, warps)

  constexpr int in_channel_vector() const { return greater(channel_vector / layer.out_channels, 1); }
  constexpr int channel_blocks() const { return ceil_div(layer.total_out_channels(), channel_block); }
  /// A row of weights has the taps that are unrolled, and is padded to whole chunks.
  constexpr int row_taps() const { return tile[0].taps * tile[1].taps * tile[2].taps; }
  constexpr int weight_rows() const { return layer.taps() / row_taps(); }
  constexpr int padded_row_taps() const {
    const int chunk = chunk_elements(layer.x.type);
    return round_up(row_taps(), chunk / power_of_two_in(channel_block, chunk));
  }
  /// [channel block][row][tap][channel in the block]
  constexpr WeightLayout weight_layout() const {
    using enum WeightAxis;
    const LayoutMode rows{weight_rows(), flat, row_taps()};
    const LayoutMode taps{padded_row_taps(), flat};
    const LayoutMode multiplier{layer.out_channels, out_channel};
    if (channel_block == 1) return {{{layer.groups, group}, multiplier, rows, taps}, layer.x.type};
    const int groups = channel_block / layer.out_channels;
    return {{{channel_blocks(), group, groups}, rows, taps, {groups, group}, multiplier}, layer.x.type};
  }
  constexpr int weight_row_bytes() const {
    return pools ? 0 : padded_row_taps() * channel_block * bytes_of(layer.x.type);
  }
  /// Of a channel block.
  constexpr int weight_bytes() const { return weight_rows() * weight_row_bytes(); }

  constexpr unsigned padding_word() const { return pools ? rule.padding_word(layer.x.type) : 0; }

  constexpr int threads() const { return warps * warp_size; }
  /// What a span needs follows from run-time sizes, and its launch adds that.
  constexpr int shared_bytes() const {
    return source == StencilSource::halo ? halo.bytes() + weight_bytes() : 0;
  }
};

/// Counts of tiles, or of blocks.
struct StencilGrid {
  FastDivisor axes[3];
  FastDivisor channel_blocks;
};

struct StencilArgs {
  LayerArgs layer;
  /// A sample has `blocks`, each of which has `tiles`. With StencilSource::global it has just `tiles`.
  StencilGrid blocks;
  StencilGrid tiles;
  Offset count;      ///< Of the threads' tiles: in a block, or with StencilSource::global in the launch.
  Offset input_at;   ///< Where a span lies in shared memory. The weights come first.
  Offset output_at;  ///< Where its outputs are staged.
};

}  // namespace convolt
