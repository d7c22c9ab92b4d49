#include "cuda/kernels/toeplitz/config.hpp"
#include "host/families/gemm.hpp"
#include "host/families/halo.hpp"

namespace convolt {
namespace {

/// The instructions that multiply one line of the filter into 16 rows. One of half the K counts in full.
int band_mmas(const ToeplitzConfig& config) {
  int mmas = 0;
  for (int j = 0; j < config.n; ++j) {
    const int moved = j * config.layer.axes[2].stride;
    const int first = greater(config.first_chunk() + moved, 0);
    const int end = lesser(config.last_chunk() + moved + 1, config.chunks);
    if (first < end) mmas += config.layer.math == Math::native ? ceil_div(end, 2) - first / 2 : end - first;
  }
  return mmas;
}

/// How many times a team loads a fragment's rows, and multiplies them by a line of the filter.
struct RowCounts {
  int loads = 0;
  int products = 0;
};

RowCounts count_rows(const ToeplitzConfig& config) {
  const int kernel = config.window_lines();
  const int fragments = config.m * config.m_warps;
  if (config.plane_lines == 0) return {fragments * kernel, fragments * kernel};
  RowCounts counts;
  if (config.slides()) {
    for (int step = 0; step < config.sliding_steps(); ++step) {
      const int times = config.m_warps * lesser(config.pitch(), kernel - step * config.pitch());
      for (int i = 0; i < config.m; ++i) {
        if (!config.reaches_input(step + i)) continue;
        counts.products += times;
        if (step == 0 || i == config.m - 1) counts.loads += times;
      }
    }
    return counts;
  }
  const int lines = 16 / config.outputs.samples;
  for (int f = 0; f < fragments; ++f) {
    const int top = f * lines - config.layer.axes[1].pad;
    counts.products += greater(lesser(config.plane_lines - top, kernel) - greater(1 - lines - top, 0), 0);
  }
  return {counts.products, counts.products};
}

}  // namespace

Offset toeplitz_blocks(const Problem& problem, const ToeplitzConfig& config) {
  return count_tiles(problem, config.outputs) * ceil_div(config.layer.groups, config.halo.channels);
}

Work toeplitz_work(const Problem& problem, const ToeplitzConfig& config) {
  const LayerConfig& layer = config.layer;
  // The block loads its halo tile together, or each team its own plane of each sample.
  const bool together = config.halo.transposes || layer.out_channels > 1;
  const HaloConfig halo = together ? config.halo : config.own_plane();
  const int band = config.last_chunk() - config.first_chunk() + 1;
  const bool floats = layer.math != Math::native;
  const LiveValues live{
      .accumulators = 4 * config.m * config.n,
      .operands = floats ? 4 * band + (8 + 4 * lesser(config.m, 2)) * config.chunks
                         : 2 * (band + config.m * (config.slides() ? config.chunks : 1)),
      .prologue = halo.iterations_in_flight() * halo.item_registers() + halo_thread_map_words};
  Work work{.blocks = toeplitz_blocks(problem, config),
            .threads = config.threads(),
            .shared_bytes = config.shared_bytes(),
            .registers = registers_for(scalar_registers::toeplitz, layer.wide, live),
            .memory_bytes = problem.traffic_bytes};
  count_halo_pipeline(work, problem, halo, config.planes() * config.weight_bytes());
  if (!together) {
    count_halo_loads(work.prologue, problem, halo, config.halo.channels * config.outputs.samples - 1);
    if (halo.through_registers()) work.prologue.round_trips *= config.outputs.samples;
  }

  Counts& loop = work.main_loop;
  const double lines = loop.iterations = config.planes() * config.m_warps * config.window_lines();
  const RowCounts rows = count_rows(config);
  const double loads = config.planes() * rows.loads;
  const int a_chunks = config.chunks * config.element_bytes() / 2;
  const double a_wavefronts = loads * 2 * a_chunks;
  const int pitch = config.segments > 1 ? config.n * layer.axes[2].stride : layer.axes[1].stride;
  count_mmas(loop, layer.math, config.planes() * rows.products * band_mmas(config),
             a_wavefronts + lines * 2 * band);
  loop.shared_loads = lines * 2 * band + loads * ceil_div(a_chunks, 2);
  loop.conversions = floats ? 0 : lines * band;
  loop.wavefronts = lines * 2 * band + a_wavefronts;
  loop.conflicts = a_wavefronts * (power_of_two_in(pitch, 8) - 1);
  if (config.plane_lines > 0) loop.arithmetic += config.slides() ? 3 * loads : 6 * lines * config.m;
  if (config.slides()) loop.iterations /= config.sliding_steps();

  work.epilogue.staged = work.warps() * live.accumulators;
  work.epilogue.accumulators = work.epilogue.staged / config.splits;
  count_tile_stores(work.epilogue, problem, config.outputs, config.planes(), config.store_vector);
  if (!config.is_contiguous) work.epilogue.coordinates = work.epilogue.stores * (layer.rank + 1);
  return work;
}

}  // namespace convolt
