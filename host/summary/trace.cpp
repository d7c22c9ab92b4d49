#include "host/summary/trace.hpp"

#include <algorithm>

#include "host/base/error.hpp"
#include "host/graph/definition.hpp"
#include "host/summary/fitting.hpp"

namespace convolt {
namespace {

std::vector<Sizes> input_shapes(const Network& network, const std::vector<Sizes>& given) {
  const std::vector<Network::Input> inputs = network.inputs();
  if (given.size() == inputs.size()) return given;
  if (!given.empty())
    throw input_error("{} shapes are given, but the network's inputs number {}", given.size(), inputs.size());
  std::vector<Sizes> own;
  for (const auto& [name, shape] : inputs) {
    if (!shape)
      throw input_error("the model does not say what shape '{}' has; give one, as in --shape 1,3,224,224",
                        name);
    own.push_back(*shape);
  }
  return own;
}

Trace run_for_summary(const Network& network, const Sizes& input) {
  return network.definition().trace_at({input}, f32, Tracer::Goal::summary);
}

/// Whatever sizes the model declares.
Trace run_layers(const Network& network, const Sizes& input) {
  return network.definition().Definition::trace_at({input}, f32, Tracer::Goal::summary);
}

Fitter fitter_of(const Network& network, const Sizes& input) {
  return {run_layers(network, Fitter::open_shape(input.size())).conditions, input};
}

/// A line on the inputs that would have fitted, if there are any to be found.
std::string advice(const Network& network, const Sizes& input) try {
  std::string text;
  for (const auto& [least, most] : fitter_of(network, input).alternatives()) {
    run_for_summary(network, least);
    if (!most) return fmt::format("\nThe smallest input that the network accepts is {}.", to_string(least));
    run_for_summary(network, *most);
    text +=
        (text.empty() ? "" : ", or ") + to_string(least) + (least == *most ? "" : " to " + to_string(*most));
  }
  return text.empty() ? "" : fmt::format("\nAs it stands, the network fits an input of {}.", text);
} catch (const InputError&) {
  // No size mends the error, or the network cannot be traced with letters.
  return "";
}

/// What the network makes of the input with a batch before it: that it fits or, if `surely_missing`, what
/// else is wrong.
std::string batch_advice(const Network& network, Sizes input, bool surely_missing) {
  input.insert(input.begin(), 1);
  try {
    run_for_summary(network, input);
    return fmt::format("\nWith a batch before its other axes, as in {}, the input fits.", to_string(input));
  } catch (const InputError& error) {
    return surely_missing ? fmt::format("\nWith a batch, as in {}: {}", to_string(input), error.what()) : "";
  }
}

bool fits_its_layers(const Network& network, const Sizes& input) try {
  run_layers(network, input);
  return true;
} catch (const InputError&) {
  return false;
}

Trace run_with_advice(const Network& network, const std::vector<Sizes>& given, DType dtype,
                      Tracer::Goal goal) {
  const std::vector<Sizes> shapes = input_shapes(network, given);
  try {
    return network.definition().trace_at(shapes, dtype, goal);
  } catch (InputError& error) {
    if (shapes.size() != 1 || dynamic_cast<const Unsupported*>(&error) || fits_its_layers(network, shapes[0]))
      throw;
    const std::string batch =
        batch_advice(network, shapes[0], dynamic_cast<const MissingBatch*>(&error) != nullptr);
    reword(error, error.what() + (batch.empty() ? advice(network, shapes[0]) : batch));
    throw;
  }
}

}  // namespace

std::vector<Traced> Definition::add_inputs(Tracer& tracer, const std::vector<Sizes>& shapes) const {
  std::vector<Traced> values;
  for (const auto& input : inputs()) values.push_back(tracer.input(input.name, shapes[values.size()]));
  return values;
}

Trace Definition::trace_at(const std::vector<Sizes>& shapes, DType dtype, Tracer::Goal goal) const {
  Tracer tracer(dtype, goal);
  const std::vector<TracedOutput> outputs = trace(tracer, add_inputs(tracer, shapes));
  return std::move(tracer).finish(outputs, axis_order());
}

std::vector<Network::Input> Network::inputs() const { return definition_->inputs(); }

Trace trace_for_sizes(const Network& network, const std::vector<Shape>& inputs, DType dtype) {
  std::vector<Sizes> given(inputs.size());
  std::ranges::transform(inputs, given.begin(), to_sizes);
  return run_with_advice(network, given, dtype, Tracer::Goal::graph);
}

Trace trace(const Network& network, const std::vector<Shape>& inputs, DType dtype) {
  Trace traced = trace_for_sizes(network, inputs, dtype);
  if (!traced.doubt.empty()) throw InputError(traced.doubt);
  return traced;
}

Summary summarize(const Network& network, const std::vector<Sizes>& inputs, DType dtype) {
  Summary summary = run_with_advice(network, inputs, dtype, Tracer::Goal::summary).summary;
  if (summary.inputs.size() == 1) summary.smallest_input = smallest_input(network, summary.inputs[0].shape);
  return summary;
}

std::optional<Sizes> smallest_input(const Network& network, const Sizes& input) try {
  if (network.inputs().size() != 1) return {};
  std::optional<Sizes> smallest = fitter_of(network, input).smallest();
  if (smallest) run_for_summary(network, *smallest);
  return smallest;
} catch (const InputError&) {
  return {};
}

}  // namespace convolt
