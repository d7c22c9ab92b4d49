// A graph run in plain C++: the oracle for the kernels, and the `cpu` device.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "host/graph/graph.hpp"

namespace convolt {

/// The graph's outputs. Each node computes in double precision, and its result is kept as floats.
///
/// Each result, and what each convolution multiplies, is rounded to the type that `assign_types` gives it.
/// Inputs and outputs have `dtype`.
std::vector<HostTensor> evaluate(const Graph& graph, std::span<const HostTensor> inputs,
                                 const Weights& weights, DType dtype = f32);

/// The result of a node that depends on no input. Only its ancestors are visited.
HostTensor evaluate_node(const Graph& graph, NodeId node, const Weights& weights);

/// The tensor of a Weight node. Throws InputError if it is missing or has another shape.
const HostTensor& weight_of(const Node& node, const Weights& weights);

/// Uniform between -1 and 1, and the same on every machine.
HostTensor seeded_tensor(const Shape& shape, std::uint64_t seed);

/// Values for every Weight node, scaled by their use so that a deep network neither vanishes nor blows up.
Weights seeded_weights(const Graph& graph, std::uint64_t seed);

}  // namespace convolt
