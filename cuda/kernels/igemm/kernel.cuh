// A multistage implicit GEMM on mma.sync, which serves every convolution and linear layer.
#pragma once

#include "cuda/core/epilogue_tile.cuh"
#include "cuda/core/gemm_view.cuh"
#include "cuda/core/non_finite.cuh"
#include "cuda/core/pipeline.cuh"
#include "cuda/core/split_k.cuh"
#include "cuda/core/warp_mma.cuh"
#include "cuda/kernels/igemm/loaders.cuh"

namespace convolt {

template <const IgemmConfig& config>
__forceinline__ void igemm(const Pointers& pointers, const IgemmArgs& args) {
  using Index = IndexType<config.layer.wide>;
  using Split = SplitK<config.split_k>;
  constexpr GemmTile tile = config.tile;
  static_assert(tile.m % (16 * tile.warps_m) == 0 && tile.n % (8 * tile.warps_n) == 0,
                "warps take whole fragments");
  static_assert(tile.k_bytes % (2 * mma_k_bytes) == 0, "a K block is whole chains of two K steps");
  static_assert(tile.m % config.pool.size() == 0, "a tile holds whole windows of a fused pool");
  static_assert(config.skips_taps || !config.layer.transposed, "a phase visits only its own taps");
  constexpr int m = tile.m / tile.warps_m / 16;
  constexpr int n = tile.n / tile.warps_n / 8;
  const int warp_m0 = warp_index() % tile.warps_m * 16 * m;
  const int warp_n0 = warp_index() / tile.warps_m * 8 * n;

  // Blocks that read the same pixels are neighbours, so they meet in the L2 cache.
  int block = block_index();
  const int n0 = divmod(block, config.n_tiles()) * tile.n;
  const int phase = divmod(block, config.layer.phases());
  const int group = divmod(block, config.layer.groups);
  const ChannelRange<Index> channels{Index{group} * config.layer.out_channels + n0,
                                     config.layer.out_channels - n0};
  const char* weights = advance<config.layer.x.type>(pointers.w, Offset{channels.first} * config.packed_k());
  static constexpr GemmConfig gemm = config.gemm();
  const GemmView<gemm> view(pointers, args, group, phase, Index{block} * tile.m);
  ALoader<config, GemmView<gemm>> a(view);

  const int k_blocks = ceil_div(view.gemm_k(), config.block_k());
  const auto first_k_block = [&](int split) {
    return k_blocks / Split::count() * split + lesser(split, k_blocks % Split::count());
  };
  const auto a_stage = [](int stage) { return ptx::shared_base() + stage * config.tile.stage_bytes(); };
  const auto b_stage = [&](int stage) { return a_stage(stage) + tile.m * tile.k_bytes; };

  pdl_wait();
  Accumulators<m, n> acc;
  // The main loop, over K blocks.
  Pipeline<tile.stages> pipe{first_k_block(Split::index()), first_k_block(Split::index() + 1)};
#pragma unroll 1
  for (; pipe.is_running(); pipe.advance()) {
    if (pipe.computes()) pipe.wait();
    if (pipe.loads()) {
      a.start_load(pipe.loading, a_stage(pipe.write_stage));
      start_b_load<config>(view, weights, channels.count, pipe.loading, b_stage(pipe.write_stage));
    }
    ptx::commit_copies();
    if (pipe.computes()) {
      WarpMma<config.layer, m, n, 2> mma;
#pragma unroll
      for (int k_step = 0; k_step < tile.k_bytes / mma_k_bytes; ++k_step) {
        Fragments<m, n> fragments;
#pragma unroll
        for (int i = 0; i < m; ++i)
          fragments.a[i] = a.fragment(a_stage(pipe.read_stage()), warp_m0 + 16 * i, k_step);
        const auto b = [&](int column, int half) {
          return b_stage(pipe.read_stage()) + swizzled<tile.k_bytes>(warp_n0 + column, 2 * k_step + half);
        };
        load_b_fragments(b, fragments.b);
        mma.add(acc, fragments, k_step);
      }
    }
    if (pipe.loads()) a.finish_load(a_stage(pipe.write_stage));  // The MMAs have hidden its latency.
  }
  ptx::sync_block();

  if (!Split::template reduce<tile.threads()>(pointers, acc)) return;
  if constexpr (config.layer.math == Math::tf32x3) {
    repair_non_finite<config>(pointers, args.layer, acc, [&](int row, int column) {
      return channels.at(view.coord(warp_m0 + fragment_row(row)), warp_n0 + fragment_column(column));
    });
  }
  static constexpr EpilogueShape shape{tile.m, tile.n, tile.threads(), config.store_vector(), config.pool};
  const EpilogueTile<config.layer, shape> epilogue(ptx::shared_base());
  epilogue.template store<8 * n>(acc, warp_m0, warp_n0);
  ptx::sync_block();
  epilogue.copy_to_global(pointers, args.layer, thread_index(), channels,
                          [&](int row) { return view.stored_coord(row); });
}

}  // namespace convolt
