#include "host/plan/batching.hpp"

#include <algorithm>

#include "host/graph/samples.hpp"

namespace convolt {
namespace {

/// Nothing, unless all inputs and outputs have the same separate samples first.
std::optional<Samples> separate_samples(const Graph& graph) {
  const Shape& first = graph[graph.inputs.at(0).node].shape;
  if (first.empty() || first[0] == 0) return {};
  Batch batch{.samples = first[0]};
  for (const Graph::Port& input : graph.inputs) batch.inputs.push_back(input.node);
  const auto leads = [&](NodeId id) { return !graph[id].shape.empty() && graph[id].shape[0] == first[0]; };
  if (!std::ranges::all_of(batch.inputs, leads)) return {};
  Samples samples = follow_samples(graph, batch);
  const auto holds = [&](const Graph::Port& port) -> bool { return samples.held[port.node]; };
  if (samples.mixed_by || !std::ranges::all_of(graph.outputs, holds)) return {};
  return samples;
}

/// A network can read its own batch size, and compute or index with it.
bool same_work(const Node& a, const Node& b) {
  if (a.op.index() != b.op.index() || a.inputs != b.inputs) return false;
  if (const auto* constant = a.as<op::Constant>())
    return constant->value->values == b.as<op::Constant>()->value->values;
  if (const auto* slice = a.as<op::Slice>())
    return slice->start == b.as<op::Slice>()->start && slice->step == b.as<op::Slice>()->step;
  if (const auto* resample = a.as<op::Resample>())
    return resample->axes == b.as<op::Resample>()->axes && resample->fill == b.as<op::Resample>()->fill;
  if (const auto* gather = a.as<op::Gather>()) return *gather == *b.as<op::Gather>();
  if (const auto* top = a.as<op::TopK>()) return *top == *b.as<op::TopK>();
  return !a.as<op::Map>() || a.as<op::Map>()->expression == b.as<op::Map>()->expression;
}

}  // namespace

bool runs_in_pieces(const Graph& whole, const Graph& piece) {
  const std::optional<Samples> samples = separate_samples(whole);
  if (!samples || !separate_samples(piece) || !std::ranges::equal(whole.nodes, piece.nodes, same_work))
    return false;
  const auto count = [](const Graph& graph) { return graph[graph.inputs[0].node].shape[0]; };
  for (NodeId id = 0; id < whole.size(); ++id) {
    Shape shape = whole[id].shape;
    if (samples->held[id] && samples->axes[id].empty()) continue;  // No output depends on it.
    for (const SampleAxis& at : samples->axes[id])
      shape[at.axis] = shape[at.axis] / count(whole) * count(piece);
    if (shape != piece[id].shape) return false;
  }
  return true;
}

}  // namespace convolt
