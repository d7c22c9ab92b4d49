#include "host/plan/moments.hpp"

#include <array>

#include "cuda/core/moments.hpp"

namespace convolt {

std::optional<Moments::Seen> Moments::seen_through(const Placement& x) const {
  const Shape& shape = of.view.shape;
  if (x.buffer != of.buffer || x.offset != of.offset || shape.size() < 3 || element_count(shape) == 0)
    return std::nullopt;
  const std::optional<Strides> strides = layer_strides(of.view);
  const Offset pixels = element_count({shape.begin() + 2, shape.end()});
  if (!strides || strides->channel != 1 || strides->pixel < shape[1] || pixels == 1 ||
      (!of.view.is_unit(0) && strides->batch < pixels * strides->pixel)) {
    return std::nullopt;
  }

  const Offset chunks = bytes / bytes_of(Storage::f32) / moment_count / shape[0] / shape[1];
  struct Kind {
    Offset size, stride, in_table;
    Offset seen = 1;
    Offset last = 0;
  };
  std::array kinds{Kind{shape[1], 1, moment_count * chunks}, Kind{pixels, strides->pixel, 0},
                   Kind{shape[0], greater(strides->batch, 1), shape[1] * moment_count * chunks}};
  // A chunk is about a tile's rows.
  const Spread of_pixels = of.view.merged_spread(2, of.view.rank());
  const Spread of_chunks{ceil_div(of_pixels.typical, 128), 1};
  Seen seen{.table = {buffer,
                      0,
                      {.shape = {moment_count, chunks}, .strides = {chunks, 1}, .spreads = {{}, of_chunks}}}};
  for (int axis = 0; axis < x.view.rank(); ++axis) {
    const Offset size = x.view.shape[axis];
    const Offset stride = x.view.is_unit(axis) ? 1 : x.view.strides[axis];
    if (stride < 1) return std::nullopt;
    const int which = !of.view.is_unit(0) && stride >= strides->batch     ? 2
                      : !x.view.is_unit(axis) && stride >= strides->pixel ? 1
                                                                          : 0;
    Kind& kind = kinds[which];
    kind.seen *= size;
    kind.last += (size - 1) * stride;
    if (which == 1) seen.pixel_axes.push_back(axis);
    seen.table.view.spreads.push_back(which == 1 ? Spread{} : x.view.spread(axis));
    seen.table.view.shape.push_back(which == 1 ? 1 : size);
    seen.table.view.strides.push_back(stride / kind.stride * kind.in_table);
  }
  for (const Kind& kind : kinds) {
    if (kind.seen != kind.size || kind.last != (kind.size - 1) * kind.stride) return std::nullopt;
  }
  return seen;
}

}  // namespace convolt
