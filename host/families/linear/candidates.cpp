#include <fmt/core.h>

#include <algorithm>

#include "cuda/kernels/linear/config.hpp"
#include "host/families/shortlist.hpp"

namespace convolt {
namespace {

constexpr int most_rows = 128;

/// Whether each output reads one stretch of the input: a pixel's channels, or a whole sample.
bool rows_are_contiguous(const Problem& problem) {
  const LayerConfig& layer = problem.layer;
  const bool plain = std::ranges::all_of(layer.axes, [](const AxisConfig& axis) {
    return axis.pad == 0 && !axis.clipped && axis.dilation == 1;
  });
  if (!plain) return false;
  if (layer.taps() == 1) return layer.x.channels_last() && problem.input_pixels() == problem.output_pixels();
  const Strides& x = problem.args.x;
  return problem.input_pixels() == layer.taps() &&
         (layer.x.channels_last() ? x.pixel == layer.channels : x.channel == layer.taps());
}

struct Choice {
  LinearConfig config;
  int parts;
};

/// It errs high, since it caps the compiler.
int registers_of(const LinearConfig& config) {
  const LinearTile& tile = config.tile;
  const int in_chunk = greater(config.chunk() / config.run, 4);
  const int in_step = tile.rows / 8 * in_chunk + tile.columns / 2;
  const int splitting = config.layer.math == Math::tf32x3 ? tile.rows + tile.columns * 3 / 2 : 0;
  return (config.layer.wide ? 56 : 40) + 4 * config.fragments() + tile.ahead * in_step + 3 * tile.rows / 8 +
         splitting;
}

Work work_of(const Problem& problem, const DeviceFacts& device, const Choice& choice, Offset rows) {
  const LinearConfig& config = choice.config;
  const LinearTile& tile = config.tile;
  const bool split = config.layer.math == Math::tf32x3;
  const double rounds = ceil_div(config.rounds(), choice.parts);
  const double steps = rounds * tile.ahead * tile.warps;
  const double loads = tile.columns / 8.0 + tile.rows / 8.0 * config.chunk() / config.run;
  const double stretches = steps * static_cast<double>(tile.columns + lesser(rows, tile.rows));
  const double filled = lesser(1.0, config.depth() / (steps * choice.parts * config.step_depth()));
  return {
      .blocks = ceil_div(rows, tile.rows) * config.column_tiles() * choice.parts,
      .threads = config.threads(),
      .shared_bytes = config.shared_bytes(),
      .registers = registers_of(config),
      .memory_bytes = problem.traffic_bytes,
      .tensor_clocks =
          mma_clocks(device, config.layer.math, steps * config.fragments() * 128 * config.step_depth()),
      .instructions = tile.warps * (80.0 + 8 * config.fragments()) +
                      steps * (loads * 7 + config.fragments() * (split ? 10 : 2) +
                               (split ? 1.5 * (tile.rows + tile.columns) : 0)),
      .l2_bytes = stretches * filled * 4 * chunk_bytes,
      .shared_wavefronts = stretches * filled + 8.0 * tile.warps * config.fragments(),
      .round_trips = 1 + rounds + (choice.parts == 1 ? 0 : 2 + choice.parts / 8.0),
  };
}

Call build(const Problem& problem, const Choice& choice, const Work& work) {
  const LinearConfig& config = choice.config;
  const LayerConfig& layer = config.layer;
  const LinearArgs args{problem.args, problem.output_pixels(), problem.args.batch * problem.output_pixels()};
  Call call = make_call("linear", "Linear", config, args, work.blocks / choice.parts);
  call.blocks_y = choice.parts;
  call.packing = {
      .digits = {{layer.filters, FilterAxis::filter}}, .flat_channels = layer.channels, .type = layer.x.type};
  std::vector<Digit>& digits = call.packing->digits;
  if (layer.x.channels_last()) {
    digits.push_back({config.filter_depth(), FilterAxis::flat});
  } else {
    digits.insert(digits.end(), {{layer.channels, FilterAxis::channel},
                                 {layer.axes[0].kernel, FilterAxis::depth},
                                 {layer.axes[1].kernel, FilterAxis::height},
                                 {layer.axes[2].kernel, FilterAxis::width}});
  }
  if (choice.parts > 1) {
    call.workspace_bytes = work.blocks * config.fragments() * warp_size * chunk_bytes;
    call.counters = call.blocks;
  }
  return call;
}

std::string variant_of(const Choice& choice) {
  const LinearTile& tile = choice.config.tile;
  return fmt::format("{}x{} warps {} ahead {} parts {}", tile.rows, tile.columns, tile.warps, tile.ahead,
                     choice.parts);
}

}  // namespace

void propose_linear(const Problem& problem, const DeviceFacts& device, Candidates& candidates) {
  const LayerConfig& layer = problem.layer;
  const Offset rows = problem.args.batch * problem.output_pixels();
  if (!problem.operation.conv() || layer.transposed || layer.groups > 1 || rows > most_rows ||
      !rows_are_contiguous(problem))
    return;
  const int run =
      layer.taps() == 1 ? layer.x.vector : problem.input_run(Offset{layer.taps()} * layer.channels);
  Choice choice{.config = {.layer = layer, .run = run}};
  LinearConfig& config = choice.config;
  // Channels-first filters are packed with no padding.
  if (!layer.x.channels_last() && config.filter_depth() != config.depth()) return;
  Shortlist<Choice> best;
  const auto offer_parts = [&] {
    for (const int parts : {1, 2, 3, 4, 6, 8, 12, 16, 32}) {
      choice.parts = parts;
      config.splits = parts > 1;
      const Work work = work_of(problem, device, choice, rows);
      if (parts > config.rounds() || (parts > 1 && work.blocks > 3 * device.multiprocessors)) return;
      best.offer(device, work, choice);
    }
  };
  for (const int height : {8, 16, 32}) {
    if (height > 8 ? height >= 2 * rows : rows > 8) continue;
    for (const int columns : {8, 16, 32}) {
      if (columns > 8 && columns >= 2 * layer.filters) continue;
      for (const auto& [warps, ahead] : {std::pair{2, 2}, {4, 2}, {8, 2}, {8, 4}, {8, 8}}) {
        config.tile = {height, columns, warps, ahead};
        const bool mostly_idle = warps > 2 && config.depth() <= config.step_depth() * ahead * warps / 2;
        if (!mostly_idle && config.fragments() <= warps) offer_parts();
      }
    }
  }
  best.propose(candidates, variant_of,
               [&problem](const Choice& chosen, const Work& work) { return build(problem, chosen, work); });
}

}  // namespace convolt
