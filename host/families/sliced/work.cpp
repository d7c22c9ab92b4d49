#include "cuda/kernels/sliced/config.hpp"
#include "host/families/gemm.hpp"
#include "host/families/halo.hpp"

namespace convolt {

Work sliced_work(const Problem& problem, const SlicedConfig& config, Offset blocks) {
  const LayerConfig& layer = config.layer;
  const HaloConfig& halo = config.halo;
  const int m = config.warp_m() / 16;
  const int n = config.warp_n() / 8;
  const LiveValues live{
      .accumulators = 4 * m * n,
      .operands = layer.math == Math::tf32x3 ? 4 * (m + n + 1) * config.chain() + 4 * n : 4 * m,
      .indices = m + config.stores() * (3 + config.store_vector * layer.epilogue.operand_count),
      .prefetched = 2 * n * config.prefetch,
      .prologue = halo.iterations() * halo.item_registers()};
  Work work{.blocks = blocks,
            .threads = config.threads(),
            .shared_bytes = config.shared_bytes(),
            .registers = registers_for(scalar_registers::sliced, layer.wide, live),
            .memory_bytes = problem.traffic_bytes};
  const double k_steps = work.warps() * config.steps();

  Counts& prologue = work.prologue;
  count_halo_loads(prologue, problem, halo, 1);
  prologue.round_trips = 1;

  // The weights arrive while the first of them are multiplied.
  Counts& loop = work.main_loop;
  loop.global_loads = k_steps * n;
  loop.cache_lines = 2 * k_steps * n;
  loop.loaded_bytes = 128 * loop.cache_lines / config.tile.warps_m;
  loop.reloaded_bytes = loop.loaded_bytes * (config.tile.warps_m - 1);
  count_mmas(loop, layer.math, k_steps * m * n, k_steps * (4 * m + 2 * n), config.chain());
  loop.iterations = k_steps / config.unroll;
  loop.pipelined_trips = ceil_div(config.steps(), config.prefetch) - 1;
  loop.shared_loads = k_steps * m;
  loop.wavefronts = 4 * loop.shared_loads;

  Counts& epilogue = work.epilogue;
  epilogue.staged = work.warps() * live.accumulators;
  epilogue.accumulators = 1.0 * config.m() * config.tile.n / warp_size;
  epilogue.shared_loads = work.warps() * config.stores() * config.slices();
  epilogue.barriers = 1;
  count_tile_stores(epilogue, problem, config.tile.positions, lesser(config.tile.n, layer.out_channels),
                    config.store_vector);
  return work;
}

}  // namespace convolt
