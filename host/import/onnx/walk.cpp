#include "host/import/onnx/walk.hpp"

#include <unordered_set>

#include "host/base/error.hpp"

namespace convolt::onnx {
namespace {

class Walker {
 public:
  Walker(const Model& model, const Schedule& schedule, Tracer& tracer, Observer observe)
      : model_(model), schedule_(schedule), tracer_(tracer), observe_(std::move(observe)) {}

  std::vector<TracedOutput> trace(const std::vector<Traced>& inputs) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Port& port = model_.inputs[i];
      if (port.shape && port.shape->size() != inputs[i].shape.size()) {
        throw input_error("the input '{}' has {} axes in the model, but the shape given is {}", port.name,
                          port.shape->size(), to_string(inputs[i].shape));
      }
      values_.emplace(port.name, inputs[i]);
    }
    run_steps(schedule_.steps);
    std::vector<TracedOutput> outputs;
    outputs.reserve(model_.outputs.size());
    for (const Port& port : model_.outputs)
      outputs.push_back({std::string(port.name), to_node(tracer_, budget_, value(port.name))});
    return outputs;
  }

 private:
  Value stored(const Tensor& tensor) {
    if (!is_integer(tensor.scalar())) return tensor.is_literal() ? known(tensor.floats()) : &tensor;
    budget_.spend(tensor.shape);
    return known(Integers{tensor.shape, to_sizes(tensor.integers())});
  }

  const Value& value(std::string_view name) {
    if (const auto found = values_.find(name); found != values_.end()) return found->second;
    const auto tensor = model_.tensors.find(name);
    if (tensor == model_.tensors.end())
      throw input_error("'{}' is an output that its operator does not have", name);
    return values_.emplace(name, stored(tensor->second)).first->second;
  }

  /// ConstantOfShape is an Expand whose first input is written as an attribute.
  Value fill_value(const NodeProto& node) {
    const Attribute* given = node.find("value");
    if (!given || !given->tensor) return known(HostTensor{{}, {0}});
    const Tensor& tensor = *given->tensor;
    if (element_count(tensor.shape) != 1)
      throw input_error("the value is {}, not one number", to_string(tensor.shape));
    if (is_integer(tensor.scalar())) return known(Integers{{}, to_sizes(tensor.integers())});
    return known(HostTensor{{}, tensor.floats().values});
  }

  static LayerLabel label_of(const NodeProto& node) { return {node.name, std::string(node.type)}; }

  void run_steps(const std::vector<Step>& steps) {
    for (const Step& step : steps) {
      const NodeProto& node = *step.node;
      if (!step.objection.empty())
        throw input_error("{} ({}) cannot be run: {}\n{}", node.type, node.name, step.objection,
                          advice_to_cut());
      if (!step.bodies.empty()) {
        finish_control(step, node.type == "If" ? run_branch(step) : run_loop(step));
      } else if (step.varies && !gives_sequence(node)) {
        tracer_.layer(label_of(node), [&] { return std::get<Traced>(run_step(step)); });
      } else {
        tracer_.within(label_of(node), [&] { run_step(step); });
      }
    }
  }

  static bool gives_sequence(const NodeProto& node) {
    return node.type == "SplitToSequence" || node.type == "SequenceConstruct" ||
           node.type == "SequenceInsert";
  }

  /// The one integer that steers a node.
  std::int64_t steering(const NodeProto& node, std::string_view name) {
    std::int64_t number = 0;
    tracer_.within(label_of(node), [&] {
      const auto* given = std::get_if<KnownIntegers>(&value(name));
      if (!given || (*given)->values.size() != 1) throw input_error("'{}' must be one known integer", name);
      number = (*given)->values[0].number();
    });
    return number;
  }

  std::vector<Value> values_of(std::span<const Port> ports) {
    std::vector<Value> values;
    for (const Port& port : ports) values.push_back(value(port.name));
    return values;
  }

  std::vector<Value> run_branch(const Step& step) {
    const int taken = steering(*step.node, step.node->inputs[0]) != 0 ? 0 : 1;
    run_steps(step.bodies[taken]);
    return values_of(step.node->bodies()[taken]->outputs);
  }

  std::vector<Value> run_loop(const Step& step) {
    const NodeProto& node = *step.node;
    const Subgraph& body = *node.bodies()[0];
    const std::int64_t count = node.inputs[0].empty() ? INT64_MAX : steering(node, node.inputs[0]);
    const bool tests = !node.inputs[1].empty();
    bool goes_on = !tests || steering(node, node.inputs[1]) != 0;
    std::vector<Value> results;
    for (const std::string_view name : std::span(node.inputs).subspan(2)) results.push_back(value(name));
    const std::size_t carried = results.size();
    std::vector<std::vector<Value>> stacks(node.outputs.size() - carried);

    for (std::int64_t i = 0; i < count && goes_on; ++i) {
      constexpr std::int64_t most_unrolled = 1 << 17;
      unrolled_ += std::ssize(step.bodies[0]) + std::ssize(body.outputs);
      if (unrolled_ > most_unrolled)
        throw input_error("layer {} (Loop): unrolled, the model's loops have over {} nodes", node.name,
                          most_unrolled);
      values_.insert_or_assign(body.inputs[0].name, known(Integers{{}, {i}}));
      values_.insert_or_assign(body.inputs[1].name, known(Integers{{}, {1}}));
      for (std::size_t j = 0; j < carried; ++j) values_.insert_or_assign(body.inputs[j + 2].name, results[j]);
      run_steps(step.bodies[0]);
      goes_on = !tests || steering(node, body.outputs[0].name) != 0;
      results = values_of(std::span(body.outputs).subspan(1, carried));
      for (std::size_t j = 0; j < stacks.size(); ++j)
        stacks[j].push_back(value(body.outputs[1 + carried + j].name));
    }
    tracer_.within(label_of(node), [&] {
      const Call call{node, model_.opset, tracer_, budget_, {}, step.wanted};
      for (const std::vector<Value>& stack : stacks) results.push_back(concatenated(call, stack, 0, true));
    });
    return results;
  }

  /// Its bodies' nodes had the rows, so an observer sees it as a step that has none.
  void finish_control(const Step& step, const std::vector<Value>& results) {
    const NodeProto& node = *step.node;
    if (observe_) observe_({&node, step.op}, {node, model_.opset, tracer_, budget_, {}}, results[0]);
    keep(node, results);
  }

  void keep(const NodeProto& node, const std::vector<Value>& results) {
    for (std::size_t i = 0; i < std::min(results.size(), node.outputs.size()); ++i)
      values_.insert_or_assign(node.outputs[i], results[i]);
  }

  Argument argument(const Step& step, std::size_t input) {
    const std::string_view name = step.node->inputs[input];
    if (name.empty()) return {};
    // A table of indices may be far larger than what shape arithmetic is allowed.
    const auto tensor = model_.tensors.find(name);
    if (step.op->index_input == input && tensor != model_.tensors.end()) return {&tensor->second};
    return {value(name), schedule_.values.at(name).origin == Origin::elements};
  }

  /// The first result.
  Value run_step(const Step& step) {
    const NodeProto& node = *step.node;
    Call call{node, model_.opset, tracer_, budget_, {}, step.wanted};
    for (std::size_t i = 0; i < node.inputs.size(); ++i) call.inputs.push_back(argument(step, i));
    if (node.type == "ConstantOfShape") call.inputs.insert(call.inputs.begin(), {fill_value(node)});
    // No float holds a formula, but a summary needs only the shape of one that is used as data.
    const bool casts_formula = node.type == "Cast" && !node.gives_integers() && !step.wanted &&
                               call.is_integer(0) && !known(call.integers(0).values);
    std::vector<Value> results = casts_formula ? std::vector<Value>{call.tensor(0)} : run(*step.op, call);
    if (!gives_sequence(node)) {
      // What a loop carries may be a constant at first.
      if (step.varies) results[0] = to_node(tracer_, budget_, results[0]);
      const bool reads_sequence = node.type == "SequenceAt" || node.type == "ConcatFromSequence";
      if (observe_ && reads_sequence) call.inputs = {{results[0], step.varies}};
      if (observe_) observe_(step, call, results[0]);
      if (step.varies && !reads_sequence) count_parameters(step, call);
    }
    keep(node, results);
    return results[0];
  }

  /// As PyTorch counts them: neither batch norm's statistics nor the plain numbers of a formula.
  void count_parameters(const Step& step, const Call& call) {
    const NodeProto& node = *step.node;
    const std::size_t count =
        std::min<std::size_t>(node.inputs.size(), node.type == "BatchNormalization" ? 3 : SIZE_MAX);
    for (std::size_t i = 0; i < count; ++i) {
      if (!call.has(i) || step.op->must_know(i) || step.op->index_input == i || call.is_integer(i) ||
          call.shape(i).empty())
        continue;
      if (schedule_.values.at(node.inputs[i]).origin == Origin::file &&
          counted_.insert(node.inputs[i]).second) {
        tracer_.count_params(product(call.shape(i)));
      }
    }
  }

  const Model& model_;
  const Schedule& schedule_;
  Tracer& tracer_;
  Observer observe_;
  Budget budget_;
  std::int64_t unrolled_ = 0;
  std::unordered_map<std::string_view, Value> values_;
  std::unordered_set<std::string_view> counted_;
};

}  // namespace

std::vector<TracedOutput> walk(const Model& model, const Schedule& schedule, Tracer& tracer,
                               const std::vector<Traced>& inputs, const Observer& observe) {
  return Walker(model, schedule, tracer, observe).trace(inputs);
}

}  // namespace convolt::onnx
