#include "host/families/boxes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

namespace convolt {

Offset positions_along(const Problem& problem, int axis) {
  return ceil_div(problem.args.out[axis].value,
                  problem.layer.transposed ? problem.layer.axes[axis].stride : 1);
}

int even_share(Offset length, int most, int unit) {
  const Offset parts = ceil_div(length, greater(most / unit, 1) * unit);
  return static_cast<int>(round_up(ceil_div(length, parts), unit));
}

Box box_of_lines(const Problem& problem, int width, int strips, int stack) {
  const int* pool = problem.pool.window;
  // A window that is deep shares more of its input in a box that is deep.
  const int wanted_depth = problem.layer.axes[0].kernel == 1 ? pool[0] : strips >= 16 ? 4 : 2;
  const int in_plane = strips / static_cast<int>(lesser(wanted_depth, positions_along(problem, 0)));
  const int height = even_share(positions_along(problem, 1), in_plane * stack, std::lcm(stack, pool[1]));
  const int planes = strips / (height / stack);
  const int depth = even_share(positions_along(problem, 0), planes, pool[0]);
  const bool whole = width >= positions_along(problem, 2) && height >= positions_along(problem, 1) &&
                     depth >= positions_along(problem, 0);
  return {whole ? even_share(problem.args.batch, planes / depth) : 1, {depth, height, width}};
}

Offset count_boxes(const Problem& problem, const Box& positions, FastDivisor (&counts)[3]) {
  Offset boxes = ceil_div(problem.args.batch, positions.samples);
  for (int a = 0; a < 3; ++a) {
    counts[a] = ceil_div(positions_along(problem, a), positions.size[a]);
    boxes *= counts[a].value;
  }
  return boxes;
}

double share_boxes(Work& work, const DeviceFacts& device, Offset boxes, Offset column_blocks, bool walks) {
  const Offset room = Offset{device.multiprocessors} * resident_blocks(device, work) / column_blocks;
  const Offset walkers =
      walks && boxes < Offset{1} << 30 ? std::clamp<Offset>(room, 1, ceil_div(boxes, 2)) : boxes;
  work.blocks = walkers * column_blocks;
  return static_cast<double>(ceil_div(boxes * column_blocks, device.multiprocessors)) /
         static_cast<double>(ceil_div(work.blocks, device.multiprocessors));
}

BoxGrid box_grid(const Problem& problem, const Box& positions, Offset walkers) {
  BoxGrid grid{.walkers = static_cast<int>(walkers)};
  const Offset boxes = count_boxes(problem, positions, grid.counts);
  grid.turns = static_cast<int>(boxes / walkers);
  grid.longer_walks = static_cast<int>(boxes % walkers);
  return grid;
}

// Each stretch takes a request of its own in both caches, and memory serves scattered requests more slowly.
void add_stretches(Work& work, double bytes, double length) {
  const double stretches = bytes / length;
  work.shared_wavefronts += stretches;
  work.l2_bytes += stretches * 16;
  work.memory_bytes += stretches * 8 * static_cast<double>(work.blocks);
}

bool holds_whole_pools(const Problem& problem, const Box& outputs) {
  const int* pool = problem.pool.window;
  return outputs.size[0] % pool[0] == 0 && outputs.size[1] % pool[1] == 0 && outputs.size[2] % pool[2] == 0;
}

Offset stretch_unit(const Problem& problem, const Box& outputs) {
  Offset inner = 1;
  for (int a = 2; a >= 0; --a) {
    const Offset length = problem.args.out[a].value / problem.pool.window[a];
    const int size = outputs.size[a] / problem.pool.window[a];
    if (size != length) return inner * std::gcd(length, size);
    inner *= length;
  }
  return inner;
}

int pixel_run(const Problem& problem, const Box& outputs) {
  return power_of_two_in(stretch_unit(problem, outputs), problem.layer.y.vector);
}

double stored_stretch(const Problem& problem, const Box& outputs, int channels) {
  const TensorConfig& y = problem.layer.y;
  const bool whole_lines = outputs.size[2] == problem.args.out[2].value;
  const double line = whole_lines ? 1.0 * outputs.pixels() / problem.pool.size() / outputs.samples
                                  : 1.0 * outputs.size[2] / problem.pool.window[2];
  const bool whole_pixels = y.channels_last() && channels >= y.strides.pixel;
  return bytes_of(y.type) * (whole_pixels ? line * channels : y.channels_last() ? channels : line);
}

double stored_bytes(const Problem& problem, const Box& outputs, int channels) {
  const TensorConfig& y = problem.layer.y;
  const int bytes = bytes_of(y.type);
  const double pixels = 1.0 * outputs.pixels() / problem.pool.size();
  const double stretch = stored_stretch(problem, outputs, channels);
  const Offset unit =
      y.channels_last() ? std::gcd(y.strides.pixel, channels) : stretch_unit(problem, outputs);
  return pixels * channels * bytes *
         (1 + (sector_bytes - power_of_two_in(unit * bytes, sector_bytes)) / stretch);
}

std::string to_string(const Box& box) {
  return fmt::format("{}x{}x{}x{}", box.samples, box.size[0], box.size[1], box.size[2]);
}

}  // namespace convolt
