// Pad, Resize and Upsample.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "cuda/core/arithmetic.hpp"
#include "host/base/error.hpp"
#include "host/graph/lowerings.hpp"
#include "host/graph/selection.hpp"
#include "host/import/onnx/operators.hpp"
#include "host/import/ratio.hpp"

namespace convolt::onnx {
namespace {

using Border = AxisMap::Border;

Border border_of(std::string_view mode) {
  if (mode == "constant") return Border::fill;
  if (mode == "edge") return Border::edge;
  if (mode == "reflect") return Border::reflect;
  if (mode != "wrap") throw input_error("mode is '{}', not constant, edge, reflect or wrap", mode);
  return Border::wrap;
}

Traced pad(const Call& call) {
  Traced x = call.tensor(0);
  const std::vector<int> axes = call.has(3) ? call.axes(3, x.rank()) : axes_between(0, x.rank());
  const Sizes pads = call.list("pads", 1);
  if (pads.size() != 2 * axes.size())
    throw input_error("there are {} pads, but {} axes need {}", pads.size(), axes.size(), 2 * axes.size());
  const Border border = border_of(call.node.text("mode", "constant"));
  std::vector<emit::Margin> margins(x.rank());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    auto& [begin, end] = margins[axes[i]] = {pads[i], pads[axes.size() + i]};
    if (border == Border::fill || is_negative(begin) == is_negative(end)) continue;
    // What is cropped off one end must not come back by reflecting or wrapping at the other.
    const Size start = is_negative(begin) ? std::exchange(begin, 0) * -1 : 0;
    const Size cropped = is_negative(end) ? std::exchange(end, 0) * -1 : start;
    x = emit::slice(call.tracer, x, axes[i], start, x.shape[axes[i]] - cropped);
  }
  if (call.has(2) && product(call.shape(2)) != 1)
    throw input_error("the value is {}, not one number", to_string(call.shape(2)));
  const float fill = call.has(2) ? call.floats(2)->values[0] : static_cast<float>(call.node.real("value", 0));
  return emit::pad(call.tracer, x, margins, border, fill);
}

struct Scale {
  Size above = 1;
  Size below = 1;
};

/// The float 0.6 is not 3/5, but that is what was meant, and it decides which neighbour is nearest at a tie.
Scale as_scale(float scale) {
  if (!(scale >= 0x1p-20F && scale <= 0x1p20F))
    throw input_error("a scale must lie between 2^-20 and 2^20, not be {}", scale);
  const Ratio ratio = simplest_ratio(scale, [=](double near) { return static_cast<float>(near) == scale; });
  return {ratio.numerator, ratio.denominator};
}

struct Stretch {
  Size from;
  Size to;
  Scale scale;
};

/// Output `i` lies at `(scale * i + shift) / divisor`.
struct Position {
  Size scale;
  Size shift;
  Size divisor;
};

Position position_of(std::string_view mode, const Stretch& axis) {
  const auto& [p, q] = axis.scale;
  if (axis.to == 1 && (mode == "align_corners" || mode == "pytorch_half_pixel")) return {0, 0, 1};
  if (mode == "align_corners") return {axis.from - 1, 0, axis.to - 1};
  if (mode == "half_pixel" || mode == "pytorch_half_pixel") return {q * 2, q - p, p * 2};
  if (mode == "half_pixel_symmetric") return {q * 2, q - p + axis.from * p - axis.to * q, p * 2};
  if (mode == "tf_half_pixel_for_nn") return {q * 2, q, p * 2};
  if (mode != "asymmetric") throw input_error("coordinate_transformation_mode '{}' is unknown", mode);
  return {q, 0, p};
}

/// A position that rounds down to what `mode` rounds `at` to.
Position rounding(std::string_view mode, const Position& at) {
  if (mode == "floor") return at;
  if (mode == "ceil") return {at.scale, at.shift + at.divisor - 1, at.divisor};
  if (mode != "round_prefer_floor" && mode != "round_prefer_ceil")
    throw input_error("nearest_mode '{}' is unknown", mode);
  return {at.scale * 2, at.shift * 2 + at.divisor - (mode == "round_prefer_floor" ? 1 : 0), at.divisor * 2};
}

AxisMap axis_map(const Call& call, const Stretch& axis) {
  if (!call.tracer.assume_at_least(axis.from, 1) || !call.tracer.assume_at_least(axis.to, 1)) {
    throw input_error("an axis of {} cannot be resized to {}", to_string(axis.from), to_string(axis.to));
  }
  const bool linear = call.node.text("mode", "nearest") != "nearest";
  // Before opset 11 nothing could be chosen, and these are onnxruntime's rules.
  const bool early = call.opset < 11;
  const std::string_view nearest = !early                                             ? "round_prefer_floor"
                                   : is_negative(axis.scale.above - axis.scale.below) ? "ceil"
                                                                                      : "floor";
  Position at = position_of(
      call.node.text("coordinate_transformation_mode", early ? "asymmetric" : "half_pixel"), axis);
  if (!linear) at = rounding(call.node.text("nearest_mode", nearest), at);
  // Size refuses an overflow, which the kernels would not.
  if (!(at.scale * axis.to + at.shift).known() || !at.divisor.known()) return {.indices = {0}};

  const std::int64_t common =
      std::gcd(std::gcd(at.scale.number(), at.divisor.number()), linear ? at.shift.number() : 0);
  return {.scale = at.scale.number() / common,
          .shift = floor_div(at.shift.number(), common),
          .divisor = at.divisor.number() / common,
          .linear = linear,
          .border = Border::edge};
}

/// One axis at a time, which takes four taps for each where both at once would take sixteen. The last comes
/// first, while the tensor is still small, so that the larger pass reads whole rows.
Traced resize_cubic(const Call& call, Traced x, const std::vector<AxisMap>& maps, const Sizes& shape) {
  Tracer& tracer = call.tracer;
  const bool excludes_outside = call.node.integer("exclude_outside", 0) != 0;
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    const AxisMap& map = maps[axis];
    if (!map.linear) continue;
    Sizes line(x.rank(), 1);
    line[axis] = shape[axis];
    HostTensor positions{to_shape(line)};
    call.budget.spend(positions.shape);
    for (std::int64_t i = 0; i < positions.shape[axis]; ++i)
      positions.values.push_back(static_cast<float>(static_cast<double>(map.scale * i + map.shift) /
                                                    static_cast<double>(map.divisor)));
    const std::vector coordinates{to_node(tracer, call.budget, known(std::move(positions)))};
    const op::Gather spec{{{axis}},
                          Interpolation::cubic,
                          excludes_outside ? GatherBorder::zeros : GatherBorder::edge,
                          static_cast<float>(call.node.real("cubic_coeff_a", -0.75))};
    line[axis] = x.shape[axis];
    x = emit::gather(tracer, x, spec, coordinates);
    if (!excludes_outside) continue;
    const Traced weight_inside = emit::gather(tracer, emit::filled(tracer, 1, line), spec, coordinates);
    x = emit::map(tracer, operand(0) / operand(1), {x, weight_inside});
  }
  return x;
}

/// The scales stand in an attribute until opset 9, then in input 1, and from opset 11 in input 2.
std::vector<float> scales_of(const Call& call) {
  if (const Attribute* scales = call.node.find("scales")) return scales->floats;
  const std::size_t input = call.opset < 11 || call.node.type == "Upsample" ? 1 : 2;
  return call.has(input) ? call.floats(input)->values : std::vector<float>{};
}

Traced resize(const Call& call) {
  Traced x = call.tensor(0);
  const std::vector<int> axes =
      call.node.find("axes") ? call.axes(call.inputs.size(), x.rank()) : axes_between(0, x.rank());
  const std::vector<float> scales = scales_of(call);
  const Sizes sizes = call.list("sizes", 3);
  if (scales.size() + sizes.size() != axes.size() || (!scales.empty() && !sizes.empty())) {
    throw input_error("it needs {} scales or {} sizes, but has {} and {}", axes.size(), axes.size(),
                      scales.size(), sizes.size());
  }
  std::vector<AxisMap> maps(x.rank());
  Sizes shape = x.shape;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Size& length = x.shape[axes[i]];
    const Scale scale = sizes.empty() ? as_scale(scales[i]) : Scale{sizes[i], length};
    if (scale.above == scale.below) continue;
    shape[axes[i]] = sizes.empty() ? length * scale.above / scale.below : sizes[i];
    maps[axes[i]] = axis_map(call, {length, shape[axes[i]], scale});
  }
  // As in onnxruntime and PyTorch, a scale too near 1 to change any size changes no element.
  if (shape == x.shape) return x;
  if (call.node.text("mode", "") == "cubic" && call.tracer.builds_graph())
    return resize_cubic(call, x, maps, shape);
  return emit::resample(call.tracer, x, std::move(maps), std::move(shape));
}

std::string resize_objection(const NodeProto& node) {
  const std::string_view mode = node.text("mode", "nearest");
  if (mode != "nearest" && mode != "linear" && mode != "bilinear" && mode != "cubic")
    return fmt::format("mode {} is not supported, only nearest, linear and cubic", mode);
  if (node.integer("antialias", 0) != 0) return "antialias is not supported";
  if (node.text("coordinate_transformation_mode", "") == "tf_crop_and_resize")
    return "tf_crop_and_resize is not supported";
  return node.text("keep_aspect_ratio_policy", "stretch") == "stretch"
             ? ""
             : "keep_aspect_ratio_policy is not supported";
}

}  // namespace

Operators resampling_operators() {
  return {
      {.type = "Pad",
       .trace = pad,
       .known_inputs = inputs_from(1),
       .integer_data = Operator::IntegerData::any},
      {.type = "Resize", .trace = resize, .known_inputs = inputs_from(1), .objection = resize_objection},
      {.type = "Upsample", .trace = resize, .known_inputs = inputs_from(1), .objection = resize_objection},
  };
}

}  // namespace convolt::onnx
