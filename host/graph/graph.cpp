#include "host/graph/graph.hpp"

#include <algorithm>

namespace convolt {

std::vector<bool> constant_nodes(const Graph& graph) {
  std::vector<bool> constant;
  constant.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    constant.push_back(!node.as<op::Input>() &&
                       std::ranges::all_of(node.inputs, [&](NodeId id) { return constant[id]; }));
  }
  return constant;
}

std::vector<int> reader_counts(const Graph& graph) {
  std::vector<int> counts(graph.size());
  std::vector<NodeId> last_reader(graph.size(), -1);
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const NodeId input : graph[id].inputs) {
      if (last_reader[input] != id) ++counts[input];
      last_reader[input] = id;
    }
  }
  for (const Graph::Port& output : graph.outputs) ++counts[output.node];
  return counts;
}

Shape common_shape(Shape result, std::span<const Shape> operands) {
  for (const Shape& operand : operands) {
    auto size = result.rbegin();
    for (auto own = operand.rbegin(); own != operand.rend(); ++own, ++size) {
      if (*own != 1) *size = *own;
    }
  }
  return result;
}

}  // namespace convolt
