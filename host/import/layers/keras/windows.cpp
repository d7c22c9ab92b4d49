// Keras's layers that have spatial axes. Each works channels-first, between two moves of the channel axis.
#include <algorithm>

#include "host/base/error.hpp"
#include "host/graph/torch_window.hpp"
#include "host/import/layers/keras/keras.hpp"

namespace convolt::layers {
namespace {

using Mode = op::Pool::Mode;

/// The input with its channels before its spatial axes. `leading` names the axes before both.
Traced channels_first(const Call& call, std::string_view leading = "batch") {
  const int axis = static_cast<int>(std::ranges::count(leading, ',')) + 1;
  const bool first = is_channels_first(call.args);
  if (call.x.rank() != axis + 1 + call.rank) {
    const std::string_view spatial = spatial_names(call.rank);
    refuse_rank(
        call, fmt::format("{}, {}, {}", leading, first ? "channels" : spatial, first ? spatial : "channels"));
  }
  return first ? call.x : emit::move_axis(call.tracer, call.x, call.x.rank() - 1, axis);
}

Traced restored(const Call& call, const Traced& y) {
  return is_channels_first(call.args)
             ? y
             : emit::move_axis(call.tracer, y, y.rank() - call.rank - 1, y.rank() - 1);
}

Sizes each(const Call& call, std::string_view name) {
  return for_each_axis(name, call.args.sizes(name), call.rank);
}

bool any_above_one(const Sizes& sizes) {
  return std::ranges::any_of(sizes, [](const Size& size) { return size.known() && size.number() > 1; });
}

/// Keras takes this word in any case.
std::string_view padding_of(const Call& call, bool may_be_causal = false) {
  const std::string_view word = call.args["padding"].word();
  if (word == "SAME" || word == "VALID") return word == "SAME" ? "same" : "valid";
  return may_be_causal ? call.args.choice("padding", {"valid", "same", "causal"})
                       : call.args.choice("padding", {"valid", "same"});
}

std::vector<emit::SizeAxis> conv_axes(const Call& call) {
  const Sizes kernel = each(call, "kernel_size");
  const Sizes stride = each(call, "strides");
  const Sizes dilation = each(call, "dilation_rate");
  const bool is_depthwise = call.args.has("depth_multiplier");
  if (!is_depthwise && any_above_one(stride) && any_above_one(dilation)) {
    throw input_error("strides ({}) and dilation_rate ({}) cannot both be above 1", to_string(stride),
                      to_string(dilation));
  }
  std::vector<emit::SizeAxis> axes;
  axes.reserve(call.rank);
  for (int i = 0; i < call.rank; ++i) axes.push_back({kernel[i], stride[i], dilation[i]});
  return axes;
}

emit::ConvSpec conv_spec(const Call& call, bool may_be_causal = false) {
  const std::string_view padding = padding_of(call, may_be_causal);
  emit::ConvSpec spec{conv_axes(call), padding == "same" ? emit::Padding::same_upper : emit::Padding::given};
  if (padding == "causal") spec.axes[0].pad_begin = spec.axes[0].extent() - 1;
  return spec;
}

Traced stored_filter(const Call& call, std::string_view name, Sizes kernel, const Size& inner,
                     const Size& outer) {
  kernel.insert(kernel.end(), {inner, outer});
  return call.parameter(name, kernel);
}

/// [kernel..., inner, outer] as [outer, inner, kernel...].
Traced channels_to_front(Tracer& tracer, const Traced& stored) {
  std::vector order{stored.rank() - 1, stored.rank() - 2};
  for (int axis = 0; axis < stored.rank() - 2; ++axis) order.push_back(axis);
  return emit::permute(tracer, stored, order);
}

Traced filter(const Call& call, std::string_view name, const Size& inner, const Size& outer) {
  return channels_to_front(call.tracer, stored_filter(call, name, each(call, "kernel_size"), inner, outer));
}

Traced biased(const Call& call, const Traced& y) {
  const auto bias = parameter_if(call.args.flag("use_bias"), call, "bias", {y.shape[1]});
  return bias ? emit::add_bias(call.tracer, y, *bias, 1) : y;
}

Traced finished(const Call& call, const Traced& y) {
  return activated(call, restored(call, biased(call, y)));
}

Traced convolution(const Call& call) {
  const Traced x = channels_first(call);
  emit::ConvSpec spec = conv_spec(call, call.rank == 1);
  spec.groups = call.args.positive("groups");
  const Size in = emit::per_group(call.tracer, x.shape[1], spec.groups);
  return finished(
      call, emit::conv(call.tracer, x, filter(call, "kernel", in, call.args.positive("filters")), spec));
}

Traced depthwise_step(const Call& call, std::string_view name) {
  const Traced x = channels_first(call);
  emit::ConvSpec spec = conv_spec(call);
  spec.groups = x.shape[1];
  const Traced stored = stored_filter(call, name, each(call, "kernel_size"), spec.groups,
                                      call.args.positive("depth_multiplier"));
  const Traced merged = emit::flatten(call.tracer, stored, call.rank, call.rank + 1);
  return emit::conv(call.tracer, x,
                    channels_to_front(call.tracer, emit::unsqueeze(call.tracer, merged, call.rank)), spec);
}

Traced depthwise(const Call& call) { return finished(call, depthwise_step(call, "kernel")); }

Traced separable(const Call& call) {
  const Traced x = depthwise_step(call, "depthwise_kernel");
  const Traced stored =
      stored_filter(call, "pointwise_kernel", Sizes(call.rank, 1), x.shape[1], call.args.positive("filters"));
  const emit::ConvSpec pointwise{std::vector<emit::SizeAxis>(call.rank)};
  return finished(call, emit::conv(call.tracer, x, channels_to_front(call.tracer, stored), pointwise));
}

/// Sets how much of the full output Keras crops from each end.
void crop_transposed(emit::SizeAxis& axis, bool same, const std::optional<Size>& extra) {
  const Size surplus = axis.extent() - axis.stride;
  const Size total = extra ? (same ? axis.extent() / 2 * 2 : 0) - *extra : same ? surplus : min(surplus, 0);
  axis.pad_begin = same ? max(total, 0) / 2 : 0;
  axis.pad_end = total - axis.pad_begin;
}

Traced transposed(const Call& call) {
  const Traced x = channels_first(call);
  emit::ConvSpec spec{.axes = conv_axes(call), .transposed = true};
  for (int i = 0; i < call.rank; ++i) {
    std::optional<Size> extra;
    if (call.args.has("output_padding")) extra = each(call, "output_padding")[i];
    const Size& stride = spec.axes[i].stride;
    if (extra &&
        !(call.tracer.assume_at_least(*extra, 0) && call.tracer.assume_at_least(stride, *extra + 1))) {
      throw input_error("output_padding must be from 0 to below the stride ({}), not {}", to_string(stride),
                        to_string(*extra));
    }
    crop_transposed(spec.axes[i], padding_of(call) == "same", extra);
  }
  const Traced w = filter(call, "kernel", call.args.positive("filters"), x.shape[1]);
  return finished(call, emit::conv(call.tracer, x, w, spec));
}

Value conv_lstm(const Call& call) {
  Tracer& tracer = call.tracer;
  const Traced x = channels_first(call, "batch, time");
  const Size units = call.args.positive("filters");
  const Traced w = filter(call, "kernel", x.shape[2], 4 * units);
  const Traced frames = biased(call, emit::conv(tracer, emit::flatten(tracer, x, 0, 1), w, conv_spec(call)));
  Sizes shape = frames.shape;
  shape[0] = x.shape[1];
  shape.insert(shape.begin(), x.shape[0]);
  const Traced recurrent = filter(call, "recurrent_kernel", units, 4 * units);
  std::vector<Traced> results =
      keras_recurrence(call, emit::lstm, emit::reshape(tracer, frames, shape), {.weight = recurrent});
  for (Traced& result : results) result = restored(call, result);
  return one_or_list(results);
}

template <Mode mode>
Traced pool(const Call& call) {
  const Traced x = channels_first(call);
  const Sizes kernel = each(call, "pool_size");
  const Sizes stride = call.args.has("strides") ? each(call, "strides") : kernel;
  emit::PoolSpec spec{
      .padding = padding_of(call) == "same" ? emit::Padding::same_upper : emit::Padding::given, .mode = mode};
  for (int i = 0; i < call.rank; ++i) spec.axes.push_back({kernel[i], stride[i]});
  return restored(call, emit::pool(call.tracer, x, spec));
}

template <Mode mode>
Traced global_pool(const Call& call) {
  const Traced y = emit::adaptive_pool(call.tracer, channels_first(call), mode, Sizes(call.rank, 1));
  return call.args.flag("keepdims") ? restored(call, y)
                                    : emit::reshape(call.tracer, y, {y.shape[0], y.shape[1]});
}

/// Of a number, a number for each axis, or a pair for each axis. With one axis, two numbers are its pair.
std::vector<emit::Margin> margins_of(const Call& call, std::string_view name, std::int64_t sign) {
  std::span<const Value> values = call.args.tuple(name);
  if (call.rank == 1 && values.size() == 2) values = {&call.args[name], 1};
  if (values.size() != 1 && std::ssize(values) != call.rank) {
    throw input_error("{} has {} values; give one, or {}", name, values.size(), call.rank);
  }
  std::vector<emit::Margin> margins;
  for (int i = 0; i < call.rank; ++i) {
    const Value& value = values[values.size() == 1 ? 0 : i];
    const auto side = [&](int index) {
      const Size amount = (value.spread().size() == 2 ? value.spread()[index] : value).as_size();
      if (!call.tracer.assume_at_least(amount, 0)) throw input_error("{} cannot be negative", name);
      return amount * sign;
    };
    margins.push_back({side(0), side(1)});
  }
  return margins;
}

Traced zero_padding(const Call& call) {
  return restored(call, emit::pad(call.tracer, channels_first(call), margins_of(call, "padding", 1)));
}

Traced cropping(const Call& call) {
  return restored(call, emit::pad(call.tracer, channels_first(call), margins_of(call, "cropping", -1)));
}

Traced upsampling(const Call& call) {
  const Traced x = channels_first(call);
  const bool linear = call.args.choice("interpolation", {"nearest", "bilinear"}) == "bilinear";
  Sizes shape(x.shape.begin(), x.shape.begin() + 2);
  std::vector<AxisMap> maps(2);
  for (const Size& factor : each(call, "size")) {
    if (!call.tracer.assume_at_least(factor, 1))
      throw input_error("size must be at least 1, not {}", to_string(factor));
    shape.push_back(x.shape[shape.size()] * factor);
    maps.push_back(resize_map(linear ? Sampling::linear_centre : Sampling::nearest_start, 1,
                              call.tracer.attribute(factor)));
  }
  return restored(call, emit::resample(call.tracer, x, std::move(maps), std::move(shape)));
}

Traced resizing(const Call& call) {
  const Traced x = channels_first(call.with_rank(2));
  const Sizes shape{x.shape[0], x.shape[1], call.args.positive("height"), call.args.positive("width")};
  const bool plain = call.args["interpolation"].word() == "bilinear" &&
                     !call.args.flag("crop_to_aspect_ratio") && !call.args.flag("pad_to_aspect_ratio") &&
                     !call.args.flag("antialias");
  if (!plain) return restored(call.with_rank(2), call.tracer.shape_only(shape, "this crop or resizing"));
  std::vector<AxisMap> maps(2);
  for (const int axis : {2, 3}) {
    maps.push_back(resize_map(Sampling::linear_centre, call.tracer.attribute(x.shape[axis]),
                              call.tracer.attribute(shape[axis])));
  }
  return restored(call.with_rank(2), emit::resample(call.tracer, x, std::move(maps), shape));
}

}  // namespace

std::vector<Entry> keras_windows() {
  constexpr std::string_view pool_parameters = "pool_size=2, strides=None, padding='valid', data_format=None";
  constexpr std::string_view global_parameters = "data_format=None, keepdims=False";
  return {
      {"Conv#D Convolution#D",
       "filters, kernel_size, strides=1, padding='valid', data_format=None, dilation_rate=1, groups=1, "
       "activation=None, use_bias=True",
       convolution, "", "kernel bias"},
      {"Conv#DTranspose Convolution#DTranspose",
       "filters, kernel_size, strides=1, padding='valid', output_padding=None, data_format=None, "
       "dilation_rate=1, "
       "activation=None, use_bias=True",
       transposed, "", "kernel bias"},
      {"DepthwiseConv#D",
       "kernel_size, strides=1, padding='valid', depth_multiplier=1, data_format=None, dilation_rate=1, "
       "activation=None, use_bias=True",
       depthwise, "", "depthwise bias"},
      {"SeparableConv#D SeparableConvolution#D",
       "filters, kernel_size, strides=1, padding='valid', data_format=None, dilation_rate=1, "
       "depth_multiplier=1, "
       "activation=None, use_bias=True",
       separable, "", "depthwise pointwise bias"},
      {"ConvLSTM#D",
       "filters, kernel_size, strides=1, padding='valid', data_format=None, dilation_rate=1, "
       "activation='tanh', "
       "recurrent_activation='sigmoid', use_bias=True",
       conv_lstm, recurrent_keywords, "kernel recurrent bias"},
      {"MaxPooling#D MaxPool#D", pool_parameters, pool<Mode::max>},
      {"AveragePooling#D AvgPool#D", pool_parameters, pool<Mode::average_inside>},
      {"GlobalMaxPooling#D GlobalMaxPool#D", global_parameters, global_pool<Mode::max>},
      {"GlobalAveragePooling#D GlobalAvgPool#D", global_parameters, global_pool<Mode::average_inside>},
      {"ZeroPadding#D", "padding=1, data_format=None", zero_padding},
      {"Cropping#D", "cropping, data_format=None", cropping},
      {"UpSampling#D", "size=2, data_format=None, interpolation='nearest'", upsampling},
      {"Resizing", "height, width, interpolation='bilinear', crop_to_aspect_ratio=False", resizing,
       "pad_to_aspect_ratio=False, antialias=False, data_format=None, fill_mode=None, fill_value=None"},
      {"CenterCrop RandomCrop", "height, width", resizing, "data_format=None, seed=None"},
  };
}

}  // namespace convolt::layers
