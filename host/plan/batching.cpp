#include "host/plan/batching.hpp"

#include <algorithm>
#include <optional>

#include "host/plan/analysis.hpp"

namespace convolt {
namespace {

/// Where a node keeps its samples: index `i` on `axis` belongs to sample `i / step % samples`.
struct SampleAxis {
  int axis;
  std::int64_t step;

  bool operator==(const SampleAxis&) const = default;
};

/// Nothing for a constant, or for a node that mixes samples.
using Samples = std::optional<SampleAxis>;

Samples after_map(const Graph& graph, const Node& node, const std::vector<Samples>& known) {
  const auto missing = [&](NodeId id) {
    return static_cast<int>(node.shape.size() - graph[id].shape.size());
  };
  const auto aligned = [&](NodeId id) { return SampleAxis{known[id]->axis + missing(id), known[id]->step}; };
  const SampleAxis first =
      aligned(*std::ranges::find_if(node.inputs, [&](NodeId id) { return known[id].has_value(); }));
  const bool agree = std::ranges::all_of(node.inputs, [&](NodeId id) {
    const std::int64_t size = first.axis < missing(id) ? 1 : graph[id].shape[first.axis - missing(id)];
    return known[id] ? aligned(id) == first && size == node.shape[first.axis] : size == 1;
  });
  return agree && std::ranges::count(node.as<op::Map>()->axes, first.axis) == 0 ? Samples(first)
                                                                                : std::nullopt;
}

Samples after_reshape(SampleAxis old, const Shape& from, const Shape& to, std::int64_t samples) {
  std::int64_t step = old.step * element_count({from.begin() + old.axis + 1, from.end()});
  for (int axis = static_cast<int>(to.size()) - 1; axis >= 0 && step > 0; step /= to[axis--]) {
    if (to[axis] % (step * samples) == 0) return SampleAxis{axis, step};
    if (step % to[axis] != 0) break;
  }
  return std::nullopt;
}

/// Each of the node's inputs is constant or keeps its samples apart.
Samples samples_of(const Graph& graph, const Node& node, std::int64_t samples,
                   const std::vector<Samples>& known) {
  if (node.as<op::Input>())
    return !node.shape.empty() && node.shape[0] == samples ? Samples({0, 1}) : std::nullopt;
  if (element_count(node.shape) == 0) return std::nullopt;
  if (node.as<op::Map>()) return after_map(graph, node, known);

  const Samples& first = known[node.inputs[0]];
  if (!first) return std::nullopt;
  const int axis = first->axis;
  const Shape& from = graph[node.inputs[0]].shape;
  if (const auto* permute = node.as<op::Permute>())
    return SampleAxis{inverse_order(permute->order)[axis], first->step};
  if (node.as<op::Reshape>()) return after_reshape(*first, from, node.shape, samples);
  bool kept = node.shape[axis] == from[axis];
  if (node.as<op::Conv>()) kept = axis == 0 && !known[node.inputs[1]];
  if (node.as<op::Pool>()) kept = axis < 2;
  if (const auto* slice = node.as<op::Slice>()) kept = kept && slice->step[axis] == 1;
  if (const auto* resample = node.as<op::Resample>()) kept = kept && resample->axes[axis] == AxisMap{};
  if (node.as<op::Concat>())
    kept = kept && std::ranges::all_of(node.inputs, [&](NodeId id) { return known[id] == first; });
  return kept ? first : std::nullopt;
}

bool keeps_samples_apart(const Graph& graph) {
  const Shape& first = graph[graph.inputs.at(0).node].shape;
  if (first.empty() || first[0] == 0) return false;
  const std::vector<bool> constant = constant_nodes(graph);
  std::vector<Samples> known;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const bool mixed = std::ranges::any_of(graph[id].inputs,
                                           [&](NodeId input) { return !constant[input] && !known[input]; });
    known.push_back(constant[id] || mixed ? std::nullopt : samples_of(graph, graph[id], first[0], known));
  }
  const auto leads = [&](const Graph::Port& port) {
    return known[port.node] && known[port.node] == SampleAxis{0, graph[port.node].shape[0] / first[0]};
  };
  return std::ranges::all_of(graph.inputs, leads) && std::ranges::all_of(graph.outputs, leads);
}

/// A network can read its own batch size, and compute with it.
bool same_arithmetic(const Node& a, const Node& b) {
  if (a.op.index() != b.op.index() || a.inputs != b.inputs) return false;
  if (const auto* constant = a.as<op::Constant>())
    return constant->value->values == b.as<op::Constant>()->value->values;
  return !a.as<op::Map>() || a.as<op::Map>()->expression == b.as<op::Map>()->expression;
}

}  // namespace

bool runs_in_pieces(const Graph& whole, const Graph& piece) {
  return keeps_samples_apart(whole) && std::ranges::equal(whole.nodes, piece.nodes, same_arithmetic);
}

}  // namespace convolt
