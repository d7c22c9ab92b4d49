// Convolution and pooling.
#include "host/base/error.hpp"
#include "host/graph/lowerings.hpp"
#include "host/import/onnx/operators.hpp"

namespace convolt::onnx {
namespace {

using emit::Padding;
using emit::SizeAxis;
using Mode = op::Pool::Mode;

std::size_t spatial_rank(const Call& call) {
  const Sizes shape = call.shape(0);
  if (shape.size() < 3)
    throw input_error("the input {} needs a batch, channels and a spatial axis", to_string(shape));
  return shape.size() - 2;
}

Shape per_axis(const Call& call, std::string_view name, std::size_t count, std::int64_t otherwise) {
  Shape values = call.node.list(name);
  if (!values.empty() && values.size() != count) {
    throw input_error("{} has {} values, but the input {} needs {}", name, values.size(),
                      to_string(call.shape(0)), count);
  }
  values.resize(count, otherwise);
  return values;
}

Padding padding_of(const Call& call) {
  const std::string_view mode = call.node.text("auto_pad", "NOTSET");
  if (mode == "SAME_UPPER") return Padding::same_upper;
  if (mode == "SAME_LOWER") return Padding::same_lower;
  if (mode != "NOTSET" && mode != "VALID" && !mode.empty()) {
    throw input_error("auto_pad is '{}', not NOTSET, VALID, SAME_UPPER or SAME_LOWER", mode);
  }
  return Padding::given;
}

std::vector<SizeAxis> window_axes(const Call& call) {
  const std::size_t rank = spatial_rank(call);
  const Shape kernel = per_axis(call, "kernel_shape", rank, 1);
  const Shape strides = per_axis(call, "strides", rank, 1);
  const Shape dilations = per_axis(call, "dilations", rank, 1);
  const Shape pads =
      call.node.text("auto_pad", "") == "VALID" ? Shape(2 * rank) : per_axis(call, "pads", 2 * rank, 0);
  std::vector<SizeAxis> axes(rank);
  for (std::size_t i = 0; i < rank; ++i)
    axes[i] = {kernel[i], strides[i], dilations[i], pads[i], pads[rank + i]};
  return axes;
}

/// Restates output_padding, output_shape and SAME as plain pads, which crop the full output.
void settle_transposed_pads(const Call& call, emit::ConvSpec& spec) {
  const std::size_t rank = spec.axes.size();
  const Sizes x = call.shape(0);
  const Sizes w = call.shape(1);
  const Shape extra = per_axis(call, "output_padding", rank, 0);
  Shape wanted = call.node.list("output_shape");
  if (wanted.size() == rank + 2) {
    wanted.erase(wanted.begin(), wanted.begin() + 2);
  } else if (!wanted.empty()) {
    wanted = per_axis(call, "output_shape", rank, 0);
  }
  const Padding padding = std::exchange(spec.padding, Padding::given);
  for (std::size_t i = 0; i < rank && w.size() == x.size(); ++i) {
    SizeAxis& axis = spec.axes[i];
    if (extra[i] < 0 || is_negative(axis.pad_begin) || is_negative(axis.pad_end)) {
      throw input_error("pads and output_padding must not be negative");
    }
    if (wanted.empty() && padding == Padding::given) {
      axis.pad_end = axis.pad_end - extra[i];
      continue;
    }
    const Size full = emit::transposed_length({w[i + 2], axis.stride, axis.dilation}, x[i + 2]);
    const Size length = wanted.empty() ? x[i + 2] * axis.stride : wanted[i];
    const Size total = max(0, full + extra[i] - length);
    axis.pad_begin = padding == Padding::same_upper ? total / 2 : total - total / 2;
    // SAME only ever crops, where output_shape may also lengthen.
    axis.pad_end = (wanted.empty() ? total - extra[i] : full - length) - axis.pad_begin;
  }
}

template <bool transposed>
Traced conv(const Call& call) {
  emit::ConvSpec spec{.axes = window_axes(call),
                      .padding = padding_of(call),
                      .groups = call.node.integer("group", 1),
                      .transposed = transposed};
  if (transposed) settle_transposed_pads(call, spec);
  const Traced w = call.tensor(1);
  Traced y = emit::conv(call.tracer, call.tensor(0), w, spec);
  const Sizes kernel = to_sizes(call.node.list("kernel_shape"));
  if (!kernel.empty() && kernel != Sizes(w.shape.begin() + 2, w.shape.end())) {
    throw input_error("kernel_shape is {}, but the filter is {}", to_string(kernel), to_string(w.shape));
  }
  return call.has(2) ? emit::add_bias(call.tracer, y, call.tensor(2), 1) : y;
}

Traced pool(const Call& call, Mode mode) {
  if (call.node.list("kernel_shape").empty()) throw input_error("the attribute 'kernel_shape' is missing");
  return emit::pool(call.tracer, call.tensor(0),
                    {window_axes(call), padding_of(call), mode, call.node.integer("ceil_mode", 0) != 0});
}

Traced average_pool(const Call& call) {
  return pool(call, call.node.integer("count_include_pad", 0) != 0 ? Mode::average_with_padding
                                                                   : Mode::average_inside);
}

template <Mode mode>
Traced global_pool(const Call& call) {
  return emit::adaptive_pool(call.tracer, call.tensor(0), mode, Sizes(spatial_rank(call), 1));
}

}  // namespace

Operators window_operators() {
  constexpr auto heavy = Operator::Work::heavy;
  return {
      {"Conv", conv<false>, heavy},
      {"ConvTranspose", conv<true>, heavy},
      {"MaxPool", [](const Call& call) { return pool(call, Mode::max); }, heavy},
      {"AveragePool", average_pool, heavy},
      {"GlobalMaxPool", global_pool<Mode::max>, heavy},
      {"GlobalAveragePool", global_pool<Mode::average_inside>, heavy},
  };
}

}  // namespace convolt::onnx
