#include "host/plan/analysis.hpp"

#include <algorithm>

#include "host/graph/activations.hpp"

namespace convolt {
namespace {

/// An epilogue's operand has one stride for all spatial axes, so it has them all or none.
bool suits_epilogue(const Shape& operand, const Shape& full) {
  const auto spatial = std::min(std::ssize(operand), std::ssize(full) - 2);
  const Shape sizes(operand.end() - spatial, operand.end());
  return element_count(sizes) == 1 || element_count(sizes) == element_count({full.begin() + 2, full.end()});
}

}  // namespace

NodeId epilogue_head(const Graph& graph, const Node& node, const std::vector<int>& readers,
                     const std::vector<bool>& constant) {
  if (!as_elementwise(node)) return no_node;
  NodeId head = no_node;
  for (const NodeId id : node.inputs) {
    if (is_window_op(graph[id]) && !constant[id] && readers[id] == 1 && graph[id].shape == node.shape)
      head = std::max(head, id);
  }
  const auto suits = [&](NodeId id) { return suits_epilogue(graph[id].shape, node.shape); };
  return head != no_node && std::ranges::all_of(node.inputs, suits) ? head : no_node;
}

std::optional<op::Map> as_reduction(const Node& node, const Shape& input) {
  const auto* pool = node.as<op::Pool>();
  if (!pool || pool->divisor != 0 || spatial_extents(node.shape) != Extents{1, 1, 1} ||
      element_count(input) == 0)
    return std::nullopt;
  for (int a = 0; a < 3 && !pool->adaptive; ++a) {
    if (pool->window[a] != Axis{spatial_extents(input)[a], pool->window[a].stride}) return std::nullopt;
  }
  const auto pixels = static_cast<double>(element_count({input.begin() + 2, input.end()}));
  op::Map map{pool->mode == op::Pool::Mode::max ? apply(Fn::max_over, operand(0))
                                                : activation::mean(operand(0), pixels)};
  for (int axis = 2; axis < std::ssize(input); ++axis) map.axes.push_back(axis);
  return map;
}

std::multimap<NodeId, std::size_t> outputs_by_node(const Graph& graph) {
  std::multimap<NodeId, std::size_t> outputs;
  for (std::size_t i = 0; i < graph.outputs.size(); ++i) outputs.emplace(graph.outputs[i].node, i);
  return outputs;
}

std::vector<int> inverse_order(const std::vector<int>& order) {
  std::vector<int> inverse(order.size());
  for (int axis = 0; axis < std::ssize(order); ++axis) inverse[order[axis]] = axis;
  return inverse;
}

}  // namespace convolt
