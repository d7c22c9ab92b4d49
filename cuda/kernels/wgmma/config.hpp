#pragma once

#include "cuda/kernels/igemm/config.hpp"
#include "cuda/ptx/tensor_map.hpp"

namespace convolt {

/// How a strip of the input reaches shared memory.
enum class Feed {
  tma,     ///< Channels-last: one im2col load. A row of the strip is a pixel.
  pixels,  ///< 16-bit elements with any strides: through registers, into the same rows.
  planes,  ///< Channels-first: asynchronous copies. A row of the strip is a channel.
};

struct WgmmaTile {
  int consumers;    ///< Warpgroups that multiply.
  int products;     ///< Of 64 rows each, that a consumer holds.
  int columns;      ///< Filters.
  int depth_bytes;  ///< Of a slab of channels: 64 or 128.
  CONVOLT_FIELDS(consumers, products, columns, depth_bytes)

  constexpr int rows() const { return 64 * consumers * products; }
};

/// A strip is a slab of channels at successive positions of the padded input: all that a tile reads for the
/// taps along the halo's axes. See cuda/kernels/wgmma/view.cuh.
struct StripConfig {
  Feed feed;
  int halo;    ///< How many of the last axes a strip is widened along.
  int length;  ///< Positions.
  int run;     ///< Positions that one copy of Feed::planes brings.
  CONVOLT_FIELDS(feed, halo, length, run)
};

/// How a block shares out its multiprocessor.
struct WgmmaBudget {
  int blocks;     ///< That fit a multiprocessor together.
  int producers;  ///< Warpgroups that load.
  int producer_registers;
  int consumer_registers;
  int strip_stages;
  int filter_stages;
  bool keeps_filters;  ///< The stages hold all of a block's filters, which are loaded once.
  CONVOLT_FIELDS(blocks, producers, producer_registers, consumer_registers, strip_stages, filter_stages,
                 keeps_filters)
};

/// The filter is packed as [tap][slab][column][channel], and for split products twice so.
struct WgmmaConfig {
  LayerConfig layer;
  WgmmaTile tile;
  StripConfig strip;
  WgmmaBudget budget;
  /// If above 1, the stride of a transposed layer's last axis, whose phases are then columns of one product.
  int fold;
  int store_run;    ///< Outputs that a thread stores together.
  bool skips_taps;  ///< As for IgemmConfig,
  int bands;        ///< and so is this. Above 1 only with no halo.
  int sharers;  ///< Blocks of a cluster that work on successive rows, and each load a share of the filters.
  int parts;    ///< Blocks of a cluster that share a tile's depth. One of these two is 1.
  CONVOLT_FIELDS(layer, tile, strip, budget, fold, store_run, skips_taps, bands, sharers, parts)

  /// An axis of the window as the product sees it. Folding leaves the taps of one phase, at stride 1.
  constexpr AxisConfig axis(int a) const {
    const AxisConfig real = layer.axes[a];
    if (a < 2 || fold == 1) return real;
    return {real.kernel / fold, 1, 1, floor_div(real.pad, fold), true};
  }
  /// Folded, row `i` stands for outputs `i * fold - fold_shift()` and on.
  constexpr int fold_shift() const { return fold == 1 ? 0 : layer.axes[2].pad - axis(2).pad * fold; }
  constexpr int taps() const { return layer.taps() / fold; }
  constexpr int phase_count(int a) const { return layer.transposed ? axis(a).stride : a == 2 ? bands : 1; }
  constexpr int phases() const { return phase_count(0) * phase_count(1) * phase_count(2); }
  constexpr int input_stride(int a) const { return layer.transposed ? 1 : axis(a).stride; }
  /// The lowest input that any tap reads for row 0, and how far beyond it the highest lies, in the first
  /// band.
  constexpr int lowest(int a) const {
    return layer.transposed ? -floor_div(axis(a).extent() - 1 - axis(a).pad, axis(a).stride) : -axis(a).pad;
  }
  constexpr int reach(int a) const {
    return layer.transposed ? floor_div(axis(a).stride - 1 + axis(a).pad, axis(a).stride) - lowest(a)
                            : axis(a).extent() - 1;
  }
  constexpr bool in_halo(int a) const { return a >= 3 - strip.halo; }
  /// Inputs between a strip's positions, and positions between the tile's rows.
  constexpr int load_stride(int a) const { return in_halo(a) ? 1 : input_stride(a); }
  constexpr int read_stride(int a) const { return in_halo(a) ? input_stride(a) : 1; }

  constexpr int slab_channels() const { return tile.depth_bytes / bytes_of(layer.x.type); }
  constexpr int slabs() const { return ceil_div(layer.channels, slab_channels()); }
  constexpr int terms() const { return layer.math == Math::tf32x3 ? 2 : 1; }

  /// Sums go through shared memory only if the output's contiguous axis is the product's rows.
  constexpr bool is_staged() const { return !layer.y.channels_last() && fold == 1; }
  /// Columns count through [filter][phase] if so, and otherwise through [phase][filter].
  constexpr bool phases_are_inner() const { return !layer.y.channels_last() && fold > 1; }
  /// Tensor cores give a thread two neighbouring columns in every eight. The packing shuffles columns so that
  /// a thread's sums are runs of this many instead.
  constexpr int column_run() const {
    return is_staged() ? 2 : phases_are_inner() ? fold : greater(store_run, 2);
  }
  constexpr int padded_filters() const {
    return round_up(layer.filters, phases_are_inner() ? 4 : 4 * column_run());
  }
  constexpr int columns() const { return padded_filters() * fold; }
  constexpr int column_tiles() const { return ceil_div(columns(), tile.columns); }
  /// The columns that one block stores.
  constexpr int panel() const { return tile.columns / parts; }
  /// The columns that are staged at a time.
  constexpr int piece() const {
    int width = 64 / tile.products;
    while (panel() % width != 0) width -= 8;
    return width;
  }

  /// Eight more elements put a fragment's channels in different banks.
  constexpr int plane_bytes() const { return (strip.length + 8) * bytes_of(layer.x.type); }
  constexpr int strip_bytes() const {
    return strip.feed == Feed::planes ? slab_channels() * plane_bytes() : strip.length * tile.depth_bytes;
  }
  constexpr int term_bytes() const { return tile.columns * tile.depth_bytes; }
  constexpr int filter_bytes() const { return terms() * term_bytes(); }
  constexpr int staging_bytes() const {
    return is_staged() ? staged_bytes(false, 64 * tile.products, piece()) : 0;
  }

  // Shared memory holds the filters, the strips, each consumer's staging and the barriers. Parts are joined
  // where the first two were.
  constexpr int strips_at() const { return budget.filter_stages * filter_bytes(); }
  constexpr int staging_at() const {
    return greater(strips_at() + budget.strip_stages * strip_bytes(),
                   parts > 1 ? 4 * tile.rows() * tile.columns : 0);
  }
  constexpr int barriers_at() const { return staging_at() + tile.consumers * staging_bytes(); }
  constexpr int shared_bytes() const {
    return barriers_at() + 16 * (budget.strip_stages + budget.filter_stages);
  }

  constexpr int cluster() const { return sharers * parts; }
  constexpr int threads() const { return (tile.consumers + budget.producers) * warpgroup_size; }
  /// Every producer warp but the one that loads filters.
  constexpr int strip_warps() const { return strip.feed == Feed::tma ? 1 : 4 * budget.producers - 1; }
  /// What the launch bounds give each thread to start with.
  constexpr int launch_registers() const {
    return lesser(registers_per_multiprocessor / budget.blocks / threads(), 255) / 8 * 8;
  }
  /// From the producers to the consumers, with `setmaxnreg`.
  constexpr bool moves_registers() const { return budget.consumer_registers > launch_registers(); }

  /// For a GemmView of the rows that a cluster works on.
  constexpr IgemmConfig product() const {
    IgemmConfig product{.layer = layer,
                        .tile = {.rows = sharers * tile.rows()},
                        .skips_taps = skips_taps,
                        .pool = no_pool,
                        .bands = bands};
    product.layer.axes[2] = axis(2);
    return product;
  }
};

struct WgmmaArgs {
  ptx::TensorMap input;
  ptx::TensorMap filters;
  IgemmArgs product;
  FastDivisor positions[3];  ///< Along each axis of the grid that strips run through.
  int tiles;                 ///< Of a cluster each.
};

}  // namespace convolt
