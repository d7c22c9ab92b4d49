// The data type of every value, and casts. Those of known values to integers are in constants.cpp.
#include "host/import/onnx/casts.hpp"

#include <algorithm>

#include "host/base/error.hpp"
#include "host/graph/activations.hpp"
#include "host/import/onnx/schedule.hpp"

namespace convolt::onnx {
namespace {

constexpr std::int64_t float_data_type = 1;
constexpr std::int64_t int64_data_type = 7;

using DataTypes = std::unordered_map<std::string_view, std::int64_t>;

/// Zero if the value is not defined before its reader, which the schedule refuses.
std::int64_t type_of(std::string_view name, const DataTypes& types) {
  const auto found = types.find(name);
  return found == types.end() ? 0 : found->second;
}

std::int64_t input_type(const NodeProto& node, std::size_t input) {
  return input < node.input_types.size() ? node.input_types[input] : 0;
}

/// Zero if it is not known.
std::int64_t result_type(const NodeProto& node, std::size_t output, const DataTypes& types) {
  static const std::vector<std::string_view> supported = operator_types();
  const auto is_one_of = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, node.type) > 0;
  };
  if (!node.domain.empty() || std::ranges::count(supported, node.type) == 0) return 0;
  if (const std::vector<Subgraph*> bodies = node.bodies(); !bodies.empty())
    return type_of(bodies[0]->outputs[output + (node.type == "Loop" ? 1 : 0)].name, types);
  if (node.type == "TopK" && output == 1) return int64_data_type;
  if (output > 0 && !is_one_of({"Split", "LSTM", "GRU", "RNN"})) return 0;
  if (is_one_of({"Cast", "SequenceEmpty"})) {
    const Attribute* to = node.find(node.type == "Cast" ? "to" : "dtype");
    return to && to->integers.size() == 1 ? to->integers[0] : 0;
  }
  if (node.type == "ConstantOfShape") {
    const Attribute* value = node.find("value");
    return value && value->tensor ? value->tensor->data_type : float_data_type;
  }
  if (is_one_of({"Shape", "Size", "SequenceLength", "ArgMax", "ArgMin"})) return int64_data_type;
  if (is_one_of({"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"}))
    return bool_data_type;
  return input_type(node, is_one_of({"Where", "SequenceInsert"}) ? 1 : 0);
}

void set_integer(NodeProto& node, std::string_view name, std::int64_t value) {
  std::erase_if(node.attributes, [&](const Attribute& attribute) { return attribute.name == name; });
  node.attributes.push_back({name, {value}});
}

std::optional<Fn> rounding_to(Scalar scalar) {
  if (scalar == Scalar::f16) return Fn::round_f16;
  if (scalar == Scalar::bf16) return Fn::round_bf16;
  if (scalar == Scalar::f8_e4m3) return Fn::round_e4m3;
  if (scalar == Scalar::f8_e5m2) return Fn::round_e5m2;
  return {};
}

Traced cast(const Call& call) {
  Traced x = call.tensor(0);
  const Scalar to = scalar_of(call.node.integer("to")).value();
  const std::optional<Scalar> from = scalar_of(call.node.integer("from", float_data_type));
  const std::optional<Fn> rounding = rounding_to(to);
  if (!rounding) {
    // Pixels and quantised values are cast because they must be, which asks for no precision.
    if (!call.inputs[0].varies || !from || is_integer(*from) || scalar_bytes(*from) == 1) return x;
    x.node = call.tracer.add(op::Upcast{.from_16_bits = scalar_bytes(*from) == 2}, {&x, 1}, x.shape).node;
    return x;
  }
  const bool is_exact = from == to || (scalar_bytes(to) == 2 && from && scalar_bytes(*from) == 1);
  if (is_exact) return x;
  const double largest = format_of(*rounding).largest;
  const bool saturates = scalar_bytes(to) == 1 && call.node.integer("saturate", 1) != 0;
  const Expression value = saturates ? activation::clip(operand(0), -largest, largest) : operand(0);
  return emit::map(call.tracer, apply(*rounding, value), {x});
}

Value cast_integers(const Call& call) {
  if (!rounding_to(scalar_of(call.node.integer("to")).value())) return call.floats(0);
  Call on_floats = call;
  on_floats.inputs[0].value = call.floats(0);
  on_floats.wanted = true;
  return run({.trace = cast}, on_floats)[0];
}

/// `run` drops the fraction.
Traced cast_data_to_integers(const Call& call) {
  Traced x = call.tensor(0);
  const std::int64_t to = call.node.integer("to");
  const std::int64_t from = call.node.integer("from", 0);
  const Expression value = operand(0);
  if (to == bool_data_type) return emit::map(call.tracer, 1.0 - apply(Fn::equal, value, 0.0), {x});
  const Scalar scalar = scalar_of(to).value();
  if (scalar_bytes(scalar) > 2 || !is_integer_type(from) || from == to || from == bool_data_type) return x;
  // A narrower integer keeps the low bits.
  const double range = scalar_bytes(scalar) == 1 ? 0x1p8 : 0x1p16;
  const double lowest = scalar == Scalar::i8 || scalar == Scalar::i16 ? -range / 2 : 0;
  return emit::map(call.tracer, value - apply(Fn::floor, (value - lowest) / range) * range, {x});
}

std::string cast_objection(const NodeProto& node) {
  if (scalar_of(node.integer("to"))) return "";
  return fmt::format(
      "a cast to data type {} is not supported; the floats are float, double, float16, bfloat16, "
      "float8e4m3fn and float8e5m2",
      node.integer("to"));
}

void follow_types(std::vector<NodeProto>& nodes, DataTypes& types) {
  for (NodeProto& node : nodes) {
    node.input_types.clear();
    for (const std::string_view name : node.inputs) node.input_types.push_back(type_of(name, types));
    if (node.type == "CastLike" && input_type(node, 1) != 0) {
      set_integer(node, "to", input_type(node, 1));
      node.type = "Cast";
      node.inputs.resize(1);
    }
    if (node.type == "Cast") set_integer(node, "from", input_type(node, 0));
    for (Subgraph* body : node.bodies()) {
      for (std::size_t i = 0; i < body->inputs.size(); ++i)
        types.emplace(body->inputs[i].name, i == 0   ? int64_data_type
                                            : i == 1 ? bool_data_type
                                                     : input_type(node, i));
      follow_types(body->nodes, types);
    }
    node.output_types.clear();
    for (const std::string_view name : node.outputs) {
      node.output_types.push_back(result_type(node, node.output_types.size(), types));
      if (!name.empty()) types.emplace(name, node.output_types.back());
    }
  }
}

}  // namespace

void resolve_types(Model& model) {
  DataTypes types;
  for (const auto& [name, tensor] : model.tensors) types.emplace(name, tensor.data_type);
  for (const Port& input : model.inputs) types.emplace(input.name, input.data_type);
  follow_types(model.nodes, types);
  for (Port& output : model.outputs) output.data_type = type_of(output.name, types);
}

Operators cast_operators() {
  constexpr auto any = Operator::IntegerData::any;
  return {{.type = "Cast",
           .trace = cast,
           .compute = cast_integers,
           .objection = cast_objection,
           .integer_data = any},
          {.type = "Cast to integers",
           .trace = cast_data_to_integers,
           .compute = exact::cast_to_integers,
           .integer_data = any,
           .computes_floats = true}};
}

}  // namespace convolt::onnx
