#include "host/families/output_tiles.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "host/families/gemm.hpp"

namespace convolt {

Offset positions_along(const Problem& problem, int axis) {
  return ceil_div(problem.args.out[axis].value, problem.layer.phased(axis).phases());
}

int even_share(Offset length, int most, int unit) {
  const Offset parts = ceil_div(length, greater(most / unit, 1) * unit);
  return static_cast<int>(round_up(ceil_div(length, parts), unit));
}

TileShape tile_of_lines(const Problem& problem, int width, int stacks, int stack) {
  const int* pool = problem.pool.window;
  // A window that is deep shares more of its input in a tile that is deep.
  const int wanted_depth = problem.layer.axes[0].kernel == 1 ? pool[0] : stacks >= 16 ? 4 : 2;
  const int in_plane = stacks / static_cast<int>(lesser(wanted_depth, positions_along(problem, 0)));
  const int height = even_share(positions_along(problem, 1), in_plane * stack, std::lcm(stack, pool[1]));
  const int planes = stacks / (height / stack);
  const int depth = even_share(positions_along(problem, 0), planes, pool[0]);
  const bool whole = !problem.pixels_vary() && width >= positions_along(problem, 2) &&
                     height >= positions_along(problem, 1) && depth >= positions_along(problem, 0);
  return {whole ? even_share(problem.args.batch, planes / depth) : 1, {depth, height, width}};
}

Offset count_tiles(const Problem& problem, const TileShape& positions) {
  FastDivisor counts[3];
  return count_tiles(problem, positions, counts);
}

Offset count_tiles(const Problem& problem, const TileShape& positions, FastDivisor (&counts)[3]) {
  Offset tiles = ceil_div(problem.args.batch, positions.samples);
  for (int a = 0; a < 3; ++a) {
    counts[a] = ceil_div(positions_along(problem, a), positions.size[a]);
    tiles *= counts[a].value;
  }
  return tiles;
}

void schedule_tiles(Work& work, const DeviceFacts& device, Offset tiles, Offset n_blocks, bool persistent) {
  const Offset room = Offset{device.multiprocessors} * occupancy(device, work) / n_blocks;
  const Offset m_blocks =
      persistent && tiles < Offset{1} << 30 ? std::clamp<Offset>(room, 1, ceil_div(tiles, 2)) : tiles;
  work.blocks = m_blocks * n_blocks;
  work.tiles = tiles * n_blocks;
}

TileSchedule tile_schedule(const Problem& problem, const TileShape& positions, Offset blocks) {
  TileSchedule schedule{.blocks = static_cast<int>(blocks)};
  const Offset tiles = count_tiles(problem, positions, schedule.counts);
  schedule.tiles_per_block = static_cast<int>(tiles / blocks);
  schedule.remainder = static_cast<int>(tiles % blocks);
  return schedule;
}

bool holds_whole_pools(const Problem& problem, const TileShape& outputs) {
  const int* pool = problem.pool.window;
  return outputs.size[0] % pool[0] == 0 && outputs.size[1] % pool[1] == 0 && outputs.size[2] % pool[2] == 0;
}

Offset segment_unit(const Problem& problem, const TileShape& outputs) {
  Offset inner = 1;
  for (int a = 2; a >= 0; --a) {
    const Offset length = problem.out_grain[a];
    const int size = outputs.size[a] / problem.pool.window[a];
    if (size != length || problem.varies[a]) return inner * std::gcd(length, size);
    inner *= length;
  }
  return inner;
}

double stored_segment(const Problem& problem, const TileShape& outputs, int channels) {
  const TensorConfig& y = problem.layer.y;
  const bool whole_lines = outputs.size[2] == problem.args.out[2].value;
  const double line = whole_lines ? 1.0 * outputs.pixels() / problem.pool.size() / outputs.samples
                                  : 1.0 * outputs.size[2] / problem.pool.window[2];
  const bool whole_pixels = y.channels_last() && channels >= y.strides.pixel;
  return bytes_of(y.type) * (whole_pixels ? line * channels : y.channels_last() ? channels : line);
}

void count_tile_stores(Counts& counts, const Problem& problem, const TileShape& outputs, int channels,
                       int vector) {
  const TensorConfig& y = problem.layer.y;
  const double stored = 1.0 * outputs.pixels() / problem.pool.size() * channels;
  const Offset unit =
      y.channels_last() ? std::gcd(y.strides.pixel, channels) : segment_unit(problem, outputs);
  count_stores(counts, problem.layer, stored, vector);
  counts.segments = stored * bytes_of(y.type) / stored_segment(problem, outputs, channels);
  counts.unfilled_bytes =
      counts.segments * (sector_bytes - power_of_two_in(unit * bytes_of(y.type), sector_bytes));
}

std::string to_string(const TileShape& shape) {
  return fmt::format("{}x{}x{}x{}", shape.samples, shape.size[0], shape.size[1], shape.size[2]);
}

}  // namespace convolt
