// Constants fold by tracing the operator's own rule into a graph of their own, which the reference runs.
#include <algorithm>

#include "host/base/error.hpp"
#include "host/import/onnx/operators.hpp"
#include "host/reference/evaluate.hpp"

namespace convolt::onnx {
namespace {

std::vector<Traced> trace_rule(const Operator& op, const Call& call) {
  return op.trace ? std::vector{op.trace(call)} : op.traces_several(call);
}

/// The inputs that hold data, as against those that say what to do with it.
std::vector<std::size_t> data_inputs(const Operator& op, const Call& call) {
  std::vector<std::size_t> data;
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    if (call.inputs[i].value && !op.must_know(i)) data.push_back(i);
  }
  return data;
}

std::vector<HostTensor> evaluate_rule(const Operator& op, const Call& call, std::vector<Argument> inputs) {
  Tracer tracer(f32, Tracer::Goal::graph);
  std::vector<TracedOutput> outputs;
  for (Traced& result : trace_rule(op, {call.node, call.opset, tracer, call.budget, std::move(inputs)})) {
    outputs.push_back({"", std::move(result)});
  }
  const Graph graph = std::move(tracer).finish(outputs, nchw).graph;
  for (const Node& node : graph.nodes) call.budget.spend(node.shape);
  return evaluate(graph, {}, {});
}

std::vector<Value> fold_floats(const Operator& op, const Call& call) {
  std::vector<Argument> inputs = call.inputs;
  for (const std::size_t i : data_inputs(op, call)) inputs[i].value = call.floats(i);
  std::vector<Value> results;
  for (HostTensor& result : evaluate_rule(op, call, inputs)) results.push_back(known(std::move(result)));
  return results;
}

/// A float cannot hold an int64 or a formula, but within the budget it can hold its place in a list. So the
/// places are what is moved.
std::vector<Value> move_integers(const Operator& op, const Call& call) {
  std::vector<Argument> inputs = call.inputs;
  Sizes list;
  for (const std::size_t i : data_inputs(op, call)) {
    const Integers& integers = call.integers(i);
    HostTensor places{integers.shape, {}};
    for (const Size& value : integers.values) {
      places.values.push_back(static_cast<float>(list.size()));
      list.push_back(value);
    }
    inputs[i].value = known(std::move(places));
  }
  std::vector<Value> results;
  for (const HostTensor& places : evaluate_rule(op, call, inputs)) {
    Integers moved{places.shape, {}};
    for (const float place : places.values) moved.values.push_back(list.at(static_cast<std::size_t>(place)));
    results.push_back(known(std::move(moved)));
  }
  return results;
}

}  // namespace

std::vector<Value> run(const Operator& op, const Call& call, bool wanted) {
  if (!op.trace && !op.traces_several) return {op.compute(call)};
  const std::vector<std::size_t> data = data_inputs(op, call);
  if (!data.empty() && std::ranges::all_of(data, [&](std::size_t i) { return call.is_integer(i); })) {
    if (op.compute) return {op.compute(call)};
    if (op.work != Operator::Work::movement) throw input_error("it is not supported on integers");
    return move_integers(op, call);
  }
  // An exponent or an epsilon should reach its expression as a number, however the exporter spelt it.
  const bool on_numbers =
      op.work == Operator::Work::arithmetic && op.known_inputs == 0 && !data.empty() &&
      std::ranges::all_of(data, [&](std::size_t i) { return call.scalar(i).has_value(); });
  if ((wanted || on_numbers) && op.work != Operator::Work::heavy) return fold_floats(op, call);
  const std::vector<Traced> results = trace_rule(op, call);
  return {results.begin(), results.end()};
}

}  // namespace convolt::onnx
