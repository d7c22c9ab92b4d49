// Convolution over a patch of the input that is read once: each tap is a shifted view of it. Made for groups,
// it also serves dense layers, and transposed ones with a column for each phase and filter.
#pragma once

#include "cuda/core/output_tile.cuh"
#include "cuda/core/tile_scheduler.cuh"
#include "cuda/core/warp_mma.cuh"
#include "cuda/kernels/grouped/config.hpp"

namespace convolt {

/// One warp's sums. A row of its fragments is a column of a strip, and its `m` row tiles are the strip's
/// lines.
template <const GroupedConfig& config>
class StackMma {
 public:
  __forceinline__ StackMma() {
    const Corner<int> at = strip_column(lane_index() % 16).corner;
    input_ = config.halo.line_offset(at.sample, at.point.at[0] * config.window[0].stride,
                                     at.point.at[1] * config.window[1].stride) +
             config.halo.pixel_offset(at.point.at[2] * config.window[2].stride) +
             first_column() / config.bundle_n() * config.chunks() * config.halo.plane_bytes;
    filters_ = first_column() / config.bundle_n() * config.weight_bytes() +
               first_column() % config.bundle_n() * chunk_bytes;
  }

  /// Adds one step.
  __forceinline__ void add(unsigned halo, unsigned block_filters) {
    // Enough unrolling to overlap loads with products, and little enough to compile quickly.
    constexpr int unrolled = config.layer.math == Math::tf32x3 ? 1 : greater(96 / (lines * m * n), 1);
#pragma unroll
    for (int bundle = 0; bundle < config.warp_bundles(); ++bundle) {
#pragma unroll 1
      for (int line = 0; line < config.window[0].kernel * height.kernel; line += lines) {
        int z = line;
        const int y = divmod(z, height.kernel);
        const unsigned input = halo + input_ + bundle * config.chunks() * config.halo.plane_bytes +
                               config.halo.line_offset(0, z * config.window[0].dilation, y * height.dilation);
        const unsigned filters =
            block_filters + filters_ + bundle * config.weight_bytes() + line * line_chunks * chunk_pitch;
#pragma unroll unrolled
        for (int chunk = 0; chunk < line_chunks - 1; chunk += 2) add_chunks<2>(bundle, input, filters, chunk);
        if constexpr (line_chunks % 2 == 1) add_chunks<1>(bundle, input, filters, line_chunks - 1);
      }
    }
  }

  __forceinline__ bool any_non_finite() const {
    bool found = false;
#pragma unroll
    for (const Product& product : products_) found |= convolt::any_non_finite(product.acc);
    return found;
  }

  /// Calls `take(output in the box, filter in the block, sums of it and the next filter)` for all its sums.
  template <class Take>
  __forceinline__ void for_each_pair(const Take& take) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const StripColumn top = strip_column(lane_index() / 4 + 8 * half);
      if (!top.exists) continue;
#pragma unroll
      for (int j = 0; j < config.warp_bundles() * n; ++j) {
        int filter = first_column() + 8 * j + lane_index() % 4 * 2;
        Point<int> phase{};
        if constexpr (config.layer.phases() > 1) {
          int rest = filter;
          filter = divmod(rest, config.tile.out_channels);
          phase =
              divmod_point<3>(rest, {config.phase_count(0), config.phase_count(1), config.phase_count(2)});
        }
#pragma unroll
        for (int i = 0; i < m; ++i) {
          Corner<int> at = top.corner;
          at.point.at[stacked_axis] += i * stacked_step;
          repeat<3>([&](auto a) { at.point.at[a] = at.point.at[a] * config.phase_count(a) + phase.at[a]; });
          take(at, filter, products_[j / n].acc[i][j % n] + 2 * half);
        }
      }
    }
  }

 private:
  static constexpr int m = config.tile.stack;
  static constexpr int n = config.warp_n() / 8;
  static constexpr AxisConfig height = config.window[1];
  static constexpr int lines = config.unrolled_lines();
  static constexpr int stacked_axis = config.layer.rank < 2 ? 2 : 1;
  static constexpr int stacked_step = config.layer.rank < 2 ? config.stack_width() : 1;
  /// The depth of one line of the window, which runs over its taps and then their channels.
  static constexpr int line_chunks = config.window[2].kernel * config.chunks();
  static constexpr int chunk_pitch = config.bundle_n() * chunk_bytes;
  using Product = WarpMma<config.layer.x.type, config.layer.math, m, n>;

  struct StripColumn {
    Corner<int> corner;  ///< Its first position, or if it does not exist that of one that does.
    bool exists;
  };

  // Eight rows never span two strips, which keeps ldmatrix free of conflicts at any width.
  __forceinline__ static StripColumn strip_column(int row) {
    constexpr int width = config.stack_width();
    constexpr int stacked = config.layer.rank < 2 ? 1 : m;
    constexpr TileShape output_tile = config.tile.positions;
    int strip = warp_index() % config.warps_m() * 16 + row;
    const int x = divmod(strip, round_up(width, 8));
    constexpr bool all_exist = config.warps_m() * 16 == config.stacks() * width;
    const bool exists = all_exist || (x < width && strip < config.stacks());
    Corner<int> corner = corner_in<
        constant<TileShape{output_tile.samples, {output_tile.size[0], output_tile.size[1] / stacked, 1}}>>(
        lesser(strip, config.stacks() - 1));
    corner.point.at[1] *= stacked;
    corner.point.at[2] = lesser(x, width - 1);
    return {corner, exists};
  }

  __forceinline__ static int first_column() {
    if constexpr (config.tile.warps_n == 1) return 0;
    return warp_index() / config.warps_m() * config.warp_bundles() * config.warp_n();
  }

  __forceinline__ static int chunk_offset(int chunk) {
    const int in_tap = divmod(chunk, config.chunks());
    return in_tap * config.halo.plane_bytes +
           config.halo.pixel_offset(config.halo.lead + chunk * config.window[2].dilation);
  }

  /// Adds `count` chunks of `lines` lines of the window. A lone chunk is half a slice, whose other half is
  /// zero.
  template <int count>
  __forceinline__ void add_chunks(int bundle, unsigned input, unsigned filters, int chunk) {
    input += chunk_offset(chunk);
    if constexpr (count == 2) input += lane_index() / 16 * (chunk_offset(chunk + 1) - chunk_offset(chunk));
    // A line of the patch serves several lines of the strip, through different lines of the window.
    constexpr int common = gcd(height.stride, height.dilation);
    constexpr int earlier = height.stride / common;
    constexpr int lower = height.dilation / common;
    constexpr int stack_pitch = config.layer.rank < 2
                                    ? config.halo.pixel_offset(stacked_step * config.window[2].stride)
                                    : height.stride * config.halo.line_bytes;
    Words<4> seen[lines][m];
    products_[bundle].template add<lines, config.chain()>([&](int y, Fragments<m, n>& fragments) {
#pragma unroll
      for (int i = 0; i < m; ++i) {
        if (y >= earlier && i + lower < m) {
          seen[y][i] = seen[y - earlier][i + lower];
        } else {
          const Words<2 * count> words = ptx::load_matrices<2 * count>(
              input + i * stack_pitch + y * height.dilation * config.halo.line_bytes);
#pragma unroll
          for (int w = 0; w < 4; ++w) seen[y][i].at[w] = w < 2 * count ? words.at[w % (2 * count)] : 0;
        }
        fragments.a[i] = seen[y][i];
      }
      const unsigned first = filters + (y * line_chunks + chunk) * chunk_pitch;
      if constexpr (count == 2) {
        load_b_fragments(
            [&](int column, int half) { return first + half * chunk_pitch + column * chunk_bytes; },
            fragments.b);
      } else {
#pragma unroll
        for (int j = 0; j < n; ++j)
          fragments.b[j] = {ptx::load_shared<1>(first + j * 8 * chunk_bytes + 4 * lane_index()).at[0], 0};
      }
    });
  }

  unsigned input_;
  unsigned filters_;
  Product products_[config.warp_bundles()];
};

/// Where a weight lies in the packed filter.
template <const GroupedConfig& config>
__forceinline__ Offset grouped_weight(int filter, int tap, int channel) {
  constexpr int chunk = chunk_elements(config.layer.x.type);
  int bundle = filter;
  int n_tile = divmod(bundle, config.bundle_out_channels());
  int k_block = n_tile / config.layer.out_channels * config.layer.in_channels + channel;
  filter = divmod(n_tile, config.tile.out_channels);
  channel = divmod(k_block, config.tile.in_channels);
  int phase = 0;
  if constexpr (config.layer.transposed) {
    const Point<int> at = divmod_point<3>(
        tap, {config.layer.axes[0].kernel, config.layer.axes[1].kernel, config.layer.axes[2].kernel});
    tap = 0;
    repeat<3>([&](auto a) {
      const int behind =
          floor_div(at.at[a] - Constant<config.weight_layout().first_tap[a]>{}, config.phase_count(a));
      tap = tap * config.window[a].kernel - behind;
      phase = (phase - behind) * config.phase_count(a) + at.at[a] -
              Constant<config.weight_layout().first_tap[a]>{};
    });
  }
  const Offset piece = (Offset{bundle} * config.n_tiles() + n_tile) * config.k_blocks() + k_block;
  const int row = (tap * config.chunks() + channel / chunk) * config.bundle_n() +
                  phase * config.tile.out_channels + filter;
  return piece * config.weight_bytes() + row * chunk_bytes + channel % chunk * bytes_of(config.layer.x.type);
}

/// Sends a block's sums through shared memory at `staging` and the epilogue.
template <const GroupedConfig& config, class Index>
__forceinline__ void store_tile(const Pointers& pointers, const LayerArgs& args,
                                const StackMma<config>& product, Corner<Index> corner,
                                ChannelRange<Index> columns, unsigned staging) {
  repeat<3>([&](auto a) { corner.point.at[a] *= config.phase_count(a); });
  const OutputTile<config.layer, constant<config.outputs()>, config.pool> outputs(args, corner);
  static constexpr EpilogueShape shape{.rows = config.outputs().pixels(),
                                       .columns = config.epilogue_n(),
                                       .threads = config.threads(),
                                       .vector = config.store_vector,
                                       .pool = config.pool,
                                       .padded = !config.layer.y.channels_last()};
  const EpilogueTile<config.layer, shape> epilogue(staging);
  product.for_each_pair([&](const Corner<int>& output, int filter, const float* pair) {
    if (config.epilogue_n() == config.tile.bundles * config.tile.out_channels || filter < config.epilogue_n())
      epilogue.store_pair(outputs.row_of(output), filter, pair);
  });
  epilogue.template settle<(config.layer.math == Math::tf32x3 || config.tile.merged > 1 ||
                            config.layer.transposed)>(
      pointers, args,
      (config.layer.math == Math::tf32x3 || config.tile.merged > 1 || config.layer.transposed) &&
          product.any_non_finite(),
      columns, [&](int row) { return outputs.unpooled_coord(row); },
      [&](Index filter, int tap, int channel) {
        return pointers.w + grouped_weight<config>(static_cast<int>(filter), tap, channel);
      });
  epilogue.copy_to_global(pointers, args, thread_index(), columns,
                          [&](int row) { return outputs.stored_coord(row); });
}

template <const GroupedConfig& config>
__forceinline__ void grouped(const Pointers& pointers, const GroupedArgs& args) {
  using Index = IndexType<config.layer.wide>;
  constexpr GroupedTile tile = config.tile;
  constexpr int block_groups = tile.merged * tile.bundles;
  constexpr bool whole = config.layer.groups % block_groups == 0;

  // Blocks that share pixels are neighbours, so they meet in the L2 cache.
  int first_tile = block_index();
  const int n_tile = divmod(first_tile, config.n_tiles());
  const int bundle = divmod(first_tile, config.bundle_tiles()) * tile.bundles;
  const int groups = whole ? block_groups : lesser(config.layer.groups - bundle * tile.merged, block_groups);
  const ChannelRange<Index> columns{bundle * config.bundle_out_channels() + n_tile * tile.out_channels,
                                    groups * config.layer.out_channels - n_tile * tile.out_channels};

  const auto corner = [&](int output_tile) {
    return tile_corner<config.layer.rank, config.tile.positions>(Index{output_tile}, args.schedule.counts);
  };
  const auto source = [&](int output_tile, int k_block) {
    constexpr AxisConfig window[3] = {config.window[0], config.window[1], config.window[2]};
    constexpr bool full = whole && config.bundle_in_channels() % tile.in_channels == 0;
    return HaloSource<Index>{
        window_corner(corner(output_tile), window),
        bundle * config.bundle_in_channels() + k_block * tile.in_channels,
        full ? config.halo.channels : groups * config.layer.in_channels - k_block * tile.in_channels};
  };
  const auto filters_at = [](int stage) { return ptx::shared_base() + stage * config.stage_bytes(); };
  const auto halo_at = [&](int stage) { return filters_at(stage) + config.block_weight_bytes(); };
  const auto fetch_filters = [&](int k_block, int stage) {
    const Offset piece = (Offset{bundle} * config.n_tiles() + n_tile) * config.k_blocks() + k_block;
    copy_chunks<config.block_weight_bytes(), config.threads()>(filters_at(stage),
                                                               pointers.w + piece * config.weight_bytes());
  };

  HaloLoader<config.layer, config.halo> loader(pointers, args.layer);
  pdl_wait();
  if constexpr (config.k_blocks() == 1) {
    fetch_filters(0, 0);
    for_each_tile<tile.persistent>(
        loader, args.schedule, first_tile, halo_at(0), config.halo_pitch(),
        [&](int output_tile) { return source(output_tile, 0); },
        [&](int output_tile, unsigned halo) {
          StackMma<config> product;
          product.add(halo, filters_at(0));
          ptx::sync_block();
          store_tile(pointers, args.layer, product, corner(output_tile), columns,
                     tile.persistent ? halo : filters_at(0));
        });
  } else {
    StackMma<config> product;
    run_pipeline<2>(
        0, config.k_blocks(),
        [&](int k_block, int stage) {
          loader.start_load(source(first_tile, k_block), halo_at(stage));
          fetch_filters(k_block, stage);
        },
        [&](int stage) { loader.finish_load(halo_at(stage)); },
        [&](int stage) { product.add(halo_at(stage), filters_at(stage)); });
    store_tile(pointers, args.layer, product, corner(first_tile), columns, filters_at(0));
  }
}

}  // namespace convolt
