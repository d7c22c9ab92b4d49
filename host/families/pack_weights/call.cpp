#include <algorithm>
#include <ranges>

#include "cuda/kernels/pack_weights/config.hpp"
#include "host/families/glue.hpp"
#include "host/families/problem.hpp"

namespace convolt {
namespace {

/// Weights as [group, output channel, input channel, depth, height, width].
View by_weight_axes(const WeightLayout& layout, const op::Conv& conv, const View& w) {
  const Offset in_group = w.shape[0] / conv.groups;
  View view{{conv.groups, in_group, w.shape[1], 1, 1, 1},
            {in_group * w.strides[0], w.strides[0], w.strides[1], 0, 0, 0},
            w.type,
            w.alignment};
  std::copy_backward(w.shape.begin() + 2, w.shape.end(), view.shape.end());
  std::copy_backward(w.strides.begin() + 2, w.strides.end(), view.strides.end());
  const auto swap_axes = [&](int a, int b) {
    std::swap(view.shape[a], view.shape[b]);
    std::swap(view.strides[a], view.strides[b]);
  };
  if (conv.transposed) swap_axes(1, 2);
  if (layout.channels_as_depth) swap_axes(2, 3);
  return view;
}

auto innermost_first(const WeightLayout& layout) {
  return std::span(layout.modes, layout.rank()) | std::views::reverse;
}

}  // namespace

Offset packed_bytes(const WeightLayout& layout) {
  const Offset term_bytes = layout.stride(-1) * bytes_of(layout.type);
  if (layout.math != Math::f16x3) return term_bytes * (is_split(layout.math) ? 2 : 1);
  return F16x3Layout{term_bytes / F16x3Layout::row_bytes}.scales_at() +
         Offset{layout.columns} * bytes_of(Storage::f32);
}

Call pack_call(const WeightLayout& layout, const op::Conv& conv, const View& w) {
  const View weights = by_weight_axes(layout, conv, w);
  PackArgs args{.count = layout.stride(-1),
                .columns = layout.columns,
                .flat = {layout.flat_channels, weights.shape[5], weights.shape[4]},
                .line_start = layout.line_start};
  for (const LayoutMode& mode : innermost_first(layout)) {
    if (mode.size > 1) args.modes[args.mode_count++] = {mode.size, mode.axis, mode.step, mode.channel_step};
  }
  std::ranges::copy(layout.first_tap, args.start + static_cast<int>(WeightAxis::depth));
  std::ranges::copy(weights.shape, args.sizes);
  std::ranges::copy(weights.strides, args.strides);
  // Weights that may change are packed on every run, so this must be fast too.
  const PackArgs::Mode& fastest = args.modes[0];
  const bool in_vectors = bytes_of(layout.type) == 2 && fastest.axis == WeightAxis::in_channel &&
                          fastest.step == 1 && fastest.channel_step == 0;
  const PackConfig config{w.type, layout.type, needs_wide_index(args.count), layout.math,
                          in_vectors ? power_of_two_in(fastest.size.value, chunk_elements(layout.type)) : 1};
  return make_call("pack_weights", "Pack", config, args,
                   layout.math == Math::f16x3 ? layout.columns
                                              : ceil_div(args.count / config.vector, PackConfig::threads()));
}

bool is_packed(const WeightLayout& layout, const op::Conv& conv, const View& w) {
  if (w.type != layout.type || layout.math != Math::native || w.alignment < chunk_bytes ||
      std::ranges::count(layout.first_tap, 0) != 3 || layout.stride(-1) != element_count(w.shape)) {
    return false;
  }
  const View weights = by_weight_axes(layout, conv, w);
  Offset stride = 1;
  const auto comes_next = [&](WeightAxis axis, Offset size) {
    const auto a = static_cast<int>(axis);
    const bool fits = weights.shape[a] == size && (size == 1 || weights.strides[a] == stride);
    stride *= size;
    return fits;
  };
  return std::ranges::all_of(innermost_first(layout), [&](const LayoutMode& mode) {
    if (mode.step != 1 || mode.channel_step != 0 || mode.axis == WeightAxis::line) return false;
    if (mode.axis != WeightAxis::flat) return comes_next(mode.axis, mode.size);
    const Offset before = stride;
    return comes_next(WeightAxis::in_channel, layout.flat_channels) &&
           comes_next(WeightAxis::width, weights.shape[5]) &&
           comes_next(WeightAxis::height, weights.shape[4]) &&
           comes_next(WeightAxis::depth, weights.shape[3]) && stride == before * mode.size;
  });
}

}  // namespace convolt
