// Whether a graph treats the first axis of its inputs as separate samples.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "host/graph/graph.hpp"

namespace convolt {

/// Where a tensor keeps its samples: index `i` on `axis` belongs to sample `i / step % samples`. The axis is
/// -1 where a single sample has had its own squeezed away, which any other batch would have kept.
struct SampleAxis {
  int axis = 0;
  std::int64_t step = 1;

  bool operator==(const SampleAxis&) const = default;
};

struct Batch {
  std::int64_t samples = 1;
  std::vector<NodeId> inputs;  ///< Those that hold the samples. Any others serve all samples alike.

  /// Whether a tensor that holds no samples, yet has a part for each, has the same part for each.
  std::function<bool(NodeId, SampleAxis)> repeats = [](NodeId, SampleAxis) { return false; };

  /// A node's axis along which a layer picks or steps. That leaves no node where the axis has one element.
  struct Pick {
    NodeId node = 0;
    int axis = 0;
    std::string layer;
  };
  std::vector<Pick> picks;

  std::map<NodeId, NodeId> squeezes;  ///< The result of each squeeze, and its input.
};

struct Samples {
  std::vector<bool> held;  ///< For each node, whether it depends on the samples.

  /// For each node, where they may lie. A single sample can leave a choice, as in 1x1x8.
  std::vector<std::vector<SampleAxis>> axes;

  /// "layer NAME" or "the output 'NAME'", unless each output has its samples apart and first, or has none.
  std::optional<std::string> mixed_by;
};

Samples follow_samples(const Graph& graph, const Batch& batch);

}  // namespace convolt
