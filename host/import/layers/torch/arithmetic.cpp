// PyTorch's element-wise functions and reductions, and those that make a tensor.
#include <cmath>

#include "host/base/error.hpp"
#include "host/import/layers/torch/torch.hpp"

namespace convolt::layers {
namespace {

using emit::Reduction;

/// Gathers the operands of a Map. A number becomes a constant of the expression.
class Operands {
 public:
  explicit Operands(const Call& call) : call_(call) {}

  Expression operator[](std::string_view name) {
    const Value& value = call_.args[name];
    if (!value.is(Value::Kind::tensor)) return call_.number(value);
    tensors_.push_back(call_.tensor(value));
    return operand(static_cast<int>(tensors_.size()) - 1);
  }

  Traced map(const Expression& expression) const {
    if (tensors_.empty()) throw input_error("it is given no tensor");
    return emit::map(call_.tracer, expression, tensors_);
  }

 private:
  const Call& call_;
  std::vector<Traced> tensors_;
};

template <Fn fn>
Traced unary(const Call& call) {
  return activate(call, apply(fn, operand(0)));
}

Expression square(const Expression& x) { return x * x; }
Expression reciprocal(const Expression& x) { return 1.0 / x; }
Expression reciprocal_root(const Expression& x) { return 1.0 / apply(Fn::sqrt, x); }
Expression is_zero(const Expression& x) { return apply(Fn::if_positive, apply(Fn::abs, x), 0.0, 1.0); }

Traced without_values(const Call& call) { return call.tracer.shape_only(call.x.shape, call.args.type()); }

/// `rsub` and its like have their operands the other way round, as Python's reflected operators do.
template <Fn fn>
Traced binary(const Call& call) {
  Operands operands(call);
  Expression a = operands["input"];
  Expression b = operands["other"];
  if (is_among(call.args.type(), "rsub rdiv rpow")) std::swap(a, b);
  if (call.args.has("alpha")) b = b * call.real("alpha");
  // A product is far cheaper than a general power.
  const Traced y = operands.map(fn != Fn::pow ? apply(fn, a, b)
                                : b == 2.0    ? a * a
                                : b == 3.0    ? a * a * a
                                              : apply(fn, a, b));
  return call.args.has("rounding_mode") ? call.tracer.shape_only(y.shape, "a rounded quotient") : y;
}

Traced binary_without_values(const Call& call) {
  return call.tracer.shape_only(binary<Fn::add>(call).shape, call.args.type());
}

/// A flag is 0 or 1.
Traced compare(const Call& call) {
  Operands operands(call);
  const Expression a = operands["input"];
  const Expression b = operands["other"];
  const std::string& name = call.args.type();
  const Expression lead = is_among(name, "gt le")   ? a - b
                          : is_among(name, "lt ge") ? b - a
                                                    : apply(Fn::abs, a - b);
  const double if_ahead = is_among(name, "gt lt ne") ? 1 : 0;
  return operands.map(apply(Fn::if_positive, lead, if_ahead, 1 - if_ahead));
}

Traced where(const Call& call) {
  Operands operands(call);
  const Expression condition = operands["condition"];
  const Expression chosen = operands["input"];
  return operands.map(apply(Fn::if_positive, condition, chosen, operands["other"]));
}

Traced masked_fill(const Call& call) {
  Operands operands(call);
  const Expression x = operands["input"];
  const Expression mask = operands["mask"];
  return operands.map(apply(Fn::if_positive, mask, operands["value"], x));
}

Traced clamp(const Call& call) {
  Operands operands(call);
  Expression y = operands["input"];
  if (call.args.has("min")) y = apply(Fn::max, y, operands["min"]);
  if (call.args.has("max")) y = apply(Fn::min, y, operands["max"]);
  return operands.map(y);
}

std::vector<int> reduced_axes(const Call& call) {
  const bool all = !call.args.has("dim") || call.args.tuple("dim").empty();
  return all ? emit::axes_between(0, call.x.rank()) : axes_of(call, "dim", call.x.rank());
}

Traced reduced(const Call& call, Reduction kind, const Traced& x) {
  return emit::reduce(call.tracer, kind, x, reduced_axes(call), call.args.flag("keepdim"));
}

template <Reduction kind>
Traced reduction(const Call& call) {
  return reduced(call, kind, call.x);
}

Traced reduction_without_values(const Call& call) {
  return call.tracer.shape_only(reduced(call, Reduction::sum, call.x).shape, call.args.type());
}

/// `max` of two tensors, of all of one, or along an axis with the places.
template <Reduction kind>
Value extreme(const Call& call) {
  if (const Value& other = call.args["dim"]; other.is(Value::Kind::tensor))
    return emit::map(call.tracer, apply(kind == Reduction::max ? Fn::max : Fn::min, operand(0), operand(1)),
                     {call.x, call.tensor(other)});
  const Traced y = reduced(call, kind, call.x);
  return call.args.has("dim") ? Value::of({y, call.tracer.shape_only(y.shape, "the indices")}) : y;
}

Traced variance(const Call& call) {
  Tracer& tracer = call.tracer;
  const Traced mean = emit::reduce(tracer, Reduction::mean, call.x, reduced_axes(call), true);
  const Traced squares =
      reduced(call, Reduction::sum_square, emit::map(tracer, operand(0) - operand(1), {call.x, mean}));
  Size count = 1;
  for (const int axis : reduced_axes(call)) count = count * call.x.shape[axis];
  const double correction = call.args.has("correction")  ? call.real("correction")
                            : call.args.flag("unbiased") ? 1
                                                         : 0;
  const Expression y = operand(0) / (static_cast<double>(tracer.attribute(count)) - correction);
  return emit::map(tracer, call.args.type() == "std" ? apply(Fn::sqrt, y) : y, {squares});
}

Traced norm(const Call& call) {
  const Value& order = call.args[call.args.has("ord") ? "ord" : "p"];
  const double p = order.word() == "fro" || order.is(Value::Kind::none) ? 2
                   : order.is_number()                                  ? order.as_real()
                                                                        : 0;
  return p == 1 || p == 2 ? reduced(call, p == 1 ? Reduction::l1 : Reduction::l2, call.x)
                          : reduction_without_values(call);
}

/// `zeros`, `ones_like`, `new_full` and the rest.
Traced filled(const Call& call) {
  const std::string& name = call.args.type();
  const Sizes shape = name.ends_with("_like") ? call.x.shape : call.args.sizes("size");
  if (name.starts_with("rand")) return call.tracer.shape_only(shape, "random numbers");
  const double value = call.args.has("fill_value")              ? call.real("fill_value")
                       : name.find("ones") != std::string::npos ? 1
                                                                : 0;
  return emit::filled(call.tracer, static_cast<float>(value), shape);
}

/// A vector or a square matrix whose element `i` is `value(i, side)`.
Traced computed(const Call& call, const Sizes& shape,
                const std::function<double(std::int64_t, std::int64_t)>& value) {
  constexpr std::int64_t most = 1 << 20;
  if (!call.tracer.builds_graph() || product(shape).number() > most)
    return call.tracer.shape_only(shape, "so large a constant");
  auto tensor = std::make_shared<HostTensor>(HostTensor{to_shape(shape)});
  for (std::int64_t i = 0; i < element_count(tensor->shape); ++i)
    tensor->values.push_back(static_cast<float>(value(i, tensor->shape[0])));
  return call.tracer.constant(std::move(tensor));
}

Traced arange(const Call& call) {
  const bool from_zero = !call.args.has("end");
  const Size start = from_zero ? 0 : call.args.size("start");
  const Size step = call.args.positive("step");
  const Size count = (call.args.size(from_zero ? "start" : "end") - start + step - 1) / step;
  return computed(call, {count}, [&](std::int64_t i, std::int64_t) {
    return static_cast<double>((start + step * i).number());
  });
}

Traced linspace(const Call& call) {
  const double start = call.real("start");
  const double span = call.real("end") - start;
  return computed(call, {call.args.positive("steps")}, [&](std::int64_t i, std::int64_t count) {
    return i == 0 ? start : start + span * static_cast<double>(i) / static_cast<double>(count - 1);
  });
}

Traced eye(const Call& call) {
  return computed(call, Sizes(2, call.args.positive("n")),
                  [](std::int64_t i, std::int64_t side) { return i % (side + 1) == 0 ? 1 : 0; });
}

void read_literal(const Call& call, const Value& value, std::size_t axis, HostTensor& tensor) {
  if (value.is_sequence() && axis == tensor.shape.size() && tensor.values.empty())
    tensor.shape.push_back(std::ssize(value.items()));
  if (value.is_sequence() ? axis >= tensor.shape.size() || tensor.shape[axis] != std::ssize(value.items())
                          : axis != tensor.shape.size())
    throw input_error("the lists differ in length");
  if (!value.is_sequence()) return tensor.values.push_back(static_cast<float>(call.number(value)));
  for (const Value& item : value.items()) read_literal(call, item, axis + 1, tensor);
}

Traced literal(const Call& call) {
  const Value& data = call.args["data"];
  if (data.is(Value::Kind::tensor)) return call.tensor(data);
  if (data.is(Value::Kind::name))
    throw Unsupported(fmt::format("the shape of {} is not known", data.describe()));
  auto tensor = std::make_shared<HostTensor>();
  read_literal(call, data, 0, *tensor);
  return call.tracer.constant(std::move(tensor));
}

/// For front ends that know each tensor's type.
Traced cast(const Call& call) {
  const std::string_view to = call.args.choice("to", {"f32", "f16", "bf16"});
  if (to != "f32") return activate(call, apply(to == "f16" ? Fn::round_f16 : Fn::round_bf16, operand(0)));
  return call.tracer.add(op::Upcast{.from_16_bits = true}, {&call.x, 1}, call.x.shape);
}

Entry with_no_input(std::string_view names, std::string_view parameters, Traced (*rule)(const Call&),
                    std::string_view keywords) {
  return {.names = names, .parameters = parameters, .rule = rule, .keywords = keywords, .inputs = ""};
}

}  // namespace

std::vector<Entry> torch_arithmetic() {
  constexpr std::string_view pair = "input, other";
  constexpr std::string_view axes = "dim=None, keepdim=False";
  constexpr std::string_view type = "dtype=None";
  return {
      with_no_input("add", pair, binary<Fn::add>, "alpha=None"),
      with_no_input("sub subtract rsub", pair, binary<Fn::sub>, "alpha=None"),
      with_no_input("mul multiply", pair, binary<Fn::mul>, ""),
      with_no_input("div divide true_divide rdiv", pair, binary<Fn::div>, "rounding_mode=None"),
      with_no_input("pow rpow", pair, binary<Fn::pow>, ""),
      {"maximum", "other", binary<Fn::max>},
      {"minimum", "other", binary<Fn::min>},
      with_no_input("gt ge lt le eq ne", pair, compare, ""),
      with_no_input("floor_divide remainder bitwise_and bitwise_or logical_and logical_or atan2", pair,
                    binary_without_values, ""),
      {.names = "where", .parameters = pair, .rule = where, .inputs = "condition"},
      {"masked_fill", "mask, value", masked_fill},
      {"clamp clip clamp_min", "min=None, max=None", clamp},
      {"clamp_max", "max", clamp},
      {"neg", "", unary<Fn::neg>},
      {"abs", "", unary<Fn::abs>},
      {"sqrt", "", unary<Fn::sqrt>},
      {"exp", "", unary<Fn::exp>},
      {"expm1", "", unary<Fn::expm1>},
      {"log", "", unary<Fn::log>},
      {"log1p", "", unary<Fn::log1p>},
      {"erf", "", unary<Fn::erf>},
      {"sin", "", unary<Fn::sin>},
      {"cos", "", unary<Fn::cos>},
      {"_cast", "to", cast},
      {"square", "", plain_activation<square>},
      {"reciprocal", "", plain_activation<reciprocal>},
      {"rsqrt", "", plain_activation<reciprocal_root>},
      {"logical_not", "", plain_activation<is_zero>},
      {"setitem tan atan log2 log10 floor ceil round sign long int bool cumsum tril triu bitwise_not "
       "nan_to_num",
       "*rest", without_values, "**"},
      {"sum", axes, reduction<Reduction::sum>, type},
      {"mean", axes, reduction<Reduction::mean>, type},
      {"amax", axes, reduction<Reduction::max>},
      {"amin", axes, reduction<Reduction::min>},
      {"logsumexp", axes, reduction<Reduction::log_sum_exp>},
      {"argmax argmin prod any all", axes, reduction_without_values},
      {"max", axes, extreme<Reduction::max>},
      {"min", axes, extreme<Reduction::min>},
      {"var std", "dim=None, unbiased=True, keepdim=False", variance, "correction=None"},
      {"norm vector_norm", "p=2, dim=None, keepdim=False", norm, "ord=None, out=None, dtype=None"},
      with_no_input("zeros ones empty rand randn", "*size", filled, "**"),
      with_no_input("full", "size, fill_value", filled, "**"),
      {"new_zeros new_ones new_empty", "*size", filled, "**"},
      {"new_full", "size, fill_value", filled, "**"},
      {"zeros_like ones_like empty_like rand_like randn_like full_like", "fill_value=None", filled, "**"},
      with_no_input("arange", "start, end=None, step=1", arange, "**"),
      with_no_input("linspace", "start, end, steps", linspace, "**"),
      with_no_input("eye", "n", eye, "**"),
      with_no_input("tensor as_tensor", "data", literal, "**"),
  };
}

}  // namespace convolt::layers
