#include "host/families/boxes.hpp"

#include <fmt/core.h>

#include <numeric>

namespace convolt {
namespace {

/// What the length of every stretch of a box that is contiguous in the stored output is a multiple of.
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

}  // namespace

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

Offset count_boxes(const Problem& problem, const Box& positions, Divisor (&counts)[3]) {
  Offset boxes = ceil_div(problem.args.batch, positions.samples);
  for (int a = 0; a < 3; ++a) {
    counts[a] = ceil_div(positions_along(problem, a), positions.size[a]);
    boxes *= counts[a].value;
  }
  return boxes;
}

bool holds_whole_pools(const Problem& problem, const Box& outputs) {
  const int* pool = problem.pool.window;
  return outputs.size[0] % pool[0] == 0 && outputs.size[1] % pool[1] == 0 && outputs.size[2] % pool[2] == 0;
}

int pixel_run(const Problem& problem, const Box& outputs) {
  return power_of_two_in(stretch_unit(problem, outputs), problem.layer.y.vector);
}

double stored_bytes(const Problem& problem, const Box& outputs, int channels) {
  const TensorConfig& y = problem.layer.y;
  const int bytes = bytes_of(y.type);
  const double pixels = 1.0 * outputs.pixels() / problem.pool.size();
  const bool whole_lines = outputs.size[2] == problem.args.out[2].value;
  const double line = whole_lines ? pixels / outputs.samples : 1.0 * outputs.size[2] / problem.pool.window[2];
  const bool whole_pixels = y.channels_last() && channels >= y.strides.pixel;
  const double stretch = bytes * (whole_pixels ? line * channels : y.channels_last() ? channels : line);
  const Offset unit =
      y.channels_last() ? std::gcd(y.strides.pixel, channels) : stretch_unit(problem, outputs);
  return pixels * channels * bytes *
         (1 + (sector_bytes - power_of_two_in(unit * bytes, sector_bytes)) / stretch);
}

std::string to_string(const Box& box) {
  return fmt::format("{}x{}x{}x{}", box.samples, box.size[0], box.size[1], box.size[2]);
}

}  // namespace convolt
