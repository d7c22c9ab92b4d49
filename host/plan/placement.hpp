// Where each node's result lies in memory.
//
// Convolutions write channels-last, other nodes follow their inputs, and transposes, reshapes and slices are
// views. A node that ends up in a concatenation or an output is written there in the first place.
#pragma once

#include "host/families/view.hpp"
#include "host/plan/analysis.hpp"

namespace convolt {

/// The buffer that node `i` would own is numbered `i`, and those of the graph's outputs follow.
using BufferId = int;

struct Placement {
  BufferId buffer = 0;
  Offset offset = 0;  ///< In elements.
  View view;

  /// The part that starts `distance` elements on.
  Placement part(Offset distance, Shape shape, Shape strides) const;
  /// The same memory in another shape, if it can be seen so.
  std::optional<Placement> reshaped(const Shape& shape) const;
  bool coincides(const Placement& other) const;
};

struct Placements {
  std::vector<Placement> of_node;
  std::vector<Placement> of_output;
  std::vector<bool> constant;
  std::vector<int> readers;
  std::vector<NodeId> head;  ///< The convolution or pool that each node is the epilogue of, or `no_node`.

  NodeId head_or_self(NodeId id) const { return head[id] == no_node ? id : head[id]; }
  /// Tells each place how its node's sizes vary.
  void spread(const Graph& graph, std::vector<Spreads> spreads);
  /// Where each input of a Concat node belongs.
  static std::vector<Placement> parts_of(const Graph& graph, NodeId concat, const Placement& whole);
};

/// The graph has its types. Constants are dense.
Placements place(const Graph& graph, std::span<const View> inputs, std::span<const View> outputs);

}  // namespace convolt
