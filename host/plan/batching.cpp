#include "host/plan/batching.hpp"

#include <algorithm>

#include "host/plan/analysis.hpp"

namespace convolt {
namespace {

/// A node's sample axis is the one that is cut into equal stretches, one for each sample.
constexpr int mixed = -1;

int map_axis(const Graph& graph, const Node& node, const std::vector<int>& axes,
             const std::vector<bool>& constant) {
  const auto missing = [&](NodeId id) {
    return static_cast<int>(node.shape.size() - graph[id].shape.size());
  };
  const NodeId first = *std::ranges::find_if(node.inputs, [&](NodeId id) { return !constant[id]; });
  const int axis = axes[first] + missing(first);
  const bool agree = std::ranges::all_of(node.inputs, [&](NodeId id) {
    const std::int64_t size = axis < missing(id) ? 1 : graph[id].shape[axis - missing(id)];
    return constant[id] ? size == 1 : axes[id] + missing(id) == axis && size == node.shape[axis];
  });
  return agree && std::ranges::count(node.as<op::Map>()->axes, axis) == 0 ? axis : mixed;
}

int sample_axis(const Graph& graph, const Node& node, std::int64_t samples, const std::vector<int>& axes,
                const std::vector<bool>& constant) {
  if (node.as<op::Input>()) return !node.shape.empty() && node.shape[0] == samples ? 0 : mixed;
  if (std::ranges::any_of(node.inputs, [&](NodeId id) { return !constant[id] && axes[id] == mixed; }))
    return mixed;
  if (node.as<op::Map>()) return map_axis(graph, node, axes, constant);

  const int axis = axes[node.inputs[0]];
  if (axis == mixed) return mixed;
  const Shape& from = graph[node.inputs[0]].shape;
  if (const auto* permute = node.as<op::Permute>()) return inverse_order(permute->order)[axis];
  if (node.as<op::Reshape>()) {
    const std::int64_t outside = element_count({from.begin(), from.begin() + axis});
    std::int64_t passed = 1;
    for (int to = 0; to < std::ssize(node.shape); passed *= node.shape[to++]) {
      if (passed == outside && node.shape[to] % samples == 0) return to;
    }
    return mixed;
  }
  bool kept = node.shape[axis] == from[axis];
  if (node.as<op::Conv>()) kept = axis == 0 && constant[node.inputs[1]];
  if (node.as<op::Pool>()) kept = axis < 2;
  if (const auto* slice = node.as<op::Slice>()) kept = kept && slice->step[axis] == 1;
  if (const auto* resample = node.as<op::Resample>()) kept = kept && resample->axes[axis] == AxisMap{};
  if (node.as<op::Concat>())
    kept = kept && std::ranges::all_of(node.inputs, [&](NodeId id) { return axes[id] == axis; });
  return kept ? axis : mixed;
}

bool keeps_samples_apart(const Graph& graph) {
  const Shape& first = graph[graph.inputs.at(0).node].shape;
  if (first.empty() || first[0] == 0) return false;
  const std::vector<bool> constant = constant_nodes(graph);
  std::vector<int> axes;
  for (NodeId id = 0; id < graph.size(); ++id)
    axes.push_back(constant[id] ? mixed : sample_axis(graph, graph[id], first[0], axes, constant));
  const auto leads = [&](const Graph::Port& port) { return axes[port.node] == 0; };
  return std::ranges::all_of(graph.inputs, leads) && std::ranges::all_of(graph.outputs, leads);
}

/// A network can read its own batch size, and compute with it.
bool same_arithmetic(const Node& a, const Node& b) {
  if (a.op.index() != b.op.index() || a.inputs != b.inputs) return false;
  if (const auto* constant = a.as<op::Constant>())
    return constant->value->values == b.as<op::Constant>()->value->values;
  return !a.as<op::Map>() || a.as<op::Map>()->expression == b.as<op::Map>()->expression;
}

}  // namespace

bool runs_in_pieces(const Graph& whole, const Graph& piece) {
  return keeps_samples_apart(whole) && std::ranges::equal(whole.nodes, piece.nodes, same_arithmetic);
}

}  // namespace convolt
