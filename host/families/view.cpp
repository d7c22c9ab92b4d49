#include "host/families/view.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

namespace convolt {

bool View::varies() const {
  return std::ranges::any_of(spreads, [](const Spread& each) { return each.typical > 0; });
}

Spread View::merged_spread(int first, int end) const {
  Spread merged{1, 1};
  bool any = false;
  for (int axis = first; axis < end; ++axis) {
    merged = {merged.typical * typical(axis), merged.grain * grain(axis)};
    any |= varies(axis);
  }
  return any ? merged : Spread{};
}

Shape View::typical_shape() const {
  Shape sizes = shape;
  for (int axis = 0; axis < rank(); ++axis) sizes[axis] = typical(axis);
  return sizes;
}

Offset View::span() const {
  Offset span = 1;
  for (int axis = 0; axis < rank(); ++axis) span += (shape[axis] - 1) * std::abs(strides[axis]);
  return span;
}

View View::broadcast_to(const Shape& full) const {
  View result{full, Shape(full.size(), 0), type, alignment};
  const int missing = result.rank() - rank();
  if (!spreads.empty()) result.spreads.resize(full.size());
  for (int axis = 0; axis < rank(); ++axis) {
    if (is_unit(axis) || (shape[axis] == 1 && full[missing + axis] != 1)) continue;
    result.strides[missing + axis] = strides[axis];
    if (varies(axis)) result.spreads[missing + axis] = spreads[axis];
  }
  return result;
}

int View::vector_along(int along) const {
  if (strides[along] != 1) return 1;
  int vector = power_of_two_in(grain(along), lesser(alignment, chunk_bytes) / bytes_of(type));
  for (int axis = 0; axis < rank(); ++axis) {
    if (axis != along && (shape[axis] > 1 || varies(axis))) vector = power_of_two_in(strides[axis], vector);
  }
  return vector;
}

Shape dense_strides(const Shape& shape, std::span<const int> order) {
  Shape strides(shape.size());
  std::int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = stride;
    stride *= greater(shape[*axis], 1);
  }
  return strides;
}

std::vector<int> axis_order(int rank, Layout layout) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  if (layout == nhwc && rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

std::vector<int> axis_order(const View& view) {
  std::vector<int> order = axis_order(view.rank(), nchw);
  // Among equal strides at most one axis is longer than 1, and it lies outside the others.
  std::ranges::stable_sort(order, std::greater{}, [&](int axis) {
    return std::pair(std::abs(view.strides[axis]), view.shape[axis] > 1);
  });
  return order;
}

std::optional<Shape> reshaped_strides(const View& view, const Shape& shape) {
  if (element_count(shape) == 0)
    return dense_strides(shape, axis_order(static_cast<int>(shape.size()), nchw));
  // Work outwards, holding a segment of `length` elements that lie `stride` apart. It takes in old axes until
  // the next new axis can be cut from it.
  Shape strides(shape.size());
  int source = view.rank();
  std::int64_t length = 1;
  std::int64_t stride = 1;
  for (auto axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    while (length % shape[axis] != 0) {
      if (view.shape[--source] == 1) continue;
      if (length == 1) stride = view.strides[source];
      if (view.strides[source] != stride * length) return std::nullopt;
      length *= view.shape[source];
    }
    strides[axis] = stride;
    stride *= shape[axis];
    length /= shape[axis];
  }
  return strides;
}

std::optional<View> with_pixels_merged(const View& view) {
  const Shape shape{view.shape[0], view.shape[1], element_count({view.shape.begin() + 2, view.shape.end()})};
  const std::optional<Shape> strides = reshaped_strides(view, shape);
  if (!strides) return std::nullopt;
  View merged{shape, *strides, view.type, view.alignment};
  if (view.varies(0)) merged.strides[0] = view.strides[0];
  if (!view.spreads.empty())
    merged.spreads = {view.spread(0), view.spread(1), view.merged_spread(2, view.rank())};
  if (merged.varies(2) && shape[2] == 1)
    merged.strides[2] = view.strides.back() >= shape[1] ? view.strides.back() : 0;
  return merged;
}

std::optional<Strides> layer_strides(const View& view) {
  const std::optional<View> merged = with_pixels_merged(view);
  if (!merged) return std::nullopt;
  const auto stride = [&](int axis) {
    return merged->shape[axis] == 1 && (axis == 1 || !merged->varies(axis)) ? 0 : merged->strides[axis];
  };
  return Strides{stride(0), stride(1), stride(2)};
}

void resize_view(View& view, const Shape& shape, bool pixels_vary) {
  const Strides old = layer_strides(view).value();
  const Offset old_pixels = element_count({view.shape.begin() + 2, view.shape.end()});
  view.shape = shape;
  if (!pixels_vary) return;
  Offset plane = old.pixel;
  for (int axis = view.rank() - 1; axis >= 2; --axis)
    view.strides[axis] = std::exchange(plane, plane * shape[axis]);
  if (old.pixel == 0) return;
  if (old.channel > old.pixel) view.strides[1] = plane * (old.channel == old.pixel * old_pixels ? 1 : 2);
  if (old.batch != 0) view.strides[0] = greater(plane, old.channel == 0 ? 0 : view.strides[1] * shape[1]);
}

std::optional<Layout> layer_layout(const View& view) {
  const std::optional<View> merged = with_pixels_merged(view);
  if (!merged || std::ranges::any_of(merged->strides, [](std::int64_t stride) { return stride < 0; }))
    return std::nullopt;
  if (merged->shape[2] > 1 && merged->strides[2] == 1) return nchw;
  if (merged->shape[1] == 1 || merged->strides[1] == 1) return nhwc;
  return std::nullopt;
}

}  // namespace convolt
