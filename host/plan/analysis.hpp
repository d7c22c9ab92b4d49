// Facts about a graph that rewrites and placement share.
#pragma once

#include "host/shape/graph.hpp"

namespace convolt {

/// Whether each node is known before any input is: a weight, a constant, or something made of those.
std::vector<bool> constant_nodes(const Graph& graph);

/// For each node, how many nodes and graph outputs read it. A node that reads it twice counts once.
std::vector<int> reader_counts(const Graph& graph);

inline bool is_window_op(const Node& node) { return node.as<op::Conv>() || node.as<op::Pool>(); }

/// The node's Map if it has no reduction, else null.
inline const op::Map* as_elementwise(const Node& node) {
  const auto* map = node.as<op::Map>();
  return map && !map->expression.reduces() ? map : nullptr;
}

constexpr NodeId no_node = -1;

/// The convolution or pool whose epilogue this node can be, or `no_node`.
NodeId epilogue_head(const Graph& graph, const Node& node, const std::vector<int>& readers,
                     const std::vector<bool>& constant);

std::vector<int> inverse_order(const std::vector<int>& order);

}  // namespace convolt
