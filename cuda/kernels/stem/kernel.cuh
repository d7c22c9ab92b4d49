// Convolution of a few channels, whose taps and channels are packed into the depth with no padding. Fragments
// are gathered from a patch that lies as the input does. Pixels and filters are dealt so that each thread
// ends up with whole runs of the output, which it stores from its registers.
#pragma once

#include "cuda/core/output_box.cuh"
#include "cuda/core/patch_walk.cuh"
#include "cuda/core/warp_product.cuh"
#include "cuda/kernels/stem/config.hpp"

namespace convolt {

/// A warp's tile. Each thread has `2 * m` pixels, which make whole cells, and `2 * n` filters.
template <const StemConfig& config>
class StemProduct {
 public:
  using Index = IndexType<config.layer.wide>;
  using Outputs = OutputBox<config.layer, config.tile.outputs, config.pool>;

  __forceinline__ StemProduct(int row_tile, int first_filter)
      : first_cell_(row_tile * cells * 8 + lane_index() / 4), first_filter_(first_filter) {}

  /// `filters` is the tile's first, and `table` holds StemConfig::read_offset.
  __forceinline__ void multiply(unsigned patch, unsigned filters, unsigned table) {
    unsigned corners[cells];
#pragma unroll
    for (int c = 0; c < cells; ++c) {
      constexpr int last = config.cells().pixels() - 1;
      const int number = config.cells().pixels() % (8 * cells) == 0 ? cell(c) : lesser(cell(c), last);
      corners[c] = patch + config.window_offset(number, config.cells(), config.cell());
    }
    constexpr int unrolled = greater(64 / (m * n * (config.layer.math == Math::tf32x3 ? 3 : 1)), 1);
#pragma unroll unrolled
    for (int slice = 0; slice < config.slices(); ++slice) {
      const Words<reads> offsets =
          ptx::load_shared<reads>(table + (4 * slice + lane_index() % 4) * 4 * reads);
      product_.template add<1>([&](int, Fragments<m, n>& fragments) {
#pragma unroll
        for (int pixel = 0; pixel < 2 * m; ++pixel) {
          const unsigned corner = corners[pixel / in_cell] +
                                  config.window_offset(pixel % in_cell, config.cell(), Box{1, {1, 1, 1}});
#pragma unroll
          for (int half = 0; half < 2; ++half)
            fragments.a[pixel / 2].at[pixel % 2 + 2 * half] = gather(corner, offsets, half);
        }
        load_filters(filters + slice * 8 * slice_bytes, fragments.b);
      });
    }
  }

  /// Weights of zero meet elements outside the window, so sums that are not finite are computed again.
  template <class Weight>
  __forceinline__ void repair(const Pointers& pointers, const LayerArgs& args, const Outputs& outputs,
                              const Weight& weight) {
    repair_sums(product_.sums, [&](int pixel, int nth) {
      Point<int> in_window = divmod_point<3>(pixel, config.cell().size);
      int in_run = in_window.at[2];
      in_window.at[2] = divmod(in_run, config.pool.window[2]);
      const int row = (cell(pixel) * config.pixel_run() + in_run) * config.pool.size() +
                      (in_window.at[0] * config.pool.window[1] + in_window.at[1]) * config.pool.window[2] +
                      in_window.at[2];
      const RowPlace<Index> place = outputs.sum_place(row);
      if (!place.valid || filter(nth) >= config.layer.filters) return 0.0F;
      return plain_sum<config.layer>(pointers, args, Place<Index>{place.sample, filter(nth), place.pixel},
                                     weight);
    });
  }

  __forceinline__ void store(const Pointers& pointers, const LayerArgs& args, const Outputs& outputs) const {
    constexpr int across = 2 * n / (channels_last ? run : 1);
    constexpr int together = power_of_two_in(across * cells, 4);
    RowPlace<Index> places[cells];
#pragma unroll
    for (int c = 0; c < cells; ++c) places[c] = outputs.stored_place(cell(c) * config.pixel_run());
#pragma unroll
    for (int first = 0; first < across * cells; first += together) {
      Run runs[together];
      const auto nth_of = [&](int i) { return (first + i) / cells * (channels_last ? run : 1); };
      const auto has_filter = [&](int i) {
        return config.layer.filters % config.tile.filters == 0 || filter(nth_of(i)) < config.layer.filters;
      };
#pragma unroll
      for (int i = 0; i < together; ++i) {
        // A run outside the output reads the first one's operands, which needs no branch.
        const RowPlace<Index>& place = places[(first + i) % cells];
        runs[i] = Run(pointers, args,
                      {place.valid ? place.sample : 0, has_filter(i) ? filter(nth_of(i)) : 0,
                       place.valid ? place.pixel : 0});
      }
#pragma unroll
      for (int i = 0; i < together; ++i) {
        const int c = (first + i) % cells;
        const Floats<run> values =
            pooled<config.pool>(runs[i], [&](int tap) { return sums_of(c, nth_of(i), tap); });
        if (places[c].valid && has_filter(i)) runs[i].store(pointers, args, values);
      }
    }
  }

 private:
  static constexpr int m = config.tile.warp_rows / 16;
  static constexpr int n = config.tile.warp_columns / 8;
  static constexpr int in_cell = config.cell().pixels();
  static constexpr int cells = 2 * m / in_cell;
  static constexpr int reads = config.reads();
  static constexpr int run = config.tile.run;
  static constexpr bool channels_last = config.layer.y.channels_last();
  using Run = OutputRun<config.layer, contiguous_axis(config.layer.y), run>;

  __forceinline__ int cell(int c) const { return first_cell_ + 8 * c; }
  __forceinline__ int filter(int nth) const {
    return first_filter_ + config.filter_of(lane_index() % 4, nth);
  }

  __forceinline__ static unsigned gather(unsigned corner, const Words<reads>& offsets, int half) {
    if constexpr (reads == 2) {
      return ptx::load_shared<1>(corner + offsets.at[half]).at[0];
    } else {
      return __byte_perm(ptx::load_shared_half(corner + offsets.at[2 * half]),
                         ptx::load_shared_half(corner + offsets.at[2 * half + 1]), 0x5410);
    }
  }

  __forceinline__ static void load_filters(unsigned slice, Words<2> (&b)[n]) {
    const int lane = lane_index();
    if constexpr (config.element_bytes() == 2) {
#pragma unroll
      for (int j = 0; j < n; j += 2) {
        const int tile = j + 1 < n ? j + lane / 16 : j;
        const Words<4> both =
            ptx::load_matrices_transposed(slice + tile * config.column_bytes() + lane % 16 * chunk_bytes);
        b[j] = {both.at[0], both.at[1]};
        if (j + 1 < n) b[j + 1] = {both.at[2], both.at[3]};
      }
    } else {
#pragma unroll
      for (int i = 0; i < 2 * n; ++i) {
        b[i / 2].at[i % 2] = ptx::load_shared<1>(slice + i / 2 * config.column_bytes() +
                                                 4 * ((i % 2 * 4 + lane % 4) * 8 + lane / 4))
                                 .at[0];
      }
    }
  }

  /// The run of cell `c` from column `first` on, at one tap of the pool.
  __forceinline__ Floats<run> sums_of(int c, int first, int tap) const {
    constexpr int width = config.pool.window[2];
    Floats<run> sums;
#pragma unroll
    for (int i = 0; i < run; ++i) {
      const int pixel =
          c * in_cell + (tap / width * config.pixel_run() + (channels_last ? 0 : i)) * width + tap % width;
      const int nth = first + (channels_last ? i : 0);
      sums.at[i] = product_.sums[pixel / 2][nth / 2][pixel % 2 * 2 + nth % 2];
    }
    return sums;
  }

  int first_cell_;
  int first_filter_;
  WarpProduct<config.layer.x.type, config.layer.math, m, n> product_;
};

template <const StemConfig& config>
__forceinline__ float stem_weight(const char* packed, int filter, int tap, int channel) {
  constexpr int run = config.filter_run();
  constexpr int lines = config.layer.axes[0].kernel * config.layer.axes[1].kernel;
  const int x = divmod(tap, config.layer.axes[2].kernel);
  const int k = (channel / config.in_pixel() * lines + tap) * config.stretch() + config.skipped() +
                x * config.in_pixel() + channel % config.in_pixel();
  const int tile = (filter / (4 * run) * run + filter % run) / 2;
  const Offset element = (Offset{tile} * config.packed_depth() + k) * 8 + filter / run % 4 * 2 + filter % 2;
  return load_floats<config.layer.x.type, 1, 1>(packed + element * config.element_bytes(), 0).at[0];
}

template <const StemConfig& config>
__forceinline__ void stem(const Pointers& pointers, const StemArgs& args) {
  using Index = IndexType<config.layer.wide>;
  constexpr StemTile tile = config.tile;
  constexpr int packed_column_bytes = 8 * config.packed_depth() * config.element_bytes();

  int first_box = block_index();
  const int first_filter = divmod(first_box, config.filter_tiles()) * tile.filters;
  const auto corner = [&](int box) {
    return box_corner<config.layer.rank, config.tile.outputs>(Index{box}, args.grid.counts);
  };
  const auto source = [&](int box) {
    constexpr AxisConfig axes[3] = {config.layer.axes[0], config.layer.axes[1], config.layer.axes[2]};
    return PatchSource<Index>{window_corner(corner(box), axes), 0, config.layer.channels};
  };
  const unsigned filters = ptx::shared_base();
  const unsigned table = filters + config.shared_bytes() - 4 * config.entries();
#pragma unroll 1
  for (int entry = thread_index(); entry < config.entries(); entry += config.threads())
    ptx::store_shared<1>(table + 4 * entry, {static_cast<unsigned>(config.read_offset(entry))});

  const auto work = [&](int box, unsigned patch) {
    const typename StemProduct<config>::Outputs outputs(args.layer, corner(box));
#pragma unroll 1
    for (int turn = warp_index(); turn < config.row_tiles() * config.column_tiles(); turn += tile.warps) {
      int row_tile = turn;
      const int column = divmod(row_tile, config.column_tiles()) * tile.warp_columns;
      StemProduct<config> product(row_tile, first_filter + column);
      product.multiply(patch, filters + column / 8 * config.column_bytes(), table);
      product.repair(pointers, args.layer, outputs, [&](Index filter, int tap, int channel) {
        return stem_weight<config>(pointers.w, static_cast<int>(filter), tap, channel);
      });
      product.store(pointers, args.layer, outputs);
    }
  };

  PatchLoader<config.layer, config.patch> loader(pointers, args.layer);
  pdl_wait();
  copy_chunks<config.filter_bytes(), config.threads(), config.column_bytes(), packed_column_bytes>(
      filters, pointers.w + Offset{first_filter / 8} * packed_column_bytes);
  for_each_patch<tile.walks>(loader, args.grid, first_box, filters + config.filter_bytes(),
                             config.patch.bytes(), source, work);
}

}  // namespace convolt
