// Reductions, softmax and the normalisations that take their statistics from the input.
#include <algorithm>
#include <cfloat>

#include "host/base/error.hpp"
#include "host/graph/lowerings.hpp"
#include "host/import/onnx/operators.hpp"

namespace convolt::onnx {
namespace {

using Mode = op::Pool::Mode;

enum class Reduction { sum, mean, max, min, l1, l2, sum_square, log_sum, log_sum_exp };

/// Over axes of `count` elements. With no axes, the steps before and after the reduction remain.
Expression formula(Reduction kind, bool has_axes, double count) {
  const Expression x = operand(0);
  const auto over = [&](Fn fn, const Expression& terms) { return has_axes ? apply(fn, terms) : terms; };
  const auto sum = [&](const Expression& terms) { return over(Fn::sum_over, terms); };
  // An infinite maximum must not be taken from itself.
  const Expression peak = activation::clip(over(Fn::max_over, x), -FLT_MAX, FLT_MAX);
  const std::array formulas{sum(x),
                            has_axes ? activation::mean(x, count) : x,
                            over(Fn::max_over, x),
                            over(Fn::min_over, x),
                            sum(apply(Fn::abs, x)),
                            has_axes ? apply(Fn::sqrt, sum(x * x)) : apply(Fn::abs, x),
                            sum(x * x),
                            apply(Fn::log, sum(x)),
                            has_axes ? apply(Fn::log, sum(apply(Fn::exp, x - peak))) + peak : x};
  return formulas.at(static_cast<std::size_t>(kind));
}

Traced reduce_keeping_axes(Tracer& tracer, Reduction kind, const Traced& x, const std::vector<int>& axes) {
  // Over the spatial axes this is a global pool, which has faster kernels than a general reduction.
  if (!axes.empty() && axes.size() <= 3 && axes == axes_between(2, x.rank()) &&
      product(std::span(x.shape).subspan(1)) != 0 && (kind == Reduction::mean || kind == Reduction::max)) {
    return emit::adaptive_pool(tracer, x, kind == Reduction::max ? Mode::max : Mode::average_inside,
                               Sizes(axes.size(), 1));
  }
  Size count = 1;
  for (const int axis : axes) count = count * x.shape[axis];
  const Expression expression = formula(kind, !axes.empty(), static_cast<double>(tracer.attribute(count)));
  return expression == operand(0) ? x : emit::map(tracer, expression, {x}, axes);
}

Traced reduce(const Call& call, Reduction kind) {
  const Traced x = call.tensor(0);
  std::vector<int> axes = call.axes(1, x.rank());
  if (axes.empty() && call.node.integer("noop_with_empty_axes", 0) == 0) axes = axes_between(0, x.rank());
  std::ranges::sort(axes);
  Traced y = reduce_keeping_axes(call.tracer, kind, x, axes);
  if (call.node.integer("keepdims", 1) != 0) return y;
  Sizes shape = y.shape;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) shape.erase(shape.begin() + *axis);
  return emit::reshape(call.tracer, y, shape);
}

template <Reduction kind>
Operator reduction(std::string_view type) {
  return {.type = type,
          .trace = [](const Call& call) { return reduce(call, kind); },
          .known_inputs = inputs_from(1)};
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

/// The window over channels is an average pool.
Traced local_response_norm(const Call& call) {
  Tracer& tracer = call.tracer;
  const Traced x = with_channels(call, 2);
  const Size size = call.node.integer("size");
  const Traced squares = emit::map(tracer, operand(0) * operand(0) * call.node.real("alpha", 1e-4F), {x});
  const Sizes planes{x.shape[0], 1, x.shape[1], product(std::span(x.shape).subspan(2))};
  const emit::PoolSpec window{
      .axes = {{.kernel = size, .pad_begin = (size - 1) / 2, .pad_end = size / 2}, {}},
      .mode = Mode::average_with_padding};
  const Traced mean = emit::pool(tracer, emit::reshape(tracer, squares, planes), window);
  tracer.row().receptive_field.clear();
  const Expression damping =
      apply(Fn::pow, operand(1) + call.node.real("bias", 1), -call.node.real("beta", 0.75));
  Traced y = emit::map(tracer, operand(0) * damping, {x, emit::reshape(tracer, mean, x.shape)});
  y.field = x.field;
  return y;
}

}  // namespace

Operators reduction_operators() {
  return {
      reduction<Reduction::sum>("ReduceSum"),
      reduction<Reduction::mean>("ReduceMean"),
      reduction<Reduction::max>("ReduceMax"),
      reduction<Reduction::min>("ReduceMin"),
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
