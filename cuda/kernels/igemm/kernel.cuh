// The implicit GEMM, which serves every convolution and linear layer. Rows are output pixels, columns are
// filters, and the depth runs over taps and channels.
#pragma once

#include "cuda/core/pipeline.cuh"
#include "cuda/core/split_k.cuh"
#include "cuda/kernels/igemm/config.hpp"
#include "cuda/kernels/igemm/loaders.cuh"

namespace convolt {

template <const IgemmConfig& config>
__forceinline__ void igemm(const Pointers& pointers, const GemmArgs& args) {
  using Index = IndexType<config.layer.wide>;
  constexpr GemmTile tile = config.tile;
  constexpr Storage type = config.layer.x.type;
  constexpr int m = tile.m / tile.warps_m / 16;
  constexpr int n = tile.n / tile.warps_n / 8;

  // Blocks that read the same pixels are neighbours, so they meet in the L2 cache.
  int block = block_index();
  const int first_filter = divmod(block, config.n_tiles()) * tile.n;
  const int phase = divmod(block, config.layer.phases());
  const int group = divmod(block, config.layer.groups);
  const ChannelRange<Index> columns{Index{group} * config.layer.out_channels + first_filter,
                                    config.layer.out_channels - first_filter};
  const auto filter_at = [&](Index channel) {
    return pointers.w + Offset{channel} * config.packed_k() * bytes_of(type);
  };

  const GemmView<gemm_of<config>> view(pointers, args, group, phase, Index{block} * tile.m);
  ALoader<config> input(view);
  const BLoader<config> filters(filter_at(columns.first), columns.count);

  const int split = config.split_k ? static_cast<int>(blockIdx.y) : 0;
  const int splits = config.split_k ? static_cast<int>(gridDim.y) : 1;
  const int k_blocks = ceil_div(view.gemm_k(), config.block_k());
  const auto first_k_block = [&](int of_split) {
    return k_blocks / splits * of_split + lesser(of_split, k_blocks % splits);
  };

  const unsigned shared = ptx::shared_base();
  const auto input_tile = [&](int stage) { return shared + stage * tile.stage_bytes(); };
  const auto filter_tile = [&](int stage) { return input_tile(stage) + tile.m * tile.k_bytes; };
  const int warp_row = warp_index() % tile.warps_m * 16 * m;
  const int warp_column = warp_index() / tile.warps_m * 8 * n;

  pdl_wait();
  WarpMma<type, config.layer.math, m, n> product;
  run_pipeline<tile.stages>(
      first_k_block(split), first_k_block(split + 1),
      [&](int k_block, int stage) {
        input.start_load(view, k_block, input_tile(stage));
        filters.start_load(view, k_block, filter_tile(stage));
      },
      [&](int stage) { input.finish_load(input_tile(stage)); },
      [&](int stage) {
        product.template add<tile.k_bytes / mma_k_bytes>([&](int k_step, Fragments<m, n>& fragments) {
#pragma unroll
          for (int i = 0; i < m; ++i)
            fragments.a[i] = input.fragment(input_tile(stage), warp_row + 16 * i, k_step);
          load_b_fragments<tile.k_bytes>(filter_tile(stage), warp_column, k_step, fragments.b);
        });
      });

  if constexpr (config.split_k) {
    if (!reduce_split_k<tile.threads(), m * n>(pointers, block_index(), split, splits, &product.acc[0][0]))
      return;
  }

  const EpilogueTile<config.layer, constant<EpilogueShape{tile.m, tile.n, tile.threads(),
                                                          config.store_vector(), config.pool}>>
      epilogue(shared);
  epilogue.store(product.acc, warp_row, warp_column);
  constexpr bool repairs = config.layer.math == Math::tf32x3;
  epilogue.template settle<repairs>(
      pointers, args.layer, repairs && any_non_finite(product.acc), columns,
      [&](int row) { return view.unpooled_coord(row); },
      [&](Index filter, int tap, int channel) {
        return filter_at(filter) + Offset{tap * config.k_per_tap() + channel} * bytes_of(type);
      });
  epilogue.copy_to_global(pointers, args.layer, thread_index(), columns,
                          [&](int row) { return view.output(row); });
}

}  // namespace convolt
