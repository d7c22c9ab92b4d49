// Finds nearest upsampling by whole factors, however a model spells it.
#pragma once

#include "host/plan/rewriter.hpp"

namespace convolt {

/// Index `i` on axis `a` of the upsampled tensor is index `i / factors[a]` of `source`.
struct Upsampling {
  NodeId source = no_node;
  Shape factors;
};

/// What a node upsamples: by resizing, gathering, or expanding between reshapes, and through transposes and
/// element-wise steps. It may add the nodes that make the source.
std::optional<Upsampling> as_upsampling(Rewriter& graph, NodeId id);

}  // namespace convolt
