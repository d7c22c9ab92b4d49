#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <utility>

#include "host/families/gemm.hpp"
#include "host/families/halo.hpp"
#include "host/families/stencil/stencil.hpp"

namespace convolt {
namespace {

constexpr int line_bytes = 128;

int outputs_of(const StencilConfig& config) {
  return config.tile[0].outputs * config.tile[1].outputs * config.tile[2].outputs * config.channel_vector;
}

/// Along one axis of a tile, what is left once padding is compiled away.
struct Reach {
  int lines;
  int products;  ///< Pairs of an output and a tap.
};

Reach reach_of(const StencilConfig& config, int a) {
  const TileAxis& tile = config.tile[a];
  if (tile.length == 0) return {tile.lines(), tile.outputs * tile.taps};
  const AxisConfig& axis = config.layer.axes[a];
  const int first = greater(-floor_div((tile.pitch - 1) * axis.stride - axis.pad, tile.spacing), 0);
  const int end = lesser(floor_div(tile.length - 1 + axis.pad, tile.spacing) + 1, tile.lines());
  Reach reach{greater(end - first, 0), 0};
  for (int tap = 0; tap < tile.taps; ++tap) {
    const auto outputs_before = [&](int line) {
      return std::clamp(-floor_div(tap * tile.step - line, tile.slide), 0, tile.outputs);
    };
    reach.products += greater(outputs_before(end) - outputs_before(first), 0);
  }
  return reach;
}

/// Of one pass through the unrolled part of a tile.
struct Pass {
  int loads;
  int inputs;
  int operations;
};

Pass pass_of(const StencilConfig& config) {
  const Reach z = reach_of(config, 0);
  const Reach y = reach_of(config, 1);
  const Reach x = reach_of(config, 2);
  const int rows = z.lines * y.lines;
  const bool ragged = config.tile[2].length == 0 && config.layer.axes[2].pad % config.in_vector != 0;
  const int operations = config.pools ? rows * (x.products - config.tile[2].outputs) +
                                            z.products * y.products * config.tile[2].outputs
                                      : z.products * y.products * x.products;
  return {rows * (ceil_div(x.lines, config.in_vector) + (ragged ? 1 : 0)),
          rows * x.lines * config.in_channel_vector(), operations * config.channel_vector};
}

using LaneBytes = std::array<Offset, warp_size>;

/// Where the first warp's tiles start in the input or output. `steps` has the bytes from one pixel to the
/// next on each axis, then from one channel to the next.
LaneBytes lane_offsets(const StencilLaunch& launch, bool input, const std::array<Offset, 4>& steps) {
  const StencilConfig& config = launch.config;
  LaneBytes offsets{};
  int in_block = 0;
  int channel_block = 0;
  int number[3] = {};
  Offset pixel = 0;
  for (Offset& offset : offsets) {
    const int channel = channel_block * config.channel_block + in_block;
    offset =
        pixel +
        (input && config.layer.out_channels > 1 ? channel / config.layer.out_channels : channel) * steps[3];
    in_block += config.channel_vector;
    if (in_block < config.channel_block) continue;
    in_block = 0;
    int a = 2;
    for (; a >= 0 && ++number[a] == launch.block_tiles[a]; --a) number[a] = 0;
    if (a < 0) ++channel_block;
    pixel = 0;
    for (a = 0; a < 3; ++a) {
      const TileAxis& tile = config.tile[a];
      const int first = tile.pitch == 1 ? number[a] * tile.outputs
                                        : number[a] / tile.pitch * tile.period() + number[a] % tile.pitch;
      pixel += Offset{first} * (input ? config.layer.axes[a].stride : 1) * steps[a];
    }
  }
  return offsets;
}

/// Of one access to shared memory, of `bytes` a lane.
double wavefronts(const LaneBytes& offsets, int bytes) {
  const int unit = greater(bytes, 4);
  const int together = line_bytes / unit;
  int total = 0;
  for (int first = 0; first < warp_size; first += together) {
    std::array<int, warp_size> depth{};
    Offset last = -1;
    for (int lane = first; lane < first + together; ++lane) {
      const auto word = static_cast<Offset>(offsets[lane] >> std::countr_zero<unsigned>(unit));
      if (std::exchange(last, word) != word) ++depth[word & (together - 1)];
    }
    total += std::ranges::max(depth);
  }
  return total;
}

/// The pieces of global memory, of that size, that one access touches.
template <int bytes>
double pieces(const LaneBytes& offsets) {
  int count = 1;
  for (int lane = 1; lane < warp_size; ++lane)
    count += offsets[lane] / bytes != offsets[lane - 1] / bytes ? 1 : 0;
  return count;
}

std::array<Offset, 4> steps_of(const FastDivisor (&sizes)[3], const Strides& strides, Storage type) {
  const Offset pixel = strides.pixel * bytes_of(type);
  return {pixel * sizes[2].value * sizes[1].value, pixel * sizes[2].value, pixel,
          strides.channel * bytes_of(type)};
}

std::array<Offset, 4> input_steps(const Problem& problem, const StencilConfig& config) {
  if (config.source != StencilSource::halo)
    return steps_of(problem.args.in, problem.args.x, config.layer.x.type);
  const HaloConfig& halo = config.halo;
  return {halo.line_offset(0, 1, 0), halo.line_bytes, halo.pixel_offset(1), bytes_of(halo.type)};
}

/// How many times over blocks that read in place fetch the input. Within a block the L1 cache shares it.
double refetches(const StencilLaunch& launch) {
  const StencilConfig& config = launch.config;
  double tiles = 1.0 * config.threads() * config.channel_vector / config.channel_block;
  double times = 1;
  for (int a = 2; a >= 0; --a) {
    const TileAxis& tile = config.tile[a];
    const AxisConfig& axis = config.layer.axes[a];
    const auto all = static_cast<double>(launch.tiles[a]);
    if (tiles < all && tile.length == 0) {
      const double fresh = greater(tiles / tile.pitch, 1.0) * tile.outputs * tile.slide;
      const double shared =
          a < config.rolled ? axis.extent() - axis.stride : tile.lines() - tile.outputs * tile.slide;
      times *= std::clamp(1 + shared / fresh, 1.0, 1.0 * axis.kernel);
    }
    tiles /= all;
  }
  return times;
}

}  // namespace

int unrolled_operations(const StencilConfig& config) { return pass_of(config).operations; }

int stencil_registers(const StencilConfig& config) {
  const Pass pass = pass_of(config);
  const int row = config.pools ? config.tile[2].outputs * config.channel_vector : 0;
  // A line of the window is held from the first row of the tile that uses it to the last.
  const auto held = [](const TileAxis& tile) {
    return lesser((tile.outputs - 1) * tile.slide + 1, tile.taps);
  };
  const int lines = (held(config.tile[0]) - 1) * config.tile[1].taps + held(config.tile[1]);
  const int taps = lines == 1 ? lesser(held(config.tile[2]) + 16, config.tile[2].taps) : config.tile[2].taps;
  const int weights = config.pools ? 0 : lines * taps * config.channel_vector;
  const int words =
      pass.loads * ceil_div(config.in_vector * config.in_channel_vector() * bytes_of(config.layer.x.type), 4);
  // The compiler hoists the most loads where weights do not compete with them for registers.
  const int hoisted = config.source != StencilSource::global  ? 20
                      : config.pools || !config.channels_last ? 64
                                                              : 40;
  // A span's bounds stay live from one tile to the next. A pool has no weights to address, and so has room.
  const int bounds = config.source == StencilSource::span && !config.pools ? 6 : 0;
  return registers_for(scalar_registers::stencil, config.layer.wide,
                       {.accumulators = outputs_of(config) + row,
                        .operands = weights,
                        .indices = bounds,
                        .prefetched = lesser(words, hoisted)});
}

Work stencil_work(const Problem& problem, const StencilLaunch& launch) {
  const StencilConfig& config = launch.config;
  const LayerConfig& layer = config.layer;
  const bool in_place = config.source == StencilSource::global;
  const int in_bytes = bytes_of(layer.x.type);
  Work work{.blocks = launch.blocks,
            .threads = config.threads(),
            .shared_bytes = static_cast<int>(launch.shared_bytes()),
            .registers = stencil_registers(config),
            .memory_bytes = problem.traffic_bytes};
  // A tile that overhangs the output, or a warp with idle lanes, costs as much as a full one.
  const double warp_tiles =
      in_place ? config.warps
               : static_cast<double>(round_up(ceil_div(launch.count(), warp_size), config.warps));
  // Adds so many accesses of `bytes` a lane.
  const auto count_shared = [&](const LaneBytes& offsets, double accesses, int bytes) {
    work.main_loop.wavefronts += accesses * ceil_div(bytes, 4);
    work.main_loop.conflicts += accesses * greater(wavefronts(offsets, bytes) - ceil_div(bytes, 4), 0.0);
  };

  Counts& loop = work.main_loop;
  const Pass pass = pass_of(config);
  const double passes = loop.iterations = warp_tiles * config.weight_rows();
  const double weights = config.pools ? 0 : config.row_taps() * config.channel_vector;
  const double loads = passes * pass.loads;
  const int load_bytes = config.in_vector * config.in_channel_vector() * in_bytes;
  const LaneBytes reads = lane_offsets(launch, true, input_steps(problem, config));
  // A maximum issues at half the rate of a sum.
  loop.arithmetic = passes * pass.operations * (config.padding_word() != 0 ? 2 : 1);
  loop.conversions = in_bytes == 2 || layer.math == Math::tf32 ? passes * (pass.inputs + weights) : 0;
  loop.coordinates = warp_tiles * 3 * (layer.rank + 1);
  (in_place ? loop.global_loads : loop.shared_loads) =
      loads +
      passes * weights / (config.channel_block == 1 ? chunk_elements(layer.x.type) : config.channel_vector);
  loop.wavefronts = passes * weights * in_bytes / (config.channel_block == 1 ? 8 : 4);
  if (in_place) {
    loop.cache_lines = loads * pieces<line_bytes>(reads);
    loop.loaded_bytes = static_cast<double>(element_count(problem.operation.x)) * in_bytes *
                        refetches(launch) / static_cast<double>(launch.blocks);
    loop.reloaded_bytes =
        greater(loads * pieces<sector_bytes>(reads) * sector_bytes - loop.loaded_bytes, 0.0);
    // A thread has at most 64 words in flight.
    loop.pipelined_trips = config.weight_rows() * ceil_div(pass.loads * ceil_div(load_bytes, 4), 64) - 1;
    work.prologue.round_trips = 1;
  } else {
    count_shared(reads, loads, load_bytes);
  }
  if (config.source == StencilSource::halo)
    count_halo_pipeline(work, problem, config.halo, config.weight_bytes());
  if (config.source == StencilSource::span) {
    const auto bytes = static_cast<double>(launch.input_bytes + launch.input_at());
    work.prologue = {.async_copies = bytes / chunk_bytes / warp_size,
                     .coordinates = work.warps() * 8,
                     .wavefronts = bytes / line_bytes,
                     .loaded_bytes = bytes,
                     .barriers = 1,
                     .round_trips = 1};
    // A load that may be padding needs a predicate and a default.
    loop.arithmetic += loads;
  }

  const int store_vector = config.channel_vector * config.out_vector;
  const int store_bytes = store_vector * bytes_of(layer.y.type);
  const LaneBytes writes =
      lane_offsets(launch, false, steps_of(problem.args.out, problem.args.y, layer.y.type));
  const double outputs = loop.accumulators = warp_tiles * outputs_of(config);
  if (config.rule.average && config.rule.divisor == 0) loop.coordinates += outputs / config.channel_vector;
  const double stored =
      static_cast<double>(element_count(problem.operation.y)) / static_cast<double>(launch.blocks);
  count_stores(work.epilogue, layer, stored,
               config.stages_output ? chunk_elements(layer.y.type) : store_vector);
  if (config.stages_output) {
    count_shared(writes, outputs / store_vector, store_bytes);
    work.epilogue.staged = outputs / store_vector;
    work.epilogue.barriers = 1;
  } else {
    work.epilogue.cache_lines = work.epilogue.stores * pieces<line_bytes>(writes);
    work.epilogue.unfilled_bytes =
        work.epilogue.stores *
        greater(pieces<sector_bytes>(writes) * sector_bytes - warp_size * store_bytes, 0.0);
  }
  return work;
}

}  // namespace convolt
