#include <algorithm>
#include <cmath>
#include <numeric>

#include "host/families/stencil/stencil.hpp"

namespace convolt {
namespace {

/// Past this a tile's code outgrows the instruction cache, and takes seconds to compile.
constexpr int most_operations = 1600;
constexpr int most_rows = 96;
constexpr int most_accumulators = 64;
constexpr int most_registers = 176;
/// Only an axis this short is compiled in, so that large inputs of any size share their kernels.
constexpr int longest_fixed_axis = 40;

/// The layer as a fixed window on each channel, if it is one.
std::optional<StencilConfig> config_of(const Problem& problem) {
  StencilConfig config{.layer = problem.layer, .pools = problem.operation.pool() != nullptr};
  LayerConfig& layer = config.layer;
  if (layer.transposed || layer.in_channels != 1) return std::nullopt;
  // Offsets within a filter, and between the lines of a tile, have 32 bits.
  if (!config.pools && element_count(problem.operation.w) > 1 << 26) return std::nullopt;
  const auto leaps = [](const AxisConfig& axis) { return Offset{axis.stride} * axis.dilation > 1 << 22; };
  if (std::ranges::any_of(layer.axes, leaps)) return std::nullopt;
  if (config.pools) config.rule = pool_rule(*problem.operation.pool());

  bool counts_every_tap = true;
  double overhang = 0;
  auto step = static_cast<double>(problem.args.x.pixel);
  for (int a = 2; a >= 0; --a) {
    AxisConfig& axis = layer.axes[a];
    const Offset in = problem.args.in[a].value;
    const Offset out = problem.args.out[a].value;
    if (config.rule.adaptive) {
      if (problem.varies[a] || in % out != 0 || in / out > longest_fixed_axis) return std::nullopt;
      axis.kernel = axis.stride = static_cast<int>(in / out);
    }
    const Offset beyond = config.rule.adaptive ? 0 : axis.extent() - problem.last_window[a];
    counts_every_tap &= !axis.clipped || (config.rule.counts_padding && beyond <= config.rule.pad_end[a]);
    overhang +=
        step * (std::abs(axis.pad) + axis.extent() + 1.0 * most_accumulators * axis.stride * axis.dilation);
    step *= static_cast<double>(in);
  }
  config.rule.adaptive = false;
  if (config.rule.average && config.rule.divisor == 0 && counts_every_tap) config.rule.divisor = layer.taps();
  // A tile's offsets are formed before it is known which of them lie in the tensor.
  const auto elements = static_cast<double>(
      greater(problem.args.x.batch * problem.args.batch, element_count(problem.operation.x)));
  layer.wide |= elements + overhang >= 0x1p31;
  if (greater(problem.args.in[2].value, problem.args.out[2].value) <= longest_fixed_axis && layer.rank > 1 &&
      !problem.varies[2]) {
    config.in_width = static_cast<int>(problem.args.in[2].value);
    config.out_width = static_cast<int>(problem.args.out[2].value);
  }
  config.channels_last = problem.output_pixels() == 1 && !problem.pixels_vary() ? layer.x.channels_last()
                                                                                : layer.y.channels_last();
  return config;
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
  const Offset period = Offset{outputs} * tile.pitch;
  if (!problem.varies[a] && period >= out && in <= longest_fixed_axis && (!rolled || axis.kernel == 1))
    tile.length = static_cast<int>(in);
  tile.overhangs = problem.out_grain[a] % period != 0;

  const Offset last_corner = tile.length != 0 ? tile.pitch - 1
                             : tile.overhangs ? out - 1
                                              : out - period + tile.pitch - 1;
  const Offset last_window =
      problem.varies[a] ? problem.last_window[a] : in + axis.pad - (out - 1) * axis.stride;
  const auto lines_before = [&](Offset distance) {
    return static_cast<int>(std::clamp<Offset>(-floor_div(-distance, tile.spacing), 0, 1024));
  };
  tile.sure[0] = lines_before(axis.pad);
  tile.sure[1] =
      lines_before(last_window + (out - 1 - last_corner) * axis.stride - (rolled ? axis.extent() - 1 : 0));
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
  if (a == 1 && overlaps) consider({2, 3, 4, 5, 7});
  // A warp that stores every other row fills its sectors only if rows are whole sectors.
  const Offset row_bytes = problem.args.out[2].value * problem.args.y.pixel * bytes_of(config.layer.y.type);
  if (a == 1 && !overlaps && row_bytes % sector_bytes == 0) consider({2});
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
    config.out_vector = power_of_two_in(problem.out_grain[2] | tile.outputs, layer.y.vector);
  if (!layer.x.channels_last() && tile.spacing == 1 && config.rolled < 3) {
    const Offset between = tile.length != 0 ? 0 : Offset{tile.outputs} * layer.axes[2].stride;
    config.in_vector = power_of_two_in(problem.in_grain[2] | between, layer.x.vector);
  }
}

/// Unrolls as many axes of the window as code and registers allow. False if that leaves the tile no use.
bool fit_tile(const Problem& problem, StencilConfig& config, const int (&outputs)[3]) {
  const int accumulators = outputs[0] * outputs[1] * outputs[2] * config.channel_vector;
  if (accumulators > most_accumulators) return false;
  for (config.rolled = 0; config.rolled <= 3; ++config.rolled) {
    for (int a = 0; a < 3; ++a) config.tile[a] = tile_axis(problem, config, a, outputs[a], a < config.rolled);
    choose_vectors(problem, config);
    if (config.row_taps() <= 256 && config.tile[0].lines() * config.tile[1].lines() <= most_rows &&
        unrolled_operations(config) <= most_operations && stencil_registers(config) <= most_registers)
      return config.rolled == 0 || outputs[0] == 1;
  }
  return false;
}

/// The numbers of channels that a thread may take. They come from one access, of whole groups or of one.
std::vector<int> channel_vectors_of(const StencilConfig& config) {
  if (!config.channels_last) return {1};
  const LayerConfig& layer = config.layer;
  const int in_vector = layer.x.channels_last() ? layer.x.vector : 1;
  const int multiplier = power_of_two_in(layer.out_channels, 8);
  const int most = lesser(multiplier == layer.out_channels ? multiplier * in_vector : multiplier,
                          power_of_two_in(config.layer.total_out_channels(), chunk_elements(layer.x.type)));
  std::vector<int> widths{most};
  while (widths.back() * bytes_of(layer.x.type) > 4) widths.push_back(widths.back() / 2);
  return widths;
}

}  // namespace

Offset tiles_along(const TileAxis& tile, Offset outputs) {
  const Offset period = Offset{tile.outputs} * tile.pitch;
  return outputs <= period ? lesser(Offset{tile.pitch}, outputs) : ceil_div(outputs, period) * tile.pitch;
}

bool has_index_for(const StencilConfig& config, const Problem& problem) {
  return config.layer.wide || !config_of(problem).value().layer.wide;
}

void for_stencil_tiles(const Problem& problem, const std::function<void(const StencilLaunch&)>& use) {
  const std::optional<StencilConfig> base = config_of(problem);
  if (!base) return;
  StencilLaunch launch{.config = *base};
  StencilConfig& config = launch.config;
  config.channel_block = 1;
  const auto consider = [&](const int (&outputs)[3]) {
    if (!fit_tile(problem, config, outputs)) return;
    for (int a = 0; a < 3; ++a)
      launch.tiles[a] = launch.block_tiles[a] = tiles_along(config.tile[a], problem.args.out[a].value);
    use(launch);
  };

  const std::vector<int> sizes[] = {tile_sizes(problem, config, 0), tile_sizes(problem, config, 1),
                                    tile_sizes(problem, config, 2)};
  for (const int width : channel_vectors_of(config)) {
    config.channel_vector = width;
    for (const int depth : sizes[0]) {
      for (const int height : sizes[1]) {
        for (const int width : sizes[2]) consider({depth, height, width});
      }
    }
  }
}

}  // namespace convolt
