#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "cuda/kernels/grouped/config.hpp"
#include "host/families/halo.hpp"
#include "host/families/shortlist.hpp"

namespace convolt {

Work grouped_work(const Request& request, const GroupedConfig& config, Offset tiles);

namespace {

constexpr int widest_merged_bundle = 48;
constexpr int max_n = 128;
constexpr int most_threads = 448;

bool serves(const Problem& problem) {
  const LayerConfig& layer = problem.layer;
  if (!problem.operation.conv() || layer.rank == 0 || layer.in_channels < 2) return false;
  if (layer.taps() > 1024) return false;
  if (layer.transposed) {
    return std::ranges::all_of(
               layer.axes, [](const AxisConfig& axis) { return axis.dilation == 1 && axis.stride <= 16; }) &&
           problem.pool.size() == 1;
  }
  if (layer.groups > 1) return true;
  return layer.taps() > 1 &&
         (layer.in_channels <= 128 || layer.out_channels <= 16 || !layer.x.channels_last());
}

/// The fewest groups that fill whole chunks and fragments together, or 1 if padding each wastes less.
int merged_groups(const LayerConfig& layer) {
  const int merged =
      greater(chunk_elements(layer.x.type) / power_of_two_in(layer.in_channels, chunk_elements(layer.x.type)),
              8 / power_of_two_in(layer.out_channels, 8));
  const bool small = greater(layer.in_channels, layer.out_channels) <= widest_merged_bundle / merged;
  return small && layer.groups > 1 && !layer.transposed ? merged : 1;
}

/// The ways to share channels between blocks and K blocks.
std::vector<GroupedTile> channel_tilings(const GroupedConfig& config) {
  const LayerConfig& layer = config.layer;
  const int merged = merged_groups(layer);
  const int chunk = chunk_elements(layer.x.type);
  const int n_unit = greater(8 / power_of_two_in(layer.phases(), 8), 2);
  const int channels = round_up(merged * layer.in_channels, chunk);
  const int filters = round_up(merged * layer.out_channels, n_unit);
  std::vector<GroupedTile> tilings;
  const auto add = [&](int bundles, int k_block, int width) {
    const bool known = std::ranges::any_of(tilings, [&](const GroupedTile& tile) {
      return tile.bundles == bundles && tile.in_channels == k_block && tile.out_channels == width;
    });
    if (!known && bundles * width * layer.phases() <= max_n)
      tilings.push_back(
          {.merged = merged, .bundles = bundles, .in_channels = k_block, .out_channels = width});
  };
  if (channels == merged * layer.in_channels && filters == merged * layer.out_channels && !layer.transposed) {
    for (int bundles = 2; bundles * merged < 2 * layer.groups && bundles * channels <= 64; bundles *= 2)
      add(bundles, channels, filters);
  }
  if (merged > 1) {
    add(1, channels, filters);
    return tilings;
  }
  for (const int columns : {32, 64, max_n}) {
    const int width = even_share(filters, greater(columns / layer.phases(), 1), n_unit);
    for (const int chunks : {2, 4, 8}) {
      const int k_block = even_share(channels, chunks * chunk, chunk);
      add(1, k_block, width);
      // An even number of tiles can be shared by two warps.
      if (width > 32) add(1, k_block, round_up(width, 16));
    }
  }
  return tilings;
}

/// The tiles of positions, each with its stack, that fill about 1, 2, 4 or 8 warps' rows.
std::vector<std::pair<TileShape, int>> position_tilings(const Problem& problem) {
  const Offset height = positions_along(problem, 1);
  const Offset length = positions_along(problem, 2);
  std::vector<std::pair<TileShape, int>> tilings;
  const auto add = [&](int width, int stacks, int stack) {
    const bool stacks_lines = problem.layer.rank > 1;
    const std::pair tiling{
        tile_of_lines(problem, stacks_lines ? width : width * stack, stacks, stacks_lines ? stack : 1),
        stack};
    if (holds_whole_pools(problem, tiling.first) && std::ranges::find(tilings, tiling) == tilings.end())
      tilings.push_back(tiling);
  };
  for (const int stack : {1, 2, 4, 7}) {
    if (stack == 7 && height % 7 != 0) continue;
    // In 3xTF32 it leaves registers for too few warps to cover a trip to memory, and pays only on a whole
    // map.
    if (stack == 7 && height > 7 && problem.layer.math == Math::tf32x3) continue;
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

int line_step_of(const Problem& problem) {
  const AxisConfig& height = problem.layer.axes[1];
  const bool interleaves = !problem.layer.transposed && height.kernel > 1 && height.stride == 1 &&
                           problem.pool.size() == 1 && height.dilation <= problem.args.out[1].value / 2;
  return interleaves ? height.dilation : 1;
}

/// The layer as a tile sees it: one line in `line_step`, and no dilation between those.
Problem thinned(Problem problem, int line_step) {
  problem.layer.axes[1].dilation /= line_step;
  problem.args.out[1] = ceil_div(problem.args.out[1].value, line_step);
  return problem;
}

int store_vector_of(const Problem& problem, const GroupedConfig& config) {
  const TensorConfig& y = config.layer.y;
  if (y.channels_last())
    return power_of_two_in(std::gcd(config.bundle_out_channels(), config.tile.out_channels), y.vector);
  if (config.line_step > 1)
    return power_of_two_in(std::gcd(problem.out_grain[2], config.outputs().size[2]), y.vector);
  return power_of_two_in(segment_unit(problem, config.outputs()), y.vector);
}

/// Fills in what follows from the tile. False if the kernel cannot be built so.
bool complete(const Problem& problem, GroupedConfig& config) {
  const GroupedTile& tile = config.tile;
  const int shared_out = tile.bundles > 1 ? tile.bundles : config.bundle_n() / 8;
  if (shared_out % tile.warps_n != 0 || config.threads() > most_threads) return false;
  const int accumulators = tile.stack * config.warp_bundles() * config.warp_n() / 2;
  if (accumulators > 128) return false;
  const std::optional<HaloConfig> halo = plan_halo(
      problem, {.outputs = tile.positions,
                .channels = tile.bundles * tile.in_channels,
                .channel_multiple = std::gcd(
                    config.layer.in_channels * std::gcd(tile.merged, config.layer.groups), tile.in_channels),
                .threads = config.threads(),
                .phases = power_of_two_in(config.window[2].stride, 8)});
  if (!halo) return false;
  config.halo = *halo;
  // Where it leaves few threads idle, channels-first loads are cheaper if a thread keeps its pixel.
  if (const HaloConfig deep = deepened(*halo); halo->transposes && deep.channel_passes() > 1 &&
                                               3 * deep.iterations() <= 4 * halo->iterations() &&
                                               deep.iterations() * deep.item_registers() <= 96)
    config.halo = deep;
  config.halo.spacing[1] = config.line_step;
  config.store_vector = store_vector_of(problem, config);
  return true;
}

std::string variant_of(const GroupedConfig& config, const Work& work) {
  const GroupedTile& tile = config.tile;
  return fmt::format("{} stack {} bundles {}x{}x{} warps {}{}", to_string(tile.positions), tile.stack,
                     tile.bundles, tile.in_channels, tile.out_channels, work.threads / warp_size,
                     tile.persistent ? " persistent" : "");
}

Call build(const Problem& problem, const GroupedConfig& config, const Work& work) {
  const Offset blocks = work.blocks / config.bundle_tiles() / config.n_tiles();
  // There are as many tiles as if the lines were next to each other, in whole periods.
  Problem padded = problem;
  if (config.line_step > 1)
    padded.args.out[1] =
        round_up(problem.args.out[1].value, Offset{config.line_step} * config.tile.positions.size[1]);
  const GroupedArgs args{problem.args, tile_schedule(padded, config.tile.positions, blocks)};
  Call call = make_call("grouped", "Grouped", config, args, work.blocks);
  call.packing = config.weight_layout();
  return call;
}

}  // namespace

Candidates propose_grouped(const Request& request) {
  if (!serves(request.problem)) return {};
  const int line_step = line_step_of(request.problem);
  const Problem problem = thinned(request.problem, line_step);
  GroupedConfig config{.layer = request.problem.layer, .pool = problem.pool, .line_step = line_step};
  for (int a = 0; a < 3; ++a) config.window[a] = problem.layer.phased(a).window();
  const std::vector<GroupedTile> channels = channel_tilings(config);
  Shortlist<GroupedConfig> shortlist(
      request, [device = request.device](const Problem& other, const GroupedConfig& chosen, Work& work) {
        const Offset tiles =
            count_tiles(thinned(other, chosen.line_step), chosen.tile.positions) * chosen.line_step;
        schedule_tiles(work, device, tiles, Offset{chosen.bundle_tiles()} * chosen.n_tiles(),
                       chosen.tile.persistent);
        return true;
      });
  for (const auto& [positions, stack] : position_tilings(problem)) {
    const Offset tiles = count_tiles(problem, positions) * line_step;
    for (GroupedTile tile : channels) {
      tile.positions = positions;
      tile.stack = stack;
      for (const int warps_n : {1, 2, 4}) {
        config.tile = tile;
        config.tile.warps_n = warps_n;
        if (!complete(problem, config)) continue;
        const bool can_persist = config.k_blocks() == 1 && tiles * config.bundle_tiles() * config.n_tiles() >
                                                               2 * request.device.multiprocessors;
        for (int persistent = 0; persistent <= can_persist; ++persistent) {
          config.tile.persistent = persistent;
          shortlist.offer(config, grouped_work(request, config, tiles),
                          {{stack, persistent},
                           {warps_n},
                           {next_power_of_two(positions.pixels())},
                           {tile.bundles, tile.in_channels, tile.out_channels}});
        }
      }
    }
  }
  return shortlist.candidates(variant_of, build);
}

}  // namespace convolt
