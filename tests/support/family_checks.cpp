#include "tests/support/family_checks.hpp"

#include <cmath>

#include "convolt/network.hpp"
#include "host/graph/activations.hpp"
#include "host/reference/evaluate.hpp"
#include "host/runtime/engine.hpp"
#include "host/runtime/guarded.hpp"
#include "host/summary/trace.hpp"

namespace convolt::test {
namespace {

Result is_right(const Operation& operation, const std::string& name, const PlanOptions& options) {
  const Result exact = is_exact(operation, name, options);
  return exact ? contains_non_finites(operation, name, options) : exact;
}

Result is_one_right_launch(const Graph& graph, const PlanOptions& options) {
  const Program program = make_program(graph, on_device(options));
  const Launch& launch = program.launches.at(0);
  if (program.launches.size() != 1 || launch.family() != options.family)
    return testing::AssertionFailure()
           << program.launches.size() << " launches, the first of " << launch.family();
  Dice dice;
  Weights weights = seeded_weights(graph, 1);
  for (auto& [name, weight] : weights) weight = dice.integers(weight.shape, 1);
  HostTensor x = dice.integers(graph[graph.inputs[0].node].shape);
  for (int copy = 0; copy < 2; ++copy) x.values[dice.between(0, std::ssize(x.values) - 1)] = NAN;
  return is_close(run_guarded(make_engine(program, weights), {&x, 1})[0],
                  evaluate(graph, {&x, 1}, weights, options.dtype)[0], 0)
         << ", by " << launch.candidate;
}

}  // namespace

PlanOptions on_part_of_device(int share, PlanOptions options) {
  DeviceFacts device = device_facts();
  const int kept = greater(device.multiprocessors / share, 1);
  device.memory_bytes_per_us *= 1.0 * kept / device.multiprocessors;
  device.multiprocessors = kept;
  options.device = device;
  return options;
}

Result random_candidate_is_right(Dice& dice, std::string_view family, Operation operation) {
  if (dice.chance(0.2)) operation.y_layout = dice.pick({nchw, nhwc});
  const int alignment = dice.pick({16, 16, 16, element_bytes(operation.dtype)});
  const PlanOptions options = on_part_of_device(dice.pick({1, 32, 1000}), {.alignment = alignment});
  const std::vector<std::string> names = candidates_of(family, operation, options);
  if (names.empty())
    return testing::AssertionFailure() << family << " does not serve " << to_string(operation);
  return is_right(operation, names[dice.between(0, std::ssize(names) - 1)], options);
}

Result named_candidate_is_right(std::string_view family, std::string_view part, const Operation& operation,
                                const PlanOptions& options) {
  return is_right(operation, candidate_with(family, part, operation, options), options);
}

Result runs_fused(std::string_view layers, const Shape& input, const PlanOptions& options) {
  return is_one_right_launch(trace(parse_layers(layers), {input}).graph, options) << " in " << layers;
}

Result runs_fused_with_residual(std::string_view layer, const Shape& input, const PlanOptions& options) {
  Graph graph = trace(parse_layers(layer), {input}).graph;
  NodeId& output = graph.outputs[0].node;
  output =
      graph.add({op::Map{activation::relu(operand(0) + operand(1))}, {output, graph.inputs[0].node}, input});
  return is_one_right_launch(graph, options) << " in " << layer << " with a residual";
}

Result moves_at_most(const Operation& operation, const std::string& candidate, int share,
                     const Traffic& most) {
  const sim::Counters counters = count_run(program_of(operation, candidate, on_part_of_device(share)));
  const auto ratio = [](auto part, auto whole) {
    return part == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
  };
  const std::int64_t elements =
      element_count(operation.x) + element_count(operation.y) + element_count(operation.w) / share;
  const Traffic moved{.sectors = ratio(counters.load_sectors + counters.store_sectors,
                                       elements * element_bytes(operation.dtype) / sector_bytes),
                      .partial_stores = ratio(counters.partial_store_sectors, counters.store_sectors),
                      .conflicts = ratio(counters.conflict_wavefronts, counters.shared_wavefronts)};
  return Result(moved.sectors <= most.sectors && moved.partial_stores <= most.partial_stores &&
                moved.conflicts <= most.conflicts)
         << to_string(operation) << ", by " << candidate << ": sectors " << moved.sectors
         << ", partial stores " << moved.partial_stores << ", conflicts " << moved.conflicts;
}

}  // namespace convolt::test
