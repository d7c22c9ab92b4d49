// Who reads each node of a graph, and which launch computes it.
#pragma once

#include <algorithm>

#include "host/plan/analysis.hpp"

namespace convolt {

class Readers {
 public:
  explicit Readers(const Graph& graph)
      : graph_(graph), counts_(reader_counts(graph)), constant_(constant_nodes(graph)), lists_(graph.size()) {
    for (NodeId id = 0; id < graph.size(); ++id) {
      for (const NodeId input : graph[id].inputs) {
        if (lists_[input].empty() || lists_[input].back() != id) lists_[input].push_back(id);
      }
    }
  }

  /// Whether it is no output, and each node that reads it `suits`.
  template <class Predicate>
  bool all(NodeId id, const Predicate& suits) const {
    return counts_[id] == std::ssize(lists_[id]) && std::ranges::all_of(lists_[id], suits);
  }

  /// The convolution or pool whose launch computes the node, or `no_node`.
  NodeId layer_of(NodeId id) const {
    if (constant_[id]) return no_node;
    return is_window_op(graph_[id]) ? id : epilogue_head(graph_, graph_[id], counts_, constant_);
  }

  bool is_computed(NodeId id) const {
    return !constant_[id] && (is_window_op(graph_[id]) || graph_[id].as<op::Map>());
  }

  /// Whether the launch that computes a node could go on with its only reader.
  bool can_be_continued(NodeId id) const {
    return counts_[id] == 1 &&
           (rearranges(graph_[id]) ? can_be_continued(graph_[id].inputs[0]) : is_computed(id));
  }

  int count(NodeId id) const { return counts_[id]; }
  const std::vector<NodeId>& of(NodeId id) const { return lists_[id]; }

 private:
  const Graph& graph_;
  std::vector<int> counts_;
  std::vector<bool> constant_;
  std::vector<std::vector<NodeId>> lists_;
};

}  // namespace convolt
