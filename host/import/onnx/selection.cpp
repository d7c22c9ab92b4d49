// ArgMax, ArgMin, TopK and GridSample.
#include "host/graph/selection.hpp"

#include "host/base/error.hpp"
#include "host/import/onnx/operators.hpp"

namespace convolt::onnx {
namespace {

template <bool largest>
Traced arg_extreme(const Call& call) {
  const int axis = call.axis(0);
  const Traced index = emit::arg_extreme(call.tracer, call.tensor(0), axis, largest,
                                         call.node.integer("select_last_index", 0) != 0);
  return call.node.integer("keepdims", 1) != 0 ? index : emit::squeeze(call.tracer, index, axis);
}

std::vector<Traced> top_k(const Call& call) {
  const Traced x = call.tensor(0);
  const int axis = call.axis(-1);
  const Sizes k = call.list("k", 1);
  if (k.size() != 1) throw input_error("k must be one number, not {}", k.size());
  const Traced indices = emit::top_k(call.tracer, x, axis, k[0], call.node.integer("largest", 1) != 0);
  return {k[0] == 0 ? indices : emit::gather(call.tracer, x, {.axes = {{axis}}}, {indices}), indices};
}

op::Gather sampling_of(const NodeProto& node) {
  const std::string_view mode = node.text("mode", "linear");
  const std::string_view padding = node.text("padding_mode", "zeros");
  const bool linear = mode == "linear" || mode == "bilinear";
  if (!linear && mode != "nearest" && mode != "cubic" && mode != "bicubic")
    throw input_error("mode is '{}', not linear, nearest or cubic", mode);
  if (padding != "zeros" && padding != "border" && padding != "reflection")
    throw input_error("padding_mode is '{}', not zeros, border or reflection", padding);
  return {.mode = linear              ? Interpolation::linear
                  : mode == "nearest" ? Interpolation::nearest
                                      : Interpolation::cubic,
          .border = padding == "zeros"                      ? GatherBorder::zeros
                    : padding == "border"                   ? GatherBorder::edge
                    : node.integer("align_corners", 0) != 0 ? GatherBorder::reflect
                                                            : GatherBorder::symmetric};
}

Traced grid_sample(const Call& call) {
  Tracer& tracer = call.tracer;
  const Traced x = call.tensor(0);
  const Traced grid = call.tensor(1);
  const int spatial = x.rank() - 2;
  if (spatial < 1 || spatial > 3 || grid.rank() != x.rank() ||
      !tracer.assume_equal(grid.shape.back(), spatial) || !tracer.assume_equal(grid.shape[0], x.shape[0])) {
    throw input_error("the grid {} does not fit {}, which must have 1 to 3 spatial axes",
                      to_string(grid.shape), to_string(x.shape));
  }
  op::Gather spec = sampling_of(call.node);
  // The grid runs from -1 to 1, between the centres of the corner pixels or between their edges. Its first
  // component is for the last axis.
  const Traced components = emit::move_axis(tracer, grid, grid.rank() - 1, 1);
  std::vector<Traced> coordinates;
  for (int axis = 2; axis < x.rank(); ++axis) {
    const auto length = static_cast<float>(tracer.attribute(x.shape[axis]));
    const float centre = (length - 1) / 2;
    spec.axes.push_back({axis, call.node.integer("align_corners", 0) != 0 ? centre : length / 2, centre});
    coordinates.push_back(emit::slice(tracer, components, 1, x.rank() - 1 - axis, 1));
  }
  return emit::gather(tracer, x, spec, coordinates);
}

}  // namespace

Operators selection_operators() {
  constexpr auto heavy = Operator::Work::heavy;
  constexpr auto any = Operator::IntegerData::any;
  return {
      {.type = "ArgMax", .trace = arg_extreme<true>, .work = heavy, .integer_data = any},
      {.type = "ArgMin", .trace = arg_extreme<false>, .work = heavy, .integer_data = any},
      {.type = "TopK",
       .work = heavy,
       .known_inputs = inputs_from(1),
       .traces_several = top_k,
       .integer_data = any},
      {"GridSample", grid_sample, heavy},
  };
}

}  // namespace convolt::onnx
