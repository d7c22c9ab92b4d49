// The implicit GEMM, which serves every convolution and linear layer. Rows are output pixels, columns are
// filters, and the depth runs over taps and channels.
#pragma once

#include "cuda/core/gemm_loaders.cuh"
#include "cuda/core/pipeline.cuh"
#include "cuda/core/split_sum.cuh"
#include "cuda/kernels/igemm/config.hpp"

namespace convolt {

template <const IgemmConfig& config>
__forceinline__ void igemm(const Pointers& pointers, const IgemmArgs& args) {
  using Index = IndexType<config.layer.wide>;
  constexpr GemmTile tile = config.tile;
  constexpr Storage type = config.layer.x.type;
  constexpr int m = tile.rows / tile.row_warps / 16;
  constexpr int n = tile.columns / tile.column_warps / 8;

  // Blocks that read the same pixels are neighbours, so they meet in the L2 cache.
  int block = block_index();
  const int first_filter = divmod(block, config.column_tiles()) * tile.columns;
  const int phase = divmod(block, config.phases());
  const int group = divmod(block, config.layer.groups);
  const ColumnRange<Index> columns{Index{group} * config.layer.filters + first_filter,
                                   config.layer.filters - first_filter};
  const auto filter_at = [&](Index channel) {
    return pointers.w + Offset{channel} * config.filter_depth() * bytes_of(type);
  };

  const GemmView<config> view(pointers, args, group, phase, Index{block} * tile.rows);
  InputLoader<config> input(view);
  const FilterLoader<config> filters(filter_at(columns.first), columns.count);

  const int part = config.splits ? static_cast<int>(blockIdx.y) : 0;
  const int parts = config.splits ? static_cast<int>(gridDim.y) : 1;
  const int steps = ceil_div(view.depth(), config.step_depth());
  const auto first_step = [&](int of_part) {
    return steps / parts * of_part + lesser(of_part, steps % parts);
  };

  const unsigned shared = ptx::shared_base();
  const auto input_tile = [&](int stage) { return shared + stage * tile.stage_bytes(); };
  const auto filter_tile = [&](int stage) { return input_tile(stage) + tile.rows * tile.depth_bytes; };
  const int warp_row = warp_index() % tile.row_warps * 16 * m;
  const int warp_column = warp_index() / tile.row_warps * 8 * n;

  pdl_wait();
  WarpProduct<type, config.layer.math, m, n> product;
  run_pipeline<tile.stages>(
      first_step(part), first_step(part + 1),
      [&](int step, int stage) {
        input.fetch(view, step, input_tile(stage));
        filters.fetch(view, step, filter_tile(stage));
      },
      [&](int stage) { input.deposit(input_tile(stage)); },
      [&](int stage) {
        product.template add<tile.depth_bytes / slice_bytes>([&](int slice, Fragments<m, n>& fragments) {
#pragma unroll
          for (int i = 0; i < m; ++i)
            fragments.a[i] = input.fragment(input_tile(stage), warp_row + 16 * i, slice);
          load_column_fragments<tile.depth_bytes>(filter_tile(stage), warp_column, slice, fragments.b);
        });
      });

  if constexpr (config.splits) {
    if (!join_parts<tile.threads(), m * n>(pointers, block_index(), part, parts, &product.sums[0][0])) return;
  }

  const StagedTile<config.layer, constant<StagedShape{tile.rows, tile.columns, tile.threads(),
                                                      igemm_run(config), config.pool}>>
      staged(shared);
  staged.put(product.sums, warp_row, warp_column);
  constexpr bool repairs = config.layer.math == Math::tf32x3;
  staged.template settle<repairs>(
      pointers, args.layer, repairs && any_non_finite(product.sums), columns,
      [&](int row) { return view.sum_place(row); },
      [&](Index filter, int tap, int channel) {
        return filter_at(filter) + Offset{tap * config.tap_depth() + channel} * bytes_of(type);
      });
  staged.flush(pointers, args.layer, thread_index(), columns, [&](int row) { return view.output(row); });
}

}  // namespace convolt
