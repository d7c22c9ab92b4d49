// PyTorch's linear and recurrent layers, and those that rearrange a tensor.
#include <cmath>
#include <set>

#include "host/base/error.hpp"
#include "host/graph/torch_window.hpp"
#include "host/import/layers/torch.hpp"
#include "host/import/ratio.hpp"

namespace convolt::layers {
namespace {

using Border = AxisMap::Border;

constexpr std::int64_t longest_compared = 1 << 16;

Traced linear(const Call& call) {
  const Size in = incoming(call, "in_features", -1, "out_features");
  const Size out = call.args.positive("out_features");
  const Traced weight = call.tracer.parameter("weight", {out, in});
  return emit::linear(call.tracer, call.x, weight, parameter_if(call.args.flag("bias"), call, "bias", {out}));
}

/// One direction of one layer, on x [time, batch, features].
Traced lstm_pass(const Call& call, const Traced& x, std::int64_t layer, bool reverse) {
  Tracer& tracer = call.tracer;
  const Size hidden = call.args.positive("hidden_size");
  const auto parameter = [&](std::string_view name, const Sizes& shape) {
    return tracer.parameter(fmt::format("{}_l{}{}", name, layer, reverse ? "_reverse" : ""), shape);
  };
  std::optional<Traced> bias;
  if (call.args.flag("bias")) {
    bias = emit::map(tracer, operand(0) + operand(1),
                     {parameter("bias_ih", {4 * hidden}), parameter("bias_hh", {4 * hidden})});
    // torchinfo counts both biases, which are added here once and for all.
    tracer.count_mult_adds(x.shape[0] * x.shape[1] * 4 * hidden);
  }
  const Traced shares = emit::linear(tracer, x, parameter("weight_ih", {4 * hidden, x.shape[2]}), bias);
  return emit::lstm(tracer, shares,
                    {.weight = parameter("weight_hh", {4 * hidden, hidden}), .reverse = reverse})
      .sequence;
}

Traced lstm(const Call& call) {
  const auto& [tracer, args, input, rank] = call;
  const bool batched = input.rank() == 3;
  const bool swapped = batched && args.flag("batch_first");
  if (!batched && input.rank() != 2) {
    refuse_rank(call, args.flag("batch_first") ? "batch (optional), time, features"
                                               : "time, batch (optional), features");
  }
  incoming(call, "input_size", -1, "hidden_size");
  if (args.size("proj_size") != 0) throw input_error("proj_size is not supported");
  constexpr std::int64_t most_layers = 64;
  const std::int64_t count = args.integer("num_layers");
  if (count < 1 || count > most_layers)
    throw input_error("num_layers must be from 1 to {}, not {}", most_layers, count);

  Traced x = batched ? emit::move_axis(tracer, input, swapped ? 1 : 0, 0) : emit::unsqueeze(tracer, input, 1);
  for (std::int64_t layer = 0; layer < count; ++layer) {
    std::vector directions{lstm_pass(call, x, layer, false)};
    if (args.flag("bidirectional")) directions.push_back(lstm_pass(call, x, layer, true));
    x = emit::concat(tracer, directions, 2);
  }
  return batched ? emit::move_axis(tracer, x, swapped ? 1 : 0, 0) : emit::squeeze(tracer, x, 1);
}

int axis_of(const Call& call, std::string_view name) {
  return emit::resolve_axis(call.args.integer(name), call.x.rank());
}

Traced flatten(const Call& call) {
  return emit::flatten(call.tracer, call.x, axis_of(call, "start_dim"), axis_of(call, "end_dim"));
}

Traced unflatten(const Call& call) {
  const Sizes parts = call.args.sizes("unflattened_size");
  Sizes shape = call.x.shape;
  shape.insert(shape.erase(shape.begin() + axis_of(call, "dim")), parts.begin(), parts.end());
  return emit::reshape(call.tracer, call.x, shape);
}

template <Border border>
Traced pad(const Call& call) {
  if (border != Border::fill) is_batched(call);
  const Sizes amounts = for_each_axis("padding", call.args.sizes("padding"), 2 * call.rank);
  // PyTorch lists the last axis first.
  std::vector<emit::Margin> margins;
  for (std::size_t end = amounts.size(); end > 0; end -= 2)
    margins.push_back({amounts[end - 2], amounts[end - 1]});
  const double value = call.args.has("value") ? call.args.real("value") : 0;
  return emit::pad(call.tracer, call.x, margins, border, static_cast<float>(value));
}

Ratio to_ratio(double value) {
  if (!(value >= 1e-6 && value <= 1e6))
    throw input_error("scale_factor must be from 1e-6 to 1e6, not {}", value);
  return simplest_ratio(value, [=](double near) { return std::abs(near - value) <= 1e-9 * value; });
}

/// PyTorch multiplies in floating point, so 100 * 1.15 is 114.
Size scaled_length(const Size& length, double factor) {
  const Ratio ratio = to_ratio(factor);
  Size exact = length * ratio.numerator / ratio.denominator;
  if (!length.known() || ratio.denominator == 1) return exact;
  return static_cast<std::int64_t>(static_cast<double>(length.number()) * factor);
}

/// Two rules for a long axis are taken to differ somewhere.
bool same_taps(const AxisMap& a, const AxisMap& b, std::int64_t from, std::int64_t to) {
  if (a == b || from == 1) return true;
  bool same = to <= longest_compared;
  for (std::int64_t i = 0; same && i < to; ++i) {
    const Tap first = source_tap(a, i, from);
    const Tap second = source_tap(b, i, from);
    same = first.low == second.low && first.weight == second.weight;
  }
  return same;
}

/// Takes PyTorch's float32 positions, unless the exact ones are the same.
void round_as_torch(AxisMap& map, const Ratio& zoom, std::int64_t from, std::int64_t to) {
  // It doubles an axis with a shift.
  if (map.linear || map.scale == map.divisor || (map.shift == 0 && map.divisor == 2 * map.scale)) return;
  AxisMap rounded = map;
  rounded.in_float32 = {
      static_cast<float>(static_cast<double>(zoom.denominator) / static_cast<double>(zoom.numerator)),
      map.shift == 0 ? 0 : 0.5F};
  if (!same_taps(map, rounded, from, to)) map = rounded;
}

/// A `factor` of zero is worked out from the lengths.
AxisMap axis_map(const Tracer& tracer, Sampling sampling, const Size& from, const Size& to, double factor) {
  Ratio zoom{tracer.attribute(to), tracer.attribute(from)};
  if (sampling == Sampling::linear_start) {
    zoom = zoom.numerator == 1 ? Ratio{1, 0} : Ratio{zoom.numerator - 1, zoom.denominator - 1};
  } else if (factor != 0) {
    zoom = to_ratio(factor);
  }
  AxisMap map = resize_map(sampling, zoom.denominator, zoom.numerator);
  if (tracer.builds_graph()) round_as_torch(map, zoom, from.number(), to.number());
  return map;
}

Traced resize(const Call& call, Sampling sampling) {
  const auto& [tracer, args, x, unused] = call;
  const int rank = x.rank() - 2;
  if (args.has("size") == args.has("scale_factor")) throw input_error("give either size or scale_factor");
  const std::span<const Syntax> values = args.tuple(args.has("size") ? "size" : "scale_factor");
  if (values.size() != 1 && std::ssize(values) != rank) {
    throw input_error("{} values are given for the {} spatial axes of {}", values.size(), rank,
                      to_string(x.shape));
  }
  Sizes shape = x.shape;
  std::vector<AxisMap> maps(x.rank());
  std::set<std::string_view> deciding;
  for (int axis = 2; axis < x.rank(); ++axis) {
    const Syntax& value = values[values.size() == 1 ? 0 : axis - 2];
    shape[axis] = args.has("size") ? value.as_size() : scaled_length(x.shape[axis], value.as_real());
    if (!tracer.assume_at_least(shape[axis], 1) || !tracer.assume_at_least(x.shape[axis], 1)) {
      throw input_error("{} cannot be resized to {}: an axis is empty", to_string(x.shape), to_string(shape));
    }
    const auto map_with = [&](Sampling how, bool recompute) {
      const bool keeps_factor = args.has("scale_factor") && !recompute && shape[axis] != x.shape[axis];
      return axis_map(tracer, how, x.shape[axis], shape[axis], keeps_factor ? value.as_real() : 0);
    };
    const bool recompute = args.flag("recompute_scale_factor");
    maps[axis] = map_with(sampling, recompute);
    const auto check = [&](std::string_view name, Sampling how, bool with_recompute) {
      if (tracer.builds_graph() && args.is_unknown(name) &&
          !same_taps(maps[axis], map_with(how, with_recompute), x.shape[axis].number(), shape[axis].number()))
        deciding.insert(name);
    };
    if (sampling == Sampling::linear_centre) check("align_corners", Sampling::linear_start, recompute);
    check("recompute_scale_factor", sampling, true);
  }
  for (const std::string_view name : deciding) tracer.doubt(unknown_argument(name, "the values"));
  Traced y = emit::resample(tracer, x, std::move(maps), std::move(shape));
  if (!known(x.shape) && (args.has("size") || sampling == Sampling::linear_start)) y.field.lose();
  return y;
}

Traced upsample(const Call& call) {
  const std::string_view mode =
      call.args.choice("mode", {"nearest", "nearest-exact", "linear", "bilinear", "trilinear"});
  if (mode.starts_with("nearest")) {
    if (call.x.rank() < 3 || call.x.rank() > 5) refuse_rank(call, "batch, channels, and 1 to 3 more");
    if (call.args.has("align_corners")) throw input_error("align_corners is only for the linear modes");
    return resize(call, mode == "nearest" ? Sampling::nearest_start : Sampling::nearest_centre);
  }
  const int rank = mode == "linear" ? 1 : mode == "bilinear" ? 2 : 3;
  if (call.x.rank() != rank + 2) refuse_rank(call, fmt::format("batch, channels, {}", spatial_names(rank)));
  return resize(call, call.args.flag("align_corners") ? Sampling::linear_start : Sampling::linear_centre);
}

Traced pixel_shuffle(const Call& call) {
  const Size factor = call.args.positive("upscale_factor");
  return with_batch({call.tracer, call.args, call.x, 2}, [&](const Traced& x) {
    return emit::depth_to_space(call.tracer, x, factor, emit::DepthOrder::channel_first);
  });
}

}  // namespace

std::vector<LayerKind> torch_tensor_layers() {
  return {
      {"Linear LazyLinear", "in_features, out_features, bias=True, device=None, dtype=None", linear},
      {"LSTM",
       "input_size, hidden_size, num_layers=1, bias=True, batch_first=False, dropout=0.0, "
       "bidirectional=False, "
       "proj_size=0, device=None, dtype=None",
       lstm},
      {"Flatten", "start_dim=1, end_dim=-1", flatten},
      {"Unflatten", "dim, unflattened_size", unflatten},
      {"ZeroPad#d", "padding", pad<Border::fill>},
      {"ConstantPad#d", "padding, value", pad<Border::fill>},
      {"ReflectionPad#d", "padding", pad<Border::reflect>},
      {"ReplicationPad#d", "padding", pad<Border::edge>},
      {"CircularPad#d", "padding", pad<Border::wrap>},
      {"Upsample",
       "size=None, scale_factor=None, mode='nearest', align_corners=None, recompute_scale_factor=None",
       upsample},
      {"UpsamplingNearest2d", "size=None, scale_factor=None", upsample, "mode='nearest'"},
      {"UpsamplingBilinear2d", "size=None, scale_factor=None", upsample,
       "mode='bilinear', align_corners=True"},
      {"PixelShuffle", "upscale_factor", pixel_shuffle},
  };
}

}  // namespace convolt::layers
