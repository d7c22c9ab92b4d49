// Keras's inputs, functional models and wrappers, and the tensor functions that go with them.
#include <algorithm>

#include "host/import/source/interpreter.hpp"

namespace convolt::source {
namespace {

// Those whose namesakes in PyTorch take the same arguments, once `axis` is read as `dim`.
constexpr std::string_view shared_functions =
    "relu relu6 sigmoid tanh silu gelu elu selu softplus exp log sqrt square abs pow maximum minimum add "
    "subtract multiply divide "
    "matmul reshape squeeze stack clip zeros ones zeros_like ones_like mean sum";

const std::map<std::string_view, const char*> renamed_functions{{"concat", "cat"},
                                                                {"expand_dims", "unsqueeze"},
                                                                {"reduce_mean", "mean"},
                                                                {"reduce_sum", "sum"},
                                                                {"reduce_max", "amax"},
                                                                {"reduce_min", "amin"},
                                                                {"max", "amax"},
                                                                {"min", "amin"},
                                                                {"clip_by_value", "clamp"},
                                                                {"swish", "silu"},
                                                                {"softmax", "softmax"},
                                                                {"normal", "randn"},
                                                                {"random_normal", "randn"},
                                                                {"uniform", "rand"},
                                                                {"transpose", "permute"},
                                                                {"permute_dimensions", "permute"},
                                                                {"range", "arange"},
                                                                {"dot", "matmul"}};

/// An open batch is 1, and any other open size is a letter.
Sizes keras_shape(std::span<const Value> axes, Sizes shape = {}) {
  for (const Value& axis : axes) {
    if (!axis.is(Value::Kind::none)) {
      shape.push_back(axis.as_size());
    } else {
      shape.push_back(shape.empty() ? 1 : letter(fmt::format("n{}", shape.size())));
    }
  }
  return shape;
}

}  // namespace

std::optional<Sizes> Interpreter::declared_shape(const layers::Arguments& args) const try {
  // A bare name is a tuple that is defined elsewhere, so not even its length is known.
  const auto gives = [&](std::string_view name) {
    return args.has(name) && (!args[name].is(Kind::name) || is_among(name, "input_dim input_length"));
  };
  for (const auto* name : {"batch_shape", "batch_input_shape"}) {
    if (gives(name)) return keras_shape(args.tuple(name));
  }
  for (const auto* name :
       {"shape", "input_shape", args.type() == "Embedding" ? "input_length" : "input_dim"}) {
    if (gives(name)) return keras_shape(args.tuple(name), keras_shape(args.tuple("batch_size")));
  }
  return args["layer"].is(Kind::layer) && args.type() == "Bidirectional"
             ? declared_shape(args["layer"].layer().arguments())
             : std::nullopt;
} catch (const InputError& error) {
  throw input_error("line {}: in the input's shape, {}", args.line(), error.what());
}

std::optional<Sizes> Interpreter::first_declared_shape(const Module& root) const {
  const Module* module = &root;
  for (std::size_t depth = 0; module && depth <= modules().size(); ++depth) {
    if (const Network::Input* input = declared_input(module->inputs)) return input->shape;
    if (module->layer) return declared_shape(module->layer->arguments());
    if (module->example.size() == 1) return module->example[0];
    const bool has_first = module->role == Module::Role::sequential && module->children.size() > 0;
    module = has_first ? module_of(module->children.entries()[0].second) : nullptr;
  }
  return {};
}

std::optional<Value> Interpreter::keras_port(Object& object, const std::string& name) {
  Module& module = *object.module;
  if (!is_among(name, "input inputs output outputs output_shape") || live_) return {};
  if (module.role == Module::Role::sequential && module.inputs.is(Kind::none))
    module.inputs = keras_input({"", first_declared_shape(module)});
  if (module.inputs.is(Kind::none) && module.outputs.is(Kind::none)) return {};
  if (name.starts_with("in")) return module.inputs;
  const Value output =
      module.role == Module::Role::sequential ? call_module(object, {{"", module.inputs}}) : module.outputs;
  return name == "output_shape" ? attribute(output, "shape") : output;
}

const Network::Input* Interpreter::declared_input(const Value& value) const {
  return value.is(Kind::tensor) && facts_[value.tensor().id].input ? &*facts_[value.tensor().id].input
                                                                   : nullptr;
}

Value Interpreter::keras_input(Network::Input input) {
  Value tensor = live_tensor({.shape = input.shape.value_or(Sizes{})});
  if (!input.shape)
    facts_.back().failure = unknown(
        {.message = layers::at_line(line_) + "the text needs this input's shape, and does not give it"});
  facts_.back().input = std::move(input);
  return tensor;
}

std::optional<Value> Interpreter::call_keras(const std::string& path, std::string_view word, Given& given) {
  if (is_among(word, "Input InputLayer")) {
    for (Argument& argument : given) argument.value = frozen(argument.value);
    const layers::BoundLayer layer({std::string(word), line_}, given, Dialect::keras);
    return keras_input({layer.arguments()["name"].is(Kind::text) ? layer.arguments()["name"].text : "",
                        declared_shape(layer.arguments())});
  }
  if (word == "image_data_format") return "channels_last";
  if (word == "epsilon") return 1e-7;
  if (given.empty()) return {};
  Value first = given[0].value;
  if (is_among(word, "add subtract multiply average maximum minimum concatenate dot") &&
      first.is_sequence()) {
    std::string type(word);
    type[0] = static_cast<char>(std::toupper(type[0]));
    return call(call_name({type, Kind::name}, {given.begin() + 1, given.end()}), {{"", first}});
  }
  if (word == "get" && path.find("activations") != std::string::npos)
    return call_name({"Activation", Kind::name}, given);
  if (is_among(word, "int_shape shape") && first.is(Kind::tensor)) return shape_of(first);
  if (is_among(word, "cast identity stop_gradient")) return first;
  // NumPy has functions of the same names.
  if (path.starts_with("np.") || path.starts_with("numpy.")) return {};
  const auto renamed = renamed_functions.find(word);
  if (renamed == renamed_functions.end() && !is_among(word, shared_functions)) return {};
  std::erase_if(given, [](const Argument& argument) { return argument.key == "name"; });
  for (Argument& argument : given) {
    if (is_among(argument.key, "perm pattern axes")) argument.key = "dim";
    if (argument.key == "limit") argument.key = "end";
  }
  if (is_among(word, "softmax expand_dims") && given.size() == 1) given.push_back({"dim", -1});
  return call_function(renamed == renamed_functions.end() ? std::string(word) : renamed->second,
                       std::move(given));
}

bool Interpreter::construct_keras(Object& object, std::string_view type, const Given& given) {
  Module& module = *object.module;
  const Value* first = find_argument(given, 0,
                                     type == "Model"    ? "inputs"
                                     : type == "Lambda" ? "function"
                                                        : "layer");
  if (type == "Model") {
    const Value* outputs = find_argument(given, 1, "outputs");
    // Keras 1 had these names.
    if (!first) first = find_argument(given, given.size(), "input");
    if (!outputs) outputs = find_argument(given, given.size(), "output");
    if (!first || !outputs) return true;
    module.role = Module::Role::functional;
    const auto tensors = [&](const Value& value) {
      const Value list = object_of(value, Object::Kind::dict) ? call_method(value, "values", {}) : value;
      for (const Value& each : list.spread()) {
        if (each.is(Kind::name)) raise(each);
        if (!each.is(Kind::tensor))
          throw input_error("a Model's inputs and outputs are tensors, not {}", each.describe());
      }
      return frozen(list.spread().size() == 1 ? list.spread()[0] : list);
    };
    module.outputs = tensors(*outputs);
    const auto undefined =
        first->is(Kind::name) ? undefined_inputs_.find(first->text) : undefined_inputs_.end();
    module.inputs = tensors(undefined == undefined_inputs_.end() ? *first : undefined->second);
    for (const int step : steps_behind(module.outputs, {})) {
      if (Module* part = module_of(steps_taken_[step].callee)) part->is_part = true;
    }
    return true;
  }
  const bool distributes_model =
      type == "TimeDistributed" && first && module_of(*first) && !module_of(*first)->layer;
  if (!first || (type != "Lambda" && !distributes_model)) return false;
  module.role = distributes_model ? Module::Role::distributed : Module::Role::wrapper;
  add_child(object, "", *first);
  Given keywords;
  for (const auto& [key, value, line] : given) {
    if (is_among(key, "input_shape batch_input_shape")) keywords.push_back({key, frozen(value)});
    if (key == "arguments") cannot_follow("a Lambda's arguments are not followed");
  }
  if (const auto shape =
          declared_shape(layers::BoundLayer({"Input", line_}, keywords, Dialect::keras).arguments()))
    module.example = {*shape};
  return true;
}

Object& Interpreter::functional_model(const Value& outputs) {
  std::map<int, Value> inputs;
  for (const int step : steps_behind(frozen(outputs), {})) {
    for (const Argument& argument : steps_taken_[step].given) {
      for (const Value& tensor : tensors_in(argument.value)) {
        if (declared_input(tensor)) inputs.emplace(tensor.tensor().id, tensor);
      }
    }
  }
  std::vector<Value> ordered;
  ordered.reserve(inputs.size());
  for (const auto& [id, tensor] : inputs) ordered.push_back(tensor);
  Object& model = make_module(Module::Role::functional);
  construct_keras(model, "Model", layers::by_position({sequence(std::move(ordered)), outputs}));
  return model;
}

Value Interpreter::run_keras(Object& object, Given given) {
  Module& module = *object.module;
  if (given.empty()) throw input_error("a layer needs an input");
  const Value x = given[0].value;
  if (x.is(Kind::name)) return unknown_result(x);
  if (module.role == Module::Role::functional) {
    const std::span<const Value> inputs = module.inputs.spread();
    if (x.spread().size() != inputs.size())
      throw input_error("the model of line {} takes {} inputs", module.line, inputs.size());
    std::map<int, Value> known;
    for (std::size_t i = 0; i < inputs.size(); ++i) known.emplace(inputs[i].tensor().id, x.spread()[i]);
    return replay(module.outputs, known);
  }
  const Value inner = module.children.size() > 0 ? module.children.entries()[0].second : Value();
  if (module.role == Module::Role::wrapper) return call(inner, {{"", x}});
  const Value frames = call(inner, {{"", call_function("flatten", layers::by_position({x, 0, 1}))}});
  const Value leading = item(attribute(x, "shape"), sequence({{}, 2, {}}, Kind::slice));
  return call_function("unflatten", layers::by_position({frames, 0, leading}));
}

}  // namespace convolt::source
