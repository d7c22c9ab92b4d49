#include "cuda/kernels/linear/config.hpp"
#include "host/families/gemm.hpp"

namespace convolt {

Work linear_work(const Problem& problem, const LinearConfig& config, Offset tiles, int splits) {
  const LinearTile& tile = config.tile;
  const int a_loads = config.chunk() / config.load_vector;
  const int terms = config.layer.math == Math::tf32x3 ? tile.m + tile.n * 3 / 2 : 0;
  Work work{.blocks = tiles * splits,
            .splits = splits,
            .threads = config.threads(),
            .shared_bytes = config.shared_bytes(),
            .registers = registers_for(
                scalar_registers::linear, config.layer.wide,
                {.accumulators = 4 * config.fragments(),
                 .operands = terms,
                 .indices = 3 * tile.m / 8,
                 .prefetched = tile.prefetch * (tile.m / 8 * greater(a_loads, 4) + tile.n / 2)}),
            .memory_bytes = problem.traffic_bytes};

  Counts& loop = work.main_loop;
  loop.round_trips = ceil_div(config.iterations(), splits);
  const double k_blocks = loop.round_trips * tile.prefetch * tile.warps;
  const Offset rows = lesser(problem.args.batch * problem.output_pixels(), tile.m);
  loop.global_loads = k_blocks * (tile.n + tile.m * a_loads) / 8;
  loop.cache_lines = lesser(k_blocks, 1.0 * config.gemm_k() / config.block_k() / splits) *
                     static_cast<double>(tile.n + rows);
  loop.loaded_bytes = loop.cache_lines * config.block_k() * bytes_of(config.layer.x.type);
  count_mmas(loop, config.layer.math, k_blocks * 2 * config.fragments(), k_blocks * (tile.m + tile.n) / 2);

  work.epilogue.accumulators = work.epilogue.staged = 4.0 * tile.warps * config.fragments();
  count_stores(work.epilogue, config.layer, tile.m * tile.n, 1);
  count_split_k(work, 16 * 8 * config.fragments());
  return work;
}

}  // namespace convolt
