// PyTorch's convolutions and pools.
#include <algorithm>

#include "host/base/error.hpp"
#include "host/graph/torch_window.hpp"
#include "host/import/layers/torch/torch.hpp"

namespace convolt::layers {
namespace {

using Mode = op::Pool::Mode;

AxisMap::Border border_of(const Arguments& args) {
  using enum AxisMap::Border;
  const std::string_view mode = args.choice("padding_mode", {"zeros", "reflect", "replicate", "circular"});
  return mode == "zeros" ? fill : mode == "reflect" ? reflect : mode == "replicate" ? edge : wrap;
}

TorchWindow conv_window(const Arguments& args, const Traced& weight) {
  if (weight.rank() < 3) throw input_error("the weight {} has no kernel", to_string(weight.shape));
  TorchWindow window{.kernel = {weight.shape.begin() + 2, weight.shape.end()},
                     .stride = args.sizes("stride"),
                     .dilation = args.sizes("dilation")};
  const Value& padding = args["padding"];
  // `print` shows these words without their quotes.
  if (padding.is(Value::Kind::text) || is_among(padding.word(), "same valid")) {
    window.same = args.choice("padding", {"same", "valid"}) == "same";
  } else {
    window.padding = args.sizes("padding");
  }
  if (args.has("output_padding")) window.output_padding = args.sizes("output_padding");
  return window;
}

template <bool transposed>
std::vector<Slot> conv_slots(const Arguments& args, const Size& in, int rank) {
  const Size out = args.positive("out_channels");
  Sizes filter{transposed ? in : out, (transposed ? out : in) / args.positive("groups")};
  for (const Size& length : for_each_axis("kernel_size", args.sizes("kernel_size"), rank)) {
    if (length.known() && length.number() < 1)
      throw input_error("kernel_size must be at least 1, not {}", length.number());
    filter.push_back(length);
  }
  std::vector<Slot> slots{{"weight", filter}};
  if (args.flag("bias")) slots.push_back({"bias", {out}});
  return slots;
}

template <bool transposed>
Traced convolution(const Call& call) {
  const Arguments& args = call.args;
  const Size in = incoming(call, "in_channels", is_batched(call) ? 1 : 0, "out_channels");
  const Size groups = args.positive("groups");
  if (call.is_layer()) emit::per_group(call.tracer, transposed ? args.positive("out_channels") : in, groups);
  const Held held(call, in);
  const Traced weight = held.at("weight");
  emit::ConvSpec spec = torch_conv_spec(conv_window(args, weight), call.rank, transposed);
  spec.groups = groups;
  if (call.is_layer()) spec.border = border_of(args);
  if (transposed && spec.border != AxisMap::Border::fill)
    throw input_error("padding_mode can only be 'zeros' here");
  if (call.inputs.has("output_size")) {
    const Sizes wanted = call.inputs.sizes("output_size");
    if (std::ssize(wanted) < call.rank) throw input_error("output_size needs {} values", call.rank);
    for (int i = 1; i <= call.rank; ++i) {
      emit::SizeAxis& axis = spec.axes[call.rank - i];
      axis.pad_end = axis.pad_end + emit::transposed_length(axis, call.x.shape.end()[-i]) - wanted.end()[-i];
      const Size extra = axis.pad_begin - axis.pad_end;
      if (!call.tracer.assume_at_least(extra, 0) || !call.tracer.assume_at_least(axis.stride, extra + 1))
        throw input_error("an output_size of {} cannot come from {}", to_string(wanted),
                          to_string(call.x.shape));
    }
  }
  return with_batch(call, [&](const Traced& x) {
    const Traced y = emit::conv(call.tracer, x, weight, spec);
    return held["bias"] ? emit::add_bias(call.tracer, y, held.at("bias"), 1) : y;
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

std::vector<emit::SizeAxis> pool_axes(const Call& call) {
  const Arguments& args = call.args;
  const bool has_stride = args.has("stride") && !args.tuple("stride").empty();
  TorchWindow window{.kernel = args.sizes("kernel_size"),
                     .stride = args.sizes(has_stride ? "stride" : "kernel_size"),
                     .padding = args.sizes("padding")};
  if (args.has("dilation")) window.dilation = args.sizes("dilation");
  return torch_pool_axes(window, call.rank);
}

Traced pool(const Call& call, Mode mode, std::int64_t divisor) {
  const Arguments& args = call.args;
  const emit::PoolSpec spec{
      .axes = pool_axes(call), .mode = mode, .ceil_mode = args.flag("ceil_mode"), .divisor = divisor};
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

Value with_indices(const Call& call, const Traced& y) {
  if (!call.args.flag("return_indices")) return y;
  return Value::of({y, call.tracer.shape_only(y.shape, "what return_indices asks for")});
}

Value max_pool(const Call& call) { return with_indices(call, pool(call, Mode::max, 0)); }

Traced max_unpool(const Call& call) {
  is_batched(call);
  Sizes shape = call.x.shape;
  const Sizes wanted = call.inputs.has("output_size") ? call.inputs.sizes("output_size") : Sizes{};
  const std::vector<emit::SizeAxis> axes = pool_axes(call);
  for (int i = 1; i <= call.rank; ++i)
    shape.end()[-i] = std::ssize(wanted) >= call.rank
                          ? wanted.end()[-i]
                          : emit::transposed_length(axes.end()[-i], shape.end()[-i]);
  return call.tracer.shape_only(shape, "unpooling");
}

Traced average_pool(const Call& call) {
  const bool overridden = call.args.has("divisor_override");
  const std::int64_t divisor = overridden ? call.args.integer("divisor_override") : 0;
  if (overridden && divisor == 0) throw input_error("divisor_override cannot be 0");
  return pool(call,
              call.args.flag("count_include_pad") || call.args.is_unknown("count_include_pad")
                  ? Mode::average_with_padding
                  : Mode::average_inside,
              divisor);
}

template <Mode mode>
Value adaptive_pool(const Call& call) {
  return with_indices(call, with_batch(call, [&](const Traced& x) {
                        Sizes output;
                        for (const Value& size : call.args.tuple("output_size")) {
                          const std::size_t axis = std::min(output.size() + 2, x.shape.size() - 1);
                          output.push_back(size.kind == Value::Kind::none ? x.shape[axis] : size.as_size());
                        }
                        return emit::adaptive_pool(call.tracer, x, mode,
                                                   for_each_axis("output_size", output, call.rank));
                      }));
}

}  // namespace

std::vector<Entry> torch_windows() {
  return {
      {.names = "Conv#d LazyConv#d",
       .parameters =
           "in_channels, out_channels, kernel_size, stride=1, padding=0, dilation=1, groups=1, bias=True, "
           "padding_mode='zeros', device=None, dtype=None",
       .rule = convolution<false>,
       .slots = conv_slots<false>},
      {"conv#d", "weight, bias=None, stride=1, padding=0, dilation=1, groups=1", convolution<false>},
      {.names = "ConvTranspose#d LazyConvTranspose#d",
       .parameters = "in_channels, out_channels, kernel_size, stride=1, padding=0, output_padding=0, "
                     "groups=1, bias=True, "
                     "dilation=1, padding_mode='zeros', device=None, dtype=None",
       .rule = convolution<true>,
       .slots = conv_slots<true>,
       .inputs = "input, output_size=None"},
      {"conv_transpose#d", "weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1",
       convolution<true>},
      {"MaxPool#d", "kernel_size, stride=None, padding=0, dilation=1, return_indices=False, ceil_mode=False",
       max_pool},
      {"max_pool#d", "kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, return_indices=False",
       max_pool},
      {.names = "MaxUnpool#d",
       .parameters = "kernel_size, stride=None, padding=0",
       .rule = max_unpool,
       .inputs = "input, indices, output_size=None"},
      {"max_unpool#d", "indices, kernel_size, stride=None, padding=0, output_size=None", max_unpool},
      {"AvgPool#d avg_pool#d",
       "kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True, divisor_override=None",
       average_pool},
      {"AdaptiveMaxPool#d adaptive_max_pool#d", "output_size, return_indices=False",
       adaptive_pool<Mode::max>},
      {"AdaptiveAvgPool#d adaptive_avg_pool#d", "output_size", adaptive_pool<Mode::average_inside>},
  };
}

}  // namespace convolt::layers
