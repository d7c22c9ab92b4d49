#include "host/shape/trace.hpp"

#include <algorithm>

#include "host/shape/definition.hpp"
#include "host/shape/error.hpp"

namespace convolt {
namespace {

std::vector<Sizes> input_shapes(const Network& network, const std::vector<Sizes>& given) {
  const std::vector<Network::Input> inputs = network.inputs();
  if (given.size() == inputs.size()) return given;
  if (!given.empty())
    refuse("{} shapes are given, but the network's inputs number {}", given.size(), inputs.size());
  std::vector<Sizes> own;
  for (const auto& [name, shape] : inputs) {
    if (!shape)
      refuse("the model does not say what shape '{}' has; give one, as in --shape 1,3,224,224", name);
    own.push_back(*shape);
  }
  return own;
}

Trace run(const Network& network, const std::vector<Sizes>& shapes, DType dtype, Tracer::Goal goal) {
  Tracer tracer(dtype, goal);
  std::vector<Traced> inputs;
  for (const auto& input : network.inputs())
    inputs.push_back(tracer.input(input.name, shapes[inputs.size()]));
  const std::vector<TracedOutput> outputs = network.definition().trace(tracer, inputs);
  return std::move(tracer).finish(outputs, network.definition().axis_order());
}

}  // namespace

std::vector<Network::Input> Network::inputs() const { return definition_->inputs(); }

Trace trace(const Network& network, const std::vector<Shape>& inputs, DType dtype) {
  std::vector<Sizes> given(inputs.size());
  std::ranges::transform(inputs, given.begin(), to_sizes);
  return run(network, input_shapes(network, given), dtype, Tracer::Goal::graph);
}

Summary summarize(const Network& network, const std::vector<Sizes>& inputs, DType dtype) {
  return run(network, input_shapes(network, inputs), dtype, Tracer::Goal::summary).summary;
}

}  // namespace convolt
