#include "cuda/kernels/col2im/config.hpp"
#include "host/families/gemm.hpp"

namespace convolt {

Work col2im_work(const Problem& problem, const Col2imConfig& config, Offset tiles) {
  const LayerConfig& layer = config.layer;
  const int m = config.lane_pixels / 2;
  const int n = ceil_div(config.n(), 8);
  // 3xTF32 keeps the second term of a K block of A, and the sums of a chain.
  const LiveValues live{
      .accumulators = 4 * m * (config.rounds() > 1 ? n : lesser(n, 3)),
      .operands = 8 * m * lesser(config.k_blocks(), 2) + (layer.math == Math::tf32x3 ? 32 * m : 4 * m),
      .epilogue = config.out_lines() + 16};
  Work work{.blocks = tiles,
            .threads = config.threads(),
            .shared_bytes = config.shared_bytes(),
            .registers = registers_for(scalar_registers::col2im, layer.wide, live),
            .memory_bytes = problem.traffic_bytes};
  work.prologue = {.async_copies = 1.0 * config.weight_bytes() / chunk_bytes / warp_size,
                   .loaded_bytes = 1.0 * config.weight_bytes(),
                   .barriers = 2,
                   .round_trips = 1};

  Counts& loop = work.main_loop;
  const double k_blocks = work.warps() * config.k_blocks();
  const bool transposes = !layer.x.channels_last() && bytes_of(layer.x.type) == 2;
  loop.global_loads = k_blocks * (transposes ? 8 : 4);
  loop.conversions = transposes ? k_blocks * 8 * m : 0;
  loop.loaded_bytes = 1.0 * config.m() * config.k_blocks() * config.block_k_bytes;
  loop.cache_lines = loop.loaded_bytes / config.block_k_bytes;
  loop.iterations = work.warps() * config.rounds();
  loop.pipelined_trips = config.rounds() - 1;
  count_mmas(loop, layer.math, k_blocks * 2 * m * n, k_blocks * (8 * m + 4 * n));
  loop.shared_loads = k_blocks * n;
  loop.wavefronts = 4 * loop.shared_loads;

  Counts& epilogue = work.epilogue;
  const double products = 1.0 * config.positions.pixels() * config.n() / warp_size;
  epilogue.shared_loads = epilogue.arithmetic = epilogue.conflicts = products;
  epilogue.wavefronts = products + work.warps() * 4 * m * n;
  epilogue.barriers = 1;
  count_stores(epilogue, layer, 1.0 * config.out_lines() * config.out_width() * layer.out_channels, 1);
  return work;
}

}  // namespace convolt
