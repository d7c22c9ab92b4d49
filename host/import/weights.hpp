#pragma once

#include "convolt/network.hpp"
#include "host/graph/graph.hpp"

namespace convolt {

/// Throws InputError, naming them, for weights of the network's graph that are missing or of another shape
/// and, if `strict`, for those given that it never reads.
void require_weights(const Network& network, const Graph& graph, const Weights& weights, bool strict);

}  // namespace convolt
