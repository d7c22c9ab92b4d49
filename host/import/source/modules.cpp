// Modules: how they are made, named and called.
#include <algorithm>

#include "host/import/source/interpreter.hpp"

namespace convolt::source {
namespace {

using Role = Module::Role;

// These give the module itself, with the same shapes.
constexpr std::string_view moving_methods =
    "to cuda cpu eval train half float double bfloat16 requires_grad_ share_memory type";

// These bear on no shape.
constexpr std::string_view idle_methods =
    "parameters named_parameters state_dict load_state_dict zero_grad register_forward_hook "
    "register_backward_hook "
    "flatten_parameters reset_parameters summary compile fit evaluate predict save load_weights add_loss";

constexpr std::string_view other_methods =
    "forward call add append extend insert add_module register_module register_buffer register_parameter "
    "add_weight build children "
    "named_children modules named_modules apply keys values items update save_hyperparameters";

std::string joined_name(const std::string& owner, const std::string& name) {
  return owner.empty() ? name : owner + "." + name;
}

}  // namespace

Object& Interpreter::make_module(Role role, Object* type) {
  Object& object = make(Object::Kind::instance);
  object.outer = type;
  object.module = {.role = role,
                   .name = fmt::format("#{}", modules_.size()),
                   .line = line_,
                   .is_part = inside_modules_ > 0};
  modules_.push_back(&object);
  return object;
}

void Interpreter::add_child(Object& parent, std::string name, const Value& child) {
  Module& module = *parent.module;
  charge();
  if (declared_input(child)) {
    if (module.children.size() > 0) throw input_error("Input must come first");
    module.inputs = child;
    return;
  }
  if (name.empty()) name = std::to_string(module.children.size());
  module.children.set(name, child);
  if (Module* part = module_of(child)) part->is_part = true;
  if (live_ && module.named && module_of(child) && dialect_ == Dialect::torch)
    name_tree(*object_of(child), joined_name(module.name, name));
}

bool Interpreter::is_module_class(std::string_view type) const {
  return is_among(type, "Module LightningModule Sequential ModuleList ModuleDict ParameterList") ||
         layers::find_layer(type, dialect_) ||
         (dialect_ == Dialect::keras && is_among(type, "Model Layer Lambda"));
}

bool Interpreter::construct(Object& object, std::string_view type, Given given) {
  Module& module = *object.module;
  if (dialect_ == Dialect::keras && construct_keras(object, type, given)) return true;
  if (layers::find_layer(type, dialect_)) {
    module.role = Role::layer;
    for (Argument& argument : given) {
      const Failure* failure = failure_of(argument.value);
      const bool needs_value =
          argument.key == "activation" ||
          (&argument == given.data() && is_among(type, "TimeDistributed Bidirectional Activation"));
      if (failure && (failure->mistake || needs_value)) raise(argument.value);
      argument.value = frozen(argument.value);
    }
    module.layer.emplace(layers::Callee{std::string(type), line_}, std::move(given), dialect_);
    return true;
  }
  if (!is_among(type, "Sequential ModuleList ModuleDict ParameterList")) return false;
  module.role = type == "Sequential" ? Role::sequential : type == "ModuleDict" ? Role::dict : Role::list;
  const std::function<void(const Value&)> add = [&](const Value& value) {
    const Level level = deeper();
    if (value.is_sequence() && value.items().size() == 2 && value.items()[0].is(Kind::text)) {
      const std::string& name = value.items()[0].text;
      if (module.children.find(name)) throw input_error("two layers are named '{}'", name);
      add_child(object, name, value.items()[1]);
    } else if (value.is_sequence() && value.items().size() == 2 && module.role == Role::dict &&
               failure_of(value.items()[0])) {
      raise(value.items()[0]);
    } else if (value.is_sequence() || object_of(value, Object::Kind::dict)) {
      for (const Value& each : iterate(value.is_sequence() ? value : call_method(value, "items", {})))
        add(each);
    } else {
      add_child(object, "", value);
    }
  };
  for (const auto& [key, value, line] : given) {
    if (is_among(key, "name trainable") || (value.is(Kind::none) && module.role != Role::sequential))
      continue;
    if (!key.empty() && !is_among(key, "layers modules"))
      throw input_error("{} has no argument '{}'", type, key);
    if (value.is(Kind::name) && module.role != Role::sequential) raise(value);
    add(value);
  }
  return true;
}

std::optional<Value> Interpreter::own_forward(Object& module) {
  const std::string name = dialect_ == Dialect::torch ? "forward" : "call";
  if (const Value* forward = module.members.find(name)) return *forward;
  std::optional<Value> forward =
      module.outer ? class_member(*module.outer, name, value_of(&module)) : std::nullopt;
  return forward || !module.outer ? forward : class_member(*module.outer, "__call__", value_of(&module));
}

Value Interpreter::call_module(Object& object, Given given, const std::string& row) {
  Module& module = *object.module;
  if (inside_modules_ == 0) {
    ++outer_calls_;
    const auto is_example = [&](const Argument& argument) {
      const Value& value = argument.value;
      return value.is(Kind::tensor) && !failure_of(facts_[value.tensor().id].failure) &&
             known(value.tensor().traced.shape);
    };
    if (!live_ && module.example.empty() && std::ranges::all_of(given, is_example)) {
      for (const Argument& argument : given) module.example.push_back(argument.value.tensor().traced.shape);
    }
    if (!live_ && dialect_ == Dialect::torch && module.role == Role::custom)
      return unknown(
          {.message = layers::at_line(line_) + "what a model gives is not followed outside a model"});
    module.is_part = module.is_part || (!given.empty() && !module_of(given[0].value) &&
                                        dialect_ == Dialect::keras && module.role == Role::layer);
  }
  const Level inside(inside_modules_);
  return recorded(value_of(&object), std::move(given),
                  [&](Given ready) { return run_module(object, std::move(ready), row); });
}

Value Interpreter::run_module(Object& object, Given given, const std::string& row) {
  const Level level = deeper();
  Module& module = *object.module;
  if (failure_of(object.spoiled)) raise(object.spoiled);
  const std::optional<Value> forward = own_forward(object);
  if (!forward) return inherited_forward(object, std::move(given), row);
  if (failure_of(*forward)) raise(*forward);
  if (dialect_ == Dialect::keras && !std::exchange(module.built, true) && !given.empty() &&
      given[0].value.is(Kind::tensor) && object.outer) {
    if (const auto build = class_member(*object.outer, "build", value_of(&object)))
      call(*build, {{"", shape_of(given[0].value)}});
  }
  struct Restore {
    std::string& name;
    std::string saved;
    ~Restore() { name = std::move(saved); }
  } const restore{scope_name_, std::exchange(scope_name_, module.named ? module.name : scope_name_)};
  return call(*forward, std::move(given));
}

Value Interpreter::inherited_forward(Object& object, Given given, const std::string& row) {
  Module& module = *object.module;
  if (module.role == Role::layer) return apply_layer(object, std::move(given), row);
  if (module.role == Role::functional || module.role == Role::wrapper || module.role == Role::distributed)
    return run_keras(object, std::move(given));
  if (module.role != Role::sequential) {
    const std::string base = object.outer ? outside_base(*object.outer) : "";
    cannot_follow("the module of line {} has no forward in the text{}", module.line,
                  base.empty() || is_module_class(base) ? "" : ", and convolt does not know " + base);
  }
  if (given.empty()) throw input_error("a Sequential needs an input");
  Value x = given[0].value;
  const Module* previous = nullptr;
  // By index, as a `forward` may add to it.
  for (std::size_t i = 0; i < module.children.size(); ++i) {
    const auto [name, child] = module.children.entries()[i];
    if (failure_of(child)) raise(child);
    if (!module_of(child))
      throw input_error("line {}: a layer such as ReLU() is needed here, not {}", module.line,
                        child.describe());
    if (previous && previous->layer) x = previous->layer->passed_on(std::move(x));
    x = call_module(*object_of(child), {{"", std::move(x)}},
                    module.named ? joined_name(module.name, name) : "");
    previous = module_of(child);
  }
  return previous && previous->layer && module.named && module.name.empty()
             ? previous->layer->passed_on(std::move(x))
             : x;
}

std::vector<layers::Slot> Interpreter::slots_of(const Module& module) const {
  std::vector<layers::Slot> slots;
  try {
    if (module.layer) slots = module.layer->slots();
  } catch (const InputError&) {
    // The layer reports its arguments if it is called.
    return {};
  }
  if (module.norm.empty() || slots.empty() || slots[0].name != "weight" || slots[0].shape.size() < 2)
    return slots;

  // The weight is made of others, which stand last, in the order of the function that makes it.
  const Sizes shape = slots[0].shape;
  slots.erase(slots.begin());
  const bool newer = module.norm.starts_with("parametrizations");
  const auto name = [&](const char* old, const char* recent) {
    return newer ? std::string("parametrizations.weight.") + recent : old;
  };
  if (module.norm.ends_with("weight_norm")) {
    Sizes lengths(shape.size(), 1);
    lengths[0] = shape[0];
    slots.insert(slots.end(),
                 {{name("weight_v", "original1"), shape}, {name("weight_g", "original0"), lengths}});
  } else {
    const Size& rows = shape[module.layer->type().starts_with("ConvTranspose") ? 1 : 0];
    slots.insert(slots.end(), {{name("weight_orig", "original"), shape},
                               {name("weight_u", "0._u"), {rows}, false},
                               {name("weight_v", "0._v"), {product(shape) / rows}, false}});
  }
  return slots;
}

std::optional<Value> Interpreter::module_attribute(Object& object, const std::string& name) {
  Module& module = *object.module;
  if (name == "training") return false;
  if (name == "layers" && dialect_ == Dialect::keras) return sequence(iterate(value_of(&object)));
  if (name == "_modules") {
    return make_dict(iterate(*module_method(object, "named_children", {})));
  }
  if (std::optional<Value> port = dialect_ == Dialect::keras ? keras_port(object, name) : std::nullopt)
    return port;
  if (module.layer) {
    const layers::Arguments& args = module.layer->arguments();
    if (name.starts_with("weight") || name.starts_with("bias") || name.starts_with("running_")) {
      for (const layers::Slot& slot : slots_of(module)) {
        if (slot.name != name) continue;
        Value weight = stored_tensor(slot.shape, slot.trained);
        if (module.named) weight.tensor().weight = joined_name(module.name, name);
        object.members.set(name, weight);
        return weight;
      }
      if (name == "bias" && !args.first().is(Kind::none)) return Value();
      return {};
    }
    const bool is_per_axis = module.layer->type().starts_with("Conv") &&
                             is_among(name, "kernel_size stride padding dilation output_padding");
    if (is_per_axis && args[name].is(Kind::size))
      return sequence(std::vector(std::max(module.layer->rank(), 1), args[name]), Kind::tuple);
    if (args.signature().find(name) && !args[name].is(Kind::layer)) return args[name];
  }
  if (is_among(name, moving_methods) || is_among(name, idle_methods) || is_among(name, other_methods))
    return bound(name, value_of(&object));
  return {};
}

void Interpreter::set_layer_attribute(Object& object, const std::string& name, const Value& value) {
  Module& module = *object.module;
  if (!module.layer->arguments().signature().find(name) || is_among(name, "bias name trainable")) return;
  const std::vector<layers::Slot> before = slots_of(module);
  module.layer = module.layer->with(name, frozen(value));
  if (dialect_ == Dialect::torch && !failure_of(value) &&
      std::ranges::equal(before, slots_of(module), {}, &layers::Slot::shape, &layers::Slot::shape))
    return;
  spoil_contents(
      value_of(&object),
      unknown(input_error("'{}' cannot be set on a layer that is made; give it to the layer's constructor",
                          name)));
}

std::optional<Value> Interpreter::module_method(Object& object, const std::string& name, const Given& given) {
  Module& module = *object.module;
  Value self = value_of(&object);
  const Value* first = find_argument(given, 0, "name");
  if (is_among(name, moving_methods)) return self;
  if (is_among(name, "forward call")) return call_module(object, given);
  if (name == "super forward" || name == "super call") return inherited_forward(object, given);
  if (name.starts_with("super "))
    return is_among(name.substr(6), "add_module append add") ? module_method(object, name.substr(6), given)
                                                             : self;
  if (is_among(name, idle_methods))
    return unknown({.message = fmt::format("line {}: what {}() gives is not followed", line_, name)});
  if (name == "save_hyperparameters") return Value();
  if (is_among(name, "children named_children modules named_modules keys values items")) {
    std::vector<Members::Entry> found =
        name.ends_with("modules") ? std::vector<Members::Entry>{{"", self}} : module.children.entries();
    std::set<const Object*> seen{&object};
    for (std::size_t i = 0; name.ends_with("modules") && i < found.size(); ++i) {
      std::vector<Members::Entry> inner;
      for (const auto& [key, child] : module_of(found[i].second)->children.entries()) {
        if (module_of(child) && seen.insert(object_of(child)).second)
          inner.emplace_back(text(joined_name(found[i].first, key)).text, child);
      }
      charge(inner.size() + found.size() / 64);
      found.insert(found.begin() + static_cast<std::ptrdiff_t>(i) + 1, inner.begin(), inner.end());
    }
    std::vector<Value> items;
    items.reserve(found.size());
    for (const auto& [key, child] : found)
      items.push_back(name == "keys"                                 ? key
                      : name.starts_with("named") || name == "items" ? sequence({key, child}, Kind::tuple)
                                                                     : child);
    return sequence(std::move(items));
  }
  if (name == "add_weight") {
    const Value* shape =
        find_argument(given, first && first->is(Kind::text) && given[0].key.empty() ? 1 : 0, "shape");
    Sizes sizes;
    for (const Value& size : shape ? iterate(*shape) : std::vector<Value>{}) sizes.push_back(size.as_size());
    return stored_tensor(std::move(sizes), true);
  }
  if (given.empty()) return {};
  const Value& last = given.back().value;
  if (name == "build") {
    if (last.is_sequence())
      module.example = {*declared_shape(
          layers::BoundLayer({"Input"}, {{"batch_shape", frozen(last)}}, Dialect::keras).arguments())};
  } else if (name == "apply") {
    // Most such functions only initialise weights, which come from the state dict.
    const Object* method = object_of(last, Object::Kind::method);
    const Object* function = object_of(method ? method->values[0] : last, Object::Kind::function);
    const auto sets = [](const Node& node) {
      return node.is(Node::Kind::assign) && node[1].is(Node::Kind::attribute) &&
             node[1][0].is(Node::Kind::name);
    };
    if (function && any_in(*function->node, [&](const Node& node) { return charge(), sets(node); })) {
      for (const Value& each : iterate(*module_method(object, "modules", {}))) call(last, {{"", each}});
    }
  } else if (is_among(name, "add append")) {
    add_child(object, "", last);
  } else if (name == "extend") {
    for (const Value& each : iterate(last)) add_child(object, "", each);
  } else if (name == "update") {
    construct(object, "ModuleDict", given);
  } else if (name == "insert") {
    const Value children = sequence(iterate(self));
    list_method(children, name, given);
    module.children = {};
    for (const Value& each : children.items()) add_child(object, "", each);
  } else if (const Value* value = find_argument(given, 1,
                                                name == "register_buffer"      ? "tensor"
                                                : name == "register_parameter" ? "param"
                                                                               : "module");
             first && value) {
    if (first->is(Kind::name)) raise(*first);
    const Value* persistent = find_argument(given, 2, "persistent");
    const bool is_saved =
        name == "register_buffer" && value->is(Kind::tensor) && (!persistent || truth(*persistent));
    if (name.ends_with("module")) {
      add_child(object, first->text, *value);
    } else {
      object.members.set(first->text, is_saved ? stored_tensor(value->tensor().traced.shape, false) : *value);
    }
  } else {
    return {};
  }
  return self;
}

Interpreter::StateDict Interpreter::name_tree(Object& root, const std::string& name) {
  StateDict state;
  if (dialect_ == Dialect::torch) name_tree(root, name, state);
  return state;
}

void Interpreter::name_tree(Object& object, const std::string& name, StateDict& state) {
  const Level level = deeper();
  Module& module = *object.module;
  if (name.size() > longest_text)
    throw input_error("line {}: a name has over {} characters", module.line, longest_text);
  if (std::exchange(module.named, true)) return state.aliases.push_back(name);
  module.name = name;
  const auto name_weight = [&](const std::string& key, const Value& value) {
    if (!value.is(Kind::tensor) || value.tensor().weight.empty()) return;
    layers::Tensor& tensor = value.tensor();
    if (!tensor.weight.starts_with('#')) return state.aliases.push_back(joined_name(name, key));
    tensor.weight = joined_name(name, key);
    state.weights.push_back({tensor.weight, tensor.traced.shape, tensor.trained});
  };
  for (const auto& [key, value] : object.members.entries()) name_weight(key, value);
  for (layers::Slot& slot : slots_of(module)) {
    if (!object.members.find(slot.name))
      state.weights.push_back({joined_name(name, slot.name), std::move(slot.shape), slot.trained});
  }
  for (const auto& [key, child] : module.children.entries()) {
    name_weight(key, child);
    const Failure* failure = failure_of(module_of(child) ? object_of(child)->spoiled : child);
    if (failure && (module_of(child) || failure->callee.find("nn.") != std::string::npos))
      state.unknown.push_back(joined_name(name, key));
    if (module_of(child)) name_tree(*object_of(child), joined_name(name, key), state);
  }
}

}  // namespace convolt::source
