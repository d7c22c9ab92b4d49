#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "cuda/kernels/grouped/config.hpp"
#include "host/families/patch.hpp"
#include "host/families/shortlist.hpp"

namespace convolt {
namespace {

constexpr int widest_merged_bundle = 48;
constexpr int most_columns = 128;
constexpr int most_threads = 448;

bool serves(const Problem& problem) {
  const LayerConfig& layer = problem.layer;
  if (!problem.operation.conv() || layer.rank == 0 || layer.channels < 2) return false;
  if (layer.taps() > 1024) return false;
  if (layer.transposed) {
    return std::ranges::all_of(
               layer.axes, [](const AxisConfig& axis) { return axis.dilation == 1 && axis.stride <= 16; }) &&
           problem.pool.size() == 1;
  }
  if (layer.groups > 1) return true;
  return layer.taps() > 1 && (layer.channels <= 128 || layer.filters <= 16 || !layer.x.channels_last());
}

/// The inputs that some phase of a transposed convolution reads, as a window of stride 1.
AxisConfig window_of_phases(const AxisConfig& axis) {
  const int before = floor_div(axis.kernel - 1 - axis.pad, axis.stride);
  const int after = floor_div(axis.stride - 1 + axis.pad, axis.stride);
  return {.kernel = before + 1 + after, .stride = 1, .dilation = 1, .pad = before, .clipped = true};
}

/// The fewest groups that fill whole chunks and fragments together, or 1 if padding each wastes less.
int merged_groups(const LayerConfig& layer) {
  const int merged =
      greater(chunk_elements(layer.x.type) / power_of_two_in(layer.channels, chunk_elements(layer.x.type)),
              8 / power_of_two_in(layer.filters, 8));
  const bool small = greater(layer.channels, layer.filters) <= widest_merged_bundle / merged;
  return small && layer.groups > 1 && !layer.transposed ? merged : 1;
}

/// The ways to share channels and filters between blocks and steps.
std::vector<GroupedTile> channel_tilings(const GroupedConfig& config) {
  const LayerConfig& layer = config.layer;
  const int merged = merged_groups(layer);
  const int chunk = chunk_elements(layer.x.type);
  const int filter_unit = greater(8 / power_of_two_in(config.phases(), 8), 2);
  const int channels = round_up(merged * layer.channels, chunk);
  const int filters = round_up(merged * layer.filters, filter_unit);
  std::vector<GroupedTile> tilings;
  const auto add = [&](int bundles, int step, int width) {
    const bool known = std::ranges::any_of(tilings, [&](const GroupedTile& tile) {
      return tile.bundles == bundles && tile.channels == step && tile.filters == width;
    });
    if (!known && bundles * width * config.phases() <= most_columns)
      tilings.push_back({.merged = merged, .bundles = bundles, .channels = step, .filters = width});
  };
  if (channels == merged * layer.channels && filters == merged * layer.filters && !layer.transposed) {
    for (int bundles = 2; bundles * merged < 2 * layer.groups && bundles * channels <= 64; bundles *= 2)
      add(bundles, channels, filters);
  }
  if (merged > 1) {
    add(1, channels, filters);
    return tilings;
  }
  for (const int columns : {32, 64, most_columns}) {
    const int width = even_share(filters, greater(columns / config.phases(), 1), filter_unit);
    for (const int chunks : {2, 4, 8}) {
      const int step = even_share(channels, chunks * chunk, chunk);
      add(1, step, width);
      // An even number of tiles can be shared by two warps.
      if (width > 32) add(1, step, round_up(width, 16));
    }
  }
  return tilings;
}

/// The boxes of positions, each with its stack, that fill about 1, 2, 4 or 8 warps' rows.
std::vector<std::pair<Box, int>> position_tilings(const Problem& problem) {
  const Offset height = positions_along(problem, 1);
  const Offset length = positions_along(problem, 2);
  std::vector<std::pair<Box, int>> tilings;
  const auto add = [&](int width, int strips, int stack) {
    const bool stacks_lines = problem.layer.rank > 1;
    const std::pair tiling{
        box_of_lines(problem, stacks_lines ? width : width * stack, strips, stacks_lines ? stack : 1), stack};
    if (holds_whole_pools(problem, tiling.first) && std::ranges::find(tilings, tiling) == tilings.end())
      tilings.push_back(tiling);
  };
  for (const int stack : {1, 2, 4, 7}) {
    if (stack == 7 && height % 7 != 0) continue;
    for (const int warps : {1, 2, 4, 8}) {
      if (stack == 1 && warps > 2 && height > 1) continue;
      if (problem.layer.rank == 1) {
        const int width = even_share(ceil_div(length, stack), 16 * warps, 8);
        add(width, 16 * warps / width, stack);
        continue;
      }
      for (const int widest : {16, 32, 64}) {
        const int width = even_share(length, widest, length <= widest ? problem.pool.window[2] : 8);
        if (width <= 16 * warps) add(width, 16 * warps / round_up(width, 8), stack);
      }
    }
  }
  return tilings;
}

int output_run(const Problem& problem, const GroupedConfig& config) {
  const TensorConfig& y = config.layer.y;
  if (y.channels_last())
    return power_of_two_in(std::gcd(config.bundle_filters(), config.tile.filters), y.vector);
  return pixel_run(problem, config.outputs());
}

/// Lines of the patch that a warp reads for one slice of all the window's lines.
int lines_read(const GroupedConfig& config) {
  const AxisConfig& height = config.window[1];
  const int common = std::gcd(height.stride, height.dilation);
  const int shared = config.lines_together() == 1 ? 0 : greater(height.kernel - height.stride / common, 0);
  return height.kernel * config.tile.stack -
         shared * greater(config.tile.stack - height.dilation / common, 0);
}

/// It errs high, since it caps the compiler.
int registers_of(const GroupedConfig& config) {
  const int m = config.tile.stack;
  const int n = config.warp_columns() / 8;
  const bool split = config.layer.math == Math::tf32x3;
  const int sums = 4 * m * n * config.warp_bundles();
  const int fragments =
      split ? 8 * (m + config.chain()) + 4 * n * config.chain() + 4 * m * n + 8 : 4 * m + 4 * n;
  const PatchConfig& patch = config.patch;
  const int loading = patch.rounds_together() * (patch.item_registers() + 4);
  const int storing = 4 * config.run * (1 + config.layer.epilogue.operand_count);
  const int base = config.layer.wide ? 56 : 32;
  if (config.steps() == 1 && !config.tile.walks) return base + std::max({sums + fragments, loading, storing});
  const int held = patch.through_registers() ? patch.rounds() * (patch.item_registers() + 6) : 16;
  return base + held + greater(sums + fragments, storing) + (config.tile.walks ? 16 : 0);
}

Work work_of(const Problem& problem, const DeviceFacts& device, const GroupedConfig& config, Offset boxes) {
  Work work{.threads = config.threads(),
            .shared_bytes = config.shared_bytes(),
            .registers = registers_of(config),
            .memory_bytes = problem.traffic_bytes};
  const double turns = share_boxes(work, device, boxes, Offset{config.bundle_tiles()} * config.filter_tiles(),
                                   config.tile.walks);
  add_patch_loads(work, problem, config.patch, turns * config.steps());

  const int m = config.tile.stack;
  const int n = config.warp_columns() / 8;
  const double warps = turns * config.threads() / warp_size;
  const double sums = warps * 4 * m * n * config.warp_bundles();
  const Box outputs = config.outputs();
  const double stored = turns * outputs.pixels() * config.staged_columns() / config.pool.size();
  const double output_bytes = stored * bytes_of(config.layer.y.type);
  const double filter_bytes = 1.0 * config.steps() * config.block_filter_bytes();
  add_stretches(work, output_bytes, stored_stretch(problem, outputs, config.staged_columns()));
  work.instructions += config.threads() * 4.0 + warps * (90 + 30 * config.steps()) + sums * 2.5 +
                       stored / warp_size / config.run * 35 + filter_bytes / 256;
  work.l2_bytes += filter_bytes + turns * stored_bytes(problem, outputs, config.staged_columns());
  // Barriers keep a block's loading and storing from overlapping its own products.
  const double apart = work.instructions / 4000;
  work.round_trips =
      first_wait(config.patch, config.block_filter_bytes()) + (config.steps() * turns - 1) / 2 + apart;

  const bool split = config.layer.math == Math::tf32x3;
  const int line_chunks = config.window[2].kernel * config.chunks();
  const double lines = warps * config.warp_bundles() * config.steps() * config.window[0].kernel;
  const double slices = lines * ceil_div(line_chunks, 2);
  const double products = slices * config.window[1].kernel * m * n;
  const double fragment_registers = 4.0 * lines_read(config) + 2.0 * n * config.window[1].kernel;
  work.tensor_clocks =
      mma_clocks(device, config.layer.math, products * 256 * chunk_elements(config.layer.x.type));
  work.instructions += products * (split ? 3 + 4.0 / config.chain() : 1) +
                       slices * (4 + fragment_registers * (split ? 3.25 : 0.25));
  work.shared_wavefronts +=
      2 * sums + (filter_bytes + output_bytes) / 128 + lines * line_chunks / 2 * fragment_registers;
  return work;
}

Packing packing_of(const GroupedConfig& config) {
  const GroupedTile& tile = config.tile;
  const int chunk = chunk_elements(config.layer.x.type);
  constexpr FilterAxis spatial[] = {FilterAxis::depth, FilterAxis::height, FilterAxis::width};
  Packing packing{.digits = {{Offset{config.bundle_tiles()} * tile.bundles, FilterAxis::group, tile.merged},
                             {config.filter_tiles(), FilterAxis::filter, tile.filters},
                             {config.steps(), FilterAxis::channel, tile.channels}},
                  .type = config.layer.x.type};
  for (int a = 0; a < 3; ++a) {
    packing.digits.push_back(
        {config.window[a].kernel, spatial[a], config.layer.transposed ? -config.phase_count(a) : 1});
    if (config.layer.transposed) packing.start[static_cast<int>(spatial[a])] = config.last_tap(a);
  }
  packing.digits.push_back({config.chunks(), FilterAxis::channel, chunk});
  for (int a = 0; a < 3; ++a) packing.digits.push_back({config.phase_count(a), spatial[a]});
  packing.digits.push_back({tile.merged, FilterAxis::group, 1, -config.layer.channels});
  packing.digits.push_back({tile.filters / tile.merged, FilterAxis::filter});
  packing.digits.push_back({chunk, FilterAxis::channel});
  return packing;
}

/// Fills in what follows from the tile. False if the kernel cannot be built so.
bool complete(const Problem& problem, GroupedConfig& config) {
  const GroupedTile& tile = config.tile;
  const int shared_out = tile.bundles > 1 ? tile.bundles : config.columns() / 8;
  if (shared_out % tile.column_warps != 0 || config.threads() > most_threads) return false;
  const int sums = tile.stack * config.warp_bundles() * config.warp_columns() / 2;
  if (sums > 128) return false;
  const std::optional<PatchConfig> patch =
      plan_patch(problem,
                 {.outputs = tile.positions,
                  .channels = tile.bundles * tile.channels,
                  .channel_multiple = std::gcd(
                      config.layer.channels * std::gcd(tile.merged, config.layer.groups), tile.channels),
                  .threads = config.threads(),
                  .phases = power_of_two_in(config.window[2].stride, 8)},
                 config.window);
  if (!patch) return false;
  config.patch = *patch;
  config.run = output_run(problem, config);
  return true;
}

std::string variant_of(const GroupedConfig& config) {
  const GroupedTile& tile = config.tile;
  return fmt::format("{} stack {} bundles {}x{}x{} warps {}{}", to_string(tile.positions), tile.stack,
                     tile.bundles, tile.channels, tile.filters, config.threads() / warp_size,
                     tile.walks ? " walks" : "");
}

}  // namespace

void propose_grouped(const Problem& problem, const DeviceFacts& device, Candidates& candidates) {
  if (!serves(problem)) return;
  GroupedConfig config{.layer = problem.layer, .pool = problem.pool};
  for (int a = 0; a < 3; ++a)
    config.window[a] =
        problem.layer.transposed ? window_of_phases(problem.layer.axes[a]) : problem.layer.axes[a];
  const std::vector<GroupedTile> channels = channel_tilings(config);
  FastDivisor counts[3];
  Shortlist<GroupedConfig> best;
  for (const auto& [positions, stack] : position_tilings(problem)) {
    const Offset boxes = count_boxes(problem, positions, counts);
    for (GroupedTile tile : channels) {
      tile.positions = positions;
      tile.stack = stack;
      for (const int column_warps : {1, 2, 4}) {
        config.tile = tile;
        config.tile.column_warps = column_warps;
        if (!complete(problem, config)) continue;
        best.offer(device, work_of(problem, device, config, boxes), config);
        config.tile.walks = true;
        if (config.steps() == 1 &&
            boxes * config.bundle_tiles() * config.filter_tiles() > 2 * device.multiprocessors)
          best.offer(device, work_of(problem, device, config, boxes), config);
      }
    }
  }
  best.propose(candidates, variant_of, [&problem](const GroupedConfig& chosen, const Work& work) {
    const Offset walkers = work.blocks / chosen.bundle_tiles() / chosen.filter_tiles();
    const GroupedArgs args{problem.args, box_grid(problem, chosen.tile.positions, walkers)};
    Call call = make_call("grouped", "Grouped", chosen, args, work.blocks);
    call.packing = packing_of(chosen);
    return call;
  });
}

}  // namespace convolt
