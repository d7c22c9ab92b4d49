// Finds the layers that one launch can run with what lies between them kept on chip, and joins those that
// cost less so: inverted residuals and their parts, and squeeze-and-excitation.
#pragma once

#include "host/families/chain.hpp"
#include "host/plan/lower_layers.hpp"

namespace convolt {

class ChainLowering {
 public:
  ChainLowering(ProgramBuilder& builder, const Placements& placements, LayerLowering& layers,
                const Choosing& choosing);

  /// Whether the node is part of a chain. The launch is added at its last node, when all its operands exist.
  bool add(NodeId id);

 private:
  /// A convolution with its epilogue, as it would be launched alone.
  struct Layer {
    NodeId id;  ///< Of its result.
    Launch launch;
    Problem problem;
    Problem typical = problem.typical();
  };

  struct Chain {
    std::vector<NodeId> nodes;  ///< The results that it stands for, in order.
    Launch launch;
    double gain = 0;  ///< Over separate launches.
  };

  /// A mean over pixels, and the two linear layers after it.
  struct Squeeze {
    NodeId mean;
    const Layer* first;
    const Layer* second;
  };

  const Placement& at(NodeId id) const { return places_.of_node[id]; }
  NodeId input_of(NodeId id) const { return graph_[places_.head_or_self(id)].inputs[0]; }
  const Layer* layer_at(NodeId id);
  const Layer* layer_after(NodeId id);
  std::optional<Squeeze> squeeze_of(NodeId id);
  double mean_cost(NodeId mean);

  void join_around(NodeId id);
  void join_gate(NodeId id);
  std::optional<Chain> block(const Layer* expansion, const Layer& depthwise, const Layer* projection,
                             bool sums);
  std::optional<Chain> excitation(const Squeeze& squeeze, const Placement& x, Region::Operator mean,
                                  double scale);
  std::optional<Chain> excitation(const Squeeze& squeeze, NodeId source, bool takes_mean);
  Chain with_sums(Chain chain, const Squeeze& squeeze);

  /// `propose` ranks at the typical sizes, which `key` and `last` have too.
  std::optional<Chain> choose(std::string_view family, const std::string& key, const Problem& last,
                              Subject subject, const std::function<void(Ranking&)>& propose);
  void append(Chain& chain, const Layer& layer, bool reads_input, bool writes_output);
  bool pays(const std::optional<Chain>& chain) const { return chain && (is_preferred_ || chain->gain > 0); }
  void take(Chain chain);

  ProgramBuilder& builder_;
  const Graph& graph_;
  const Placements& places_;
  LayerLowering& layers_;
  const Chooser& choose_;
  const SizeClass* sizes_;
  bool is_preferred_;
  std::set<std::string, std::less<>> skipped_ = skipped_families();
  std::vector<std::vector<NodeId>> readers_;
  std::vector<NodeId> result_;  ///< Of each convolution: its epilogue, or itself.
  std::vector<bool> taken_;
  std::map<NodeId, std::optional<Layer>> known_;
  std::map<std::string, std::shared_ptr<const Ranking>> rankings_;
  std::map<NodeId, Chain> chains_;  ///< By their last nodes.
};

}  // namespace convolt
