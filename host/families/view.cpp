#include "host/families/view.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace convolt {
namespace {

/// The view as [batch, channels, pixels].
std::optional<View> with_pixels_merged(const View& view) {
  const Shape shape{view.shape[0], view.shape[1], element_count({view.shape.begin() + 2, view.shape.end()})};
  const std::optional<Shape> strides = reshaped_strides(view, shape);
  if (!strides) return std::nullopt;
  return View{shape, *strides, view.type, view.alignment};
}

}  // namespace

Offset View::span() const {
  Offset span = 1;
  for (int axis = 0; axis < rank(); ++axis) span += (shape[axis] - 1) * std::abs(strides[axis]);
  return span;
}

View View::broadcast_to(const Shape& full) const {
  View result{full, Shape(full.size(), 0), type, alignment};
  const int missing = result.rank() - rank();
  for (int axis = 0; axis < rank(); ++axis)
    result.strides[missing + axis] = shape[axis] == 1 ? 0 : strides[axis];
  return result;
}

int View::vector_along(int along) const {
  if (strides[along] != 1) return 1;
  int vector = power_of_two_in(shape[along], lesser(alignment, chunk_bytes) / bytes_of(type));
  for (int axis = 0; axis < rank(); ++axis) {
    if (axis != along && shape[axis] > 1) vector = power_of_two_in(strides[axis], vector);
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

std::optional<Strides> layer_strides(const View& view) {
  const std::optional<View> merged = with_pixels_merged(view);
  if (!merged) return std::nullopt;
  const auto stride = [&](int axis) { return merged->shape[axis] == 1 ? 0 : merged->strides[axis]; };
  return Strides{stride(0), stride(1), stride(2)};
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
