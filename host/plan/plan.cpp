#include "host/plan/plan.hpp"

#include <algorithm>

#include "host/summary/trace.hpp"

namespace convolt {
namespace {

/// What only the set-up reads is freed before the first run, so it does not count.
Offset weight_bytes(const Program& program) {
  std::vector<bool> counted(program.buffers.size());
  Offset bytes = 0;
  for (const Launch& launch : program.launches) {
    for (const Address& address : launch.addresses()) {
      using enum Buffer::Kind;
      const Buffer& buffer = program.buffers[address.buffer];
      const bool is_weight = buffer.kind == constant || buffer.kind == table || buffer.kind == packed;
      if (is_weight && !counted[address.buffer]) bytes += buffer.bytes;
      counted[address.buffer] = true;
    }
  }
  return bytes;
}

/// Letters may stand in the layers as well as in the shape.
bool has_letters(const Summary& summary) {
  return std::ranges::any_of(summary.inputs, [](const auto& input) { return !known(input.shape); }) ||
         std::ranges::any_of(summary.layers,
                             [](const auto& layer) { return !known(layer.output) || !layer.params.known(); });
}

}  // namespace

Plan make_plan(Summary summary, Graph graph, PlanOptions options, const Chooser& choose,
               std::optional<Network> network, const SizeClass* sizes) {
  Program program = make_program(graph, options, choose, sizes);
  summary.arena = program.arena;
  summary.weight_bytes = weight_bytes(program);
  summary.launches.clear();
  for (const Launch& launch : program.launches) {
    const Kernel& kernel = launch.call.kernel;
    summary.launches.push_back({launch.layer, launch.candidate.empty() ? kernel.name : launch.candidate,
                                launch.call.blocks * launch.call.blocks_y, kernel.threads,
                                kernel.shared_bytes});
  }
  return Plan(std::make_shared<Plan::State>(Plan::State{
      std::move(summary), std::move(graph), std::move(options), std::move(program), std::move(network)}));
}

Plan plan(const Network& network, const std::vector<Shape>& inputs, const PlanOptions& options) {
  Trace traced = trace(network, inputs, options.dtype);
  return make_plan(std::move(traced.summary), std::move(traced.graph), options, {}, network);
}

Plan plan(const Network& network, const Shape& input, const PlanOptions& options) {
  return plan(network, std::vector<Shape>{input}, options);
}

Summary summarize_with_arena(const Network& network, const std::vector<Sizes>& inputs,
                             const PlanOptions& options) {
  Summary summary = summarize(network, inputs, options.dtype);
  if (has_letters(summary)) return summary;
  std::vector<Shape> shapes(inputs.size());
  std::ranges::transform(inputs, shapes.begin(), to_shape);
  Trace traced;
  try {
    traced = trace_for_sizes(network, shapes, options.dtype);
  } catch (const Unsupported& lack) {
    summary.notes.push_back(std::string("There is no arena, as the network cannot run: ") + lack.what() +
                            ".");
    return summary;
  }
  const Plan planned = make_plan(std::move(traced.summary), std::move(traced.graph), options);
  summary.arena = planned.arena();
  summary.weight_bytes = planned.summary().weight_bytes;
  summary.launches = planned.summary().launches;
  return summary;
}

const Summary& Plan::summary() const { return state_->summary; }
const std::vector<Port>& Plan::inputs() const { return state_->program.inputs; }
const std::vector<Port>& Plan::outputs() const { return state_->program.outputs; }
const Arena& Plan::arena() const { return state_->program.arena; }
int Plan::launches() const { return static_cast<int>(state_->program.launches.size()); }

}  // namespace convolt
