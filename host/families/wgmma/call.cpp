#include <cstddef>

#include "host/families/wgmma/wgmma.hpp"

namespace convolt {
namespace {

static_assert(sizeof(WgmmaArgs) <= max_mapped_args_bytes);

Packing packing_of(const WgmmaConfig& config) {
  using enum FilterAxis;
  std::vector<Digit> digits{{config.axis(0).kernel, depth},
                            {config.axis(1).kernel, height},
                            {config.axis(2).kernel, width, config.fold},
                            {config.slabs(), channel, config.slab_channels()}};
  // Column 8j + 2t + e belongs to lane t of four, and j counts on through that lane's runs.
  const int run = config.column_run();
  if (config.phases_are_inner()) {
    digits.insert(digits.end(),
                  {{config.padded_filters() / 4, filter, 4}, {run / 2, width, 2}, {4, filter}, {2, width}});
  } else {
    digits.insert(digits.end(), {{config.fold, width},
                                 {config.padded_filters() / (4 * run), filter, 4 * run},
                                 {run / 2, filter, 2},
                                 {4, filter, run},
                                 {2, filter}});
  }
  digits.push_back({config.slab_channels(), channel});
  return {.digits = std::move(digits), .type = config.layer.x.type, .math = config.layer.math};
}

MapRecipe filter_map(const WgmmaConfig& config) {
  const std::uint64_t channels = config.slab_channels();
  const std::uint64_t rows = Offset{config.terms()} * config.taps() * config.slabs() * config.columns();
  return {
      .offset = offsetof(WgmmaArgs, filters),
      .tensor = &Pointers::w,
      .type = config.layer.x.type,
      .rank = 2,
      .sizes = {channels, rows},
      .strides = {channels * bytes_of(config.layer.x.type)},
      .box = {static_cast<unsigned>(channels), static_cast<unsigned>(config.tile.columns / config.sharers)}};
}

}  // namespace

std::optional<MapRecipe> input_map(const WgmmaLaunch& launch) {
  const WgmmaConfig& config = launch.config;
  const LayerArgs& layer = launch.args.product.layer;
  const Storage type = config.layer.x.type;
  if (!config.layer.x.channels_last() || config.layer.x.vector != chunk_elements(type) ||
      config.strip.length > 1024) {
    return std::nullopt;
  }

  const unsigned axes = greater(config.layer.rank, 1);
  MapRecipe map{
      .offset = offsetof(WgmmaArgs, input),
      .tensor = &Pointers::x,
      .type = type,
      .rank = axes + 2,
      .sizes = {static_cast<std::uint64_t>(config.layer.channels)},
      .box = {static_cast<unsigned>(config.slab_channels()), static_cast<unsigned>(config.strip.length)}};
  MapRecipe::Corners corners;
  // An instruction has 16 bits for the shifts of all axes, and a map as many for each corner.
  const int limit = 1 << (16 / axes - 1);
  Offset stride = layer.x.pixel;
  for (unsigned i = 0; i < axes; ++i) {
    const int a = 2 - static_cast<int>(i);
    const int lower = config.lowest(a);
    const Offset upper =
        lower + (launch.args.positions[a].value - 1) * config.load_stride(a) - (layer.in[a].value - 1);
    const Offset last_band = a == 2 ? (config.bands - 1) * launch.args.product.grid[a].value : 0;
    const Offset shift = config.in_halo(a) ? 0 : config.reach(a) + last_band * config.input_stride(a);
    if (lesser(lower, upper) < -limit || greater(lower, upper) >= limit || shift >= 2 * limit - 1 ||
        config.load_stride(a) > 8) {
      return std::nullopt;
    }
    corners.lower[i] = lower;
    corners.upper[i] = static_cast<int>(upper);
    map.sizes[i + 1] = layer.in[a].value;
    map.steps[i + 1] = config.load_stride(a);
    map.strides[i] = stride * bytes_of(type);
    stride *= layer.in[a].value;
  }
  // Dimensions must not overlap, as those of a broadcast input do.
  if (layer.x.pixel < config.layer.channels || (layer.batch > 1 && layer.x.batch < stride))
    return std::nullopt;
  map.sizes[axes + 1] = layer.batch;
  map.strides[axes] = greater(layer.x.batch, stride) * bytes_of(type);
  map.corners = corners;
  return map;
}

Call wgmma_call(const WgmmaLaunch& launch) {
  const WgmmaConfig& config = launch.config;
  Call call = make_call("wgmma", "Wgmma", config, launch.args, Offset{launch.clusters} * config.cluster());
  call.kernel.min_blocks = config.budget.blocks;
  call.kernel.cluster = config.cluster();
  if (config.moves_registers()) call.kernel.registers = config.launch_registers();
  call.packing = packing_of(config);
  call.maps = {filter_map(config)};
  if (config.strip.feed == Feed::tma) call.maps.push_back(input_map(launch).value());
  return call;
}

}  // namespace convolt
