// Tensors: calls of the catalogue, changes in place, and the record of steps.
#include <algorithm>

#include "host/import/source/interpreter.hpp"

namespace convolt::source {
namespace {

// Their results share memory with their input, or may.
constexpr std::string_view viewing =
    "view reshape view_as reshape_as flatten unflatten squeeze unsqueeze permute transpose t expand "
    "expand_as narrow select getitem "
    "split chunk unbind Flatten Unflatten Identity Dropout Dropout1d Dropout2d Dropout3d";

}  // namespace

Value Interpreter::live_tensor(const Traced& traced) {
  Value value(traced);
  adopt(value);
  return value;
}

Value Interpreter::stored_tensor(Sizes shape, bool trained) {
  Value value(layers::Tensor{{.shape = std::move(shape)}, fmt::format("#{}", facts_.size()), trained});
  adopt(value);
  return value;
}

/// Gives each new tensor of a result its id.
void Interpreter::adopt(const Value& result, const Value* viewed) {
  for (const Value& value : tensors_in(result)) {
    if (value.tensor().id >= 0) continue;
    charge(2);
    const int id = value.tensor().id = static_cast<int>(facts_.size());
    const int storage = viewed && viewed->is(Kind::tensor) ? facts_[viewed->tensor().id].storage : id;
    facts_.push_back(
        {.live = live_ != nullptr, .storage = storage, .version = viewed ? versions_[storage] : 0});
  }
}

void Interpreter::overwrite(const Value& target, const Value& result) {
  // A weight's values come from the state dict, however the text initialises it.
  if (!result.is(Kind::tensor) || (!live_ && !target.tensor().weight.empty())) return;
  const int storage = facts_[target.tensor().id].storage;
  if (target.tensor().id == result.tensor().id) return;
  target.tensor() = result.tensor();
  Fact& fact = facts_[target.tensor().id];
  fact.storage = storage;
  fact.version = ++versions_[storage];
}

Value Interpreter::frozen(const Value& value, int depth) {
  charge();
  if (depth > 8) cannot_follow("lists are nested too deeply");
  if (value.is_sequence() || value.is(Kind::slice)) {
    std::vector<Value> items = items_of(value);
    for (Value& each : items) each = frozen(each, depth + 1);
    return Value::of(std::move(items), value.kind);
  }
  if (Module* module = module_of(value); module && module->layer && !failure_of(object_of(value)->spoiled)) {
    module->is_part = true;
    const auto is_layer = [](const Argument& argument) { return argument.value.is(Kind::layer); };
    for (const Argument& inner : module->layer->arguments().given()) {
      if (is_layer(inner) && std::ranges::any_of(inner.value.layer().arguments().given(), is_layer))
        cannot_follow("layers are wrapped too deeply");
    }
    return *module->layer;
  }
  if (const Object* object = object_of(value); object && failure_of(object->spoiled) && object->module)
    raise(object->spoiled);
  if (!value.is(Kind::tensor)) return value;
  layers::Tensor& tensor = value.tensor();
  if (live_ && tensor.weight.starts_with('#')) tensor.weight = live_->name_for(scope_name_, "weight");
  const Fact& fact = facts_[tensor.id];
  Value copy(live_ && !fact.live && tensor.weight.empty() ? replay(value, revived_).tensor() : tensor);
  if (const auto version = versions_.find(fact.storage);
      live_ && version != versions_.end() && version->second != fact.version && tensor.weight.empty())
    copy.tensor().traced =
        live_->tracer().shape_only(tensor.traced.shape, "a tensor that was changed through a view");
  return copy;
}

/// Does a step's `work`, and records it if it is not live, nor part of another step.
Value Interpreter::recorded(const Value& callee, Given given, const std::function<Value(Given)>& work) {
  if (live_ || inside_steps_ > 0) return work(std::move(given));
  const bool keras = dialect_ == Dialect::keras;
  if (keras && !given.empty() && given[0].value.is(Kind::name) && !failure_of(given[0].value)) {
    // Layers may be pasted without their input.
    Value& input = undefined_inputs_[given[0].value.text];
    if (!input.is(Kind::tensor)) input = keras_input({});
    given[0].value = input;
  }
  Step step{callee, given, {}, line_};
  Value failure;
  for (Argument& argument : step.given) {
    const auto holds_unknown = [&](const Value& each) {
      return each.is(Kind::name) && failure_of(each) && &argument == step.given.data();
    };
    if (const auto spread = argument.value.spread(); keras && std::ranges::any_of(spread, holds_unknown))
      return *std::ranges::find_if(spread, holds_unknown);
    if (!object_of(argument.value)) argument.value = frozen(argument.value);
    for (const Value& tensor : tensors_in(argument.value)) {
      if (failure_of(facts_[tensor.tensor().id].failure)) failure = facts_[tensor.tensor().id].failure;
    }
  }
  Value result;
  const std::size_t first_new = facts_.size();
  try {
    const Level inside(inside_steps_);
    if (!failure_of(failure)) result = work(std::move(given));
  } catch (const InputError& error) {
    // It matters only if the model needs it, and then the trace meets it again.
    check_steps();
    failure = unknown(Unsupported(error.what()));
  }
  if (keras && failure_of(result)) failure = result;
  if (failure_of(failure)) {
    if (!keras) return failure;
    result = live_tensor({});
    facts_.back().failure = failure;
  }
  for (const Value& tensor : tensors_in(frozen(result))) {
    const int id = tensor.tensor().id;
    step.results.push_back(static_cast<std::size_t>(id) >= first_new ? id : -1);
    if (step.results.back() >= 0) facts_[id].step = static_cast<int>(steps_taken_.size());
  }
  steps_taken_.push_back(std::move(step));
  return result;
}

/// In the order in which they were taken.
std::vector<int> Interpreter::steps_behind(const Value& outputs, const std::map<int, Value>& known) {
  std::set<int> steps;
  for (std::vector<Value> open = tensors_in(outputs); !open.empty();) {
    charge();
    const int id = open.back().tensor().id;
    open.pop_back();
    if (known.contains(id) || facts_[id].step < 0 || !steps.insert(facts_[id].step).second) continue;
    for (const Argument& argument : steps_taken_[facts_[id].step].given)
      std::ranges::move(tensors_in(argument.value), std::back_inserter(open));
  }
  return {steps.begin(), steps.end()};
}

/// Takes again the steps that made `outputs`, with the `known` tensors in place of those of their ids.
Value Interpreter::replay(const Value& outputs, std::map<int, Value>& known) {
  const std::function<Value(const Value&)> replaced = [&](const Value& value) {
    if (value.is_sequence()) {
      std::vector<Value> items = value.items();
      for (Value& each : items) each = replaced(each);
      return sequence(std::move(items), value.kind);
    }
    if (!value.is(Kind::tensor) || !value.tensor().weight.empty()) return value;
    const auto found = known.find(value.tensor().id);
    if (found == known.end())
      throw input_error("line {}: this tensor does not come from the model's inputs", line_);
    return found->second;
  };
  const int line = line_;
  for (const int index : steps_behind(outputs, known)) {
    Step step = steps_taken_[index];
    line_ = step.line;
    for (Argument& argument : step.given) argument.value = replaced(argument.value);
    const Value result = step.callee.is(Kind::text) ? call_function(step.callee.text, step.given)
                                                    : call_module(*object_of(step.callee), step.given);
    if (result.is(Kind::name)) raise(result);
    const std::vector<Value> tensors = tensors_in(frozen(result));
    for (std::size_t i = 0; i < std::min(tensors.size(), step.results.size()); ++i)
      known.try_emplace(step.results[i], tensors[i]);
  }
  line_ = line;
  return replaced(outputs);
}

/// Models read drop rates and sizes from small constant tensors.
Value Interpreter::numbers_of(const std::string& function, const Given& given) {
  if (given.empty()) return {};
  const Value& first = given[0].value;
  if (function == "tensor" && std::ranges::all_of(first.spread(), &Value::is_number)) return first;
  if (function == "linspace" && given.size() == 3 &&
      std::ranges::none_of(given, layers::is_open, &Argument::value)) {
    const std::int64_t count = given[2].value.as_size().number();
    const double step = (given[1].value.as_real() - first.as_real()) /
                        static_cast<double>(std::max<std::int64_t>(count - 1, 1));
    std::vector<Value> numbers;
    for (int i = 0; i < count && count <= 1000; ++i) numbers.emplace_back(first.as_real() + step * i);
    return numbers.empty() ? Value() : sequence(std::move(numbers));
  }
  const Value numbers = first.is(Kind::tensor) ? facts_[first.tensor().id].numbers : Value();
  if (!numbers.is_sequence()) return {};
  if (function == "getitem" && given.size() == 2 &&
      (given[1].value.is(Kind::size) || given[1].value.is(Kind::slice)))
    return item(numbers, given[1].value);
  return is_among(function, "prod sum") ? *call_on_sequences(function, {{"", numbers}}) : Value();
}

Value Interpreter::call_function(std::string function, Given given) {
  const Value* in_place = find_argument(given, given.size(), "inplace");
  const bool changes_input = (function.ends_with('_') || (in_place && truth(*in_place))) && !given.empty() &&
                             given[0].value.is(Kind::tensor);
  Value input = given.empty() ? Value() : given[0].value;
  if (function.ends_with('_')) function.pop_back();
  std::erase_if(
      given, [](const Argument& argument) { return is_among(argument.key, "inplace device requires_grad"); });
  const layers::Callable* callable = layers::find_function(function);
  if (callable && !callable->entry->rule && !given.empty() && function != "clone") return input;

  // An unknown operand makes an unknown result, though an unknown number may scale a tensor.
  std::optional<Value> open;
  for (const Argument& argument : given) {
    for (const Value& each : argument.value.spread()) {
      const Failure* failure = failure_of(each);
      if (failure && argument.key != "dtype" && !open) open = each;
      if (failure && !failure->number &&
          (!failure->letter || callable == nullptr || callable->entry->inputs.empty() ||
           &argument == given.data()) &&
          argument.key != "dtype")
        return unknown_result(each);
    }
  }
  // An unknown index or shape may be a list, and so change the count of axes.
  const bool may_be_list =
      given.size() == 2 && (function == "getitem" || (is_among(function, "view reshape expand repeat") &&
                                                      !given[1].value.is_sequence()));
  for (const Value& each : may_be_list ? given[1].value.spread() : std::span<const Value>()) {
    if (each.is(Kind::name) && !(failure_of(each) && failure_of(each)->number)) return unknown_result(each);
  }
  const bool takes_numbers = callable && callable->entry->inputs.empty();
  if (input.is(Kind::name) && !takes_numbers && dialect_ == Dialect::torch) return unknown_result(input);

  Value result = recorded(function, std::move(given), [&](Given ready) {
    for (Argument& argument : ready) argument.value = frozen(argument.value);
    if (builder().tracer().rows() >= max_layers)
      throw input_error("a model has at most {} layers", max_layers);
    const layers::Place place{{builder().name_for(scope_name_, function), function, line_}};
    try {
      Value made = builder().call(function, place, ready);
      if (function == "clone" && made.is(Kind::tensor)) made.tensor().id = -1;
      adopt(made, is_among(function, viewing) ? &input : nullptr);
      if (made.is(Kind::tensor)) facts_[made.tensor().id].numbers = numbers_of(function, ready);
      if (is_among(function, "long int")) facts_[made.tensor().id].uncast = ready[0].value;
      return made;
    } catch (const InputError&) {
      if (open) raise(*open);
      throw;
    }
  });
  if (!changes_input || !result.is(Kind::tensor)) return result;
  overwrite(input, result);
  return input;
}

Value Interpreter::apply_layer(Object& object, Given given, const std::string& row) {
  Module& module = *object.module;
  if (!module.layer) cannot_follow("the layer of line {} is called before it is made", module.line);
  const std::string type = module.layer->type();
  Value input = given.empty() ? Value() : given[0].value;
  for (const Argument& argument : given) {
    for (const Value& each : argument.value.spread()) {
      if (each.is(Kind::name) && argument.key != "training") return unknown_result(each);
    }
  }
  if (live_ && !std::exchange(module.named, true))
    module.name =
        dialect_ == Dialect::keras ? std::to_string(keras_layers_++) : live_->name_for(scope_name_, type);
  if (builder().tracer().rows() >= max_layers) throw input_error("a model has at most {} layers", max_layers);

  layers::Place place{{row.empty() || dialect_ == Dialect::keras ? module.name : row, type, module.line},
                      module.name};
  if (place.label.name.empty()) place.label.name = type;
  if (!module.norm.empty()) {
    const std::vector<layers::Slot> slots = slots_of(module);
    const bool spectral = module.norm.ends_with("spectral_norm");
    Given parts;
    for (std::size_t i = slots.size() - std::min<std::size_t>(slots.size(), spectral ? 3 : 2);
         i < slots.size(); ++i) {
      parts.push_back({"", stored_tensor(slots[i].shape, slots[i].trained)});
      if (module.named)
        parts.back().value.tensor().weight = module.name + (module.name.empty() ? "" : ".") + slots[i].name;
    }
    if (spectral) parts.push_back({"dim", type.starts_with("ConvTranspose") ? 1 : 0});
    place.held.push_back(
        {"weight", frozen(call_function(spectral ? "_spectral_norm" : "_weight_norm", std::move(parts)))});
  }
  for (const auto& [name, value] : object.members.entries()) {
    if (value.is(Kind::tensor) || value.is(Kind::none)) place.held.push_back({name, frozen(value)});
  }
  if (type == "Embedding" && is_live(input) && is_live(facts_[input.tensor().id].uncast))
    given[0].value = facts_[input.tensor().id].uncast;
  for (Argument& argument : given) argument.value = frozen(argument.value);
  Value result;
  try {
    result = builder().apply(*module.layer, place, std::move(given));
  } catch (const InputError& error) {
    // An argument that could not be worked out has a better reason to give.
    for (const Argument& argument : module.layer->arguments().given()) {
      if (failure_of(argument.value) &&
          std::string_view(error.what()).find(argument.value.describe()) != std::string_view::npos)
        raise(argument.value);
    }
    throw;
  }
  adopt(result, is_among(type, viewing) ? &input : nullptr);
  const Value& in_place = module.layer->arguments()["inplace"];
  if (!in_place.is(Kind::flag) || in_place.size == 0 || type.starts_with("Dropout")) return result;
  overwrite(input, result);
  return input;
}

Value Interpreter::shape_of(const Value& tensor) {
  const Fact& fact = facts_[tensor.tensor().id];
  if (failure_of(fact.failure)) return derived(fact.failure);
  const Sizes& shape = tensor.tensor().traced.shape;
  std::vector<Value> sizes(shape.begin(), shape.end());
  // While a Keras model is being built, its batch is open.
  if (dialect_ == Dialect::keras && !live_ && inside_steps_ == 0 && !sizes.empty() &&
      tensor.tensor().weight.empty())
    sizes[0] = {};
  return sequence(std::move(sizes), Kind::tuple);
}

std::optional<Value> Interpreter::tensor_attribute(const Value& tensor, const std::string& name) {
  if (is_among(name, "shape _keras_shape")) return shape_of(tensor);
  if (name == "ndim") return tensor_method(tensor, "dim", {});
  if (name == "data") return tensor;
  if (name == "T") return call_function("t", {{"", tensor}});
  if (name == "mT") return call_function("transpose", layers::by_position({tensor, -1, -2}));
  if (is_among(name, "is_cuda requires_grad")) return false;
  if (is_among(name, "device dtype")) return Value("torch." + name, Kind::name);
  return bound(name, tensor);
}

Value Interpreter::tensor_method(const Value& tensor, const std::string& name, Given given) {
  if (is_among(name, "size get_shape"))
    return given.empty() ? shape_of(tensor) : item(shape_of(tensor), given[0].value);
  if (is_among(name, "dim ndimension numel nelement"))
    return *call_on_sequences(name.find("dim") == std::string::npos ? "prod" : "len",
                              {{"", shape_of(tensor)}});
  if (const Value& numbers = facts_[tensor.tensor().id].numbers;
      is_among(name, "item tolist") && !numbers.is(Kind::none))
    return numbers.is_sequence() ? sequence(numbers.items()) : numbers;
  if (is_among(name, "item tolist numpy"))
    return unknown({.message = layers::at_line(line_) + "this depends on a tensor's values",
                    .number = name == "item" && !live_});
  const auto is_whole_type = [](const Argument& argument) {
    return is_among(argument.value.word(), "long int int32 int64 bool uint8 LongTensor");
  };
  std::string function = is_among(name, "to type") && std::ranges::any_of(given, is_whole_type) ? "long"
                         : name == "new"                                                        ? "new_empty"
                                                                                                : name;
  if (name == "zero_" || name == "fill_") function = "full_like_";
  const bool in_place = function.ends_with('_');
  if (in_place && !live_ && !tensor.tensor().weight.empty()) return tensor;
  if (!layers::find_function(in_place ? function.substr(0, function.size() - 1) : function)) {
    if (!in_place || name.starts_with("resize"))
      cannot_follow("convolt does not know the method '{:.60}'", name);
    function = "setitem_";
    given.clear();
  }
  given.insert(given.begin() + (function == "where" && !given.empty() ? 1 : 0), {"", tensor, line_});
  return call_function(function, std::move(given));
}

}  // namespace convolt::source
