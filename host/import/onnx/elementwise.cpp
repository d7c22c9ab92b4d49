// Operators that work element by element. Each is one Map.
#include <algorithm>

#include "host/base/error.hpp"
#include "host/graph/lowerings.hpp"
#include "host/import/onnx/operators.hpp"

namespace convolt::onnx {
namespace {

/// Gathers the operands of a Map. A known scalar becomes a constant of the expression, which a kernel
/// need not load.
class Operands {
 public:
  explicit Operands(const Call& call) : call_(call) {
    for (std::size_t i = 0; i < call.inputs.size(); ++i) {
      if (call.has(i) && !call.scalar(i)) rank_ = std::max(rank_, std::ssize(call.shape(i)));
    }
  }

  Expression add(const Traced& tensor) {
    tensors_.push_back(tensor);
    return operand(static_cast<int>(tensors_.size()) - 1);
  }

  Expression input(std::size_t index) {
    const std::optional<double> scalar = call_.scalar(index);
    return scalar && std::ssize(call_.shape(index)) <= rank_ ? *scalar : add(call_.tensor(index));
  }

  /// A vector that lines up with the first input's axes from `axis` on, as before opset 7.
  Expression input_at_axis(std::size_t index, int axis) {
    Sizes shape = call_.shape(index);
    shape.resize(std::max(shape.size(), call_.shape(0).size() - axis), 1);
    return add(emit::reshape(call_.tracer, call_.tensor(index), shape));
  }

  Traced map(const Expression& expression) const { return emit::map(call_.tracer, expression, tensors_); }

 private:
  const Call& call_;
  std::ptrdiff_t rank_ = -1;  ///< Of the inputs that are not scalars.
  std::vector<Traced> tensors_;
};

const Expression x = operand(0);

Traced of_x(const Call& call, const Expression& expression) {
  return emit::map(call.tracer, expression, {call.tensor(0)});
}

template <Fn fn>
Traced unary(const Call& call) {
  return of_x(call, apply(fn, x));
}

template <Expression function(const Expression&)>
Traced plain(const Call& call) {
  return of_x(call, function(x));
}

template <Fn fn>
Traced binary(const Call& call) {
  Operands operands(call);
  const Expression a = operands.input(0);
  const bool aligned = call.opset < 7 && call.node.find("axis");
  return operands.map(apply(fn, a, aligned ? operands.input_at_axis(1, call.axis({})) : operands.input(1)));
}

template <Fn fn>
Traced variadic(const Call& call) {
  if (call.inputs.size() == 2) return binary<fn>(call);
  Traced result = call.tensor(0);
  for (std::size_t i = 1; i < call.inputs.size(); ++i) {
    result = emit::map(call.tracer, apply(fn, x, operand(1)), {result, call.tensor(i)});
  }
  return result;
}

/// A product is far cheaper than a general power, and exporters write squares and cubes this way.
Traced power(const Call& call) {
  const std::optional<double> exponent =
      call.shape(1).size() <= call.shape(0).size() ? call.scalar(1) : std::nullopt;
  if (exponent == 2) return of_x(call, x * x);
  if (exponent == 3) return of_x(call, x * x * x);
  return binary<Fn::pow>(call);
}

Traced clip(const Call& call) {
  Operands operands(call);
  Expression y = operands.input(0);
  if (call.has(1) || call.node.find("min"))
    y = apply(Fn::max, y, call.has(1) ? operands.input(1) : call.node.real("min", 0));
  if (call.has(2) || call.node.find("max"))
    y = apply(Fn::min, y, call.has(2) ? operands.input(2) : call.node.real("max", 0));
  return operands.map(y);
}

Traced prelu(const Call& call) {
  Operands operands(call);
  const Expression input = operands.input(0);
  const bool per_channel = call.opset < 7 && call.shape(1).size() == 1 && call.shape(0).size() > 1;
  return operands.map(
      activation::leaky_relu(input, per_channel ? operands.input_at_axis(1, 1) : operands.input(1)));
}

Traced where(const Call& call) {
  Operands operands(call);
  const std::array inputs{operands.input(0), operands.input(1), operands.input(2)};
  return operands.map(apply(Fn::if_positive, inputs[0], inputs[1], inputs[2]));
}

Traced gelu(const Call& call) {
  const std::string_view approximate = call.node.text("approximate", "none");
  if (approximate != "none" && approximate != "tanh")
    throw input_error("approximate is '{}', not none or tanh", approximate);
  return of_x(call, approximate == "tanh" ? activation::gelu_tanh(x) : activation::gelu(x));
}

Traced leaky_relu(const Call& call) {
  return of_x(call, activation::leaky_relu(x, call.node.real("alpha", 0.01F)));
}
Traced elu(const Call& call) { return of_x(call, activation::elu(x, call.node.real("alpha", 1))); }
Traced celu(const Call& call) { return of_x(call, activation::celu(x, call.node.real("alpha", 1))); }

Traced selu(const Call& call) {
  return of_x(
      call, activation::selu(x, call.node.real("alpha", 1.67326319F), call.node.real("gamma", 1.05070102F)));
}

Traced hard_sigmoid(const Call& call) {
  return of_x(call, activation::hard_sigmoid(x, call.node.real("alpha", 0.2F), call.node.real("beta", 0.5)));
}

Traced batch_norm(const Call& call) {
  return emit::batch_norm(call.tracer, call.tensor(0),
                          {.mean = call.tensor(3),
                           .variance = call.tensor(4),
                           .affine = {call.tensor(1), call.tensor(2)},
                           .epsilon = call.node.real("epsilon", 1e-5F)});
}

std::string batch_norm_objection(const NodeProto& node) {
  if (node.integer("training_mode", 0) != 0)
    return "it is in training mode; call model.eval() before exporting";
  return node.integer("spatial", 1) == 0 ? "spatial=0 is not supported" : "";
}

}  // namespace

Operators elementwise_operators() {
  return {
      {.type = "Add", .trace = binary<Fn::add>, .compute = exact::add},
      {.type = "Sub", .trace = binary<Fn::sub>, .compute = exact::subtract},
      {.type = "Mul", .trace = binary<Fn::mul>, .compute = exact::multiply},
      {.type = "Div", .trace = binary<Fn::div>, .compute = exact::divide},
      {.type = "Max", .trace = variadic<Fn::max>, .compute = exact::maximum},
      {.type = "Min", .trace = variadic<Fn::min>, .compute = exact::minimum},
      {.type = "Neg", .trace = unary<Fn::neg>, .compute = exact::negate},
      {.type = "Abs", .trace = unary<Fn::abs>, .compute = exact::absolute},
      {.type = "Where", .trace = where, .compute = exact::where},
      {"Sum", variadic<Fn::add>},
      {"Pow", power},
      {"Sqrt", unary<Fn::sqrt>},
      {"Exp", unary<Fn::exp>},
      {"Log", unary<Fn::log>},
      {"Erf", unary<Fn::erf>},
      {"Reciprocal", [](const Call& call) { return of_x(call, 1.0 / x); }},
      {"Relu", plain<activation::relu>},
      {"Sigmoid", plain<activation::sigmoid>},
      {"Tanh", plain<activation::tanh>},
      {"HardSwish", plain<activation::hard_swish>},
      {"Mish", plain<activation::mish>},
      {"Softsign", plain<activation::softsign>},
      {"Softplus", [](const Call& call) { return of_x(call, activation::softplus(x)); }},
      {"HardSigmoid", hard_sigmoid},
      {"LeakyRelu", leaky_relu},
      {"PRelu", prelu},
      {"Elu", elu},
      {"Celu", celu},
      {"Selu", selu},
      {"Gelu", gelu},
      {"Clip", clip},
      {.type = "BatchNormalization", .trace = batch_norm, .objection = batch_norm_objection},
  };
}

}  // namespace convolt::onnx
