#include "cuda/core/expression.hpp"
#include "host/graph/activations.hpp"
#include "host/plan/readers.hpp"
#include "host/plan/rewriter.hpp"
#include "host/plan/rewrites.hpp"

namespace convolt {
namespace {

/// The slope, if the node is a leaky ReLU that loses nothing but a rounding. f16 has little range to spare.
std::optional<double> invertible_slope(const Node& node) {
  if (!as_elementwise(node) || node.inputs.size() != 1) return std::nullopt;
  const Expression& expression = node.as<op::Map>()->expression;
  const auto constant = std::ranges::find(expression.steps(), Fn::constant, &Expression::Step::fn);
  if (constant == expression.steps().end() ||
      expression != activation::leaky_relu(operand(0), constant->value))
    return std::nullopt;
  const double slope = static_cast<float>(constant->value);
  return slope >= (node.type == f16 ? 0x1p-4 : 0x1p-10) && slope <= 1 ? std::optional(slope) : std::nullopt;
}

/// Whether the node is element-wise, only adds its input `x` to something, and has room to undo an
/// activation.
bool adds_as_residual(const Node& node, NodeId x) {
  constexpr int inverse_steps = 3;
  if (!as_elementwise(node)) return false;
  const std::vector<Expression::Step>& steps = node.as<op::Map>()->expression.steps();
  const auto is_x = [&](int step) {
    return steps[step].fn == Fn::operand && node.inputs[steps[step].a] == x;
  };
  const auto only_adds = [&](const Expression::Step& step) {
    const std::array arguments{step.a, step.b, step.c};
    return step.fn == Fn::add || std::none_of(arguments.begin(), arguments.begin() + arity(step.fn), is_x);
  };
  return std::ssize(steps) + inverse_steps * std::ssize(node.inputs) <= max_steps &&
         !is_x(static_cast<int>(steps.size()) - 1) && std::ranges::all_of(steps, only_adds);
}

}  // namespace

Graph store_activated(const Graph& graph) {
  const Readers readers(graph);
  std::vector<NodeId> activation_of(graph.size(), no_node);
  for (NodeId x = 0; x < graph.size(); ++x) {
    const auto leaky = std::ranges::find_if(
        readers.of(x), [&](NodeId id) { return invertible_slope(graph[id]).has_value(); });
    if (leaky == readers.of(x).end() || readers.layer_of(x) == no_node ||
        !graph[readers.layer_of(x)].as<op::Conv>())
      continue;
    const auto is_alike = [&](NodeId id) {
      return invertible_slope(graph[id]) == invertible_slope(graph[*leaky]) &&
             graph[id].type == graph[x].type && graph[id].shape == graph[x].shape;
    };
    if (readers.count(x) > 1 &&
        readers.all(x, [&](NodeId id) { return is_alike(id) || adds_as_residual(graph[id], x); }))
      activation_of[x] = *leaky;
  }

  return Rewriter::run(graph, [&](Rewriter& out, Node node) {
    const Node& old = graph[out.original()];
    std::vector<Expression> operands;
    bool undoes = false;
    for (const NodeId input : old.inputs) {
      Expression& value = operands.emplace_back(operand(static_cast<int>(operands.size())));
      if (activation_of[input] == no_node) continue;
      if (invertible_slope(old)) return node.inputs[0];
      value = activation::leaky_relu(value, 1 / invertible_slope(graph[activation_of[input]]).value());
      undoes = true;
    }
    if (undoes) node.op = op::Map{old.as<op::Map>()->expression.substitute(operands)};
    const NodeId id = out.add(std::move(node));
    if (activation_of[out.original()] == no_node) return id;
    Node activated = graph[activation_of[out.original()]];
    activated.inputs = {id};
    return out.add(std::move(activated));
  });
}

}  // namespace convolt
