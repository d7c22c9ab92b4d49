#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "host/families/halo.hpp"
#include "host/families/shortlist.hpp"
#include "host/families/stencil/stencil.hpp"

namespace convolt {
namespace {

/// Three blocks fit a multiprocessor of an H100, so that two can load while one computes.
constexpr int most_shared_bytes = 72 << 10;

using Stencils = Shortlist<StencilLaunch>;

void offer(const StencilLaunch& launch, const Work& work, Stencils& shortlist) {
  const StencilConfig& config = launch.config;
  const int source = static_cast<int>(config.source);
  shortlist.offer(launch, work,
                  {{source, config.tile[1].outputs},
                   {source, config.tile[2].outputs},
                   {source, config.channel_vector},
                   {source, config.warps}});
}

void offer(const Problem& problem, const StencilLaunch& launch, Stencils& shortlist) {
  if (launch.shared_bytes() <= most_shared_bytes) offer(launch, stencil_work(problem, launch), shortlist);
}

/// As few warps as take `count` tiles in as few iterations as `most` warps would.
int warps_for(Offset count, int most) { return even_share(ceil_div(count, warp_size), most); }

Offset blocks_of(const Problem& problem, const StencilLaunch& launch) {
  Offset blocks = problem.args.batch * ceil_div(launch.config.channel_blocks(), launch.channel_blocks);
  for (int a = 0; a < 3; ++a) blocks *= ceil_div(launch.tiles[a], launch.block_tiles[a]);
  return blocks;
}

/// Where tiles share inputs, a narrow channel block lets a block hold many of them. It is still whole cache
/// lines.
int channel_block_in_place(const StencilConfig& config) {
  if (!config.channels_last) return 1;
  const bool share = std::ranges::any_of(config.tile, [](const TileAxis& tile) {
    return tile.length == 0 && tile.lines() > tile.outputs * tile.slide;
  });
  const int line = 128 / bytes_of(config.layer.x.type);
  for (const int groups : {line, line / 2, line / 4}) {
    if (share && config.layer.groups % groups == 0) return groups * config.layer.out_channels;
  }
  return config.layer.total_out_channels();
}

Offset warp_tiles_of(const Problem& problem, const StencilLaunch& launch) {
  return ceil_div(launch.count() * problem.args.batch, warp_size);
}

void offer_in_place(const Request& request, StencilLaunch launch, Stencils& shortlist) {
  const Problem& problem = request.problem;
  launch.config.channel_block = channel_block_in_place(launch.config);
  launch.channel_blocks = launch.config.channel_blocks();
  const Offset warp_tiles = warp_tiles_of(problem, launch);
  // Blocks start one after another, so a small launch may take just one for each multiprocessor.
  const Offset share = ceil_div(warp_tiles, request.device.multiprocessors);
  for (const int warps : {4, share > 32 ? 8 : share == 4 ? 2 : static_cast<int>(share)}) {
    launch.config.warps = warps;
    launch.blocks = ceil_div(warp_tiles, warps);
    Work work = stencil_work(problem, launch);
    // The blocks of a single wave may share all the registers, and so have more loads in flight.
    const Offset in_wave = ceil_div(work.blocks, request.device.multiprocessors);
    if (in_wave <= occupancy(request.device, work, 16)) work.min_blocks = static_cast<int>(in_wave);
    offer(launch, work, shortlist);
  }
}

/// Sizes a span whose block has been chosen.
void measure_span(const Problem& problem, StencilLaunch& launch) {
  const StencilConfig& config = launch.config;
  Offset in = ceil_div(launch.channel_blocks - 1, config.layer.out_channels) + 1;
  Offset out = launch.channel_blocks;
  for (int a = 0; a < 3; ++a) {
    const AxisConfig& axis = config.layer.axes[a];
    const Offset outputs = config.tile[a].outputs * launch.block_tiles[a];
    const Offset inputs = (outputs - 1) * axis.stride + axis.extent() + (a == 2 ? 2 * config.in_vector : 0);
    in *= a == config.band ? lesser(inputs, problem.args.in[a].value) : problem.args.in[a].value;
    out *= a == config.band ? outputs : problem.args.out[a].value;
  }
  launch.input_bytes = in * bytes_of(config.layer.x.type);
  launch.output_bytes = out * bytes_of(config.layer.y.type);
}

/// A block takes whole planes, or a band of one plane along its outermost axis.
void offer_spans(const Problem& problem, StencilLaunch launch, Stencils& shortlist) {
  StencilConfig& config = launch.config;
  if (config.channels_last || config.layer.x.channels_last() || problem.pixels_vary() ||
      problem.args.x.channel != problem.input_pixels())
    return;
  config.source = StencilSource::span;
  const bool dense_output =
      !config.layer.y.channels_last() && problem.args.y.channel == problem.output_pixels();
  config.stages_output =
      dense_output && (config.out_vector < config.tile[2].outputs || config.tile[2].pitch > 1 ||
                       problem.args.out[2].value * bytes_of(config.layer.y.type) % sector_bytes != 0);
  int outer = 0;
  while (outer < 2 && problem.args.in[outer].value == 1 && problem.args.out[outer].value == 1) ++outer;
  const int pitch = config.tile[outer].pitch;
  const Offset in_plane = launch.tiles[0] * launch.tiles[1] * launch.tiles[2];
  for (const int wanted : {32, 64, 128, 256, 512}) {
    const Offset periods = ceil_div(launch.tiles[outer], pitch);
    launch.channel_blocks = even_share(config.channel_blocks(), static_cast<int>(wanted / in_plane));
    const Offset in_block = even_share(periods, static_cast<int>(wanted * periods / in_plane));
    launch.block_tiles[outer] = lesser(pitch * in_block, launch.tiles[outer]);
    config.band = launch.block_tiles[outer] < launch.tiles[outer] ? outer : -1;
    config.warps = warps_for(launch.count(), 4);
    launch.blocks = blocks_of(problem, launch);
    measure_span(problem, launch);
    offer(problem, launch, shortlist);
  }
}

/// The axis along which halving a block adds the least to its halo. Negative if none can be halved.
int axis_to_halve(const StencilLaunch& launch) {
  int best = -1;
  double most = 0;
  for (int a = 0; a < 3; ++a) {
    const TileAxis& tile = launch.config.tile[a];
    const double fresh = static_cast<double>(launch.block_tiles[a]) * tile.outputs;
    const double share = fresh / (launch.config.layer.axes[a].extent() - 0.9);
    if (launch.block_tiles[a] > tile.pitch && share > most) std::tie(best, most) = std::pair(a, share);
  }
  return best;
}

void offer_halo(const Problem& problem, StencilLaunch launch, Stencils& shortlist) {
  StencilConfig& config = launch.config;
  config.outputs.samples = 1;
  for (int a = 0; a < 3; ++a)
    config.outputs.size[a] = static_cast<int>(launch.block_tiles[a]) * config.tile[a].outputs;
  const int channels = config.channel_block / config.layer.out_channels;
  const int tile_bytes = config.outputs.pixels() * channels * bytes_of(config.layer.x.type);
  config.warps = warps_for(launch.count(), tile_bytes > (24 << 10) ? 8 : 4);
  const std::optional<HaloConfig> halo =
      plan_halo(problem, {.order = HaloOrder::pixels,
                          .outputs = config.outputs,
                          .channels = channels,
                          .channel_multiple = std::gcd(channels, config.layer.groups),
                          .threads = config.threads()});
  if (!halo) return;
  config.halo = *halo;
  config.halo.fill = config.padding_word();
  launch.blocks = blocks_of(problem, launch);
  offer(problem, launch, shortlist);
}

/// Halves a block's output tile from the whole plane down, and offers each of a sensible size.
void offer_halos(const Problem& problem, StencilLaunch launch, Stencils& shortlist) {
  StencilConfig& config = launch.config;
  const bool overlaps = std::ranges::any_of(
      config.layer.axes, [](const AxisConfig& axis) { return axis.extent() > axis.stride; });
  if (!config.channels_last || !config.layer.x.channels_last() || !overlaps) return;
  config.source = StencilSource::halo;
  const int line = 128 / bytes_of(config.layer.x.type);
  const int groups = config.layer.groups;
  for (const int channels : {groups <= 2 * line && groups % line != 0 ? groups : line, line / 2}) {
    if (channels == line / 2 && groups <= channels) break;
    config.channel_block = channels * config.layer.out_channels;
    for (int a = 0; a < 3; ++a) launch.block_tiles[a] = round_up(launch.tiles[a], config.tile[a].pitch);
    for (;;) {
      if (launch.count() <= 768) offer_halo(problem, launch, shortlist);
      const int a = axis_to_halve(launch);
      if (a < 0 || launch.count() <= 64) break;
      const int pitch = config.tile[a].pitch;
      const Offset half = ceil_div(launch.block_tiles[a] / pitch, 2);
      // Powers of two on a long axis let inputs of many sizes share a kernel.
      launch.block_tiles[a] =
          pitch * (half > 8 ? static_cast<Offset>(std::bit_floor<std::uint64_t>(half)) : half);
    }
  }
}

bool resize(const Problem& problem, StencilLaunch& launch, Work& work) {
  const StencilConfig& config = launch.config;
  for (int a = 0; a < 3; ++a) launch.tiles[a] = tiles_along(config.tile[a], problem.args.out[a].value);
  const bool in_place = config.source == StencilSource::global;
  if (in_place) std::ranges::copy(launch.tiles, launch.block_tiles);
  work.blocks =
      in_place ? ceil_div(warp_tiles_of(problem, launch), config.warps) : blocks_of(problem, launch);
  return has_index_for(config, problem);
}

Call build(const Problem& problem, const StencilLaunch& launch, const Work& work) {
  const StencilConfig& config = launch.config;
  StencilArgs args{
      .layer = problem.args,
      .count = launch.count() * (config.source == StencilSource::global ? problem.args.batch : 1),
      .input_at = launch.input_at(),
      .output_at = launch.output_at()};
  for (int a = 0; a < 3; ++a) {
    args.tiles.axes[a] = launch.block_tiles[a];
    args.blocks.axes[a] = ceil_div(launch.tiles[a], launch.block_tiles[a]);
  }
  args.tiles.channel_blocks = launch.channel_blocks;
  args.blocks.channel_blocks = ceil_div(config.channel_blocks(), launch.channel_blocks);
  Call call = make_call("stencil", "Stencil", config, args, work.blocks);
  call.kernel.shared_bytes = work.shared_bytes;
  if (!config.pools) call.packing = config.weight_layout();
  return call;
}

std::string variant_of(const StencilLaunch& launch, const Work&) {
  const StencilConfig& config = launch.config;
  std::string text =
      fmt::format("tile {}x{}x{} vector {} warps {}", config.tile[0].outputs, config.tile[1].outputs,
                  config.tile[2].outputs, config.channel_vector, config.warps);
  if (config.source == StencilSource::global) return "global " + text;
  return fmt::format("{} {} block {}x{}x{}x{}", config.source == StencilSource::span ? "span" : "halo", text,
                     launch.channel_blocks * config.channel_block, launch.block_tiles[0],
                     launch.block_tiles[1], launch.block_tiles[2]);
}

}  // namespace

Candidates propose_stencil(const Request& request) {
  Stencils shortlist(request, resize);
  for_stencil_tiles(request.problem, [&](const StencilLaunch& launch) {
    offer_in_place(request, launch, shortlist);
    offer_spans(request.problem, launch, shortlist);
    offer_halos(request.problem, launch, shortlist);
  });
  return shortlist.candidates(variant_of, build);
}

}  // namespace convolt
