#include "host/cli/schedule.hpp"

#include <algorithm>

#include "host/base/error.hpp"
#include "host/plan/analysis.hpp"
#include "host/plan/batching.hpp"
#include "host/summary/trace.hpp"

namespace convolt::cli {
namespace {

std::int64_t divided_up(std::int64_t a, std::int64_t b) { return (a - 1) / b + 1; }

std::vector<Shape> output_shapes(const Graph& graph) {
  std::vector<Shape> shapes;
  shapes.reserve(graph.outputs.size());
  for (const Graph::Port& output : graph.outputs) shapes.push_back(graph[output.node].shape);
  return shapes;
}

/// As many samples as keep the largest tensor near 128 MB, spread evenly over the batches.
std::int64_t suitable_batch(const Graph& whole, std::int64_t samples) {
  const std::vector<bool> constant = constant_nodes(whole);
  std::int64_t largest = 1;
  for (NodeId id = 0; id < whole.size(); ++id)
    largest = std::max(largest, constant[id] ? 0 : element_count(whole[id].shape));
  return divided_up(samples, divided_up(largest, 1 << 25));
}

/// Whether each output of a batch is its share of the whole's.
bool outputs_divide(const Schedule& part, std::int64_t samples) {
  return std::ranges::equal(output_shapes(part.graph), part.outputs, [&](Shape share, const Shape& whole) {
    if (share.empty() || share[0] % part.batch() != 0) return false;
    share[0] = share[0] / part.batch() * samples;
    return share == whole;
  });
}

/// Nothing, if batches of that size would change the result.
std::optional<Schedule> in_batches(const Network& network, const Schedule& whole, std::int64_t piece,
                                   std::int64_t batch) {
  const std::int64_t samples = whole.batch();
  // A model with a batch of its own fills a smaller one up, so that would only cost time.
  if (piece > 0) batch = divided_up(std::min(batch, samples), piece) * piece;
  if (batch >= samples) return whole;
  std::vector<Shape> shapes = whole.shapes;
  for (Shape& shape : shapes) shape[0] = batch;
  Trace part = trace(network, shapes);
  if (part.piece > 0 && piece == 0) return in_batches(network, whole, part.piece, batch);
  Schedule schedule{std::move(shapes), std::move(part.graph), divided_up(samples, batch), whole.outputs};
  // The trace has shown that the samples of a model that runs in pieces are separate.
  if ((piece == 0 && !runs_in_pieces(whole.graph, schedule.graph)) || !outputs_divide(schedule, samples))
    return {};
  return schedule;
}

}  // namespace

Schedule schedule_for(const Network& network, const std::vector<Shape>& shapes, std::int64_t asked) {
  Trace traced = trace(network, shapes);
  Schedule whole{.shapes = shapes, .graph = std::move(traced.graph)};
  whole.outputs = output_shapes(whole.graph);
  const auto leads_alike = [&](const Shape& shape) { return !shape.empty() && shape[0] == shapes[0][0]; };
  if (shapes.empty() || !std::ranges::all_of(shapes, leads_alike) || whole.batch() == 0) return whole;

  const std::int64_t batch = asked > 0 ? asked : suitable_batch(whole.graph, whole.batch());
  try {
    if (std::optional<Schedule> schedule = in_batches(network, whole, traced.piece, batch))
      return std::move(*schedule);
  } catch (const InputError&) {
    if (asked > 0) throw;
  }
  if (asked > 0)
    throw input_error(
        "--batch {} would change the result: the model does not treat its first axis as separate samples",
        asked);
  return whole;
}

}  // namespace convolt::cli
