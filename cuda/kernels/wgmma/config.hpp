#pragma once

#include "cuda/core/gemm.hpp"
#include "cuda/core/weight_layout.hpp"
#include "cuda/ptx/tensor_map.hpp"

namespace convolt {

struct WgmmaTile {
  int consumers;  ///< Warpgroups.
  int mmas;       ///< Of 64 rows each, that a consumer issues for a K step.
  int n;
  int k_bytes;  ///< Of a K block, which is one tap of one channel block: 64 or 128.
  /// Lines of the output that a row stands for, one above another. They share the input lines that their
  /// windows have in common, so each fragment of A is loaded once for all the taps above and below it.
  int stack = 1;
  CONVOLT_FIELDS(consumers, mmas, n, k_bytes, stack)

  constexpr int m() const { return 64 * consumers * mmas; }
  /// Sets of 64 rows of accumulators, in a consumer.
  constexpr int accumulators() const { return mmas * stack; }
};

/// An A stage is a channel block at successive positions of the padded input. With a halo, it serves all the
/// taps along the halo's axes: see cuda/kernels/wgmma/view.cuh.
struct AStageConfig {
  ALoad load;
  int halo_axes;       ///< The last so many.
  int length;          ///< Positions.
  int vector;          ///< Positions that one copy along a plane brings.
  int skew;            ///< For ALoad::span: the pixels of a plane, modulo `vector`.
  bool is_split;       ///< For 3xF16: producers add its f16 terms to it, once for all of its taps.
  bool is_transposed;  ///< For lines, or a span of 16-bit elements: see
                       ///< cuda/kernels/wgmma/transposed_stage.cuh.
  CONVOLT_FIELDS(load, halo_axes, length, vector, skew, is_split, is_transposed)

  /// By the warps that load it.
  constexpr bool is_reworked() const { return is_split || is_transposed; }
};

/// A block's share of its multiprocessor.
struct WgmmaBudget {
  /// A producer with fewer registers reads most of a position's floats twice to split them.
  static constexpr int to_keep_floats = 80;

  int occupancy;  ///< Blocks on a multiprocessor.
  int producers;  ///< Warpgroups.
  int producer_registers;
  int consumer_registers;
  int a_stages;
  int b_stages;
  bool resident_b;  ///< The B stages hold all of K, and are loaded once for all of a block's tiles.
  bool holds_all;   ///< A block has one tile, and a stage for everything that it loads.
  CONVOLT_FIELDS(occupancy, producers, producer_registers, consumer_registers, a_stages, b_stages, resident_b,
                 holds_all)
};

struct WgmmaConfig {
  LayerConfig layer;
  WgmmaTile tile;
  AStageConfig a_stage;
  WgmmaBudget budget;
  /// If above 1, the stride of a transposed layer's last axis, whose phases are then folded into N.
  int fold;
  int store_vector;
  bool is_staged;   ///< Accumulators go through an epilogue tile, to be stored along M.
  bool skips_taps;  ///< As in GemmConfig,
  int bands;        ///< and so is this. Above 1 only with no halo.
  int multicast;    ///< Blocks of a cluster with successive M tiles, which each load a share of B for all.
  int split_k;      ///< Blocks of a cluster that split K. One of these two is 1.
  CONVOLT_FIELDS(layer, tile, a_stage, budget, fold, store_vector, is_staged, skips_taps, bands, multicast,
                 split_k)

  constexpr bool is_stacked() const { return tile.stack > 1; }
  /// An axis of the window as the GEMM sees it. Folding leaves the taps of one phase, at stride 1, and a
  /// stack has one window for all of its lines.
  constexpr PhasedAxis axis(int a) const {
    if (const AxisConfig& lines = layer.axes[1]; a == 1 && is_stacked())
      return {
          {lines.kernel + (tile.stack - 1) * lines.stride, tile.stack * lines.stride, 1, lines.pad, true}};
    if (a < 2 || fold == 1) return layer.phased(a);
    return {{layer.axes[2].kernel / fold, 1, 1, floor_div(layer.axes[2].pad, fold), true}, true};
  }
  /// Folded, row `i` stands for outputs `i * fold - fold_shift()` and on.
  constexpr int fold_shift() const { return fold == 1 ? 0 : layer.axes[2].pad - axis(2).pad * fold; }
  constexpr int taps() const { return layer.taps() / fold; }
  constexpr int phase_count(int a) const { return axis(a).phases() * (a == 2 ? bands : 1); }
  constexpr int phases() const { return phase_count(0) * phase_count(1) * phase_count(2); }
  constexpr bool in_halo(int a) const { return a >= 3 - a_stage.halo_axes; }
  /// The last so many axes have all their taps in one A block.
  constexpr int block_axes() const { return is_stacked() ? 2 : a_stage.halo_axes; }
  /// The A stages of an A block, and the K blocks of a B stage.
  constexpr int block_lines() const { return is_stacked() ? axis(1).kernel : 1; }
  constexpr int b_taps() const { return is_stacked() ? layer.axes[1].kernel * layer.axes[2].kernel : 1; }
  /// Whether an A stage has a position for each input along an axis, and not for each output.
  constexpr bool follows_input(int a) const { return in_halo(a) || a_stage.load == ALoad::span; }
  /// Inputs between an A stage's positions, and positions between the tile's rows.
  constexpr int load_stride(int a) const { return follows_input(a) ? 1 : axis(a).input_stride(); }
  constexpr int read_stride(int a) const { return follows_input(a) ? axis(a).input_stride() : 1; }
  /// Taps along the last axis that the main loop unrolls. A K block of f32 is long enough alone.
  constexpr int unrolled_taps() const {
    const bool is_fixed = in_halo(2) && axis(2).phases() == 1 && !is_split(layer.math);
    return is_fixed && (axis(2).kernel <= 4 || is_stacked()) ? axis(2).kernel : 1;
  }
  /// Whether the tensor cores read A from its stage. Otherwise it goes through registers.
  constexpr bool describes_a() const {
    return a_stage.load == ALoad::tma && a_stage.halo_axes == 0 && tile.mmas == 1 &&
           layer.math == Math::native;
  }

  constexpr int block_k() const { return tile.k_bytes / bytes_of(layer.x.type); }
  constexpr int channel_blocks() const { return ceil_div(layer.in_channels, block_k()); }
  /// In a span, each eight rows of a stage hold channels that lie equally far into their chunks:
  /// with 32 channels, 0 4 8 ... 28, then 1 5 9 ... 29, and so on.
  constexpr int channel_in_row(int row) const {
    return a_stage.skew == 0 ? row : row % 8 * (block_k() / 8) + row / 8;
  }
  constexpr int b_terms() const { return is_split(layer.math) ? 2 : 1; }
  /// The B stages that a K block takes, at most. 3xF16 takes one, and the 3xTF32 behind it two.
  constexpr int b_parts() const { return layer.math == Math::f16x3 ? 2 : 1; }
  constexpr int b_row_bytes() const { return tile.k_bytes / b_parts(); }

  /// N counts through [output channel][phase] if so, and otherwise through [phase][output channel].
  constexpr bool phases_are_inner() const { return !layer.y.channels_last() && fold > 1; }
  /// The packing permutes N, so that a lane's accumulators are this many successive outputs.
  constexpr int column_vector() const {
    return layer.y.channels_last() ? greater(store_vector, 2) : greater(fold, 2);
  }
  constexpr int lane_channels() const { return phases_are_inner() ? 1 : column_vector(); }
  constexpr int padded_out_channels() const { return round_up(layer.out_channels, 4 * lane_channels()); }
  /// Of one group.
  constexpr int gemm_n() const { return padded_out_channels() * fold; }
  constexpr int n_tiles() const { return ceil_div(gemm_n(), tile.n); }
  /// The rows of the packed weights, in one part of a K block and in all of a term.
  constexpr int columns() const { return layer.groups * gemm_n(); }
  constexpr int weight_rows() const { return taps() * channel_blocks() * b_parts() * columns(); }
  /// The columns of a tile that one block stores,
  constexpr int stored_n() const { return 8 * ceil_div(tile.n / 8, split_k); }
  /// and that an epilogue tile holds.
  constexpr int epilogue_n() const {
    int width = 8 / tile.accumulators() * 8;
    while (stored_n() % width != 0) width -= 8;
    return width;
  }

  /// [tap][channel block][part][group][N][row of the A stage]
  constexpr WeightLayout weight_layout() const {
    using enum WeightAxis;
    const WeightAxis in_lane = phases_are_inner() ? width : out_channel;
    const int in_part = block_k() / b_parts();
    return {.modes = {{axis(0).kernel, depth},
                      {layer.axes[1].kernel, height},
                      {axis(2).kernel, width, fold},
                      {channel_blocks(), in_channel, block_k()},
                      {b_parts(), in_channel, b_parts() == 1 ? 1 : channel_in_row(in_part)},
                      {layer.groups, group},
                      {phases_are_inner() ? 1 : fold, width},
                      {padded_out_channels() / (4 * lane_channels()), out_channel, 4 * lane_channels()},
                      {column_vector() / 2, in_lane, 2},
                      {4, out_channel, lane_channels()},
                      {2, in_lane},
                      {in_part / 8, in_channel, channel_in_row(8)},
                      {8, in_channel, channel_in_row(1)}},
            .type = layer.x.type,
            .math = layer.math,
            .columns = columns()};
  }

  /// An odd multiple of eight elements puts a fragment's channels in different banks.
  constexpr int plane_bytes() const { return (ceil_div(a_stage.length, 8) | 1) * 8 * bytes_of(layer.x.type); }
  /// In a span, a plane that starts so many elements into a chunk lies that much further on in its row.
  constexpr int lateness(int row) const { return channel_in_row(row) * a_stage.skew % a_stage.vector; }
  constexpr int plane_offset(int row) const {
    return row * plane_bytes() + lateness(row) * bytes_of(layer.x.type);
  }
  /// Whether cp.async brings whole chunks of pixels.
  constexpr bool copies_chunks() const { return a_stage.load == ALoad::span || a_stage.load == ALoad::lines; }
  constexpr bool has_planes() const { return a_stage.load == ALoad::planes || a_stage.load == ALoad::span; }
  /// With lines, chunks start so many positions after a multiple of eight.
  constexpr int chunk_phase() const { return -axis(2).lowest() % 8; }
  /// Of a transposed stage, before position 0.
  constexpr int lead_rows() const { return a_stage.skew == 0 ? 0 : 8; }
  constexpr int loaded_bytes() const {
    if (a_stage.is_transposed) return (lead_rows() + a_stage.length) * tile.k_bytes;
    return has_planes() ? block_k() * plane_bytes() : a_stage.length * tile.k_bytes;
  }
  // A stage that is split: | as loaded | each position's terms | and its factor | a flag from each warp |
  constexpr int factors_at() const { return loaded_bytes() + a_stage.length * tile.k_bytes; }
  constexpr int flags_at() const { return factors_at() + 4 * a_stage.length; }
  constexpr int a_stage_bytes() const {
    return a_stage.is_split ? round_up(flags_at() + 4 * splitting_warps(), 8 * tile.k_bytes) : loaded_bytes();
  }
  constexpr int term_bytes() const { return tile.n * b_row_bytes(); }
  constexpr int b_stage_bytes() const { return b_taps() * b_terms() * term_bytes(); }
  /// A consumer's epilogue tile, or its warps' moments.
  constexpr int epilogue_bytes() const {
    if (layer.takes_moments) return 4 * stored_n() * chunk_bytes;
    return is_staged ? 4 * epilogue_n() * padded_pitch(64 * tile.accumulators()) : 0;
  }
  constexpr int inbox_bytes() const { return 4 * tile.m() * (split_k - 1) * stored_n(); }

  // Shared memory: | B stages | A stages | a row of zeros | split-K's inbox | each consumer's epilogue tile |
  // mbarriers |
  constexpr int a_stages_at() const { return budget.b_stages * b_stage_bytes(); }
  constexpr bool masks_rows() const { return a_stage.is_transposed && a_stage.load == ALoad::span; }
  constexpr int zeros_at() const { return a_stages_at() + budget.a_stages * a_stage_bytes(); }
  constexpr int inbox_at() const { return zeros_at() + (masks_rows() ? 128 : 0); }
  constexpr int epilogue_at() const { return inbox_at() + inbox_bytes(); }
  constexpr int barriers_at() const { return epilogue_at() + tile.consumers * epilogue_bytes(); }
  constexpr int a_barriers_at() const { return barriers_at() + 16 * budget.b_stages; }
  constexpr int inbox_barrier_at() const {
    return a_barriers_at() + (reworking_warps() > 0 ? 24 : 16) * budget.a_stages;
  }
  constexpr int shared_bytes() const { return inbox_barrier_at() + 8; }

  /// Before the PDL wait. 3xF16 reads its scales first, with plain loads.
  constexpr bool loads_b_early() const { return layer.constant_weights && layer.math != Math::f16x3; }
  constexpr int cluster() const { return multicast * split_k; }
  constexpr int threads() const { return (tile.consumers + budget.producers) * warpgroup_size; }
  /// The producer warps that load A. One more loads B.
  constexpr int a_warps() const { return a_stage.load == ALoad::tma ? 1 : 4 * budget.producers - 1; }
  constexpr int splitting_warps() const { return a_stage.is_reworked() ? 4 * budget.producers - 1 : 0; }
  /// Those that are left apply a prologue, each to so many positions of a stage.
  constexpr int prologue_warps() const { return layer.has_prologue() ? 4 * budget.producers - 2 : 0; }
  constexpr int prologue_run() const { return round_up(ceil_div(a_stage.length, prologue_warps()), 8); }
  constexpr int reworking_warps() const { return splitting_warps() + prologue_warps(); }
  /// Stages that are loading while one is reworked.
  constexpr int loads_ahead() const {
    const bool has_spare = budget.a_stages > 2 || budget.holds_all;
    return !has_spare ? 0 : a_stage.load == ALoad::lines ? lesser(budget.a_stages / 2, 4) : 1;
  }
  /// What the launch bounds give each thread to start with.
  constexpr int launch_registers() const {
    return lesser(registers_per_multiprocessor / budget.occupancy / threads(), 255) / 8 * 8;
  }
  /// From the producers to the consumers, with `setmaxnreg`.
  constexpr bool moves_registers() const { return budget.consumer_registers > launch_registers(); }

  /// Its tile is a whole cluster's.
  constexpr GemmConfig gemm() const {
    GemmConfig gemm{layer, multicast * tile.m(), layer.in_channels, skips_taps, bands, no_pool};
    gemm.layer.axes[1] = axis(1);
    gemm.layer.axes[2] = axis(2);
    // Unrolled taps are never skipped.
    gemm.layer.axes[1].clipped &= !is_stacked();
    gemm.layer.axes[2].clipped &= unrolled_taps() == 1;
    return gemm;
  }
};

struct WgmmaArgs {
  ptx::TensorMap input;
  ptx::TensorMap weights;
  GemmArgs gemm;
  FastDivisor positions[3];  ///< Along each axis of the grid that A stages run through,
  FastDivisor in_sample;     ///< and from one sample to the next.
  FastDivisor chunks;        ///< Of moments, in a phase of a sample.
  int tiles;                 ///< Of a cluster each.
};

}  // namespace convolt
