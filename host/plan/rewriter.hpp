// Copies a graph node by node, so that a pass can put other nodes in place of some.
#pragma once

#include <functional>

#include "host/plan/analysis.hpp"

namespace convolt {

class Rewriter {
 public:
  /// `replace` gets each node with its inputs already in the new graph, and returns what stands for it there.
  /// Nodes that no output needs are dropped afterwards.
  static Graph run(const Graph& graph, const std::function<NodeId(Rewriter&, Node)>& replace);

  /// The number in the old graph of the node that is being replaced.
  NodeId original() const { return original_; }
  /// Valid until the next node is added.
  const Node& operator[](NodeId id) const { return graph_[id]; }
  bool is_constant(NodeId id) const { return constant_[id]; }
  /// The node whose elements `id` only rearranges.
  NodeId below_views(NodeId id) const {
    return rearranges(graph_[id]) ? below_views(graph_[id].inputs[0]) : id;
  }

  NodeId add(Node node);
  /// A constant whose elements all have one value.
  NodeId filled(Shape shape, float value, const std::string& layer);

  /// These join with a view of the same kind below them, and add nothing where the two cancel.
  NodeId permute(NodeId id, std::vector<int> order);
  NodeId reshape(NodeId id, Shape shape);

 private:
  Graph graph_;
  std::vector<bool> constant_;
  NodeId original_ = 0;
};

/// Drops the nodes that no output needs, apart from inputs.
Graph prune(Graph graph);

}  // namespace convolt
