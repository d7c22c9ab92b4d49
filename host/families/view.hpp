// Tensors in memory, as the planner hands them to families.
#pragma once

#include <optional>
#include <span>

#include "convolt/types.hpp"
#include "cuda/core/layer.hpp"

namespace convolt {

constexpr Storage stored_as(DType dtype) {
  return dtype == f16 ? Storage::f16 : dtype == bf16 ? Storage::bf16 : Storage::f32;
}

/// How the size of an axis varies within a class of sizes (host/plan/size_class.hpp).
struct Spread {
  Offset typical = 0;  ///< What kernels are chosen for. Zero if the size is fixed.
  Offset grain = 0;    ///< It divides every size.
};

using Spreads = std::vector<Spread>;

struct View {
  Shape shape;
  Shape strides;  ///< In elements. That of an axis of size 1 means nothing.
  Storage type = Storage::f32;
  int alignment = chunk_bytes;  ///< Of the first element, in bytes.
  Spreads spreads;              ///< One for each axis, or none if all are fixed.

  int rank() const { return static_cast<int>(shape.size()); }
  Spread spread(int axis) const { return spreads.empty() ? Spread{} : spreads[axis]; }
  bool varies(int axis) const { return spread(axis).typical > 0; }
  bool varies() const;
  /// Of a fixed axis, both are its size.
  Offset typical(int axis) const { return varies(axis) ? spreads[axis].typical : shape[axis]; }
  Offset grain(int axis) const { return varies(axis) ? spreads[axis].grain : shape[axis]; }
  /// Whether it has one index at every size. An axis that only happens to is treated like a longer one.
  bool is_unit(int axis) const { return shape[axis] == 1 && !varies(axis); }
  /// Of the axes from `first` up to `end` as one.
  Spread merged_spread(int first, int end) const;
  Shape typical_shape() const;
  double typical_bytes() const {
    return static_cast<double>(element_count(typical_shape())) * bytes_of(type);
  }
  /// Elements from the lowest address to the highest.
  Offset span() const;
  /// With the rank and sizes of `full`, and a stride of zero wherever it has a unit axis or is stretched.
  View broadcast_to(const Shape& full) const;
  /// The most elements along `axis` that one access can take, anywhere in the tensor.
  int vector_along(int axis) const;
};

/// The strides of a tensor with no gaps whose axes lie in `order`, the outermost first.
Shape dense_strides(const Shape& shape, std::span<const int> order);

/// The order in memory of the axes of [batch, channels, spatial...].
std::vector<int> axis_order(int rank, Layout layout);

/// The order in memory of a view's axes.
std::vector<int> axis_order(const View& view);

/// The strides that show the same memory in another shape, if there are any.
std::optional<Shape> reshaped_strides(const View& view, const Shape& shape);

/// The view as [batch, channels, pixels], if its spatial axes merge.
std::optional<View> with_pixels_merged(const View& view);

/// The strides of [batch, channels, spatial...], if its spatial axes merge into one.
std::optional<Strides> layer_strides(const View& view);

/// A tensor of a layer at other sizes. It keeps its layout, what is broadcast, and whether planes have gaps.
void resize_view(View& view, const Shape& shape, bool pixels_vary);

/// The layout in which a convolution or pool can read or write a view in place, if there is one.
std::optional<Layout> layer_layout(const View& view);

}  // namespace convolt
