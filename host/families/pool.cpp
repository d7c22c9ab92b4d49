#include "cuda/kernels/pool.hpp"

#include <fmt/core.h>

#include <cmath>

#include "host/families/family.hpp"

namespace convolt {
namespace {

constexpr int threads = 256;

/// Whether one window covers the whole input exactly.
bool is_global(const Problem& problem, const PoolRule& rule) {
  for (int a = 0; a < 3; ++a) {
    const AxisConfig& axis = problem.layer.axes[a];
    const bool covers = rule.adaptive || (axis.kernel == problem.args.in[a].value && !axis.clipped);
    if (problem.args.out[a].value != 1 || !covers) return false;
  }
  return true;
}

}  // namespace

void propose_pool(const Problem& problem, const DeviceFacts& device, Candidates& candidates) {
  if (!problem.operation.pool()) return;
  PoolConfig config{.layer = problem.layer, .rule = pool_rule(*problem.operation.pool())};
  PoolArgs args{.layer = problem.args};
  if (is_global(problem, config.rule)) {
    // As one long axis, a tap's number is its pixel.
    config.rule.adaptive = true;
    config.layer.rank = 1;
    for (int a = 0; a < 3; ++a) {
      config.layer.axes[a] = {.kernel = 1, .stride = 1, .dilation = 1};
      args.layer.in[a] = a == 2 ? problem.input_pixels() : 1;
    }
  }

  const bool channels_last = config.layer.x.channels_last();
  config.run = channels_last ? config.layer.x.vector : 1;
  args.runs = element_count(problem.operation.y) / config.run;
  const double taps = config.rule.adaptive ? std::ceil(static_cast<double>(problem.input_pixels()) /
                                                       static_cast<double>(problem.output_pixels()))
                                           : config.layer.taps();

  for (int lanes = 1; lanes == 1 || (lanes <= threads && lanes * 2 <= taps && taps > 16); lanes *= 4) {
    const int spacing =
        channels_last ? lesser(power_of_two_over(config.layer.groups / config.run), threads / lanes) : 1;
    config.teams = {threads, lanes, lanes == 1 ? 1 : spacing};
    const double turns = std::ceil(taps / lanes);
    const double load_bytes = config.run * bytes_of(config.layer.x.type);
    // Threads that each walk a window of their own through a plane touch a sector apiece.
    const double apart = channels_last ? 1 : lesser(taps / lanes, 32 / load_bytes);
    const Work work{
        .blocks = ceil_div(args.runs, config.teams.per_block()),
        .threads = threads,
        .shared_bytes = config.shared_bytes(),
        .registers = 40,
        .memory_bytes = problem.traffic_bytes,
        .instructions = 8 * (60 + turns * (10 + 2 * config.run) + std::log2(lanes) * 2 * config.run),
        .l2_bytes = problem.traffic_bytes * config.teams.per_block() / static_cast<double>(args.runs),
        .shared_wavefronts = 8 * turns * greater(1.0, load_bytes * apart / 4),
        .round_trips = 1 + turns / 4};
    candidates.push_back({fmt::format("lanes {}", lanes), estimate(device, work),
                          [=] { return make_call("pool", "Pool", config, args, work.blocks); }});
  }
}

}  // namespace convolt
