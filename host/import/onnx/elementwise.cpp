// Operators that work element by element. Each is one Map.
#include <algorithm>
#include <cmath>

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

template <Expression function(const Expression&, const Expression&)>
Traced of_two(const Call& call) {
  Operands operands(call);
  const Expression a = operands.input(0);
  const bool aligned = call.opset < 7 && call.node.find("axis");
  return operands.map(function(a, aligned ? operands.input_at_axis(1, call.axis({})) : operands.input(1)));
}

template <Fn fn>
Expression in_order(const Expression& a, const Expression& b) {
  return apply(fn, a, b);
}

template <Fn fn>
Traced binary(const Call& call) {
  return of_two<in_order<fn>>(call);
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

Traced mean_of_inputs(const Call& call) {
  return emit::map(call.tracer, x / static_cast<double>(call.inputs.size()), {variadic<Fn::add>(call)});
}

/// In one expression with its rounding, a quotient is exact.
Expression whole_quotient(const Expression& a, const Expression& b) { return apply(Fn::trunc, a / b); }

Traced quotient(const Call& call) {
  return call.node.gives_integers() ? of_two<whole_quotient>(call) : binary<Fn::div>(call);
}

/// With the sign of the divisor.
Expression floored_remainder(const Expression& a, const Expression& b) {
  const Expression rest = apply(Fn::fmod, a, b);
  return apply(Fn::if_positive, apply(Fn::if_positive, b, -rest, rest), rest + b, rest);
}

Traced remainder_of(const Call& call) {
  return call.node.integer("fmod", 0) != 0 ? binary<Fn::fmod>(call) : of_two<floored_remainder>(call);
}

template <Fn fn>
Expression swapped(const Expression& a, const Expression& b) {
  return apply(fn, b, a);
}

Expression unequal(const Expression& a, const Expression& b) { return 1.0 - apply(Fn::equal, a, b); }

Expression sign_of(const Expression& a) {
  return apply(Fn::if_positive, a, 1.0, apply(Fn::if_positive, -a, -1.0, a));
}

Traced is_infinite(const Call& call) {
  const auto is = [&](std::string_view attribute, double infinity) {
    return apply(Fn::equal, x, call.node.integer(attribute, 1) != 0 ? infinity : NAN);
  };
  return of_x(call, is("detect_positive", HUGE_VAL) + is("detect_negative", -HUGE_VAL));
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

/// Exporters write weight standardisation as a batch norm in training mode, which takes its own statistics.
Traced batch_norm(const Call& call) {
  if (call.node.integer("training_mode", 0) != 0 || (call.opset > 6 && call.node.outputs.size() > 1)) {
    if (call.inputs[0].varies)
      throw input_error("it is in training mode; call model.eval() before exporting");
    const Traced weight = call.tensor(0);
    const int channels = emit::resolve_axis(1, weight.rank());
    std::vector<int> axes = axes_between(0, weight.rank());
    std::erase(axes, channels);
    const auto per_channel = [&](int input) {
      return emit::along_axis(call.tracer, call.tensor(input), weight, channels);
    };
    return emit::normalize(call.tracer, weight, axes, call.node.real("epsilon", 1e-5F),
                           {per_channel(1), per_channel(2)});
  }
  return emit::batch_norm(call.tracer, call.tensor(0),
                          {.mean = call.tensor(3),
                           .variance = call.tensor(4),
                           .affine = {call.tensor(1), call.tensor(2)},
                           .epsilon = call.node.real("epsilon", 1e-5F)});
}

std::string batch_norm_objection(const NodeProto& node) {
  return node.integer("spatial", 1) == 0 ? "spatial=0 is not supported" : "";
}

Operator on_integers_too(std::string_view type, Traced trace(const Call&),
                         Value compute(const Call&) = nullptr,
                         Operator::IntegerData which = Operator::IntegerData::any) {
  return {.type = type, .trace = trace, .compute = compute, .integer_data = which};
}

}  // namespace

Operators elementwise_operators() {
  constexpr auto wide = Operator::IntegerData::wide;
  return {
      on_integers_too("Add", binary<Fn::add>, exact::add, wide),
      on_integers_too("Sub", binary<Fn::sub>, exact::subtract, wide),
      on_integers_too("Mul", binary<Fn::mul>, exact::multiply, wide),
      on_integers_too("Div", quotient, exact::divide, wide),
      on_integers_too("Neg", unary<Fn::neg>, exact::negate, wide),
      on_integers_too("Abs", unary<Fn::abs>, exact::absolute, wide),
      on_integers_too("Mod", remainder_of, exact::modulo),
      on_integers_too("Max", variadic<Fn::max>, exact::maximum),
      on_integers_too("Min", variadic<Fn::min>, exact::minimum),
      on_integers_too("Where", where, exact::where),
      on_integers_too("Clip", clip),
      on_integers_too("Sign", plain<sign_of>),
      on_integers_too("Equal", binary<Fn::equal>, exact::equal),
      on_integers_too("Less", binary<Fn::less>, exact::less),
      on_integers_too("LessOrEqual", binary<Fn::less_equal>, exact::less_or_equal),
      on_integers_too("Greater", of_two<swapped<Fn::less>>, exact::greater),
      on_integers_too("GreaterOrEqual", of_two<swapped<Fn::less_equal>>, exact::greater_or_equal),
      on_integers_too("And", binary<Fn::min>, exact::minimum),
      on_integers_too("Or", binary<Fn::max>, exact::maximum),
      on_integers_too("Xor", of_two<unequal>, exact::differ),
      on_integers_too(
          "Not", [](const Call& call) { return of_x(call, 1.0 - x); }, exact::logical_not),
      {"IsNaN", [](const Call& call) { return of_x(call, unequal(x, x)); }},
      {"IsInf", is_infinite},
      {"Floor", unary<Fn::floor>},
      {"Ceil", unary<Fn::ceil>},
      {"Round", unary<Fn::rint>},
      {"Sin", unary<Fn::sin>},
      {"Cos", unary<Fn::cos>},
      {"Tan", unary<Fn::tan>},
      {"Asin", unary<Fn::asin>},
      {"Acos", unary<Fn::acos>},
      {"Atan", unary<Fn::atan>},
      {"Sinh", unary<Fn::sinh>},
      {"Cosh", unary<Fn::cosh>},
      {"Asinh", unary<Fn::asinh>},
      {"Acosh", unary<Fn::acosh>},
      {"Atanh", unary<Fn::atanh>},
      {"Mean", mean_of_inputs},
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
      {.type = "BatchNormalization", .trace = batch_norm, .objection = batch_norm_objection},
  };
}

}  // namespace convolt::onnx
