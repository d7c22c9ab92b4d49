#include "host/graph/torch_window.hpp"

#include "host/base/error.hpp"

namespace convolt {
namespace {

bool is_below(const Size& a, const Size& b) { return (a - b).known() && (a - b).number() < 0; }

std::vector<emit::SizeAxis> axes_of(const TorchWindow& window, int rank) {
  const Sizes kernel = for_each_axis("kernel_size", window.kernel, rank);
  const Sizes stride = for_each_axis("stride", window.stride, rank);
  const Sizes dilation = for_each_axis("dilation", window.dilation, rank);
  const Sizes padding = for_each_axis("padding", window.padding, rank);
  std::vector<emit::SizeAxis> axes;
  for (int i = 0; i < rank; ++i) {
    if (is_below(kernel[i], 1))
      throw input_error("kernel_size must be at least 1, not {}", to_string(kernel[i]));
    if (is_below(padding[i], 0))
      throw input_error("padding must be at least 0, not {}", to_string(padding[i]));
    axes.push_back({kernel[i], stride[i], dilation[i], padding[i], padding[i]});
  }
  return axes;
}

}  // namespace

Sizes for_each_axis(std::string_view name, const Sizes& values, int count) {
  if (std::ssize(values) == count) return values;
  if (values.size() != 1) throw input_error("{} has {} values; give one, or {}", name, values.size(), count);
  return Sizes(count, values[0]);
}

emit::ConvSpec torch_conv_spec(const TorchWindow& window, int spatial_rank, bool transposed) {
  if (window.same && transposed)
    throw input_error("a transposed convolution has no 'same' padding; give a number");
  emit::ConvSpec spec{.axes = axes_of(window, spatial_rank),
                      .padding = window.same ? emit::Padding::same_upper : emit::Padding::given,
                      .transposed = transposed};
  const Sizes output_padding = for_each_axis("output_padding", window.output_padding, spatial_rank);
  for (int i = 0; i < spatial_rank; ++i) {
    emit::SizeAxis& axis = spec.axes[i];
    const Size& extra = output_padding[i];
    if (window.same && axis.stride != 1) {
      throw input_error("'same' padding needs a stride of 1, not {}; give the padding as a number",
                        to_string(axis.stride));
    }
    if (extra == 0) continue;
    if (!transposed) throw input_error("output_padding is only for a transposed convolution");
    if (is_below(extra, 0) || (is_below(axis.stride, extra + 1) && is_below(axis.dilation, extra + 1))) {
      throw input_error("output_padding must be from 0 to below the stride ({}) or the dilation ({}), not {}",
                        to_string(axis.stride), to_string(axis.dilation), to_string(extra));
    }
    axis.pad_end = axis.pad_end - extra;
  }
  return spec;
}

std::vector<emit::SizeAxis> torch_pool_axes(const TorchWindow& window, int spatial_rank) {
  std::vector<emit::SizeAxis> axes = axes_of(window, spatial_rank);
  for (const emit::SizeAxis& axis : axes) {
    if (axis.pad_begin != 0 && is_below(axis.kernel, axis.pad_begin * 2)) {
      throw input_error("padding may be at most half the kernel size, but it is {} for a kernel of {}",
                        to_string(axis.pad_begin), to_string(axis.kernel));
    }
  }
  return axes;
}

}  // namespace convolt
