// Facts about a graph that rewrites and placement share.
#pragma once

#include <map>
#include <optional>

#include "host/graph/graph.hpp"

namespace convolt {

constexpr NodeId no_node = -1;

/// The convolution or pool whose epilogue this node can be, or `no_node`.
NodeId epilogue_head(const Graph& graph, const Node& node, const std::vector<int>& readers,
                     const std::vector<bool>& constant);

inline bool rearranges(const Node& node) { return node.as<op::Permute>() || node.as<op::Reshape>(); }

/// The Map that a node is, if it is a pool whose one window covers its input.
std::optional<op::Map> as_reduction(const Node& node, const Shape& input);

/// The numbers of the graph's outputs.
std::multimap<NodeId, std::size_t> outputs_by_node(const Graph& graph);

std::vector<int> inverse_order(const std::vector<int>& order);

}  // namespace convolt
