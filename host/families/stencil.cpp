#include "host/families/stencil.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "host/families/family.hpp"
#include "host/families/patch.hpp"

namespace convolt {
namespace {

/// Past this a tile's code outgrows the instruction cache, and takes seconds to compile.
constexpr int most_operations = 1600;
constexpr int most_sums = 64;
constexpr int most_registers = 168;
/// Three blocks fit a multiprocessor of an H100, so that two can load while one computes.
constexpr int most_shared_bytes = 72 << 10;
/// Only an axis this short is compiled in, so that large inputs of any size share their kernels.
constexpr int longest_fixed_axis = 40;
/// Of each source, for the tuner to time.
constexpr std::size_t kept_candidates = 6;

/// The layer as a fixed window on each channel, if it is one.
std::optional<StencilConfig> config_of(const Problem& problem) {
  StencilConfig config{.layer = problem.layer, .pools = problem.operation.pool() != nullptr};
  LayerConfig& layer = config.layer;
  if (layer.transposed || layer.channels != 1) return std::nullopt;
  if (config.pools) config.rule = pool_rule(*problem.operation.pool());

  bool counts_every_tap = true;
  double overhang = 0;
  auto step = static_cast<double>(problem.args.x.pixel);
  for (int a = 2; a >= 0; --a) {
    AxisConfig& axis = layer.axes[a];
    const Offset in = problem.args.in[a].value;
    const Offset out = problem.args.out[a].value;
    if (config.rule.adaptive) {
      if (in % out != 0 || in / out > longest_fixed_axis) return std::nullopt;
      axis.kernel = axis.stride = static_cast<int>(in / out);
    }
    const Offset end = (out - 1) * axis.stride + axis.extent() - axis.pad;
    counts_every_tap &= !axis.clipped || (config.rule.counts_padding && end <= in + config.rule.pad_end[a]);
    overhang += step * (std::abs(axis.pad) + axis.extent() + 1.0 * most_sums * axis.stride * axis.dilation);
    step *= static_cast<double>(in);
  }
  config.rule.adaptive = false;
  if (config.rule.average && config.rule.divisor == 0 && counts_every_tap) config.rule.divisor = layer.taps();
  // A tile's offsets are formed before it is known which of them lie in the tensor.
  const auto elements = static_cast<double>(
      greater(problem.args.x.batch * problem.args.batch, element_count(problem.operation.x)));
  layer.wide |= elements + overhang >= 0x1p31;
  if (greater(problem.args.in[2].value, problem.args.out[2].value) <= longest_fixed_axis && layer.rank > 1) {
    config.in_width = static_cast<int>(problem.args.in[2].value);
    config.out_width = static_cast<int>(problem.args.out[2].value);
  }
  config.channels_last = problem.output_pixels() == 1 ? layer.x.channels_last() : layer.y.channels_last();
  return config;
}

Offset tiles_along(const TileAxis& tile, Offset outputs) {
  const Offset cluster = Offset{tile.outputs} * tile.pitch;
  return outputs <= cluster ? lesser(Offset{tile.pitch}, outputs) : ceil_div(outputs, cluster) * tile.pitch;
}

TileAxis tile_axis(const Problem& problem, const StencilConfig& config, int a, int outputs, bool rolled) {
  const AxisConfig& axis = config.layer.axes[a];
  const Offset in = problem.args.in[a].value;
  const Offset out = problem.args.out[a].value;
  const int common = std::gcd(axis.stride, axis.dilation);
  TileAxis tile{outputs, 1, axis.kernel, axis.stride / common, 1, axis.dilation};
  if (rolled || axis.kernel == 1) {
    tile = {outputs, 1, 1, 1, 1, axis.stride};
  } else if (a == 2 && !config.channels_last && axis.dilation <= outputs) {
    // Neighbours in a row can be read and written together, which is worth a wider halo.
    tile.step = axis.dilation / common;
    tile.spacing = common;
  } else if (outputs > 1) {
    tile.pitch = axis.dilation / common;
  }
  const Offset cluster = Offset{outputs} * tile.pitch;
  if (cluster >= out && in <= longest_fixed_axis && (!rolled || axis.kernel == 1))
    tile.length = static_cast<int>(in);
  tile.overhangs = out % cluster != 0;

  const Offset last_corner = tile.length != 0 ? tile.pitch - 1
                             : tile.overhangs ? out - 1
                                              : out - cluster + tile.pitch - 1;
  const Offset last_start = last_corner * axis.stride - axis.pad + (rolled ? axis.extent() - 1 : 0);
  const auto lines_before = [&](Offset distance) {
    return static_cast<int>(std::clamp<Offset>(-floor_div(-distance, tile.spacing), 0, 1024));
  };
  tile.sure[0] = lines_before(axis.pad);
  tile.sure[1] = lines_before(in - last_start);
  return tile;
}

/// The sizes of a tile worth trying along an axis: those that leave little over the edge.
std::vector<int> tile_sizes(const Problem& problem, const StencilConfig& config, int a) {
  const AxisConfig& axis = config.layer.axes[a];
  const Offset outputs = problem.args.out[a].value;
  const bool overlaps = axis.extent() > axis.stride;
  std::vector<int> sizes{1};
  const auto consider = [&](std::initializer_list<int> values) {
    for (const int size : values) {
      const TileAxis tile = tile_axis(problem, config, a, size, false);
      const bool snug = tiles_along(tile, outputs) * size * 4 <= outputs * 5 + (tile.pitch > 1 ? outputs : 0);
      if (snug && tile.slide <= greater(tile.taps, 4) && tile.pitch <= 1024 &&
          std::ranges::count(sizes, size) == 0)
        sizes.push_back(size);
    }
  };
  if (a == 0 && overlaps) consider({2});
  if (a == 1) overlaps ? consider({2, 3, 4, 7}) : consider({2});
  if (a == 2 && config.channels_last) overlaps ? consider({2, 3, 4, 5, 7}) : consider({2, 4});
  if (a == 2 && config.channels_last && axis.kernel >= 7) consider({10, 14, 15, 25, 28});
  if (a == 2 && !config.channels_last) {
    // Lanes that lie an odd number of accesses apart reach different banks.
    consider({2, 3, 4, 5, 7, 8, 10, 12, 14, 28});
    if (config.layer.rank == 1) consider({24, 30});
    if (outputs <= longest_fixed_axis) consider({static_cast<int>(outputs)});
  }
  return sizes;
}

/// Sets the widest accesses along a row that are aligned for every tile.
void choose_vectors(const Problem& problem, StencilConfig& config) {
  const LayerConfig& layer = config.layer;
  const TileAxis& tile = config.tile[2];
  config.in_vector = config.out_vector = 1;
  if (config.channels_last || tile.pitch > 1) return;
  if (!layer.y.channels_last())
    config.out_vector = power_of_two_in(problem.args.out[2].value | tile.outputs, layer.y.vector);
  if (!layer.x.channels_last() && tile.spacing == 1 && config.rolled < 3) {
    const Offset between = tile.length != 0 ? 0 : Offset{tile.outputs} * layer.axes[2].stride;
    config.in_vector = power_of_two_in(problem.args.in[2].value | between, layer.x.vector);
  }
}

/// Unrolls as many axes of the window as code and registers allow. False if that leaves the tile no use.
bool fit_tile(const Problem& problem, StencilConfig& config, const int (&outputs)[3]) {
  const int sums = outputs[0] * outputs[1] * outputs[2] * config.run;
  if (sums > most_sums) return false;
  for (config.rolled = 0; config.rolled <= 3; ++config.rolled) {
    for (int a = 0; a < 3; ++a) config.tile[a] = tile_axis(problem, config, a, outputs[a], a < config.rolled);
    choose_vectors(problem, config);
    if (config.row_taps() <= 256 && unrolled_operations(config) <= most_operations &&
        stencil_registers(config) <= most_registers)
      return config.rolled == 0 || outputs[0] == 1;
  }
  return false;
}

/// Keeps the cheapest launches that it is offered.
class Shortlist {
 public:
  Shortlist(const Problem& problem, const DeviceFacts& device) : problem_(problem), device_(device) {}

  /// Of launches with the same tile, only the cheapest is kept.
  void offer(const StencilLaunch& launch) {
    if (launch.shared_bytes() > most_shared_bytes) return;
    const double cost = estimate(device_, stencil_work(problem_, launch));
    if (!best_ || cost < best_->first) best_ = {cost, launch};
  }

  void end_tile() {
    if (best_ && (kept_.size() < kept_candidates || best_->first < kept_.back().first)) {
      kept_.insert(std::ranges::upper_bound(kept_, best_->first, {}, &Entry::first), *best_);
      if (kept_.size() > kept_candidates) kept_.pop_back();
    }
    best_.reset();
  }

  using Entry = std::pair<double, StencilLaunch>;
  const std::vector<Entry>& kept() const { return kept_; }

 private:
  const Problem& problem_;
  const DeviceFacts& device_;
  std::optional<Entry> best_;
  std::vector<Entry> kept_;
};

/// As few warps as take `count` tiles in as few rounds as `most` warps would.
int warps_for(Offset count, int most) {
  const Offset warp_tiles = ceil_div(count, warp_size);
  return static_cast<int>(ceil_div(warp_tiles, ceil_div(warp_tiles, most)));
}

Offset blocks_of(const Problem& problem, const StencilLaunch& launch) {
  Offset blocks = problem.args.batch * ceil_div(launch.config.slabs(), launch.block_slabs);
  for (int a = 0; a < 3; ++a) blocks *= ceil_div(launch.tiles[a], launch.block_tiles[a]);
  return blocks;
}

/// Where tiles share inputs, a narrow slab lets a block hold many of them. It is still whole cache lines.
int slab_in_place(const StencilConfig& config) {
  if (!config.channels_last) return 1;
  const bool share = std::ranges::any_of(config.tile, [](const TileAxis& tile) {
    return tile.length == 0 && tile.lines() > tile.outputs * tile.slide;
  });
  const int line = 128 / bytes_of(config.layer.x.type);
  for (const int groups : {line, line / 2, line / 4}) {
    if (share && config.layer.groups % groups == 0) return groups * config.layer.filters;
  }
  return config.out_channels();
}

void offer_in_place(const Problem& problem, StencilLaunch launch, Shortlist& shortlist) {
  launch.config.slab = slab_in_place(launch.config);
  launch.block_slabs = launch.config.slabs();
  for (const int warps : {4, 2}) {
    launch.config.warps = warps;
    launch.blocks = ceil_div(launch.count() * problem.args.batch, launch.config.threads());
    shortlist.offer(launch);
    if (launch.blocks > 1024) break;
  }
}

/// Sizes a span whose block has been chosen.
void measure_span(const Problem& problem, StencilLaunch& launch) {
  const StencilConfig& config = launch.config;
  Offset in = ceil_div(launch.block_slabs - 1, config.layer.filters) + 1;
  Offset out = launch.block_slabs;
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
void offer_spans(const Problem& problem, StencilLaunch launch, Shortlist& shortlist) {
  StencilConfig& config = launch.config;
  if (config.channels_last || config.layer.x.channels_last() ||
      problem.args.x.channel != problem.input_pixels())
    return;
  config.source = StencilSource::span;
  const bool dense_output =
      !config.layer.y.channels_last() && problem.args.y.channel == problem.output_pixels();
  config.gathers =
      dense_output && (config.out_vector < config.tile[2].outputs || config.tile[2].pitch > 1 ||
                       problem.args.out[2].value * bytes_of(config.layer.y.type) % sector_bytes != 0);
  int outer = 0;
  while (outer < 2 && problem.args.in[outer].value == 1 && problem.args.out[outer].value == 1) ++outer;
  const int pitch = config.tile[outer].pitch;
  const Offset in_plane = launch.tiles[0] * launch.tiles[1] * launch.tiles[2];
  const auto evened = [](Offset all, Offset most) { return ceil_div(all, ceil_div(all, greater(most, 1))); };
  for (const int wanted : {32, 64, 128, 256, 512}) {
    const Offset clusters = ceil_div(launch.tiles[outer], pitch);
    launch.block_slabs = evened(config.slabs(), wanted / in_plane);
    launch.block_tiles[outer] =
        lesser(pitch * evened(clusters, wanted * clusters / in_plane), launch.tiles[outer]);
    config.band = launch.block_tiles[outer] < launch.tiles[outer] ? outer : -1;
    config.warps = warps_for(launch.count(), 4);
    launch.blocks = blocks_of(problem, launch);
    measure_span(problem, launch);
    shortlist.offer(launch);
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

void offer_patch(const Problem& problem, StencilLaunch launch, Shortlist& shortlist) {
  StencilConfig& config = launch.config;
  config.box.samples = 1;
  for (int a = 0; a < 3; ++a)
    config.box.size[a] = static_cast<int>(launch.block_tiles[a]) * config.tile[a].outputs;
  const int channels = config.slab / config.layer.filters;
  const int box_bytes = config.box.pixels() * channels * bytes_of(config.layer.x.type);
  config.warps = warps_for(launch.count(), box_bytes > (24 << 10) ? 8 : 4);
  const std::optional<PatchConfig> patch =
      plan_patch(problem,
                 {.order = PatchOrder::pixels,
                  .outputs = config.box,
                  .channels = channels,
                  .channel_multiple = std::gcd(channels, config.layer.groups),
                  .threads = config.threads()},
                 config.layer.axes);
  if (!patch) return;
  config.patch = *patch;
  config.patch.fill = config.padding_word();
  launch.blocks = blocks_of(problem, launch);
  shortlist.offer(launch);
}

/// Halves a block's box from the whole plane down, and offers each of a sensible size.
void offer_patches(const Problem& problem, StencilLaunch launch, Shortlist& shortlist) {
  StencilConfig& config = launch.config;
  const bool overlaps = std::ranges::any_of(
      config.layer.axes, [](const AxisConfig& axis) { return axis.extent() > axis.stride; });
  if (!config.channels_last || !config.layer.x.channels_last() || !overlaps) return;
  config.source = StencilSource::patch;
  const int line = 128 / bytes_of(config.layer.x.type);
  const int groups = config.layer.groups;
  for (const int channels : {groups <= 2 * line && groups % line != 0 ? groups : line, line / 2}) {
    if (channels == line / 2 && groups <= channels) break;
    config.slab = channels * config.layer.filters;
    for (int a = 0; a < 3; ++a) launch.block_tiles[a] = round_up(launch.tiles[a], config.tile[a].pitch);
    for (;;) {
      if (launch.count() <= 768) offer_patch(problem, launch, shortlist);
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

Packing packing_of(const StencilConfig& config) {
  const LayerConfig& layer = config.layer;
  const Digit rows{config.filter_rows(), FilterAxis::flat, config.row_taps()};
  const Digit taps{config.padded_row_taps(), FilterAxis::flat};
  const Digit filters{layer.filters, FilterAxis::filter};
  if (config.slab == 1)
    return {.digits = {{layer.groups, FilterAxis::group}, filters, rows, taps}, .type = layer.x.type};
  const int groups = config.slab / layer.filters;
  return {.digits =
              {{config.slabs(), FilterAxis::group, groups}, rows, taps, {groups, FilterAxis::group}, filters},
          .type = layer.x.type};
}

Call build(const Problem& problem, const StencilLaunch& launch) {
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
  args.tiles.slabs = launch.block_slabs;
  args.blocks.slabs = ceil_div(config.slabs(), launch.block_slabs);
  Call call = make_call("stencil", "Stencil", config, args, launch.blocks);
  call.kernel.shared_bytes = static_cast<int>(launch.shared_bytes());
  // Left alone, the compiler takes every register that it can get, to hoist loads.
  call.kernel.min_blocks =
      std::clamp(65536 / config.threads() / round_up(stencil_registers(config) + 8, 8), 1, 8);
  if (!config.pools) call.packing = packing_of(config);
  return call;
}

std::string variant_of(const StencilLaunch& launch) {
  const StencilConfig& config = launch.config;
  std::string text = fmt::format("tile {}x{}x{} run {} warps {}", config.tile[0].outputs,
                                 config.tile[1].outputs, config.tile[2].outputs, config.run, config.warps);
  if (config.source == StencilSource::global) return "global " + text;
  return fmt::format("{} {} block {}x{}x{}x{}", config.source == StencilSource::span ? "span" : "patch", text,
                     launch.block_slabs * config.slab, launch.block_tiles[0], launch.block_tiles[1],
                     launch.block_tiles[2]);
}

/// The numbers of channels that a thread may take. They come from one access, of whole groups or of one.
std::vector<int> runs_of(const StencilConfig& config) {
  if (!config.channels_last) return {1};
  const LayerConfig& layer = config.layer;
  const int in_vector = layer.x.channels_last() ? layer.x.vector : 1;
  const int filters = power_of_two_in(layer.filters, 8);
  const int most = lesser(filters == layer.filters ? filters * in_vector : filters,
                          power_of_two_in(config.out_channels(), chunk_elements(layer.x.type)));
  std::vector<int> runs{most};
  while (runs.back() * bytes_of(layer.x.type) > 4) runs.push_back(runs.back() / 2);
  return runs;
}

}  // namespace

void propose_stencil(const Problem& problem, const DeviceFacts& device, Candidates& candidates) {
  const std::optional<StencilConfig> base = config_of(problem);
  if (!base) return;
  Shortlist in_place(problem, device);
  Shortlist staged(problem, device);
  StencilLaunch launch{.config = *base};
  StencilConfig& config = launch.config;
  config.slab = 1;
  const auto offer_tile = [&](const int (&outputs)[3]) {
    if (!fit_tile(problem, config, outputs)) return;
    for (int a = 0; a < 3; ++a)
      launch.tiles[a] = launch.block_tiles[a] = tiles_along(config.tile[a], problem.args.out[a].value);
    offer_in_place(problem, launch, in_place);
    offer_spans(problem, launch, staged);
    offer_patches(problem, launch, staged);
    in_place.end_tile();
    staged.end_tile();
  };

  const std::vector<int> sizes[] = {tile_sizes(problem, config, 0), tile_sizes(problem, config, 1),
                                    tile_sizes(problem, config, 2)};
  for (const int run : runs_of(config)) {
    config.run = run;
    for (const int depth : sizes[0]) {
      for (const int height : sizes[1]) {
        for (const int width : sizes[2]) offer_tile({depth, height, width});
      }
    }
  }
  for (const Shortlist* shortlist : {&in_place, &staged}) {
    for (const auto& [cost, kept] : shortlist->kept())
      candidates.push_back({variant_of(kept), cost, [&problem, kept] { return build(problem, kept); }});
  }
}

}  // namespace convolt
