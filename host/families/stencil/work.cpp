#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <utility>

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
  const int in_flight =
      config.source == StencilSource::global ? lesser(words, config.pools ? 64 : 40) : lesser(words, 20);
  // A span's bounds stay live from one tile to the next. A pool has no weights to address, and so has room.
  const int bounds = config.source == StencilSource::span && !config.pools ? 6 : 0;
  return (config.layer.wide ? 64 : 36) + bounds + outputs_of(config) + weights + row + in_flight;
}

Work stencil_work(const Problem& problem, const StencilLaunch& launch) {
  const StencilConfig& config = launch.config;
  const bool in_place = config.source == StencilSource::global;
  const int in_bytes = bytes_of(config.layer.x.type);
  const int out_bytes = bytes_of(config.layer.y.type);
  const Pass pass = pass_of(config);
  const double passes = config.weight_rows();
  const double outputs = outputs_of(config);
  const double stores = outputs / config.channel_vector / config.out_vector;
  const double weights = config.pools ? 0 : config.row_taps() * config.channel_vector;
  const double weight_loads =
      weights / (config.channel_block == 1 ? chunk_elements(config.layer.x.type) : config.channel_vector);
  // A tile that overhangs the output, or a warp with idle lanes, costs as much as a full one.
  const double warp_tiles =
      in_place ? config.warps : static_cast<double>(ceil_div(launch.count(), warp_size));

  // A maximum issues at half the rate of a sum. A load that may be padding needs a predicate and a default.
  const double operations = pass.operations * (config.padding_word() != 0 ? 2 : 1);
  const double conversions = in_bytes == 2 || config.layer.math == Math::tf32 ? pass.inputs + weights : 0;
  const double per_load = config.source == StencilSource::halo ? 1 : in_place ? 3 : 2;
  const double per_output = config.rule.average && config.rule.divisor == 0 ? 4 : 1;
  const double instructions = 40 + 15 * config.layer.rank + stores * (config.stages_output ? 3 : 6) +
                              outputs * (per_output + config.layer.epilogue.expression.length) +
                              passes * (12 + operations + conversions + pass.loads * per_load + weight_loads);

  const LaneBytes reads = lane_offsets(launch, true, input_steps(problem, config));
  const LaneBytes writes =
      lane_offsets(launch, false, steps_of(problem.args.out, problem.args.y, config.layer.y.type));
  const int load_bytes = config.in_vector * config.in_channel_vector() * in_bytes;
  const int store_bytes = config.channel_vector * config.out_vector * out_bytes;
  const double per_read = in_place ? pieces<line_bytes>(reads) : wavefronts(reads, load_bytes);
  const double per_write =
      config.stages_output ? wavefronts(writes, store_bytes) : pieces<line_bytes>(writes);
  const double per_weight = config.channel_block == 1 ? 2 : greater(config.channel_vector * in_bytes / 4, 1);

  const auto lost = [](double taken, int bytes) { return taken - greater(bytes / 4, 1); };
  const double conflicts = (in_place ? 0 : passes * pass.loads * lost(per_read, load_bytes)) +
                           (config.stages_output ? stores * lost(per_write, store_bytes) : 0);

  Work work{.blocks = launch.blocks,
            .threads = config.threads(),
            .shared_bytes = static_cast<int>(launch.shared_bytes()),
            .registers = stencil_registers(config),
            .memory_bytes = problem.traffic_bytes,
            // A warp sits out its conflicts, and so does every access that queues behind it.
            .instructions = warp_tiles * (instructions + 8 * conflicts),
            .shared_wavefronts = warp_tiles * (passes * (pass.loads * per_read + weight_loads * per_weight) +
                                               stores * per_write),
            .round_trips = memory_round_trips(problem.traffic_bytes) + (in_place ? 0 : 0.2),
            .loads_first = true};

  const auto blocks = static_cast<double>(launch.blocks);
  const double written = static_cast<double>(element_count(problem.operation.y)) * out_bytes / blocks;
  const double spread = pieces<sector_bytes>(writes) * sector_bytes / warp_size / store_bytes;
  work.l2_bytes = config.stages_output ? written : store_cost(written, written * spread);
  if (in_place) {
    // Of the sectors that a block asks for again, the L1 cache is taken to have lost a third.
    const double fetched =
        static_cast<double>(element_count(problem.operation.x)) * in_bytes / blocks * refetches(launch);
    const double asked = warp_tiles * passes * pass.loads * pieces<sector_bytes>(reads) * sector_bytes;
    work.l2_bytes += fetched + greater(asked - fetched, 0.0) / 3;
    work.round_trips += passes * std::ceil(pass.loads * ceil_div(load_bytes, 4) / 64.0) - 1;
  } else if (config.source == StencilSource::span) {
    const auto moved =
        static_cast<double>(launch.input_bytes + (config.stages_output ? launch.output_bytes : 0));
    work.instructions += config.warps * 120 + moved / 512 * 6;
    work.l2_bytes += static_cast<double>(launch.input_bytes + launch.input_at());
    work.shared_wavefronts += 2 * moved / line_bytes;
  } else {
    work.instructions += config.warps * 60;
    work.l2_bytes += config.weight_bytes();
    add_halo_loads(work, problem, config.halo);
  }
  return work;
}

}  // namespace convolt
