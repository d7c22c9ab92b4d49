// PyTorch's pads, resizings and shuffles.
#include <cmath>
#include <set>

#include "host/base/error.hpp"
#include "host/graph/torch_window.hpp"
#include "host/import/layers/torch/torch.hpp"
#include "host/import/ratio.hpp"

namespace convolt::layers {
namespace {

using Border = AxisMap::Border;

constexpr std::int64_t longest_compared = 1 << 16;

Traced pad_by(const Call& call, const Sizes& amounts, Border border) {
  // PyTorch lists the last axis first.
  std::vector<emit::Margin> margins;
  for (std::size_t end = amounts.size(); end > 0; end -= 2)
    margins.push_back({amounts[end - 2], amounts[end - 1]});
  const double value = call.args.has("value") ? call.real("value") : 0;
  return emit::pad(call.tracer, call.x, margins, border, static_cast<float>(value));
}

template <Border border>
Traced pad(const Call& call) {
  if (border != Border::fill) is_batched(call);
  return pad_by(call, for_each_axis("padding", call.args.sizes("padding"), 2 * call.rank), border);
}

Traced pad_function(const Call& call) {
  using enum AxisBorder;
  const std::string_view mode = call.args.choice("mode", {"constant", "reflect", "replicate", "circular"});
  const Sizes amounts = call.args.sizes("pad");
  if (amounts.size() % 2 != 0)
    throw input_error("pad needs two values for each axis, and has {}", amounts.size());
  return pad_by(call, amounts,
                mode == "constant"    ? fill
                : mode == "reflect"   ? reflect
                : mode == "replicate" ? edge
                                      : wrap);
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
  Tracer& tracer = call.tracer;
  const Arguments& args = call.args;
  const Traced& x = call.x;
  const int rank = x.rank() - 2;
  if (args.has("size") == args.has("scale_factor")) throw input_error("give either size or scale_factor");
  const std::span<const Value> values = args.tuple(args.has("size") ? "size" : "scale_factor");
  if (values.size() != 1 && std::ssize(values) != rank) {
    throw input_error("{} values are given for the {} spatial axes of {}", values.size(), rank,
                      to_string(x.shape));
  }
  Sizes shape = x.shape;
  std::vector<AxisMap> maps(x.rank());
  std::set<std::string_view> deciding;
  for (int axis = 2; axis < x.rank(); ++axis) {
    const Value& value = values[values.size() == 1 ? 0 : axis - 2];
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
  const std::string_view mode = call.args.choice(
      "mode", {"nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic", "area"});
  if (call.x.rank() < 3 || call.x.rank() > 5) refuse_rank(call, "batch, channels, and 1 to 3 more");
  if (mode == "area" || mode == "bicubic" || call.args.flag("antialias")) {
    const Sizes shape = resize(call, Sampling::nearest_start).shape;
    if (mode != "area") return call.tracer.shape_only(shape, "a bicubic or antialiased resizing");
    return emit::adaptive_pool(call.tracer, call.x, op::Pool::Mode::average_inside,
                               {shape.begin() + 2, shape.end()});
  }
  if (mode.starts_with("nearest")) {
    if (call.args.has("align_corners")) throw input_error("align_corners is only for the linear modes");
    return resize(call, mode == "nearest" ? Sampling::nearest_start : Sampling::nearest_centre);
  }
  const int rank = mode == "linear" ? 1 : mode == "bilinear" ? 2 : 3;
  if (call.x.rank() != rank + 2) refuse_rank(call, fmt::format("batch, channels, {}", spatial_names(rank)));
  return resize(call, call.args.flag("align_corners") ? Sampling::linear_start : Sampling::linear_centre);
}

Traced affine_grid(const Call& call) {
  const Sizes size = call.args.sizes("size");
  if (size.size() != 4) throw Unsupported("only a grid of two axes is supported");
  return call.tracer.shape_only({size[0], size[2], size[3], 2}, "a grid");
}

Traced grid_sample(const Call& call) {
  const Traced grid = call.tensor(call.args["grid"]);
  if (call.x.rank() != 4 || grid.rank() != 4) throw Unsupported("only a grid of two axes is supported");
  return call.tracer.shape_only({call.x.shape[0], call.x.shape[1], grid.shape[1], grid.shape[2]},
                                "sampling on a grid");
}

Traced pixel_shuffle(const Call& call) {
  const Size factor = call.args.positive("upscale_factor");
  return with_batch(call.with_rank(2), [&](const Traced& x) {
    return emit::depth_to_space(call.tracer, x, factor, emit::DepthOrder::channel_first);
  });
}

Traced pixel_unshuffle(const Call& call) {
  Tracer& tracer = call.tracer;
  const Size factor = call.args.positive("downscale_factor");
  return with_batch(call.with_rank(2), [&](const Traced& x) {
    return emit::space_to_depth(tracer, x, factor, emit::DepthOrder::channel_first);
  });
}

Traced channel_shuffle(const Call& call) {
  Tracer& tracer = call.tracer;
  const Sizes& shape = call.x.shape;
  if (shape.size() < 3) refuse_rank(call, "batch, channels, and more");
  const Size groups = call.args.positive("groups");
  const Traced grouped = emit::reshape(
      tracer, call.x,
      {shape[0], groups, emit::per_group(tracer, shape[1], groups), product(std::span(shape).subspan(2))});
  return emit::reshape(tracer, emit::move_axis(tracer, grouped, 2, 1), shape);
}

}  // namespace

std::vector<Entry> torch_resizings() {
  return {
      {"pad", "pad, mode='constant', value=None", pad_function},
      {"ZeroPad#d", "padding", pad<Border::fill>},
      {"ConstantPad#d", "padding, value", pad<Border::fill>},
      {"ReflectionPad#d", "padding", pad<Border::reflect>},
      {"ReplicationPad#d", "padding", pad<Border::edge>},
      {"CircularPad#d", "padding", pad<Border::wrap>},
      {"Upsample interpolate upsample",
       "size=None, scale_factor=None, mode='nearest', align_corners=None, recompute_scale_factor=None",
       upsample, "antialias=False"},
      {"UpsamplingNearest2d upsample_nearest", "size=None, scale_factor=None", upsample, "mode='nearest'"},
      {"UpsamplingBilinear2d upsample_bilinear", "size=None, scale_factor=None", upsample,
       "mode='bilinear', align_corners=True"},
      {"affine_grid", "size, align_corners=None", affine_grid},
      {"grid_sample", "grid, *rest", grid_sample, "**"},
      {"PixelShuffle pixel_shuffle", "upscale_factor", pixel_shuffle},
      {"PixelUnshuffle pixel_unshuffle", "downscale_factor", pixel_unshuffle},
      {"ChannelShuffle channel_shuffle", "groups", channel_shuffle},
  };
}

}  // namespace convolt::layers
