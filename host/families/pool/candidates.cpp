#include <fmt/core.h>

#include "cuda/kernels/pool/config.hpp"
#include "host/families/shortlist.hpp"

namespace convolt {

/// `taps` are those of an average window.
Work pool_work(const Problem& problem, const PoolConfig& config, Offset vectors, double taps);

namespace {

/// Whether one window covers the whole input exactly.
bool is_global(const Problem& problem, const PoolRule& rule) {
  for (int a = 0; a < 3; ++a) {
    const AxisConfig& axis = problem.layer.axes[a];
    const bool covers =
        rule.adaptive || (axis.kernel == problem.args.in[a].value && !axis.clipped && !problem.varies[a]);
    if (!covers) return false;
  }
  return problem.output_pixels() == 1 && with_pixels_merged(problem.region.y()).value().is_unit(2);
}

Offset vectors_of(const Problem& problem, const PoolConfig& config) {
  return element_count(problem.operation.y) / config.channel_vector;
}

bool resize(const Problem& problem, const PoolConfig& config, Work& work) {
  work.blocks = ceil_div(vectors_of(problem, config), config.teams.per_block());
  return true;
}

Call build(const Problem& problem, const PoolConfig& config, const Work& work) {
  PoolArgs args{problem.args, vectors_of(problem, config)};
  if (is_global(problem, pool_rule(*problem.operation.pool())))
    std::ranges::copy(std::array<FastDivisor, 3>{1, 1, problem.input_pixels()}, args.layer.in);
  return make_call("pool", "Pool", config, args, work.blocks);
}

void offer_teams(const Problem& problem, PoolConfig config, double taps, Shortlist<PoolConfig>& shortlist) {
  const bool channels_last = config.layer.x.channels_last();
  const Offset vectors = vectors_of(problem, config);
  const double loads = taps / config.tap_vector;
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
    shortlist.offer(config, pool_work(problem, config, vectors, taps), {{config.channel_vector, lanes}});
  }
}

}  // namespace

Candidates propose_pool(const Request& request) {
  const Problem& problem = request.problem;
  if (!problem.operation.pool()) return {};
  PoolConfig config{.layer = problem.layer, .rule = pool_rule(*problem.operation.pool()), .tap_vector = 1};
  const bool channels_last = config.layer.x.channels_last();
  if (is_global(problem, config.rule)) {
    // As one long axis, a tap's number is its pixel.
    config.rule.adaptive = true;
    config.layer.rank = 1;
    for (AxisConfig& axis : config.layer.axes) axis = {.kernel = 1, .stride = 1, .dilation = 1};
    if (!channels_last) config.tap_vector = config.layer.x.vector;
  }
  const auto taps = static_cast<double>(
      config.rule.adaptive ? ceil_div(problem.input_pixels(), problem.output_pixels()) : config.layer.taps());
  Shortlist<PoolConfig> shortlist(request, resize);
  config.channel_vector = channels_last ? config.layer.x.vector : 1;
  offer_teams(problem, config, taps, shortlist);
  // Narrow vectors make more teams, for when a few large windows would leave multiprocessors idle.
  const int narrow = 4 / bytes_of(config.layer.x.type);
  if (config.channel_vector > narrow && taps > 16) {
    config.channel_vector = narrow;
    offer_teams(problem, config, taps, shortlist);
  }
  return shortlist.candidates(
      [](const PoolConfig& chosen, const Work&) {
        return fmt::format("vector {} lanes {}", chosen.channel_vector, chosen.teams.lanes);
      },
      build);
}

}  // namespace convolt
