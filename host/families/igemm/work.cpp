#include <cmath>

#include "host/families/igemm/igemm.hpp"

namespace convolt {
namespace {

int fragments_of(const GemmTile& tile) { return tile.m / tile.warps_m / 4 + tile.n / tile.warps_n / 4; }

}  // namespace

int igemm_registers(const IgemmConfig& config) {
  const GemmTile& tile = config.tile;
  const int fragments = fragments_of(tile);
  const int chunks = tile.m * tile.k_bytes / chunk_bytes / tile.threads();
  // A row has a sample, a place on each axis and an offset. A copy along a plane has an address of its own.
  const int rows = config.a_load == ALoad::channels ? chunks : 1;
  const int addresses = config.a_load == ALoad::planes ? chunks * config.chunk() / load_vector(config) : 0;
  // 3xTF32 keeps a fragment, its two terms, and the sums of a chain.
  return registers_for(scalar_registers::igemm, config.layer.wide,
                       {.accumulators = tile.m * tile.n / tile.threads(),
                        .operands = config.layer.math == Math::tf32x3 ? 3 * fragments + 32 : fragments,
                        .indices = rows * (2 + config.layer.rank) + 2 * addresses,
                        .prefetched = loads_through_registers(config) ? chunks * (config.chunk() + 2) : 0});
}

Work igemm_work(const Problem& problem, const IgemmConfig& config, Offset tiles, double k, int splits) {
  const LayerConfig& layer = config.layer;
  const GemmTile& tile = config.tile;
  Work work{.blocks = tiles * splits,
            .splits = splits,
            .threads = tile.threads(),
            .shared_bytes = config.shared_bytes(),
            .registers = igemm_registers(config),
            .memory_bytes = problem.traffic_bytes};
  // With 128 accumulators more registers cost no occupancy, so ptxas loads the next K step's fragments ahead.
  if (tile.m * tile.n >= 128 * tile.threads())
    work.registers = lesser(work.registers + fragments_of(tile), 255);
  // Two blocks hide each other's barriers. Asking for more would squeeze the epilogue's registers.
  work.min_blocks = tile.threads() == 256 && work.registers <= 128 && !layer.wide ? 2 : 1;

  const double k_blocks = std::ceil(std::ceil(k / config.block_k()) / splits);
  const double a_loads = 1.0 * tile.m * config.block_k() / load_vector(config) / warp_size;
  const double fragment_registers = (tile.m * tile.warps_n + tile.n * tile.warps_m) * tile.k_bytes / 128.0;
  const bool through_registers = loads_through_registers(config);
  // A group takes a short segment of each pixel.
  const bool is_segmented = layer.groups > 1 && config.a_load == ALoad::channels;
  const auto count_loads = [&](Counts& counts, double stages) {
    (through_registers ? counts.global_loads : counts.async_copies) += stages * a_loads;
    counts.async_copies += stages * tile.n * tile.k_bytes / chunk_bytes / warp_size;
    counts.cache_lines = stages * a_loads * (config.a_load == ALoad::gather ? layer.axes[2].stride : 1);
    counts.wavefronts = stages * tile.stage_bytes() / 128;
    counts.loaded_bytes = stages * tile.stage_bytes();
    counts.segments = is_segmented ? stages * tile.m * config.block_k() / layer.in_channels : 0;
  };
  const double ahead = lesser(k_blocks, through_registers ? 1 : tile.stages - 1);
  count_loads(work.prologue, ahead);
  work.prologue.coordinates = (config.a_load == ALoad::channels ? a_loads : work.warps()) * (layer.rank + 1);
  work.prologue.round_trips = 1;

  Counts& loop = work.main_loop;
  count_loads(loop, k_blocks - ahead);
  count_mmas(loop, layer.math, k_blocks * tile.m * tile.n / 128 * tile.k_bytes / 32,
             k_blocks * fragment_registers);
  loop.shared_loads = k_blocks * fragment_registers / 4;
  loop.wavefronts += k_blocks * fragment_registers;
  loop.k_blocks = k_blocks;
  loop.pipelined_trips = k_blocks / ahead - 1;

  work.epilogue.accumulators = work.epilogue.staged = 1.0 * tile.m * tile.n / warp_size;
  count_stores(work.epilogue, layer, 1.0 * tile.m * lesser(tile.n, layer.out_channels) / config.pool.size(),
               config.store_vector());
  count_split_k(work, tile.m * tile.n);
  return work;
}

}  // namespace convolt
