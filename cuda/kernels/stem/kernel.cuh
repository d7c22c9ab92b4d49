// Convolution of a few input channels, whose taps and channels make K with no padding. A fragments are
// gathered from a halo tile that lies as the input does. M and N are permuted so that each lane ends up with
// whole vectors of the output, which it stores from its registers.
#pragma once

#include "cuda/core/non_finite.cuh"
#include "cuda/core/output_tile.cuh"
#include "cuda/core/pipeline.cuh"
#include "cuda/core/warp_mma.cuh"
#include "cuda/kernels/stem/config.hpp"
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "cuda/kernels/stem/warpgroup.cuh"
#endif

namespace convolt {

template <const StemConfig& config>
class StemWarpgroup;

/// A warp's A: the windows of its cells in the halo tile. `table` holds StemConfig::read_offset.
template <const StemConfig& config>
class StemWindows {
 public:
  static constexpr int reads = config.reads();

  __forceinline__ StemWindows(unsigned halo, unsigned table, int first_cell) : table_(table) {
    constexpr bool is_full = config.warp_tiles_m() * config.tile.warp_m == config.tile.outputs.pixels();
#pragma unroll
    for (int c = 0; c < cells; ++c) {
      const int cell = first_cell + fragment_row(c);
      corners_[c] = halo + config.window_offset(is_full ? cell : lesser(cell, config.cells().pixels() - 1),
                                                config.cells(), config.cell());
    }
  }

  __forceinline__ Words<reads> offsets(int k_step) const {
    return ptx::load_shared<reads>(table_ + (4 * k_step + lane_in_quad()) * 4 * reads);
  }

  __forceinline__ Words<4> fragment(int i, const Words<reads>& offsets) const {
    return generate_words<4>([&](int word) {
      const int row = 2 * i + word % 2;
      return gather(
          corners_[row / in_cell] + config.window_offset(row % in_cell, config.cell(), {1, {1, 1, 1}}),
          offsets, word / 2);
    });
  }

 private:
  static constexpr int in_cell = config.cell().pixels();
  static constexpr int cells = config.tile.warp_m / 8 / in_cell;

  __forceinline__ static unsigned gather(unsigned corner, const Words<reads>& offsets, int half) {
    if constexpr (reads == 2) {
      return ptx::load_shared<1>(corner + offsets.at[half]).at[0];
    } else {
      return pair_of(ptx::load_shared_half(corner + offsets.at[2 * half]),
                     ptx::load_shared_half(corner + offsets.at[2 * half + 1]));
    }
  }

  unsigned table_;
  unsigned corners_[cells];
};

/// A warp's tile. The `2 * m` rows of a lane count through [cell][pixel of the cell].
template <const StemConfig& config>
class StemMma {
 public:
  using Index = IndexType<config.layer.wide>;
  using Outputs = OutputTile<config.layer, config.tile.outputs, config.pool>;

  __forceinline__ StemMma(int m_tile, int first_channel)
      : first_cell_(m_tile * cells * 8), first_channel_(first_channel) {}

  /// The main loop, over K steps.
  __forceinline__ void multiply(unsigned halo, unsigned weights, unsigned table) {
    const StemWindows<config> a(halo, table, first_cell_);
    if constexpr (config.uses_wgmma()) {
      StemWarpgroup<config>::multiply(acc_, a, weights);
    } else {
      constexpr int unroll = greater(64 / (m * n * (config.layer.math == Math::tf32x3 ? 3 : 1)), 1);
#pragma unroll unroll
      for (int k_step = 0; k_step < config.k_steps(); ++k_step) {
        const auto offsets = a.offsets(k_step);
        Fragments<m, n> fragments;
#pragma unroll
        for (int i = 0; i < m; ++i) fragments.a[i] = a.fragment(i, offsets);
        load_b(weights + k_step * 8 * mma_k_bytes, fragments.b);
        WarpMma<config.layer, m, n>().add(acc_, fragments);
      }
    }
  }

  __forceinline__ void store(const Pointers& pointers, const LayerArgs& args, const Outputs& outputs) {
    // Where K is padded, weights of zero meet elements outside the window.
    if constexpr (config.layer.math == Math::tf32x3 ||
                  config.k_steps() * config.mma_k() > config.layer.taps() * config.layer.in_channels) {
      repair_non_finite<config>(pointers, args, acc_, [&](int row, int column) {
        const Point<int> offset = divmod_point<3>(row, config.cell().size);
        Corner<int> at = position_in<constant<config.cells()>>(cell(row));
        repeat<3>([&](auto a) { at.point.at[a] = at.point.at[a] * config.cell().size[a] + offset.at[a]; });
        return output(outputs.coord(at), column);
      });
    }

    constexpr int columns = channels_last ? vector : 1;
    constexpr int count = 2 * n / columns * cells;
    PixelCoord<Index> pixels[cells];
#pragma unroll
    for (int c = 0; c < cells; ++c) pixels[c] = outputs.stored_coord(cell(c) * config.pixel_vector());
    store_outputs<config.layer, StoreLoop{vector, count, power_of_two_in(count, 4), count, config.pool}>(
        pointers, args, [&](int i) { return output(pixels[i % cells], i / cells * columns); },
        [&](int i, int tap) { return read(i % cells, i / cells * columns, tap); });
  }

 private:
  static constexpr int m = config.tile.warp_m / 16;
  static constexpr int n = config.tile.warp_n / 8;
  static constexpr int in_cell = config.cell().pixels();
  static constexpr int cells = 2 * m / in_cell;
  static constexpr int vector = config.tile.store_vector;
  static constexpr bool channels_last = config.layer.y.channels_last();

  __forceinline__ int cell(int c) const { return first_cell_ + fragment_row(c); }

  __forceinline__ OutputCoord<Index> output(const PixelCoord<Index>& pixel, int column) const {
    const int channel = first_channel_ + fragment_column<config.column_vector()>(column);
    return {pixel, channel,
            config.layer.out_channels % config.tile.n == 0 || channel < config.layer.out_channels};
  }

  /// B is N-major: ldmatrix transposes 16-bit elements, and floats are read singly.
  __forceinline__ static void load_b(unsigned k_step, Words<2> (&b)[n]) {
#pragma unroll
    for (int j = 0; j < n; ++j) {
      const unsigned first = k_step + j * config.n8_bytes();
      if constexpr (config.element_bytes() == 4) {
        b[j] = generate_words<2>([&](int i) {
          return ptx::load_shared<1>(first + 32 * (4 * i + lane_in_quad()) + 4 * quad_index()).at[0];
        });
      } else if (j % 2 == 0) {
        const int next = j + 1 < n ? ldmatrix_half() * config.n8_bytes() : 0;
        const Words<4> both = ptx::load_matrices_transposed(first + next + ldmatrix_row() * chunk_bytes);
        b[j] = {both.at[0], both.at[1]};
        if (j + 1 < n) b[j + 1] = {both.at[2], both.at[3]};
      }
    }
  }

  /// The vector of cell `c` from column `first` on, at one tap of the pool.
  __forceinline__ Floats<vector> read(int c, int first, int tap) {
    constexpr int width = config.pool.window[2];
    const int row = c * in_cell + tap / width * config.pixel_vector() * width + tap % width;
    return generate_floats<vector>(
        [&](int e) { return channels_last ? acc_(row, first + e) : acc_(row + e * width, first); });
  }

  int first_cell_;
  int first_channel_;
  Accumulators<m, n> acc_;
};

template <const StemConfig& config>
__forceinline__ void stem(const Pointers& pointers, const StemArgs& args) {
  using Index = IndexType<config.layer.wide>;
  constexpr StemTile tile = config.tile;
  static_assert(config.layer.groups == 1 && !config.layer.transposed, "K is one plain window");
  static_assert(tile.warp_m % 16 == 0 && tile.warp_n % 8 == 0 && tile.n % tile.warp_n == 0,
                "warps take whole fragments");
  static_assert(tile.warp_m / 8 % config.cell().pixels() == 0, "a lane's rows are whole cells");
  static_assert(!tile.pairs || config.element_bytes() == 2, "a pair is one word");
  static_assert(tile.warps % config.team() == 0, "wgmma takes whole warpgroups");
  constexpr int packed_n8_bytes = 8 * config.packed_k() * config.element_bytes();

  int first_tile = block_index();
  const int n0 = divmod(first_tile, config.n_tiles()) * tile.n;
  const auto corner = [&](int nth) {
    return tile_corner<config.layer.rank, config.tile.outputs>(Index{first_tile + nth * args.schedule.blocks},
                                                               args.schedule.counts);
  };
  const auto source = [&](int nth) {
    return HaloSource<Index>{window_corner<config.layer.axes>(corner(nth)), 0, config.layer.in_channels};
  };
  const unsigned weights = ptx::shared_base();
  const auto halo = [&](int stage) { return weights + config.weight_bytes() + stage * config.halo.bytes(); };
  const unsigned table = halo(tile.persistent ? 2 : 1);
  // Runs while the first loads are in flight.
  const auto prepare = [&] {
#pragma unroll 1
    for (int entry = thread_index(); entry < config.entries(); entry += config.threads())
      ptx::store_shared<1>(table + 4 * entry, {static_cast<unsigned>(config.read_offset(entry))});
    if constexpr (config.uses_wgmma()) StemWarpgroup<config>::publish_weights();
  };

  const auto compute_tile = [&](int nth, int stage) {
    const typename StemMma<config>::Outputs outputs{args.layer, corner(nth)};
#pragma unroll 1
    for (int i = warp_index(); i < config.warp_tiles_m() * config.warp_tiles_n(); i += tile.warps) {
      int m_tile = i;
      const int in_team = divmod(m_tile, config.team());
      const int warp_n0 = divmod(m_tile, config.warp_tiles_n()) * tile.warp_n;
      StemMma<config> mma(m_tile * config.team() + in_team, n0 + warp_n0);
      mma.multiply(halo(stage), weights + warp_n0 / 8 * config.n8_bytes(), table);
      mma.store(pointers, args.layer, outputs);
    }
  };

  HaloLoader<config.layer, config.halo> a(pointers, args.layer);
  pdl_wait();
  if constexpr (config.uses_wgmma()) {
    StemWarpgroup<config>::copy_weights(weights, pointers.w, n0);
  } else {
    copy_chunks<config.weight_bytes(), config.threads(), config.n8_bytes(), packed_n8_bytes>(
        weights, pointers.w + Offset{n0 / 8} * packed_n8_bytes);
  }
  if constexpr (tile.persistent) {
#pragma unroll 1
    for (Pipeline<2> pipe{0, args.schedule.tiles_of(first_tile)}; pipe.is_running(); pipe.advance()) {
      if (pipe.computes()) pipe.wait();
      if (pipe.loads()) a.start_load(source(pipe.loading), halo(pipe.write_stage));
      ptx::commit_copies();
      if (pipe.computes()) {
        compute_tile(pipe.loading - 1, pipe.read_stage());
      } else {
        prepare();
      }
      if (pipe.loads()) a.finish_load(halo(pipe.write_stage));
    }
  } else {
    a.load(source(0), halo(0));
    prepare();
    await_copies();
    compute_tile(0, 0);
  }
}

}  // namespace convolt
