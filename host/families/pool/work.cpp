#include <cmath>

#include "cuda/kernels/pool/config.hpp"
#include "host/families/gemm.hpp"

namespace convolt {

Work pool_work(const Problem& problem, const PoolConfig& config, Offset vectors, double taps) {
  const Teams& teams = config.teams;
  const int elements = config.channel_vector * config.tap_vector;
  const int load_bytes = elements * bytes_of(config.layer.x.type);
  Work work{.blocks = ceil_div(vectors, teams.per_block()),
            .threads = teams.threads,
            .shared_bytes = config.shared_bytes(),
            .registers = registers_for(scalar_registers::pool, config.layer.wide,
                                       {.accumulators = config.channel_vector,
                                        .prefetched = config.loads_in_flight * ceil_div(load_bytes, 4)}),
            .min_blocks = 1,
            .memory_bytes = problem.traffic_bytes};

  Counts& loop = work.main_loop;
  loop.round_trips = std::ceil(taps / config.tap_vector / teams.lanes / config.loads_in_flight);
  loop.global_loads = work.warps() * loop.round_trips * config.loads_in_flight;
  loop.coordinates = loop.global_loads * config.layer.rank;
  loop.arithmetic = loop.conversions = loop.global_loads * elements;
  // Threads that each walk a window of their own through a plane touch a sector apiece.
  const double together = config.layer.x.channels_last() ? (teams.lanes == 1 ? warp_size : teams.spacing)
                                                         : greater(teams.lanes, warp_size / taps);
  const double asked = loop.global_loads * warp_size * greater(1.0 * load_bytes, sector_bytes / together);
  loop.cache_lines = greater(loop.global_loads, asked / 128);
  loop.loaded_bytes = problem.traffic_bytes * teams.per_block() / static_cast<double>(vectors);
  loop.reloaded_bytes = greater(asked - loop.loaded_bytes, 0.0);

  Counts& epilogue = work.epilogue;
  epilogue.accumulators = work.warps() * config.channel_vector;
  epilogue.shared_loads = epilogue.wavefronts = teams.span_warps() ? epilogue.accumulators * work.warps() : 0;
  epilogue.arithmetic = epilogue.shared_loads + epilogue.accumulators * 2 * std::log2(teams.lanes);
  epilogue.barriers = teams.span_warps() ? 1 : 0;
  count_stores(epilogue, config.layer, teams.per_block() * config.channel_vector, config.channel_vector);
  return work;
}

}  // namespace convolt
