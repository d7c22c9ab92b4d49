#include "cuda/kernels/toeplitz/config.hpp"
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
    if (first < end) mmas += ceil_div(end, 2) - first / 2;
  }
  return mmas;
}

}  // namespace

Work toeplitz_work(const Problem& problem, const ToeplitzConfig& config) {
  const LayerConfig& layer = config.layer;
  // The block loads its halo tile together, or each warp its own plane of each sample.
  const bool together = config.halo.transposes || layer.out_channels > 1;
  const HaloConfig halo = together ? config.halo : config.own_plane();
  const int band = config.last_chunk() - config.first_chunk() + 1;
  const LiveValues live{
      .accumulators = 4 * config.m * config.n,
      .operands = 2 * (band + config.m),
      .prologue = halo.iterations_in_flight() * halo.item_registers() + halo_thread_map_words};
  FastDivisor counts[3];
  Work work{
      .blocks = count_tiles(problem, config.outputs, counts) * ceil_div(layer.groups, config.halo.channels),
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
  const double lines = loop.iterations = work.warps() * config.window_lines();
  const double a_wavefronts = lines * 2 * config.m * config.chunks;
  const int pitch = config.segments > 1 ? config.n * layer.axes[2].stride : layer.axes[1].stride;
  loop.mmas = lines * config.m * band_mmas(config);
  loop.shared_loads = lines * (2 * band + config.m * ceil_div(config.chunks, 2));
  loop.conversions = lines * band;
  loop.wavefronts = lines * 2 * band + a_wavefronts;
  loop.conflicts = a_wavefronts * (power_of_two_in(pitch, 8) - 1);

  work.epilogue.accumulators = work.epilogue.staged = work.warps() * live.accumulators;
  count_tile_stores(work.epilogue, problem, config.outputs, config.planes(), config.store_vector);
  if (!config.is_contiguous) work.epilogue.coordinates = work.epilogue.stores * (layer.rank + 1);
  return work;
}

}  // namespace convolt
