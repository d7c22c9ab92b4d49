// What the tests of rewrites share.
#pragma once

#include "convolt/layers.hpp"
#include "host/reference/evaluate.hpp"
#include "host/summary/trace.hpp"
#include "tests/support/kernels.hpp"

namespace convolt::test {

inline Graph graph_of(std::string_view layers, const Shape& input) {
  return trace(parse_layers(layers), {input}).graph;
}

/// Those that run with each input.
template <class Kind>
int count(const Graph& graph) {
  const std::vector<bool> constant = constant_nodes(graph);
  int found = 0;
  for (NodeId id = 0; id < graph.size(); ++id) found += !constant[id] && graph[id].as<Kind>() ? 1 : 0;
  return found;
}

/// With a tolerance of zero, on small integers, whose sums are the same in any order.
inline Result same_results(const Graph& before, const Graph& after, double tolerance = 1e-6) {
  Weights weights = seeded_weights(before, 1);
  HostTensor x = seeded_tensor(before[before.inputs[0].node].shape, 2);
  if (tolerance == 0) {
    Dice dice;
    x = dice.integers(x.shape);
    for (auto& [name, weight] : weights) weight = dice.integers(weight.shape, 1);
  }
  const std::vector<HostTensor> expected = evaluate(before, {&x, 1}, weights);
  const std::vector<HostTensor> actual = evaluate(after, {&x, 1}, weights);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (Result close = is_close(actual[i], expected[i], tolerance); !close) return close;
  }
  return testing::AssertionSuccess();
}

/// A GPU on which any pass over a small tensor costs more than launches do, as one over a large tensor does.
inline PlanOptions with_slow_memory(PlanOptions options = {}) {
  options.device = typical_device("sm_90");
  options.device->memory_bytes_per_us = 1;
  return options;
}

}  // namespace convolt::test
