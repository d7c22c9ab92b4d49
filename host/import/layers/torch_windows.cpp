// PyTorch's convolutions and pools.
#include <algorithm>

#include "host/base/error.hpp"
#include "host/graph/torch_window.hpp"
#include "host/import/layers/torch.hpp"

namespace convolt::layers {
namespace {

using Mode = op::Pool::Mode;

AxisMap::Border border_of(const Arguments& args) {
  using enum AxisMap::Border;
  const std::string_view mode = args.choice("padding_mode", {"zeros", "reflect", "replicate", "circular"});
  return mode == "zeros" ? fill : mode == "reflect" ? reflect : mode == "replicate" ? edge : wrap;
}

TorchWindow conv_window(const Arguments& args) {
  TorchWindow window{.kernel = args.sizes("kernel_size"),
                     .stride = args.sizes("stride"),
                     .dilation = args.sizes("dilation")};
  const Syntax& padding = args["padding"];
  // `print` shows these words without their quotes.
  if (padding.kind == Syntax::Kind::text || padding.text == "same" || padding.text == "valid") {
    window.same = args.choice("padding", {"same", "valid"}) == "same";
  } else {
    window.padding = args.sizes("padding");
  }
  if (args.has("output_padding")) window.output_padding = args.sizes("output_padding");
  return window;
}

template <bool transposed>
Traced convolution(const Call& call) {
  const auto& [tracer, args, input, rank] = call;
  const Size in = incoming(call, "in_channels", is_batched(call) ? 1 : 0, "out_channels");
  const Size out = args.positive("out_channels");
  emit::ConvSpec spec = torch_conv_spec(conv_window(args), rank, transposed);
  spec.groups = args.positive("groups");
  spec.border = border_of(args);
  if (transposed && spec.border != AxisMap::Border::fill)
    throw input_error("padding_mode can only be 'zeros' here");

  Sizes filter{transposed ? in : out, emit::per_group(tracer, transposed ? out : in, spec.groups)};
  for (const auto& axis : spec.axes) filter.push_back(axis.kernel);
  return with_batch(call, [&](const Traced& x) {
    const Traced y = emit::conv(call.tracer, x, call.tracer.parameter("weight", filter), spec);
    const auto bias = parameter_if(call.args.flag("bias"), call, "bias", {out});
    return bias ? emit::add_bias(call.tracer, y, *bias, 1) : y;
  });
}

void check_unprinted(const Call& call, const Traced& x, const Traced& y, emit::PoolSpec spec) {
  if (call.args.is_unknown("ceil_mode")) {
    Tracer shapes(f32, Tracer::Goal::summary);
    spec.ceil_mode = true;
    if (const Sizes other = emit::pool(shapes, x, spec).shape; other != y.shape) {
      throw input_error(
          "{}", unknown_argument("ceil_mode",
                                 fmt::format("the shape ({} or {})", to_string(other), to_string(y.shape))));
    }
  }
  const auto is_padded = [](const emit::SizeAxis& axis) { return axis.pad_begin != 0; };
  if (call.args.is_unknown("count_include_pad") && spec.divisor == 0 &&
      std::ranges::any_of(spec.axes, is_padded))
    call.tracer.doubt(unknown_argument("count_include_pad", "the values"));
}

Traced pool(const Call& call, Mode mode, std::int64_t divisor) {
  const Arguments& args = call.args;
  TorchWindow window{.kernel = args.sizes("kernel_size"),
                     .stride = args.sizes(args.has("stride") ? "stride" : "kernel_size"),
                     .padding = args.sizes("padding")};
  if (args.has("dilation")) window.dilation = args.sizes("dilation");
  const emit::PoolSpec spec{.axes = torch_pool_axes(window, call.rank),
                            .mode = mode,
                            .ceil_mode = args.flag("ceil_mode"),
                            .divisor = divisor};
  return with_batch(call, [&](const Traced& x) {
    for (int i = 0; mode != Mode::max && call.rank == 3 && i < 3; ++i) {
      if (!call.tracer.assume_at_least(x.shape[i + 2], spec.axes[i].kernel)) {
        throw input_error(
            "PyTorch needs the input {} to be as large as the kernel ({}), whatever the padding",
            to_string(x.shape), to_string(spec.axes[i].kernel));
      }
    }
    Traced y = emit::pool(call.tracer, x, spec);
    check_unprinted(call, x, y, spec);
    return y;
  });
}

void check_no_indices(const Call& call) {
  if (call.args.flag("return_indices"))
    throw input_error("return_indices is not supported: a layer has one result");
}

Traced max_pool(const Call& call) {
  check_no_indices(call);
  return pool(call, Mode::max, 0);
}

Traced average_pool(const Call& call) {
  const bool overridden = call.args.has("divisor_override");
  const std::int64_t divisor = overridden ? call.args.integer("divisor_override") : 0;
  if (overridden && divisor == 0) throw input_error("divisor_override cannot be 0");
  return pool(call, call.args.flag("count_include_pad") ? Mode::average_with_padding : Mode::average_inside,
              divisor);
}

template <Mode mode>
Traced adaptive_pool(const Call& call) {
  check_no_indices(call);
  return with_batch(call, [&](const Traced& x) {
    Sizes output;
    for (const Syntax& size : call.args.tuple("output_size")) {
      const std::size_t axis = std::min(output.size() + 2, x.shape.size() - 1);
      output.push_back(size.kind == Syntax::Kind::none ? x.shape[axis] : size.as_size());
    }
    return emit::adaptive_pool(call.tracer, x, mode, for_each_axis("output_size", output, call.rank));
  });
}

}  // namespace

std::vector<LayerKind> torch_window_layers() {
  return {
      {"Conv#d LazyConv#d",
       "in_channels, out_channels, kernel_size, stride=1, padding=0, dilation=1, groups=1, bias=True, "
       "padding_mode='zeros', device=None, dtype=None",
       convolution<false>},
      {"ConvTranspose#d LazyConvTranspose#d",
       "in_channels, out_channels, kernel_size, stride=1, padding=0, output_padding=0, groups=1, bias=True, "
       "dilation=1, padding_mode='zeros', device=None, dtype=None",
       convolution<true>},
      {"MaxPool#d", "kernel_size, stride=None, padding=0, dilation=1, return_indices=False, ceil_mode=False",
       max_pool},
      {"AvgPool#d",
       "kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True, divisor_override=None",
       average_pool},
      {"AdaptiveMaxPool#d", "output_size, return_indices=False", adaptive_pool<Mode::max>},
      {"AdaptiveAvgPool#d", "output_size", adaptive_pool<Mode::average_inside>},
  };
}

}  // namespace convolt::layers
