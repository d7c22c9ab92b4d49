#include "host/import/layers/layer_graph.hpp"

#include <algorithm>

#include "host/base/error.hpp"

namespace convolt::layers {

void LayerGraph::check_value(int value) const {
  if (value < 0 || value >= std::ssize(steps_)) throw input_error("a value does not come from this builder");
}

int LayerGraph::add_input(Network::Input input) {
  if (std::ranges::count(inputs_, input.name, &Network::Input::name) > 0)
    throw input_error("two inputs are named '{}'", input.name);
  inputs_.push_back(std::move(input));
  return add_step({}, {}, {});
}

int LayerGraph::add_step(LayerLabel label, std::vector<int> operands, Rule rule) {
  for (const int operand : operands) check_value(operand);
  steps_.push_back({std::move(label), std::move(operands), std::move(rule)});
  return static_cast<int>(steps_.size()) - 1;
}

int LayerGraph::add_layer(std::string name, std::shared_ptr<const BoundLayer> layer, int operand, int line) {
  LayerLabel label{std::move(name), layer->arguments().type(), line};
  return add_step(std::move(label), {operand}, [layer = std::move(layer)](Tracer& tracer, const auto& x) {
    return layer->trace(tracer, x[0]);
  });
}

void LayerGraph::add_output(std::string name, int value) {
  check_value(value);
  if (std::ranges::count(outputs_, name, &std::pair<std::string, int>::first) > 0)
    throw input_error("two outputs are named '{}'", name);
  outputs_.emplace_back(std::move(name), value);
}

std::vector<TracedOutput> LayerGraph::trace(Tracer& tracer, const std::vector<Traced>& inputs) const {
  std::vector<Traced> values;
  values.reserve(steps_.size());
  auto input = inputs.begin();
  for (const Step& step : steps_) {
    std::vector<Traced> operands;
    operands.reserve(step.operands.size());
    for (const int operand : step.operands) operands.push_back(values[operand]);
    values.push_back(step.rule ? tracer.layer(step.label, [&] { return step.rule(tracer, operands); })
                               : *input++);
  }
  std::vector<TracedOutput> outputs;
  outputs.reserve(outputs_.size());
  for (const auto& [name, value] : outputs_) outputs.push_back({name, values[value]});
  return outputs;
}

}  // namespace convolt::layers
