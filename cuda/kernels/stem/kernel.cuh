// Convolution of a few channels, whose taps and channels are packed into the depth with no padding. Fragments
// are gathered from a patch that lies as the input does. Pixels and filters are dealt so that each thread
// ends up with whole runs of the output, which it stores from its registers.
#pragma once

#include "cuda/core/output_tile.cuh"
#include "cuda/core/tile_scheduler.cuh"
#include "cuda/core/warp_mma.cuh"
#include "cuda/kernels/stem/config.hpp"

namespace convolt {

/// A warp's tile. Each thread has `2 * m` pixels, which make whole cells, and `2 * n` filters.
template <const StemConfig& config>
class StemMma {
 public:
  using Index = IndexType<config.layer.wide>;
  using Outputs = OutputTile<config.layer, config.tile.outputs, config.pool>;

  __forceinline__ StemMma(int row_tile, int first_filter)
      : first_cell_(row_tile * cells * 8 + lane_index() / 4), first_filter_(first_filter) {}

  /// `filters` is the tile's first, and `table` holds StemConfig::read_offset.
  __forceinline__ void multiply(unsigned halo, unsigned filters, unsigned table) {
    unsigned corners[cells];
#pragma unroll
    for (int c = 0; c < cells; ++c) {
      constexpr int last = config.cells().pixels() - 1;
      const int number = config.cells().pixels() % (8 * cells) == 0 ? cell(c) : lesser(cell(c), last);
      corners[c] = halo + config.window_offset(number, config.cells(), config.cell());
    }
    constexpr int unrolled = greater(64 / (m * n * (config.layer.math == Math::tf32x3 ? 3 : 1)), 1);
#pragma unroll unrolled
    for (int k_step = 0; k_step < config.k_steps(); ++k_step) {
      const Words<reads> offsets =
          ptx::load_shared<reads>(table + (4 * k_step + lane_index() % 4) * 4 * reads);
      product_.template add<1>([&](int, Fragments<m, n>& fragments) {
#pragma unroll
        for (int pixel = 0; pixel < 2 * m; ++pixel) {
          const unsigned corner =
              corners[pixel / in_cell] +
              config.window_offset(pixel % in_cell, config.cell(), TileShape{1, {1, 1, 1}});
#pragma unroll
          for (int half = 0; half < 2; ++half)
            fragments.a[pixel / 2].at[pixel % 2 + 2 * half] = gather(corner, offsets, half);
        }
        load_filters(filters + k_step * 8 * mma_k_bytes, fragments.b);
      });
    }
  }

  /// Weights of zero meet elements outside the window, so sums that are not finite are computed again.
  template <class Weight>
  __forceinline__ void repair(const Pointers& pointers, const LayerArgs& args, const Outputs& outputs,
                              const Weight& weight) {
    repair_non_finite(product_.acc, [&](int pixel, int nth) {
      Point<int> in_window = divmod_point<3>(pixel, config.cell().size);
      int in_run = in_window.at[2];
      in_window.at[2] = divmod(in_run, config.pool.window[2]);
      const int row = (cell(pixel) * config.pixel_vector() + in_run) * config.pool.size() +
                      (in_window.at[0] * config.pool.window[1] + in_window.at[1]) * config.pool.window[2] +
                      in_window.at[2];
      const PixelCoord<Index> place = outputs.unpooled_coord(row);
      if (!place.valid || filter(nth) >= config.layer.out_channels) return 0.0F;
      return direct_convolution<config.layer>(pointers, args,
                                              Coord<Index>{place.sample, filter(nth), place.pixel}, weight);
    });
  }

  __forceinline__ void store(const Pointers& pointers, const LayerArgs& args, const Outputs& outputs) const {
    constexpr int across = 2 * n / (channels_last ? vector : 1);
    constexpr int together = power_of_two_in(across * cells, 4);
    PixelCoord<Index> places[cells];
#pragma unroll
    for (int c = 0; c < cells; ++c) places[c] = outputs.stored_coord(cell(c) * config.pixel_vector());
#pragma unroll
    for (int first = 0; first < across * cells; first += together) {
      Output vectors[together];
      const auto nth_of = [&](int i) { return (first + i) / cells * (channels_last ? vector : 1); };
      const auto has_filter = [&](int i) {
        return config.layer.out_channels % config.tile.n == 0 ||
               filter(nth_of(i)) < config.layer.out_channels;
      };
#pragma unroll
      for (int i = 0; i < together; ++i) {
        // A run outside the output reads the first one's operands, which needs no branch.
        const PixelCoord<Index>& place = places[(first + i) % cells];
        vectors[i] = Output(pointers, args,
                            {place.valid ? place.sample : 0, has_filter(i) ? filter(nth_of(i)) : 0,
                             place.valid ? place.pixel : 0});
      }
#pragma unroll
      for (int i = 0; i < together; ++i) {
        const int c = (first + i) % cells;
        const Floats<vector> values =
            pooled<config.pool>(vectors[i], [&](int tap) { return sums_of(c, nth_of(i), tap); });
        if (places[c].valid && has_filter(i)) vectors[i].store(pointers, args, values);
      }
    }
  }

 private:
  static constexpr int m = config.tile.warp_m / 16;
  static constexpr int n = config.tile.warp_n / 8;
  static constexpr int in_cell = config.cell().pixels();
  static constexpr int cells = 2 * m / in_cell;
  static constexpr int reads = config.reads();
  static constexpr int vector = config.tile.store_vector;
  static constexpr bool channels_last = config.layer.y.channels_last();
  using Output = OutputVector<config.layer, contiguous_axis(config.layer.y), vector>;

  __forceinline__ int cell(int c) const { return first_cell_ + 8 * c; }
  __forceinline__ int filter(int nth) const {
    return first_filter_ + ((nth / config.column_vector() * 4 + lane_index() % 4) * config.column_vector() +
                            nth % config.column_vector());
  }

  __forceinline__ static unsigned gather(unsigned corner, const Words<reads>& offsets, int half) {
    if constexpr (reads == 2) {
      return ptx::load_shared<1>(corner + offsets.at[half]).at[0];
    } else {
      return __byte_perm(ptx::load_shared_half(corner + offsets.at[2 * half]),
                         ptx::load_shared_half(corner + offsets.at[2 * half + 1]), 0x5410);
    }
  }

  __forceinline__ static void load_filters(unsigned k_step, Words<2> (&b)[n]) {
    const int lane = lane_index();
    if constexpr (config.element_bytes() == 2) {
#pragma unroll
      for (int j = 0; j < n; j += 2) {
        const int tile = j + 1 < n ? j + lane / 16 : j;
        const Words<4> both =
            ptx::load_matrices_transposed(k_step + tile * config.n8_bytes() + lane % 16 * chunk_bytes);
        b[j] = {both.at[0], both.at[1]};
        if (j + 1 < n) b[j + 1] = {both.at[2], both.at[3]};
      }
    } else {
#pragma unroll
      for (int i = 0; i < 2 * n; ++i) {
        b[i / 2].at[i % 2] = ptx::load_shared<1>(k_step + i / 2 * config.n8_bytes() +
                                                 4 * ((i % 2 * 4 + lane % 4) * 8 + lane / 4))
                                 .at[0];
      }
    }
  }

  /// The run of cell `c` from column `first` on, at one tap of the pool.
  __forceinline__ Floats<vector> sums_of(int c, int first, int tap) const {
    constexpr int width = config.pool.window[2];
    Floats<vector> acc;
#pragma unroll
    for (int i = 0; i < vector; ++i) {
      const int pixel =
          c * in_cell + (tap / width * config.pixel_vector() + (channels_last ? 0 : i)) * width + tap % width;
      const int nth = first + (channels_last ? i : 0);
      acc.at[i] = product_.acc[pixel / 2][nth / 2][pixel % 2 * 2 + nth % 2];
    }
    return acc;
  }

  int first_cell_;
  int first_filter_;
  WarpMma<config.layer.x.type, config.layer.math, m, n> product_;
};

template <const StemConfig& config>
__forceinline__ float stem_weight(const char* packed, int filter, int tap, int channel) {
  constexpr int vector = config.column_vector();
  constexpr int lines = config.layer.axes[0].kernel * config.layer.axes[1].kernel;
  const int x = divmod(tap, config.layer.axes[2].kernel);
  const int k = (channel / config.in_pixel() * lines + tap) * config.line_k() + config.skipped() +
                x * config.in_pixel() + channel % config.in_pixel();
  const int tile = (filter / (4 * vector) * vector + filter % vector) / 2;
  const Offset element = (Offset{tile} * config.packed_k() + k) * 8 + filter / vector % 4 * 2 + filter % 2;
  return load_floats<config.layer.x.type, 1, 1>(packed + element * config.element_bytes(), 0).at[0];
}

template <const StemConfig& config>
__forceinline__ void stem(const Pointers& pointers, const StemArgs& args) {
  using Index = IndexType<config.layer.wide>;
  constexpr StemTile tile = config.tile;
  constexpr int packed_n8_bytes = 8 * config.packed_k() * config.element_bytes();

  int first_tile = block_index();
  const int first_filter = divmod(first_tile, config.n_tiles()) * tile.n;
  const auto corner = [&](int output_tile) {
    return tile_corner<config.layer.rank, config.tile.outputs>(Index{output_tile}, args.schedule.counts);
  };
  const auto source = [&](int output_tile) {
    constexpr AxisConfig axes[3] = {config.layer.axes[0], config.layer.axes[1], config.layer.axes[2]};
    return HaloSource<Index>{window_corner(corner(output_tile), axes), 0, config.layer.in_channels};
  };
  const unsigned filters = ptx::shared_base();
  const unsigned table = filters + config.shared_bytes() - 4 * config.entries();
#pragma unroll 1
  for (int entry = thread_index(); entry < config.entries(); entry += config.threads())
    ptx::store_shared<1>(table + 4 * entry, {static_cast<unsigned>(config.read_offset(entry))});

  const auto work = [&](int output_tile, unsigned halo) {
    const typename StemMma<config>::Outputs outputs(args.layer, corner(output_tile));
#pragma unroll 1
    for (int warp_tile = warp_index(); warp_tile < config.warp_tiles_m() * config.warp_tiles_n();
         warp_tile += tile.warps) {
      int row_tile = warp_tile;
      const int column = divmod(row_tile, config.warp_tiles_n()) * tile.warp_n;
      StemMma<config> product(row_tile, first_filter + column);
      product.multiply(halo, filters + column / 8 * config.n8_bytes(), table);
      product.repair(pointers, args.layer, outputs, [&](Index filter, int tap, int channel) {
        return stem_weight<config>(pointers.w, static_cast<int>(filter), tap, channel);
      });
      product.store(pointers, args.layer, outputs);
    }
  };

  HaloLoader<config.layer, config.halo> loader(pointers, args.layer);
  pdl_wait();
  copy_chunks<config.weight_bytes(), config.threads(), config.n8_bytes(), packed_n8_bytes>(
      filters, pointers.w + Offset{first_filter / 8} * packed_n8_bytes);
  for_each_tile<tile.persistent>(loader, args.schedule, first_tile, filters + config.weight_bytes(),
                                 config.halo.bytes(), source, work);
}

}  // namespace convolt
