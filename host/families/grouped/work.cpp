#include <numeric>

#include "cuda/kernels/grouped/config.hpp"
#include "host/families/gemm.hpp"
#include "host/families/halo.hpp"

namespace convolt {
namespace {

/// Lines of the halo tile that a warp reads for one K step of all the window's lines.
int lines_read(const GroupedConfig& config) {
  const AxisConfig& height = config.window[1];
  const int common = std::gcd(height.stride, height.dilation);
  const int shared = config.unrolled_lines() == 1 ? 0 : greater(height.kernel - height.stride / common, 0);
  return height.kernel * config.tile.stack -
         shared * greater(config.tile.stack - height.dilation / common, 0);
}

}  // namespace

Work grouped_work(const Request& request, const GroupedConfig& config, Offset tiles) {
  const LayerConfig& layer = config.layer;
  const int m = config.tile.stack;
  const int n = config.warp_n() / 8;
  const int chain = config.chain();
  LiveValues live = halo_loader_values(config.halo, config.k_blocks() > 1 || config.tile.persistent);
  live.accumulators = 4 * m * n * config.warp_bundles();
  // 3xTF32 keeps two terms of each fragment, and the sums of a chain. A tall window also keeps the lines that
  // its stride skips, for its next taps.
  const int lines_held = m * (config.unrolled_lines() > 3 ? config.window[1].stride : 1);
  const int terms = n > 1 ? 2 : 1;  // Of A, which is kept split only if it serves several MMAs.
  live.operands =
      layer.math == Math::tf32x3 ? 4 * terms * (lines_held + chain + 1) + 4 * n * (chain + m) : 4 * (m + n);
  live.indices = config.tile.persistent ? tile_scheduler_words : 0;
  live.epilogue = 4 * config.store_vector * (1 + layer.epilogue.operand_count);
  Work work{.threads = config.threads(),
            .shared_bytes = config.shared_bytes(),
            .registers = registers_for(scalar_registers::grouped, layer.wide, live),
            .memory_bytes = request.problem.traffic_bytes};
  schedule_tiles(work, request.device, tiles, Offset{config.bundle_tiles()} * config.n_tiles(),
                 config.tile.persistent);
  count_halo_pipeline(work, request.problem, config.halo, config.block_weight_bytes(), config.k_blocks());

  Counts& loop = work.main_loop;
  const int line_chunks = config.window[2].kernel * config.chunks();
  const double lines = work.warps() * config.warp_bundles() * config.k_blocks() * config.window[0].kernel;
  const double fragment_registers = 4.0 * lines_read(config) + 2.0 * n * config.window[1].kernel;
  const double k_steps = lines * ceil_div(line_chunks, 2);
  count_mmas(loop, layer.math, k_steps * config.window[1].kernel * m * n, k_steps * fragment_registers,
             chain);
  loop.iterations = k_steps * config.window[1].kernel / config.unrolled_lines();
  loop.shared_loads = k_steps * fragment_registers / 4;
  loop.wavefronts += lines * line_chunks / 2 * fragment_registers;

  work.epilogue.accumulators = work.epilogue.staged = work.warps() * live.accumulators;
  count_tile_stores(work.epilogue, request.problem, config.outputs(), config.epilogue_n(),
                    config.store_vector);
  if (!layer.y.channels_last() && !config.stores_by_pixel())
    work.epilogue.coordinates = work.epilogue.stores * layer.rank;
  return work;
}

}  // namespace convolt
