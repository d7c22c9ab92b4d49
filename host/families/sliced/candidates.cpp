#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "cuda/kernels/sliced/config.hpp"
#include "host/families/halo.hpp"
#include "host/families/shortlist.hpp"

namespace convolt {

Work sliced_work(const Problem& problem, const SlicedConfig& config, Offset blocks);

namespace {

constexpr int most_rows = 64;
constexpr int most_columns = 64;
constexpr int most_warps = 18;
/// A warp's K steps are unrolled, and code that runs once is fetched from memory as it goes.
constexpr int most_products = 144;
constexpr int most_chained_products = 24;
/// Of B, in a block: 48 KB, which is about what a multiprocessor can take in during a trip to memory.
constexpr int prefetched_fragments = 192;
/// A block's loads and MMAs overlap little, so it is no use beyond a wave or two of the largest GPUs.
constexpr int most_blocks = 320;

/// Along M and N. Warps along M load the same weights, which pays only where K is too short to slice.
constexpr std::pair<int, int> warp_shapes[] = {{1, 1}, {1, 2}, {1, 3}, {1, 4}, {1, 6},
                                               {1, 8}, {2, 2}, {4, 1}, {4, 2}};

bool serves(const Problem& problem) {
  const LayerConfig& layer = problem.layer;
  if (!problem.operation.conv() || layer.rank == 0 || layer.in_channels < 8) return false;
  const auto even_phases = [](const AxisConfig& axis) {
    return axis.dilation == 1 && axis.kernel % axis.stride == 0;
  };
  if (layer.transposed && !std::ranges::all_of(layer.axes, even_phases)) return false;
  return problem.args.batch * problem.output_pixels() * layer.total_out_channels() <=
         most_blocks * most_rows * most_columns;
}

/// With no window, a sample is one line, and tiles and accesses need not end where the lines do.
Problem flattened(Problem problem) {
  const auto plain = [](const AxisConfig& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.pad == 0;
  };
  const bool same_size =
      std::ranges::equal(problem.args.in, problem.args.out, {}, &FastDivisor::value, &FastDivisor::value);
  if (!same_size || !std::ranges::all_of(problem.layer.axes, plain)) return problem;
  const FastDivisor line[] = {1, 1, problem.input_pixels()};
  std::ranges::copy(line, problem.args.in);
  std::ranges::copy(line, problem.args.out);
  problem.in_grain =
      problem.out_grain = {1, 1, problem.in_grain[0] * problem.in_grain[1] * problem.in_grain[2]};
  problem.varies = {false, false, problem.pixels_vary()};
  problem.layer.rank = 1;
  return problem;
}

std::vector<TileShape> position_tilings(const Problem& problem) {
  const Offset length = positions_along(problem, 2);
  std::vector<TileShape> tilings;
  for (int rows = 16; rows <= most_rows; rows += 16) {
    for (const int widest : {8, 16, rows}) {
      if (problem.layer.rank == 1 && widest != rows) continue;
      const int width = even_share(length, widest, length <= widest ? 1 : 8);
      const TileShape shape = tile_of_lines(problem, width, rows / round_up(width, 8));
      if (std::ranges::find(tilings, shape) == tilings.end()) tilings.push_back(shape);
    }
  }
  return tilings;
}

/// No wider than leaves a store for each thread.
int store_vector_of(const Problem& problem, const SlicedConfig& config) {
  const TensorConfig& y = config.layer.y;
  const TileShape& positions = config.tile.positions;
  const int share = next_power_of_two(ceil_div(positions.pixels() * config.tile.n, config.threads()));
  const int most = std::min({y.vector, share, 4});
  if (y.channels_last()) return power_of_two_in(config.layer.out_channels, most);
  return config.phase_count(2) > 1 ? 1
                                   : power_of_two_in(std::gcd(problem.out_grain[2], positions.size[2]), most);
}

/// A loop keeps ptxas from starting so many 3xTF32 chains at once that it spills. An iteration takes an even
/// share of a tap, or whole lines or planes of taps.
void roll_chains(SlicedConfig& config, int fragments) {
  const int most = std::clamp(most_chained_products / fragments, 2, greater(config.prefetch, 2));
  config.unroll = lesser(most, config.tap_steps());
  while (config.tap_steps() % config.unroll != 0) --config.unroll;
  for (int a = 2; a >= config.tile.sliced_axes && config.tap_steps() * config.taps_from(a) <= most; --a)
    config.unroll = config.tap_steps() * config.taps_from(a);
  config.prefetch = config.unroll;
}

/// Fills in what follows from the tile. False if the kernel cannot be built so, or would be wasteful.
bool complete(const Problem& problem, SlicedConfig& config) {
  const SlicedTile& tile = config.tile;
  const int warps = config.threads() / warp_size;
  const int fragments = config.warp_m() / 16 * config.warp_n() / 8;
  const bool pads_little =
      config.padded_channels() * 7 <= round_up(config.layer.in_channels, config.step_channels()) * 8;
  if (warps > most_warps || (warps < 4 && fragments * config.steps() > 4) || fragments > 16 ||
      fragments * config.steps() > most_products || !pads_little)
    return false;
  const std::optional<HaloConfig> halo = plan_halo(
      problem, {.outputs = tile.positions,
                .channels = config.padded_channels(),
                .channel_multiple = config.layer.in_channels,
                .threads = config.threads(),
                .phases = config.window[2].kernel == 1 ? 1 : power_of_two_in(config.window[2].stride, 8),
                .skips_unread = true});
  if (!halo) return false;
  config.halo = deepened(*halo);
  config.prefetch = std::clamp(prefetched_fragments / warps / (config.warp_n() / 8), 1, config.steps());
  config.unroll = config.steps();
  if (config.layer.math == Math::tf32x3) roll_chains(config, fragments);
  config.store_vector = store_vector_of(problem, config);
  return config.stores() <= 8 && config.halo.pixel_passes() <= 8;
}

/// Offers the ways to share a block's tile between its warps.
void offer_slicings(const Request& request, const Problem& problem, SlicedConfig config, Offset blocks,
                    Shortlist<SlicedConfig>& shortlist) {
  SlicedTile& tile = config.tile;
  for (tile.sliced_axes = 0; tile.sliced_axes <= 3; ++tile.sliced_axes) {
    if (tile.sliced_axes > 0 && config.taps(tile.sliced_axes - 1) == 1) continue;
    for (const int channel_slices : {1, 2, 4, 8, 16}) {
      tile.channel_slices = channel_slices;
      for (const auto& [warps_m, warps_n] : warp_shapes) {
        tile.warps_m = warps_m;
        tile.warps_n = warps_n;
        if (warps_m > 1 && config.slices() > 1) break;
        if (config.m() % (16 * warps_m) != 0 || tile.n % (8 * warps_n) != 0 || !complete(problem, config))
          continue;
        Work work = sliced_work(problem, config, blocks);
        work.min_blocks =
            lesser(blocks > request.device.multiprocessors ? 2 : 1, occupancy(request.device, work));
        shortlist.offer(config, work, {{config.m(), tile.n}, {config.slices()}, {config.threads()}});
      }
    }
  }
}

std::string variant_of(const SlicedConfig& config, const Work&) {
  const SlicedTile& tile = config.tile;
  return fmt::format("{} n {} slices {}x{} warps {}x{}", to_string(tile.positions), tile.n,
                     config.slices() / tile.channel_slices, tile.channel_slices, tile.warps_m, tile.warps_n);
}

Offset blocks_of(const Problem& problem, const SlicedConfig& config) {
  return count_tiles(problem, config.tile.positions) * config.layer.phases() * config.layer.groups *
         config.n_tiles();
}

bool resize(const Problem& whole, const SlicedConfig& config, Work& work) {
  work.blocks = blocks_of(flattened(whole), config);
  return true;
}

Call build(const Problem& whole, const SlicedConfig& config, const Work& work) {
  const Problem problem = flattened(whole);
  SlicedArgs args{problem.args};
  count_tiles(problem, config.tile.positions, args.counts);
  Call call = make_call("sliced", "Sliced", config, args, work.blocks);
  call.packing = config.weight_layout();
  return call;
}

}  // namespace

Candidates propose_sliced(const Request& request) {
  if (!serves(request.problem)) return {};
  const Problem problem = flattened(request.problem);
  const LayerConfig& layer = problem.layer;
  SlicedConfig config{.layer = layer};
  for (int a = 0; a < 3; ++a) config.window[a] = layer.phased(a).window();
  Shortlist<SlicedConfig> shortlist(request, resize);
  for (const TileShape& positions : position_tilings(problem)) {
    config.tile = {positions};
    for (const int widest : {8, 16, 24, 32, 48, most_columns}) {
      const int n = even_share(layer.out_channels, widest, 8);
      if (std::exchange(config.tile.n, n) == n) continue;
      const Offset blocks = blocks_of(problem, config);
      if (blocks <= most_blocks) offer_slicings(request, problem, config, blocks, shortlist);
      // Wider tiles would leave yet more multiprocessors idle.
      if (2 * blocks <= request.device.multiprocessors) break;
    }
  }
  return shortlist.candidates(variant_of, build);
}

}  // namespace convolt
