// Constants fold by tracing the operator's own rule into a graph of their own, which the reference runs.
#include <algorithm>
#include <cmath>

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
    if (call.inputs[i].value && !op.must_know(i) && op.index_input != i) data.push_back(i);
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

Integers to_integers(const HostTensor& floats) {
  Integers integers{floats.shape, {}};
  for (const float value : floats.values) {
    if (!(std::abs(value) < 0x1p24F))
      throw input_error("it gives {}, and on integers it is exact only below 2^24", value);
    integers.values.emplace_back(static_cast<std::int64_t>(value));
  }
  return integers;
}

std::vector<Value> fold_floats(const Operator& op, const Call& call) {
  std::vector<Argument> inputs = call.inputs;
  for (const std::size_t i : data_inputs(op, call)) inputs[i].value = call.floats(i);
  std::vector<Value> results;
  for (HostTensor& result : evaluate_rule(op, call, inputs))
    results.push_back(call.node.gives_integers(results.size()) ? known(to_integers(result))
                                                               : known(std::move(result)));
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

std::vector<Value> as_nodes(const Operator& op, const Call& call, bool moves) {
  std::vector<Traced> results = trace_rule(op, call);
  // The step that makes it whole also keeps it in f32 (host/graph/growth.hpp).
  if (call.node.gives_integers() && call.node.output_types[0] != bool_data_type && !moves &&
      op.work != Operator::Work::heavy)
    results[0] = emit::map(call.tracer, apply(Fn::trunc, operand(0)), {results[0]});
  return {results.begin(), results.end()};
}

}  // namespace

std::vector<Value> run(const Operator& op, const Call& call) {
  if (!op.trace && !op.traces_several) return {op.compute(call)};
  const bool moves = op.work == Operator::Work::movement && call.node.text("reduction", "none") == "none";
  const auto is_node = [](const Argument& input) {
    return input.value && std::holds_alternative<Traced>(*input.value);
  };
  if (std::ranges::any_of(call.inputs, is_node)) return as_nodes(op, call, moves);

  const std::vector<std::size_t> data = data_inputs(op, call);
  const auto all_data = [&](const auto& test) { return !data.empty() && std::ranges::all_of(data, test); };
  if (op.computes_floats) return {op.compute(call)};
  if (all_data([&](std::size_t i) { return call.is_integer(i); })) {
    if (op.compute) return {op.compute(call)};
    if (moves) return move_integers(op, call);
    if (op.integer_data == Operator::IntegerData::none) throw input_error("it is not supported on integers");
    return fold_floats(op, call);
  }
  // An exponent or an epsilon should reach its expression as a number, however the exporter spelt it.
  const bool on_numbers = op.work == Operator::Work::arithmetic && op.known_inputs == 0 &&
                          all_data([&](std::size_t i) { return call.scalar(i).has_value(); });
  const bool folds =
      call.node.gives_integers() || ((call.wanted || on_numbers) && op.work != Operator::Work::heavy);
  return folds ? fold_floats(op, call) : as_nodes(op, call, moves);
}

}  // namespace convolt::onnx
