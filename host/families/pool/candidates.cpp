#include <fmt/core.h>

#include <cmath>

#include "cuda/kernels/pool/config.hpp"
#include "host/families/family.hpp"

namespace convolt {
namespace {

/// Whether one window covers the whole input exactly.
bool is_global(const Problem& problem, const PoolRule& rule) {
  for (int a = 0; a < 3; ++a) {
    const AxisConfig& axis = problem.layer.axes[a];
    const bool covers = rule.adaptive || (axis.kernel == problem.args.in[a].value && !axis.clipped);
    if (problem.args.out[a].value != 1 || !covers) return false;
  }
  return true;
}

/// Taps in a window, on average.
double taps_of(const Problem& problem, const PoolConfig& config) {
  if (!config.rule.adaptive) return config.layer.taps();
  return std::ceil(static_cast<double>(problem.input_pixels()) /
                   static_cast<double>(problem.output_pixels()));
}

Work work_of(const Problem& problem, const PoolConfig& config, const PoolArgs& args) {
  const Teams& teams = config.teams;
  const double taps = taps_of(problem, config);
  const double iterations = std::ceil(taps / config.tap_vector / teams.lanes / config.loads_in_flight);
  const double loads = iterations * config.loads_in_flight;
  const int elements = config.channel_vector * config.tap_vector;
  const double load_bytes = elements * bytes_of(config.layer.x.type);
  // Threads that each walk a window of their own through a plane touch a sector apiece.
  const double segment = config.layer.x.channels_last()
                             ? load_bytes * (teams.lanes == 1 ? warp_size : teams.spacing)
                             : load_bytes * greater(teams.lanes, warp_size / taps);
  const double sectors = load_bytes * greater(1.0, sector_bytes / segment);
  const double warps = 1.0 * teams.threads / warp_size;
  const double reductions =
      config.channel_vector * (2 * std::log2(teams.lanes) + (teams.span_warps() ? 2 * warps : 0));
  const double needed = problem.traffic_bytes * teams.per_block() / static_cast<double>(args.vectors);
  return {
      .blocks = ceil_div(args.vectors, teams.per_block()),
      .threads = teams.threads,
      .shared_bytes = config.shared_bytes(),
      .registers =
          28 + config.channel_vector + config.loads_in_flight * static_cast<int>(std::ceil(load_bytes / 4)),
      .memory_bytes = problem.traffic_bytes,
      .instructions = warps * (60 + 15 * config.layer.rank + 10 * config.channel_vector + reductions +
                               loads * (4 + 5 * config.layer.rank + 3 * elements)),
      .l2_bytes = needed + greater(teams.threads * loads * sectors - needed, 0.0) / 3,
      .shared_wavefronts = warps * (loads * greater(1.0, sectors / 4) + reductions / 2),
      .round_trips = memory_round_trips(problem.traffic_bytes) * iterations + (teams.span_warps() ? 0.2 : 0),
      .loads_first = true};
}

void propose_teams(const Problem& problem, const DeviceFacts& device, PoolConfig config, PoolArgs args,
                   Candidates& candidates) {
  const bool channels_last = config.layer.x.channels_last();
  args.vectors = element_count(problem.operation.y) / config.channel_vector;
  const double loads = taps_of(problem, config) / config.tap_vector;

  for (int lanes = 1; lanes == 1 || (lanes <= 1024 && lanes <= loads && loads > 4); lanes *= 2) {
    // Across channels a team's neighbours fill a cache line, or at least a sector.
    const int across =
        channels_last && lanes > 1 ? next_power_of_two(config.layer.groups / config.channel_vector) : 1;
    const int in_line = 128 / (config.channel_vector * bytes_of(config.layer.x.type));
    const int spacing = lesser(lesser(across, in_line), greater(256 / lanes, 2));
    if (lanes * spacing > 1024) break;
    config.teams = {greater(128, lanes * spacing), lanes, spacing};
    config.loads_in_flight =
        lesser(next_power_of_two(static_cast<int>(lesser(std::ceil(loads / lanes), 64.0))), 8);
    const Work work = work_of(problem, config, args);
    candidates.push_back({fmt::format("vector {} lanes {}", config.channel_vector, lanes),
                          estimate(device, work),
                          [=] { return make_call("pool", "Pool", config, args, work.blocks); }});
  }
}

}  // namespace

void propose_pool(const Problem& problem, const DeviceFacts& device, Candidates& candidates) {
  if (!problem.operation.pool()) return;
  PoolConfig config{.layer = problem.layer, .rule = pool_rule(*problem.operation.pool()), .tap_vector = 1};
  PoolArgs args{.layer = problem.args};
  const bool channels_last = config.layer.x.channels_last();
  if (is_global(problem, config.rule)) {
    // As one long axis, a tap's number is its pixel.
    config.rule.adaptive = true;
    config.layer.rank = 1;
    for (int a = 0; a < 3; ++a) {
      config.layer.axes[a] = {.kernel = 1, .stride = 1, .dilation = 1};
      args.layer.in[a] = a == 2 ? problem.input_pixels() : 1;
    }
    if (!channels_last) config.tap_vector = config.layer.x.vector;
  }
  config.channel_vector = channels_last ? config.layer.x.vector : 1;
  propose_teams(problem, device, config, args, candidates);
  // Narrow vectors make more teams, for when a few large windows would leave multiprocessors idle.
  const int narrow = 4 / bytes_of(config.layer.x.type);
  if (config.channel_vector > narrow && taps_of(problem, config) > 16) {
    config.channel_vector = narrow;
    propose_teams(problem, device, config, args, candidates);
  }
}

}  // namespace convolt
