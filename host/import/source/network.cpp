// The public ways to read text: a model, a shape and a layer.
#include <fmt/format.h>

#include <algorithm>

#include "convolt/layers.hpp"
#include "host/graph/definition.hpp"
#include "host/import/source/model.hpp"

namespace convolt {
namespace source {
namespace {

std::vector<Network::Input> inputs_of(const Model& model, Interpreter& interpreter) {
  const Module& root = *model.root->module;
  std::vector<Network::Input> inputs;
  const std::optional<Value> forward = interpreter.own_forward(*model.root);
  if (forward && failure_of(*forward)) interpreter.raise(*forward);
  const Object* method = forward ? object_of(*forward, Object::Kind::method) : nullptr;
  if (const Object* function = method ? object_of(method->values[0], Object::Kind::function) : nullptr) {
    // After the first, a parameter that has a default takes it.
    const std::vector<Node>& parameters = (*function->node)[1].parts;
    for (std::size_t i = 1; i < parameters.size() && !parameters[i].text().starts_with('*'); ++i) {
      const bool is_flag =
          is_among(parameters[i].text(), "training mask") && interpreter.dialect() == Dialect::keras;
      if (i == 1 || (parameters[i][0].is(Node::Kind::nothing) && !is_flag))
        inputs.push_back({parameters[i].text()});
    }
  } else if (root.role == Module::Role::functional) {
    for (const Value& tensor : root.inputs.spread()) {
      const Network::Input* declared = interpreter.declared_input(tensor);
      if (!declared) throw input_error("line {}: a model's inputs must come from Input(...)", root.line);
      inputs.push_back(*declared);
      if (declared->name.empty() || std::ranges::count(inputs, declared->name, &Network::Input::name) > 1)
        inputs.back().name =
            root.inputs.spread().size() == 1 ? "input" : fmt::format("input_{}", inputs.size());
    }
    return inputs;
  }
  if (inputs.empty()) inputs.push_back({model.script.empty() ? "input" : model.script_input});
  if (interpreter.dialect() == Dialect::keras) inputs[0].shape = interpreter.first_declared_shape(root);
  for (std::size_t i = 0; root.example.size() == inputs.size() && i < inputs.size(); ++i)
    inputs[i].shape = root.example[i];
  return inputs;
}

/// Refuses at once what is wrong whatever the input is. It gives the count of layers, and keeps those of
/// chains.
std::size_t check_chain(Interpreter& interpreter, const Object& object,
                        std::map<const Object*, std::size_t>& counts, int depth = 0) {
  if (failure_of(object.spoiled)) interpreter.raise(object.spoiled);
  if (object.module->role != Module::Role::sequential || object.outer) return 1;
  if (counts.contains(&object)) return counts[&object];
  if (depth > 64) throw input_error("line {}: more than 64 levels are nested", object.module->line);
  std::size_t count = 0;
  for (const auto& [name, child] : object.module->children.entries()) {
    if (failure_of(child)) interpreter.raise(child);
    if (module_of(child)) count += check_chain(interpreter, *object_of(child), counts, depth + 1);
  }
  if (count > Interpreter::max_layers)
    throw input_error("a model has at most {} layers", Interpreter::max_layers);
  return counts[&object] = count;
}

Value run_in_given_order(Interpreter& interpreter, const Module& module, Value x, int depth = 0) {
  if (depth > 64) throw input_error("line {}: more than 64 levels are nested", module.line);
  for (const auto& [name, child] : std::vector(module.children.entries())) {
    if (failure_of(child)) interpreter.raise(child);
    const Module* layer = module_of(child);
    if (!layer) continue;
    if ((layer->role == Module::Role::sequential || layer->role == Module::Role::list) &&
        !object_of(child)->outer) {
      x = run_in_given_order(interpreter, *layer, std::move(x), depth + 1);
      continue;
    }
    const bool has_maps = x.is(Value::Kind::tensor) && x.tensor().traced.rank() > 2 &&
                          x.tensor().traced.field.spatial_rank() > 0;
    if (has_maps && layer->layer && layer->layer->type().ends_with("Linear"))
      x = interpreter.call_function("flatten", layers::by_position({x, 1}));
    x = interpreter.call(child, {{"", x}});
    if (layer->layer) x = layer->layer->passed_on(std::move(x));
  }
  return x;
}

Value run_script(Interpreter& interpreter, const Model& model, const Value& input) {
  interpreter.globals().members.set(model.script_input, input);
  Value output;
  for (const Node& statement : model.script) {
    const int calls = interpreter.outer_calls();
    const Value value = statement.is(Node::Kind::broken) ? Value() : interpreter.run(statement);
    if (interpreter.is_live(value) ||
        (interpreter.outer_calls() > calls && (failure_of(value) || value.is_sequence())))
      output = value;
  }
  return output;
}

void add_outputs(Interpreter& interpreter, layers::Builder& builder, const Value& value,
                 const std::string& name, std::vector<TracedOutput>& outputs) {
  if (name.size() > 200 || outputs.size() > 1000) throw input_error("the model gives too many outputs");
  if (const Failure* failure = failure_of(value); failure && !failure->number) interpreter.raise(value);
  if (value.is(Value::Kind::tensor)) outputs.push_back({name, builder.traced(interpreter.frozen(value))});
  const bool is_dict = object_of(value, Object::Kind::dict) != nullptr;
  if (!is_dict && !value.is_sequence()) return;
  int index = 0;
  for (const Value& each : interpreter.iterate(value)) {
    const std::string key = is_dict && each.is(Value::Kind::text) ? each.text : std::to_string(index);
    const Value item = is_dict ? object_of(value)->members.entries()[index].second.items()[1] : each;
    add_outputs(interpreter, builder, item, fmt::format("{}.{}", name, key), outputs);
    ++index;
  }
}

/// Tells the reader what was assumed, and where else to turn.
void explain(InputError& error, const Model& model, Dialect dialect, bool is_source) {
  std::string message = error.what();
  if (is_source && dynamic_cast<const Unsupported*>(&error)) {
    message += dialect == Dialect::torch
                   ? "\nFor code that the reader cannot follow, call convolt.plan(module) in Python."
                   : "\nFor code that the reader cannot follow, export the model to ONNX.";
  }
  for (const std::string& note : model.notes) message += "\n" + note;
  reword(error, message);
}

/// The text is followed afresh for each trace, since a `forward` may change its module.
class SourceDefinition : public Definition {
 public:
  SourceDefinition(std::span<const Token> tokens, std::optional<Dialect> dialect)
      : program_(tokens, dialect) {
    Interpreter interpreter(program_.dialect, program_.tokens);
    Model model;
    try {
      model = find_model(program_, interpreter);
      std::map<const Object*, std::size_t> counts;
      check_chain(interpreter, *model.root, counts);
      inputs_ = inputs_of(model, interpreter);
      state_ = interpreter.name_tree(*model.root);
    } catch (InputError& error) {
      explain(error, model, program_.dialect, !program_.makers.empty());
      throw;
    }
    const Module& root = *model.root->module;
    if (root.role == Module::Role::sequential && root.children.size() == 0)
      throw input_error(
          "there are no layers; paste a model's source, or a layer list such as: Conv2d(1, 32, 3) ReLU()");
    const auto is_channels_first = [](const Object* object) {
      return object->module->layer &&
             object->module->layer->arguments()["data_format"].word() == "channels_first";
    };
    if (program_.dialect == Dialect::keras && std::ranges::none_of(interpreter.modules(), is_channels_first))
      axis_order_ = nhwc;
    for (const layers::Slot& slot : state_.weights) weight_names_.insert(slot.name);
    weight_names_.insert(state_.aliases.begin(), state_.aliases.end());
  }

  std::vector<Network::Input> inputs() const override { return inputs_; }
  Layout axis_order() const override { return axis_order_; }

  /// A state dict has the weights of layers that are never called, and those of a shared layer under each
  /// name.
  bool has_own_weight(std::string_view name, const HostTensor& /*given*/) const override {
    return weight_names_.contains(name) || std::ranges::any_of(state_.aliases, [&](const std::string& alias) {
             return name.starts_with(alias + ".");
           });
  }

  std::vector<TracedOutput> trace(Tracer& tracer, const std::vector<Traced>& inputs) const override {
    Interpreter interpreter(program_.dialect, program_.tokens);
    const Model model = find_model(program_, interpreter);
    interpreter.name_tree(*model.root);
    layers::Builder builder(tracer);
    interpreter.go_live(builder);
    std::vector<TracedOutput> outputs;
    try {
      std::vector<Value> x;
      x.reserve(inputs.size());
      for (const Traced& input : inputs) x.push_back(interpreter.live_tensor(input));
      add_outputs(interpreter, builder, run(interpreter, model, std::move(x)), "output", outputs);
      if (outputs.empty()) throw input_error("the model gives no tensor; its forward may lack a return");
    } catch (InputError& error) {
      // No other input would mend this, so the planner must not try any.
      if (interpreter.is_exhausted() || tracer.rows() >= Interpreter::max_layers)
        throw Unsupported(error.what());
      explain(error, model, program_.dialect, !tracer.builds_graph());
      throw;
    }
    for (const std::string& note : model.notes) tracer.note(note);
    builder.count_idle(state_.weights);
    if (!state_.unknown.empty())
      tracer.note(
          fmt::format("The total leaves out {}, which convolt cannot read and the model does not use.",
                      fmt::join(state_.unknown, ", ")));
    return outputs;
  }

 private:
  Value run(Interpreter& interpreter, const Model& model, std::vector<Value> x) const {
    if (!model.script.empty()) return run_script(interpreter, model, x[0]);
    if (model.order_is_assumed) return run_in_given_order(interpreter, *model.root->module, x[0]);
    if (model.root->module->role == Module::Role::functional && !interpreter.own_forward(*model.root))
      x = {Value::of(std::move(x))};
    return interpreter.call(value_of(model.root), layers::by_position(x));
  }

  Program program_;
  std::vector<Network::Input> inputs_;
  Layout axis_order_ = nchw;
  Interpreter::StateDict state_;
  std::set<std::string, std::less<>> weight_names_;
};

}  // namespace
}  // namespace source

Network parse_layers(std::string_view text, std::optional<Dialect> dialect) {
  const std::vector<source::Token> tokens = source::tokenize(text);
  source::refuse_printouts(tokens);
  return Network(std::make_shared<source::SourceDefinition>(tokens, dialect));
}

Dialect parse_dialect(std::string_view name) {
  if (name != "torch" && name != "keras")
    throw input_error("unknown dialect '{}'; choose from torch, keras", name);
  return name == "torch" ? Dialect::torch : Dialect::keras;
}

Sizes parse_shape(std::string_view text) try {
  // "1x3x224x224" is how shapes are printed.
  std::string listed(text);
  if (text.find_first_not_of("0123456789x") == std::string_view::npos && !text.starts_with('x')) {
    std::ranges::replace(listed, 'x', ',');
  }
  source::Interpreter interpreter(Dialect::torch, 0);
  const source::Node node = source::parse_expression(listed);
  const layers::Value list = interpreter.frozen(interpreter.evaluate(node, interpreter.globals()));
  Sizes shape;
  for (const layers::Value& size : list.spread()) {
    if (source::failure_of(size)) interpreter.raise(size);
    shape.push_back(size.as_size());
    if (shape.back().known() && shape.back().number() < 0) throw input_error("a size is 0 or more");
  }
  if (shape.empty()) throw input_error("it is empty");
  return shape;
} catch (const InputError&) {
  throw input_error(
      "'{:.80}' is not a shape; write sizes or letters with commas between, batch included, as in "
      "1,3,224,224 or N,3,H,W",
      text);
}

ShapeRange parse_range(std::string_view text) try {
  // Each end is the text without the other number of each pair.
  std::string least(text);
  std::string most(text);
  constexpr std::string_view digits = "0123456789 ";
  for (auto dots = least.find(".."); dots != std::string::npos; dots = least.find("..", dots + 1))
    least.erase(dots, least.find_first_not_of(digits, dots + 2) - dots);
  for (auto dots = most.find(".."); dots != std::string::npos; dots = most.find("..")) {
    const std::size_t first = dots == 0 ? 0 : most.find_last_not_of(digits, dots - 1) + 1;
    most.erase(first, dots + 2 - first);
  }
  ShapeRange range{to_shape(parse_shape(least)), to_shape(parse_shape(most))};
  if (range.least.size() != range.most.size()) throw input_error("an end is missing");
  return range;
} catch (const InputError&) {
  throw input_error("'{:.80}' is not a range of shapes; write numbers, as in 1..32,3,200..900,200..900",
                    text);
}

Layer::Layer(std::string_view text, std::optional<Dialect> dialect) {
  const source::Node node = source::parse_expression(text);
  source::Interpreter interpreter(dialect ? *dialect : source::infer_dialect({&node, 1}, {}), 0);
  const layers::Value layer = interpreter.frozen(interpreter.evaluate(node, interpreter.globals()));
  if (source::failure_of(layer)) interpreter.raise(layer);
  if (!layer.is(layers::Value::Kind::layer))
    throw input_error("a layer such as ReLU() is needed, not '{:.60}'", text);
  bound_ = std::make_shared<const layers::BoundLayer>(layer.layer());
}

}  // namespace convolt
