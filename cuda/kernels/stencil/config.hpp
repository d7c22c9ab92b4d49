#pragma once

#include "cuda/core/layer.hpp"
#include "cuda/core/patch.hpp"
#include "cuda/core/pooling.hpp"

namespace convolt {

/// Where a thread reads its inputs.
enum class StencilSource {
  global,  ///< In place, through the L1 cache.
  span,    ///< Channels-first: a stretch of memory, copied to shared memory as it lies.
  patch,   ///< Channels-last: a slab of channels over a padded box of pixels, in shared memory.
};

/// A thread's tile along one axis. It reads lines that lie `spacing` apart in the input, and tap `t` of its
/// output `i` falls on line `i * slide + t * step`.
struct TileAxis {
  int outputs;
  /// Between them. Under a dilation it is outputs this far apart that share inputs, so `pitch` tiles
  /// interleave to form a cluster.
  int pitch;
  int taps;  ///< That are unrolled: all, or 1 on an axis whose taps are a loop.
  int slide;
  int step;
  int spacing;
  int length;  ///< Of the input, if one cluster covers the axis and its padding is compiled away. Else zero.
  /// Lines from the first up to the second are inside the input for every tile, and need no check.
  int sure[2];
  bool overhangs;  ///< Some tile has outputs past the end.
  CONVOLT_FIELDS(outputs, pitch, taps, slide, step, spacing, length, sure, overhangs)

  constexpr int lines() const { return (outputs - 1) * slide + (taps - 1) * step + 1; }
  constexpr int cluster() const { return outputs * pitch; }
  /// The only tile on the axis.
  constexpr bool alone() const { return length != 0 && pitch == 1; }
};

/// The filter is packed as [slab][row][tap][channel in the slab]. A row has the taps that are unrolled, and
/// is padded to whole chunks.
struct StencilConfig {
  LayerConfig layer;
  bool pools;
  PoolRule rule;
  StencilSource source;
  bool channels_last;  ///< Neighbouring threads take neighbouring channels, and not neighbouring tiles.
  int run;             ///< Output channels of a thread.
  int slab;            ///< Output channels that neighbouring threads cover before they move to the next tile.
  TileAxis tile[3];
  int rolled;      ///< The taps of this many outer axes are a loop.
  int in_vector;   ///< Pixels of a row that one access reads.
  int out_vector;  ///< Likewise, writes.
  int in_width;    ///< Of a small map, whose rows then lie at constant offsets. Else zero.
  int out_width;
  int band;  ///< The axis along which spans split a plane, or -1 if they hold whole planes.
  Box box;   ///< The outputs over a patch.
  PatchConfig patch;
  bool gathers;  ///< A span's outputs leave through shared memory, since rows are too ragged for stores.
  int warps;
  CONVOLT_FIELDS(layer, pools, rule, source, channels_last, run, slab, tile, rolled, in_vector, out_vector,
                 in_width, out_width, band, box, patch, gathers, warps)

  constexpr int out_channels() const { return layer.groups * layer.filters; }
  constexpr int in_run() const { return greater(run / layer.filters, 1); }
  constexpr int slabs() const { return ceil_div(out_channels(), slab); }
  constexpr int row_taps() const { return tile[0].taps * tile[1].taps * tile[2].taps; }
  constexpr int filter_rows() const { return layer.taps() / row_taps(); }
  constexpr int padded_row_taps() const {
    const int chunk = chunk_elements(layer.x.type);
    return round_up(row_taps(), chunk / power_of_two_in(slab, chunk));
  }
  constexpr int filter_row_bytes() const {
    return pools ? 0 : padded_row_taps() * slab * bytes_of(layer.x.type);
  }
  constexpr int slab_filter_bytes() const { return filter_rows() * filter_row_bytes(); }

  constexpr unsigned padding_word() const { return pools ? rule.padding_word(layer.x.type) : 0; }

  constexpr int threads() const { return warps * warp_size; }
  /// What a span needs follows from run-time sizes, and its launch adds that.
  constexpr int shared_bytes() const {
    return source == StencilSource::patch ? patch.bytes() + slab_filter_bytes() : 0;
  }
};

/// Counts of tiles, or of blocks.
struct StencilGrid {
  FastDivisor axes[3];
  FastDivisor slabs;
};

struct StencilArgs {
  LayerArgs layer;
  /// A sample has `blocks`, each of which has `tiles`. With StencilSource::global it has just `tiles`.
  StencilGrid blocks;
  StencilGrid tiles;
  Offset count;      ///< Of the threads' tiles: in a block, or with StencilSource::global in the launch.
  Offset input_at;   ///< Where a span lies in shared memory. The filter comes first.
  Offset output_at;  ///< Where its outputs are gathered.
};

}  // namespace convolt
