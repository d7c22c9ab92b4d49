// Casts to a float type. Those to integers run while planning (constants.cpp).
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

/// Zero if there is no such input, or if it is not defined before the node, which the schedule refuses.
std::int64_t input_type(const NodeProto& node, std::size_t input, const DataTypes& types) {
  const auto found = input < node.inputs.size() ? types.find(node.inputs[input]) : types.end();
  return found == types.end() ? 0 : found->second;
}

/// Zero if it is not known.
std::int64_t result_type(const NodeProto& node, std::size_t output, const DataTypes& types) {
  static const std::vector<std::string_view> supported = operator_types();
  const auto is_one_of = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, node.type) > 0;
  };
  if (!node.domain.empty() || std::ranges::count(supported, node.type) == 0) return 0;
  if (output > 0 && !is_one_of({"Split", "LSTM"})) return 0;
  if (node.type == "Cast") {
    const Attribute* to = node.find("to");
    return to && to->integers.size() == 1 ? to->integers[0] : 0;
  }
  if (node.type == "ConstantOfShape") {
    const Attribute* value = node.find("value");
    return value && value->tensor ? value->tensor->data_type : float_data_type;
  }
  if (is_one_of({"Shape", "Size"})) return int64_data_type;
  if (is_one_of({"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"})) return bool_data_type;
  return input_type(node, node.type == "Where" ? 1 : 0, types);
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
  return run({.trace = cast}, on_floats, true)[0];
}

std::string cast_objection(const NodeProto& node) {
  if (scalar_of(node.integer("to"))) return "";
  return fmt::format(
      "a cast to data type {} is not supported; the floats are float, double, float16, bfloat16, "
      "float8e4m3fn and float8e5m2",
      node.integer("to"));
}

}  // namespace

void resolve_casts(Model& model) {
  DataTypes types;
  for (const auto& [name, tensor] : model.tensors) types.emplace(name, tensor.data_type);
  for (const Port& input : model.inputs) types.emplace(input.name, input.data_type);
  for (NodeProto& node : model.nodes) {
    if (node.type == "CastLike" && input_type(node, 1, types) != 0) {
      set_integer(node, "to", input_type(node, 1, types));
      node.type = "Cast";
      node.inputs.resize(1);
    }
    if (node.type == "Cast") set_integer(node, "from", input_type(node, 0, types));
    for (std::size_t i = 0; i < node.outputs.size(); ++i)
      types.emplace(node.outputs[i], result_type(node, i, types));
  }
}

Operators cast_operators() {
  return {{.type = "Cast", .trace = cast, .compute = cast_integers, .objection = cast_objection}};
}

}  // namespace convolt::onnx
