// Sliced-K, for layers so small that their time is latency. A block asks for all that it reads at once: a
// halo tile of every channel, and its weights, which go straight into B fragments. Warps each multiply a
// slice of K, and their partial sums are added in a fixed order.
#pragma once

#include "cuda/core/deep_halo.cuh"
#include "cuda/core/non_finite.cuh"
#include "cuda/core/output_tile.cuh"
#include "cuda/core/pipeline.cuh"
#include "cuda/core/warp_mma.cuh"
#include "cuda/kernels/sliced/config.hpp"

namespace convolt {

/// What a block computes.
template <const SlicedConfig& config>
struct SlicedBlock {
  using Index = IndexType<config.layer.wide>;

  int n0;
  int group;
  int phase[3];
  int first_input[3];  ///< That the phase's first tap reads, from the start of the window.
  int n_tile;          ///< In the packed weights, which count through groups and phases too.
  Corner<Index> corner;

  __forceinline__ explicit SlicedBlock(const SlicedArgs& args) {
    // Blocks that share pixels are neighbours, so they meet in the L2 cache.
    int block = block_index();
    int rest = n_tile = divmod(block, config.n_tiles() * config.layer.phases() * config.layer.groups);
    corner = tile_corner<config.layer.rank, config.tile.positions>(Index{block}, args.counts);
    n0 = divmod(rest, config.n_tiles()) * config.tile.n;
    repeat<3>([&](auto i) {
      constexpr int a = 2 - i;
      constexpr int phases = config.phase_count(a);
      constexpr int pad = config.layer.transposed ? config.layer.axes[a].pad : 0;
      constexpr int whole = floor_div(pad, phases);
      const int shifted = divmod(rest, phases) - (pad - whole * phases);
      phase[a] = shifted < 0 ? shifted + phases : shifted;
      first_input[a] = config.layer.transposed ? whole + (shifted < 0 ? 1 : 0) + config.window[a].pad : 0;
    });
    group = config.layer.groups == 1 ? 0 : rest;
  }

  __forceinline__ OutputCoord<Index> output(const LayerArgs& args, Corner<int> position, int column) const {
    constexpr TileShape shape = config.tile.positions;
    PixelCoord<Index> at{position.sample < shape.samples, corner.sample, 0};
    if constexpr (shape.samples > 1) at.valid &= within(at.sample += position.sample, args.batch);
    repeat<3, 3 - config.layer.rank>([&](auto a) {
      const Index place = (corner.point.at[a] + position.point.at[a]) * config.phase_count(a) + phase[a];
      at.valid &= within(place, args.out[a].value);
      at.pixel = at.pixel * static_cast<Index>(args.out[a].value) + place;
    });
    return {at, group * config.layer.out_channels + n0 + column,
            column < config.tile.n && n0 + column < config.layer.out_channels};
  }
};

/// A warp's slice of K.
template <const SlicedConfig& config>
class SliceMma {
 public:
  static constexpr int m = config.warp_m() / 16;
  static constexpr int n = config.warp_n() / 8;

  __forceinline__ static int slice() { return warp_index() / config.tile.warps_n / config.tile.warps_m; }
  __forceinline__ static int first_row() {
    return warp_index() / config.tile.warps_n % config.tile.warps_m * config.warp_m();
  }
  __forceinline__ static int first_column() { return warp_index() % config.tile.warps_n * config.warp_n(); }

  __forceinline__ void start_b_load(const char* packed, int n_tile) {
    weights_ =
        packed + (n_tile * (config.tile.n / 8) + first_column() / 8) * fragment_pitch +
        static_cast<unsigned>((first_tap() * steps_in_tap + first_step()) * step_bytes + lane_index() * 8);
#pragma unroll
    for (int step = 0; step < config.prefetch; ++step) load_b(step);
  }

  /// Works out the lane's addresses in the halo tile.
  __forceinline__ void locate_a(const int (&first_input)[3]) {
    const int in_slice = (2 * first_step() + ldmatrix_half()) * config.halo.plane_bytes +
                         tap_offset(first_tap(), first_input, lead_is_sliced ? config.halo.lead : 0);
#pragma unroll
    for (int i = 0; i < m; ++i) {
      // A row that does not exist repeats one that does.
      constexpr TileShape shape = config.tile.positions;
      int line = first_row() + 16 * i + ldmatrix_row();
      const int x = lesser(divmod(line, config.line_rows()), shape.size[2] - 1);
      const Corner<int> at =
          position_in<constant<TileShape{shape.samples, {shape.size[0], shape.size[1], 1}}>>(
              lesser(line, shape.lines() - 1));
      a_[i] = ptx::shared_base() + in_slice + config.halo.pixel_offset(x * stride(2)) +
              config.halo.line_offset(at.sample, at.point.at[0] * stride(0), at.point.at[1] * stride(1));
    }
  }

  __forceinline__ Accumulators<m, n> multiply() {
    Accumulators<m, n> acc;
    // The main loop. A tap and a K step in it are the sums of those of `first` and of `step`.
#pragma unroll 1
    for (int first = 0; first < config.steps(); first += config.unroll) {
      const int a_first = a_offset(first, lead_is_rolled ? config.halo.lead : 0);
      WarpMma<config.layer, m, n, config.chain()> mma;
#pragma unroll
      for (int step = 0; step < config.unroll; ++step) {
        const int offset = a_first + a_offset(step, lead_is_rolled || lead_is_sliced ? 0 : config.halo.lead);
        Fragments<m, n> fragments;
#pragma unroll
        for (int i = 0; i < m; ++i) fragments.a[i] = ptx::load_matrices<4>(a_[i] + offset);
#pragma unroll
        for (int j = 0; j < n; ++j) fragments.b[j] = b_[step % config.prefetch][j];
        if constexpr (config.unroll < config.steps()) {
          if (first + config.unroll < config.steps()) load_b(step, b_offset(first + config.unroll));
        } else if (step + config.prefetch < config.steps()) {
          load_b(step + config.prefetch);
        }
        mma.add(acc, fragments, step);
      }
    }
    return acc;
  }

 private:
  static constexpr int step_bytes = 8 * mma_k_bytes;
  static constexpr int steps_in_tap = config.tile.channel_slices * config.tap_steps();
  static constexpr Offset fragment_pitch = Offset{config.taps_from(0)} * steps_in_tap * step_bytes;

  /// The halo tile's lead goes with the part of an offset that has the taps of the last axis, since offsets
  /// along a line with phases do not add up.
  static constexpr bool lead_is_sliced = config.tile.sliced_axes == 3;
  static constexpr bool lead_is_rolled = !lead_is_sliced && config.unroll <= config.tap_steps();

  __forceinline__ static int a_offset(int step, int lead) {
    const int in_tap = divmod(step, config.tap_steps());
    return tap_offset(step, {}, lead) + in_tap * 2 * config.halo.plane_bytes;
  }
  __forceinline__ static int b_offset(int step) {
    const int in_tap = divmod(step, config.tap_steps());
    return (step * steps_in_tap + in_tap) * step_bytes;
  }

  __forceinline__ void load_b(int step, int first = 0) {
#pragma unroll
    for (int j = 0; j < n; ++j)
      b_[step % config.prefetch][j] =
          ptx::load_weights(weights_ + first + j * fragment_pitch + b_offset(step));
  }

  __forceinline__ static int first_step() {
    return slice() % config.tile.channel_slices * config.tap_steps();
  }
  __forceinline__ static int first_tap() {
    if constexpr (config.slices() == config.tile.channel_slices) return 0;
    return slice() / config.tile.channel_slices * Constant<config.taps_from(config.tile.sliced_axes)>{};
  }
  /// In the halo tile, from one position to the next.
  static constexpr int stride(int axis) { return config.window[axis].stride / config.halo.spacing[axis]; }

  __forceinline__ static int tap_offset(int tap, const int (&first_input)[3], int lead) {
    Point<int> at = divmod_point<3>(tap, {config.taps(0), config.taps(1), config.taps(2)});
    repeat<3>([&](auto a) {
      at.at[a] = first_input[a] + at.at[a] * Constant<config.layer.phased(a).input_step()>{};
    });
    // The taps of a transposed convolution step backwards, and its halo tile has one phase.
    return config.halo.line_offset(0, at.at[0], at.at[1]) + (config.halo.phases == 1
                                                                 ? (lead + at.at[2]) * chunk_bytes
                                                                 : config.halo.pixel_offset(lead + at.at[2]));
  }

  unsigned a_[m];
  const char* weights_;
  Words<2> b_[config.prefetch][n];
};

/// Every slice's partial sums, in shared memory after the halo tile.
template <const SlicedConfig& config>
struct PartialSums {
  static constexpr bool channels_last = config.layer.y.channels_last();

  __forceinline__ static unsigned address(int slice, int row, int column) {
    return ptx::shared_base() + config.halo.bytes() + slice * config.sums_bytes() +
           4 * (channels_last ? row * config.sums_pitch() + column : column * config.sums_pitch() + row);
  }

  template <int m, int n>
  __forceinline__ static void store(Accumulators<m, n> acc, int slice, int first_row, int first_column) {
    constexpr int width = channels_last ? 2 : 1;
#pragma unroll
    for (int i = 0; i < 2 * m; ++i) {
#pragma unroll
      for (int j = 0; j < 2 * n; j += width)
        store_shared_floats<width>(
            address(slice, first_row + fragment_row(i), first_column + fragment_column(j)), &acc(i, j));
    }
  }

  /// Of the vector that starts at `first` in slice 0.
  __forceinline__ static Floats<config.store_vector> total(unsigned first) {
    Floats<config.store_vector> sums;
    load_shared_floats<config.store_vector>(first, sums.at);
#pragma unroll
    for (int slice = 1; slice < config.slices(); ++slice) {
      Floats<config.store_vector> partial;
      load_shared_floats<config.store_vector>(first + slice * config.sums_bytes(), partial.at);
      reduce_into<Fn::sum_over>(sums, partial);
    }
    return sums;
  }
};

/// As `repair_non_finite`, for a vector of outputs.
template <const SlicedConfig& config, class Index>
__forceinline__ void repair_vector(const Pointers& pointers, const LayerArgs& args, Coord<Index> at,
                                   Floats<config.store_vector>& sums) {
  float probe = 0;
#pragma unroll
  for (const float sum : sums.at) probe = fmaf(sum, 0.0F, probe);
  if (!isnan(probe)) return;
#pragma unroll 1
  for (int e = 0; e < config.store_vector; ++e) {
    const float direct = direct_convolution<config.layer, weight_layout_of<config>>(pointers, args, at);
    sums = generate_floats<config.store_vector>(
        [&](int i) { return i == e && !is_finite(sums.at[i]) ? direct : sums.at[i]; });
    ++(config.layer.y.channels_last() ? at.channel : at.pixel);
  }
}

template <const SlicedConfig& config>
__forceinline__ void sliced(const Pointers& pointers, const SlicedArgs& args) {
  using Sums = PartialSums<config>;
  constexpr SlicedTile tile = config.tile;
  constexpr int vector = config.store_vector;
  static_assert(config.halo.order == HaloOrder::chunks, "ldmatrix reads chunks of channels");
  static_assert(config.warp_m() % 16 == 0 && config.warp_n() % 8 == 0, "warps take whole fragments");
  static_assert(config.taps_from(0) * config.layer.phases() == config.layer.taps(),
                "phases have as many taps");

  const SlicedBlock<config> block(args);
  DeepHaloLoader<config.layer, config.halo> a(pointers, args.layer);
  SliceMma<config> mma;

  if constexpr (config.layer.constant_weights) {
    mma.start_b_load(pointers.w, block.n_tile);
    prefetch_channel_operands<config.layer, tile.n>(pointers, args.layer,
                                                    block.group * config.layer.out_channels + block.n0);
  }
  pdl_wait();
  a.start_load({window_corner<config.window>(block.corner), block.group * config.layer.in_channels,
                config.layer.in_channels},
               ptx::shared_base());
  if constexpr (!config.layer.constant_weights) mma.start_b_load(pointers.w, block.n_tile);
  ptx::sync_warp();  // Or ptxas moves those loads down to their MMAs, past the wait for the halo tile.

  // Addresses are worked out, and the epilogue's operands loaded, while those loads are in flight.
  mma.locate_a(block.first_input);
  OutputVector<config.layer, contiguous_axis(config.layer.y), vector> outputs[config.stores()];
  OutputCoord<IndexType<config.layer.wide>> coords[config.stores()];
  unsigned sums[config.stores()];
#pragma unroll
  for (int i = 0; i < config.stores(); ++i) {
    int major = (i * config.threads() + thread_index()) * vector;
    const int minor = divmod(major, Sums::channels_last ? tile.n : tile.positions.pixels());
    const int column = Sums::channels_last ? minor : major;
    int line = Sums::channels_last ? major : minor;
    coords[i] = block.output(args.layer, position_in<config.tile.positions>(line), column);
    const int x = divmod(line, tile.positions.size[2]);
    sums[i] = Sums::address(0, line * config.line_rows() + x, column);
    outputs[i] = {pointers, args.layer,
                  config.layer.epilogue.operand_count == 0 ? coords[i].coord() : coords[i].clamped()};
  }

  a.finish_load(ptx::shared_base());
  await_copies();
  Sums::store(mma.multiply(), mma.slice(), mma.first_row(), mma.first_column());
  ptx::sync_block();
#pragma unroll
  for (int i = 0; i < config.stores(); ++i) {
    if (!coords[i].valid()) continue;
    Floats<vector> total = Sums::total(sums[i]);
    if constexpr (config.layer.math == Math::tf32x3)
      repair_vector<config>(pointers, args.layer, coords[i].coord(), total);
    outputs[i].finish(pointers, args.layer, total);
  }
}

}  // namespace convolt
