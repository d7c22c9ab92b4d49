// Makes the region of each convolution or pool, and picks the candidate that runs it.
#pragma once

#include <map>
#include <tuple>

#include "host/plan/builder.hpp"
#include "host/plan/size_class.hpp"

namespace convolt {

class LayerLowering {
 public:
  LayerLowering(ProgramBuilder& builder, const Placements& placements, const Choosing& choosing);

  /// `id` is a convolution or pool, or the epilogue of one. Gives the last node that its launch computes.
  /// Where it is cheaper, the launch takes in the element-wise one before it, and moments that a norm can
  /// use.
  NodeId add(NodeId id, bool offers_moments);

  /// The layer's launch with no call yet, unless one of its tensors would have to be copied.
  std::optional<Launch> in_place(NodeId id);
  /// Of a layer that is in place.
  double cost(NodeId id) { return choose(open_region(id), id, id).cost; }
  void bind_weights(Launch& launch, std::size_t slot, const WeightLayout& layout, const Node& conv);

 private:
  /// A region's best candidate.
  struct Choice {
    Launch launch;
    double cost = 0;  ///< Infinite if no family serves the region.
    double us = 0;    ///< If it was tuned.
  };

  const Placement& at(NodeId id) const { return places_.of_node[id]; }
  /// Whether the layer's input is the result of a Map, which nothing else reads.
  bool alone_reads_a_map(NodeId id) const;
  Region::Operator operator_of(NodeId id) const;
  Placement channels_last_copy(const Placement& from, Storage type);
  Launch open_region(NodeId id);
  Choice choose(Launch launch, NodeId id, NodeId last);
  void count_packing(Candidates& candidates, const Problem& problem, const View& weights) const;
  Choice rank(const Problem& problem, const Problem& typical, const View* varying_weights) const;
  bool is_better_joined(const Choice& joined, const Choice& first, const Choice& second) const;
  void copy_input(Launch& launch);

  ProgramBuilder& builder_;
  const Graph& graph_;
  const Placements& places_;
  const PlanOptions& options_;
  const Chooser& choose_;
  const SizeClass* sizes_;
  std::vector<NodeId> next_;  ///< Each node's only reader, if that is a pool with no epilogue.
  std::map<std::pair<std::string, Shape>, Choice>
      choices_;  ///< By problem, and the strides of weights that vary.
  std::map<std::tuple<NodeId, std::string, std::vector<char>>, Placement> packed_;
};

}  // namespace convolt
