// Sequences are lists of values that exist only while tracing. Exporters use them in loops, and for `unbind`.
#include "host/base/error.hpp"
#include "host/import/onnx/operators.hpp"

namespace convolt::onnx {
namespace {

/// Runs another operator in place of the call's, so that known values stay known.
Value run_view(const Call& call, std::string_view type, const std::vector<Value>& inputs,
               std::vector<Attribute> attributes) {
  const NodeProto node{.type = type, .attributes = std::move(attributes)};
  Call inner{node, call.opset, call.tracer, call.budget, {}, call.wanted};
  for (const Value& input : inputs) inner.inputs.push_back({input});
  return run(*find_operator(node), inner)[0];
}

Value sequence_of(const Call& call, std::vector<Value> values) {
  // A value takes the room of many elements.
  call.budget.spend({std::ssize(values), 8});
  return std::make_shared<const Sequence>(Sequence{std::move(values)});
}

const std::vector<Value>& elements_in(const Call& call) {
  const auto* sequence = std::get_if<KnownSequence>(&call.value(0));
  if (!sequence) throw input_error("input 0 must be a sequence");
  return (*sequence)->values;
}

/// From the start. It is at most `last`.
std::int64_t position_in(const Call& call, std::size_t input, std::int64_t last) {
  const Sizes& given = call.integers(input).values;
  const std::int64_t length = std::ssize(elements_in(call));
  if (given.size() != 1 || given[0].number() < -length || given[0].number() > last)
    throw input_error("{} is no position in a sequence of {}", to_string(given), length);
  return given[0].number() + (is_negative(given[0]) ? length : 0);
}

Value construct_sequence(const Call& call) {
  std::vector<Value> values(call.inputs.size());
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = call.value(i);
  return sequence_of(call, std::move(values));
}

Value insert_in_sequence(const Call& call) {
  std::vector<Value> values = elements_in(call);
  const std::int64_t end = std::ssize(values);
  values.insert(values.begin() + (call.has(2) ? position_in(call, 2, end) : end), call.value(1));
  return sequence_of(call, std::move(values));
}

Value element_of_sequence(const Call& call) {
  return elements_in(call)[position_in(call, 1, std::ssize(elements_in(call)) - 1)];
}

Value split_to_sequence(const Call& call) {
  const int axis = call.axis(0);
  const std::int64_t length = call.shape(0)[axis].number();
  call.budget.spend({length});
  Shape sizes = call.has(1) ? to_shape(call.integers(1).values) : Shape{1};
  if ((!call.has(1) || call.shape(1).empty()) && sizes[0] > 0) {
    const std::int64_t each = sizes[0];
    sizes.assign(length / each, each);
    if (length % each != 0) sizes.push_back(length % each);
  }
  if (sum(to_sizes(sizes)) != length || std::ranges::any_of(to_sizes(sizes), is_negative))
    throw input_error("an axis of {} cannot be split into {}", length, to_string(sizes));
  std::vector<Value> parts;
  for (std::int64_t start = 0; const std::int64_t size : sizes) {
    parts.push_back(run_view(call, "Slice", {call.value(0)},
                             {{"starts", {start}}, {"ends", {start + size}}, {"axes", {axis}}}));
    if (!call.has(1) && call.node.integer("keepdims", 1) == 0)
      parts.back() = run_view(call, "Squeeze", {parts.back()}, {{"axes", {axis}}});
    start += size;
  }
  return sequence_of(call, std::move(parts));
}

Value concat_from_sequence(const Call& call) {
  return concatenated(call, elements_in(call), call.node.integer("axis"),
                      call.node.integer("new_axis", 0) != 0);
}

Operator on_sequence(std::string_view type, Value compute(const Call&), unsigned known_inputs = 0) {
  return {.type = type, .work = Operator::Work::movement, .known_inputs = known_inputs, .compute = compute};
}

}  // namespace

Value concatenated(const Call& call, const std::vector<Value>& parts, std::int64_t axis, bool stacked) {
  if (parts.empty()) throw input_error("there is nothing to concatenate");
  std::vector<Value> inputs = parts;
  for (Value& part : inputs) {
    if (stacked) part = run_view(call, "Unsqueeze", {part}, {{"axes", {axis}}});
  }
  return run_view(call, "Concat", inputs, {{"axis", {axis}}});
}

Operators sequence_operators() {
  return {
      on_sequence("SequenceEmpty", [](const Call& call) { return sequence_of(call, {}); }),
      on_sequence("SequenceConstruct", construct_sequence),
      on_sequence("SequenceInsert", insert_in_sequence, inputs_from(2)),
      on_sequence("SequenceAt", element_of_sequence, inputs_from(1)),
      on_sequence("SequenceLength",
                  [](const Call& call) { return known(Integers{{}, {std::ssize(elements_in(call))}}); }),
      on_sequence("SplitToSequence", split_to_sequence, inputs_from(1)),
      on_sequence("ConcatFromSequence", concat_from_sequence),
      // The walker runs these two.
      {.type = "If", .work = Operator::Work::movement, .known_inputs = 1},
      {.type = "Loop", .work = Operator::Work::movement, .known_inputs = 3},
  };
}

}  // namespace convolt::onnx
