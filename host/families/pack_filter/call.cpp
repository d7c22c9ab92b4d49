#include <algorithm>

#include "cuda/kernels/pack_filter/config.hpp"
#include "host/families/glue.hpp"
#include "host/families/problem.hpp"

namespace convolt {
namespace {

/// A filter as [group, filter, channel, depth, height, width].
View by_filter_axes(const Packing& packing, const op::Conv& conv, const View& w) {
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
  if (packing.channels_as_depth) swap_axes(2, 3);
  return view;
}

Offset packed_elements(const Packing& packing) {
  Offset count = packing.math == Math::tf32x3 ? 2 : 1;
  for (const Digit& digit : packing.digits) count *= digit.size;
  return count;
}

}  // namespace

Offset packed_bytes(const Packing& packing) { return packed_elements(packing) * bytes_of(packing.type); }

Call pack_call(const Packing& packing, const op::Conv& conv, const View& w) {
  const View filter = by_filter_axes(packing, conv, w);
  PackArgs args{.count = packed_elements(packing),
                .flat = {packing.flat_channels, filter.shape[5], filter.shape[4]},
                .line_start = packing.line_start};
  for (auto digit = packing.digits.rbegin(); digit != packing.digits.rend(); ++digit) {
    if (digit->size > 1)
      args.digits[args.digit_count++] = {digit->size, digit->axis, digit->step, digit->channel_step};
  }
  std::ranges::copy(packing.start, args.start);
  std::ranges::copy(filter.shape, args.sizes);
  std::ranges::copy(filter.strides, args.strides);
  const PackConfig config{w.type, packing.type, needs_wide_index(args.count), packing.math};
  return make_call("pack_filter", "Pack", config, args, ceil_div(args.count, PackConfig::threads()));
}

bool is_packed(const Packing& packing, const op::Conv& conv, const View& w) {
  if (w.type != packing.type || packing.math != Math::native || w.alignment < chunk_bytes ||
      packing.start != decltype(packing.start){} || packed_elements(packing) != element_count(w.shape)) {
    return false;
  }
  const View filter = by_filter_axes(packing, conv, w);
  Offset stride = 1;
  const auto comes_next = [&](FilterAxis axis, Offset size) {
    const auto a = static_cast<int>(axis);
    const bool fits = filter.shape[a] == size && (size == 1 || filter.strides[a] == stride);
    stride *= size;
    return fits;
  };
  return std::all_of(packing.digits.rbegin(), packing.digits.rend(), [&](const Digit& digit) {
    if (digit.step != 1 || digit.channel_step != 0 || digit.axis == FilterAxis::line) return false;
    if (digit.axis != FilterAxis::flat) return comes_next(digit.axis, digit.size);
    const Offset before = stride;
    return comes_next(FilterAxis::channel, packing.flat_channels) &&
           comes_next(FilterAxis::width, filter.shape[5]) &&
           comes_next(FilterAxis::height, filter.shape[4]) &&
           comes_next(FilterAxis::depth, filter.shape[3]) && stride == before * digit.size;
  });
}

}  // namespace convolt
