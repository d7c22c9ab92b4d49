// The text's own functions and classes, and which of the others a name means.
#include <algorithm>

#include "host/import/source/interpreter.hpp"

namespace convolt::source {
namespace {

bool is_decorated(const Node& definition, std::string_view word) {
  return std::ranges::any_of(definition[2].parts,
                             [&](const Node& node) { return node.text() == word || node.callee() == word; });
}

}  // namespace

Value Interpreter::define_function(const Node& node, Object& scope) {
  Object& function = make(Object::Kind::function);
  function.node = &node;
  const bool is_method = scope.kind == Object::Kind::type;
  function.outer = is_method ? scope.outer : &scope;
  function.owner = is_method ? &scope : nullptr;
  for (const Node& parameter : node[1].parts) function.values.push_back(evaluate(parameter[0], scope));
  if (&scope == globals_ && !node[1].parts.empty() && node[1][0].text() == "self") {
    look_up("self", scope);
    if (loose_self_) loose_self_->outer->members.set(node.text(), value_of(&function));
  }
  return value_of(&function);
}

Value Interpreter::define_class(const Node& node, Object& scope) {
  Object& type = make(Object::Kind::type);
  type.node = &node;
  type.outer = &scope;
  for (Argument& base : arguments(node[1].parts, scope)) {
    if (base.key.empty()) type.values.push_back(std::move(base.value));
  }
  std::vector<Value> fields;
  for (const Value& base : type.values) {
    Object* parent = object_of(base, Object::Kind::type);
    if (const auto inherited = parent ? class_member(*parent, "_fields", {}) : std::nullopt)
      fields = iterate(*inherited);
  }
  for (const Node& field : node[0].parts) {
    if (field.is(Node::Kind::parameter) && std::ranges::count(fields, field.text(), &Value::text) == 0)
      fields.emplace_back(field.text());
  }
  type.members.set("_fields", sequence(std::move(fields)));
  Value unused;
  execute_unguarded(node[0], type, unused);
  return value_of(&type);
}

Value Interpreter::bound(const Value& callee, const Value& self) {
  Object& method = make(Object::Kind::method);
  method.values = {callee, self};
  return value_of(&method);
}

std::optional<Value> Interpreter::class_member(Object& type, const std::string& name, const Value& self,
                                               bool skip_own) {
  const Level level = deeper();
  if (const Value* member = skip_own ? nullptr : type.members.find(name)) {
    Object* function = object_of(*member, Object::Kind::function);
    if (!function || is_decorated(*function->node, "staticmethod")) return *member;
    if (is_decorated(*function->node, "classmethod")) return bound(*member, value_of(&type));
    if (self.is(Kind::none)) return *member;
    return is_decorated(*function->node, "property") ? call_defined(*function, {{"", self}})
                                                     : bound(*member, self);
  }
  for (const Value& base : type.values) {
    Object* parent = object_of(base, Object::Kind::type);
    if (std::optional<Value> member = parent ? class_member(*parent, name, self) : std::nullopt)
      return member;
  }
  return {};
}

std::string Interpreter::outside_base(const Object& type) const {
  for (const Object* each = &type; each;) {
    const Object* parent = nullptr;
    for (const Value& base : each->values) {
      if (base.is(Kind::name) && !is_among(base.word(), "object ABC")) return std::string(base.word());
      if (!parent) parent = object_of(base, Object::Kind::type);
    }
    each = parent;
  }
  return "";
}

Value Interpreter::call_defined(Object& function, Given given) {
  const Node& node = *function.node;
  Object& scope = make(Object::Kind::scope);
  scope.outer = function.outer;
  scope.owner = function.owner;
  const std::string name =
      function.owner && function.owner->node ? function.owner->node->text() + "." + node.text() : node.text();
  charge(node[1].parts.size() * (1 + given.size() / 8));

  const auto keywords = std::ranges::stable_partition(given, &std::string::empty, &Argument::key);
  Given by_keyword(keywords.begin(), keywords.end());
  auto next = given.begin();
  for (std::size_t i = 0; i < node[1].parts.size(); ++i) {
    const std::string& parameter = node[1][i].text();
    std::vector<Value> rest;
    const auto keyword = std::ranges::find(by_keyword, parameter, &Argument::key);
    if (parameter.starts_with("**")) {
      for (const Argument& argument : std::exchange(by_keyword, {}))
        rest.push_back(sequence({argument.key, argument.value}));
      scope.members.set(parameter.substr(2), make_dict(rest));
    } else if (parameter.starts_with('*')) {
      for (; next != keywords.begin(); ++next) rest.push_back(next->value);
      scope.members.set(parameter.substr(1), sequence(std::move(rest), Kind::tuple));
    } else if (next != keywords.begin()) {
      scope.members.set(parameter, named(next++->value, parameter));
    } else if (keyword != by_keyword.end()) {
      scope.members.set(parameter, named(keyword->value, parameter));
      by_keyword.erase(keyword);
    } else if (node[1][i][0].is(Node::Kind::nothing)) {
      throw input_error("{} needs '{}'", name, parameter);
    } else {
      scope.members.set(parameter, function.values[i]);
    }
  }
  if (next != keywords.begin()) throw input_error("{} is given too many arguments", name);
  if (!by_keyword.empty()) throw input_error("{} cannot take '{:.60}' here", name, by_keyword[0].key);

  const int line = line_;
  Value result;
  const bool returned = execute_unguarded(node[0], scope, result) == Flow::returned;
  line_ = line;
  return returned ? result : Value();
}

Value Interpreter::instantiate(Object& type, Given given) {
  const std::string base = outside_base(type);
  // A subclass of dict nearly always only lets its keys be read as attributes.
  if (base == "dict" && !class_member(type, "__init__", {})) return *call_on_sequences("dict", given);
  const bool has_forward = class_member(type, "forward", {}) || class_member(type, "call", {});
  const bool is_module = base != "Function" && (has_forward || is_module_class(base));
  Object& object = is_module ? make_module(Module::Role::custom, &type) : make(Object::Kind::instance);
  object.outer = &type;
  const Value self = value_of(&object);
  int unused = 0;
  const Level inside(is_module ? inside_modules_ : unused);
  try {
    if (const std::optional<Value> init = class_member(type, "__init__", self)) {
      if (failure_of(*init)) raise(*init);
      call(*init, std::move(given));
    } else if (is_module) {
      construct(object, base, std::move(given));
    } else {
      // A dataclass, or a named tuple.
      const std::optional<Value> fields = class_member(type, "_fields", {});
      std::size_t position = 0;
      for (const Value& field : fields ? iterate(*fields) : std::vector<Value>{}) {
        const Value* value = find_argument(given, position++, field.text);
        if (const std::optional<Value> kept = value ? *value : class_member(type, field.text, {}))
          object.members.set(field.text, *kept);
      }
      if (const std::optional<Value> finish = class_member(type, "__post_init__", self)) call(*finish, {});
    }
  } catch (const InputError& error) {
    object.spoiled = unknown(error);
    throw;
  }
  return self;
}

Value Interpreter::call(const Value& callee, Given given) {
  const Level level = deeper();
  if (callee.is(Kind::name)) return call_name(callee, std::move(given));
  Object* object = object_of(callee);
  if (!object) throw input_error("{} cannot be called", callee.describe());
  if (object->module) return call_module(*object, std::move(given));
  if (object->kind == Object::Kind::function) return call_defined(*object, std::move(given));
  if (object->kind == Object::Kind::type) return instantiate(*object, std::move(given));
  if (object->kind == Object::Kind::method) {
    if (object->values[0].is(Kind::text))
      return call_method(object->values[1], object->values[0].text, std::move(given));
    given.insert(given.begin(), {"", object->values[1]});
    return call(object->values[0], std::move(given));
  }
  if (object->kind != Object::Kind::partial) return call(attribute(callee, "__call__"), std::move(given));
  Given all = layers::by_position({object->values.begin() + 1, object->values.end()});
  charge(all.size() + object->members.size());
  for (const auto& [key, value] : object->members.entries()) {
    if (std::ranges::count(given, key, &Argument::key) == 0) given.push_back({key, value, line_});
  }
  all.insert(all.end(), given.begin(), given.end());
  return call(object->values[0], std::move(all));
}

Value Interpreter::call_name(const Value& name, Given given) {
  // Whatever tensor these are called on gives only its type.
  if (failure_of(name) && is_among(name.text, "new new_zeros new_ones"))
    return call_function(name.text == "new_ones" ? "ones" : "zeros", std::move(given));
  if (failure_of(name)) return unknown_result(name);
  const std::string& path = name.text;
  const std::string_view word = name.word();
  const std::string root = path.substr(0, path.find('.'));
  const bool dotted = root != path;

  // `model.add(layer)` may be pasted without the line that makes the model.
  const std::string owner = path.substr(0, path.rfind('.'));
  if (dotted && is_among(word, "add append add_module") && !given.empty() &&
      (module_of(given.back().value) || declared_input(given.back().value)) &&
      !globals_->members.find(owner) && owner == root) {
    globals_->members.set(owner, value_of(&make_module(Module::Role::sequential)));
    return call_method(*globals_->members.find(owner), std::string(word), std::move(given));
  }
  if (foreign_packages_.contains(root) || path.find("transforms.") != std::string::npos)
    return unknown({.callee = path});
  if (std::optional<Value> result = call_builtin(path, word, given)) return std::move(*result);
  if (std::optional<Value> result = dialect_ == Dialect::keras ? call_keras(path, word, given) : std::nullopt)
    return std::move(*result);
  if (is_module_class(word)) {
    Object& module = make_module(Module::Role::custom);
    try {
      construct(module, word, std::move(given));
    } catch (const InputError& error) {
      check_steps();
      module.spoiled = unknown(error);
    }
    return value_of(&module);
  }
  const bool is_torchs = dialect_ == Dialect::torch && (!dotted || is_among(root, "torch nn F f functional"));
  const std::string_view plain = word.ends_with('_') ? word.substr(0, word.size() - 1) : word;
  if (is_torchs && layers::find_function(plain)) return call_function(std::string(word), std::move(given));
  return unknown({.callee = path});
}

}  // namespace convolt::source
