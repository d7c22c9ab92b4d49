// Reductions, softmax and the normalisations that take their statistics from the input.
#include <algorithm>

#include "host/base/error.hpp"
#include "host/graph/lowerings.hpp"
#include "host/import/onnx/operators.hpp"

namespace convolt::onnx {
namespace {

using emit::Reduction;

Traced reduce(const Call& call, Reduction kind) {
  const Traced x = call.tensor(0);
  std::vector<int> axes = call.axes(1, x.rank());
  if (axes.empty() && call.node.integer("noop_with_empty_axes", 0) == 0) axes = axes_between(0, x.rank());
  const auto is_empty = [&](int axis) { return x.shape[axis] == 0; };
  if (call.node.gives_integers() && kind != Reduction::sum && std::ranges::any_of(axes, is_empty))
    throw input_error("an empty axis of integers has no extreme that a float holds");
  return emit::reduce(call.tracer, kind, x, axes, call.node.integer("keepdims", 1) != 0);
}

template <Reduction kind>
Operator reduction(std::string_view type, Operator::IntegerData integers = Operator::IntegerData::none) {
  return {.type = type,
          .trace = [](const Call& call) { return reduce(call, kind); },
          .known_inputs = inputs_from(1),
          .integer_data = integers};
}

/// Before opset 13 the input counts as a matrix, split at the axis.
template <Expression function(const Expression&)>
Traced softmax(const Call& call) {
  const Traced x = call.tensor(0);
  const bool matrix = call.opset < 13;
  const int axis = call.axis(matrix ? std::min(1, x.rank() - 1) : -1);
  return emit::map(call.tracer, function(operand(0)), {x}, axes_between(axis, matrix ? x.rank() : axis + 1));
}

double epsilon(const Call& call) { return call.node.real("epsilon", 1e-5F); }

Traced with_channels(const Call& call, int least_rank) {
  Traced x = call.tensor(0);
  if (x.rank() < least_rank)
    throw input_error("the input {} needs at least {} axes", to_string(x.shape), least_rank);
  return x;
}

Traced layer_norm(const Call& call) {
  const Traced x = call.tensor(0);
  const emit::Affine affine{call.tensor(1), call.optional_tensor(2)};
  if (affine.scale->rank() > x.rank() || (affine.shift && affine.shift->rank() > x.rank())) {
    throw input_error("the scale or bias has more axes than the input {}", to_string(x.shape));
  }
  return emit::normalize(call.tracer, x, axes_between(call.axis(-1), x.rank()), epsilon(call), affine);
}

Traced instance_norm(const Call& call) {
  const Traced x = with_channels(call, 3);
  const auto per_channel = [&](int input) { return emit::along_axis(call.tracer, call.tensor(input), x, 1); };
  return emit::normalize(call.tracer, x, axes_between(2, x.rank()), epsilon(call),
                         {per_channel(1), per_channel(2)});
}

Traced group_norm(const Call& call) {
  const Traced x = with_channels(call, 2);
  const Size groups = call.node.integer("num_groups");
  // Before opset 21 the scale and bias have an element for each group.
  const auto per_channel = [&](int input) {
    Traced vector = call.tensor(input);
    if (call.opset >= 21 || vector.shape != Sizes{groups}) return vector;
    const Traced column = emit::unsqueeze(call.tracer, vector, 1);
    return emit::reshape(call.tracer, emit::expand(call.tracer, column, {groups, x.shape[1] / groups}),
                         {x.shape[1]});
  };
  return emit::group_norm(call.tracer, x, groups, epsilon(call), {per_channel(1), per_channel(2)});
}

Traced local_response_norm(const Call& call) {
  return emit::local_response_norm(call.tracer, with_channels(call, 2),
                                   {.size = call.node.integer("size"),
                                    .alpha = call.node.real("alpha", 1e-4F),
                                    .beta = call.node.real("beta", 0.75),
                                    .bias = call.node.real("bias", 1)});
}

}  // namespace

Operators reduction_operators() {
  return {
      reduction<Reduction::sum>("ReduceSum", Operator::IntegerData::wide),
      reduction<Reduction::mean>("ReduceMean"),
      reduction<Reduction::max>("ReduceMax", Operator::IntegerData::any),
      reduction<Reduction::min>("ReduceMin", Operator::IntegerData::any),
      reduction<Reduction::l1>("ReduceL1"),
      reduction<Reduction::l2>("ReduceL2"),
      reduction<Reduction::sum_square>("ReduceSumSquare"),
      reduction<Reduction::log_sum>("ReduceLogSum"),
      reduction<Reduction::log_sum_exp>("ReduceLogSumExp"),
      {"Softmax", softmax<activation::softmax>},
      {"LogSoftmax", softmax<activation::log_softmax>},
      {"LayerNormalization", layer_norm},
      {"InstanceNormalization", instance_norm},
      {"GroupNormalization", group_norm},
      {"LRN", local_response_norm, Operator::Work::heavy},
  };
}

}  // namespace convolt::onnx
