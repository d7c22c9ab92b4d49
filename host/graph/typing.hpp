// The type of each tensor. It follows from the graph as it was traced, so the reference and every plan agree
// on it, whatever is fused.
#pragma once

#include "host/graph/graph.hpp"

namespace convolt {

/// Sets each node's types. They are `dtype`, apart from constants, which are f32, and from what a 16-bit
/// `dtype` would spoil, which is f32 too (see docs/numbers.md).
///
/// Nodes keep their numbers. A cast that is left with nothing to do becomes a Reshape, as every Upcast does.
Graph assign_types(Graph graph, DType dtype);

}  // namespace convolt
