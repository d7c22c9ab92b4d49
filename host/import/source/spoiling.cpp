// Marks as unknown whatever a statement that could not be followed might have changed.
#include "host/import/source/interpreter.hpp"

namespace convolt::source {
namespace {

constexpr std::string_view changing_methods =
    "add add_module register_module append extend insert pop remove clear update reverse sort setdefault";
constexpr int deepest_spoiling = 4;

}  // namespace

/// The value of a variable, or of an attribute or item of one, found without running anything.
std::optional<Value> Interpreter::peek_at(const Node& node, Object& scope) {
  if (node.is(Node::Kind::name)) {
    const Value* value = find_variable(node.text(), scope);
    return value ? std::optional(*value) : std::nullopt;
  }
  if (!node.is(Node::Kind::attribute) && !node.is(Node::Kind::index)) return {};
  std::optional<Value> base = peek_at(node[0], scope);
  if (!base || node.is(Node::Kind::index) || base->is(Kind::tensor)) return base;
  for (Object* object = object_of(*base); object;
       object = object->kind == Object::Kind::instance ? object->outer : nullptr) {
    const Value* value = object->members.find(node.text());
    if (!value && object->module) value = object->module->children.find(node.text());
    if (value)
      return object->kind == Object::Kind::type && object_of(*value, Object::Kind::function)
                 ? bound(*value, *base)
                 : *value;
  }
  return {};
}

void Interpreter::spoil_contents(const Value& value, const Value& failure) {
  if (value.is(Kind::list)) spoiled_lists_.try_emplace(value.held.get(), failure);
  if (Object* object = object_of(value); object && !failure_of(object->spoiled)) object->spoiled = failure;
  if (value.is(Kind::tensor) && value.tensor().weight.empty()) {
    const int line = line_;
    overwrite(value, call_function("setitem", {{"", value}}));
    line_ = line;
  }
}

void Interpreter::spoil_target(const Node& target, Object& scope, const Value& failure) {
  if (target.is(Node::Kind::name)) return set_variable(target.text(), derived(failure), scope);
  if (!target.is(Node::Kind::attribute) && !target.is(Node::Kind::index)) {
    for (const Node& part : target.parts) spoil_target(part, scope, failure);
    return;
  }
  if (target[0].text() == "self") look_up("self", scope);
  const std::optional<Value> base = peek_at(target[0], scope);
  if (!base || is_among(target.text(), "data requires_grad trainable")) return;
  Object* object = object_of(*base);
  if (!object || target.is(Node::Kind::index) || target[0].is(Node::Kind::index))
    return spoil_contents(*base, failure);
  set_attribute(*base, target.text(), derived(failure));
}

void Interpreter::spoil(const Node& statement, Object& scope, const Value& failure, int depth) {
  charge();
  switch (statement.kind) {
    case Node::Kind::function:
    case Node::Kind::type:
      if (!statement.text().empty()) set_variable(statement.text(), failure, scope);
      return;
    case Node::Kind::comprehension:
      return spoil(statement[0], scope, failure, depth);
    case Node::Kind::assign:
      spoil(statement[0], scope, failure, depth);
      for (const Node& target : std::span(statement.parts).subspan(1)) spoil_target(target, scope, failure);
      return;
    case Node::Kind::augment:
      if (const auto old = peek_at(statement[0], scope); old && !old->is(Kind::tensor))
        spoil_contents(*old, failure);
      [[fallthrough]];
    case Node::Kind::loop:
      spoil_target(statement[0], scope, failure);
      break;
    default:
      break;
  }
  const std::string_view method = statement.callee();
  if (!method.empty()) {
    const bool is_method = statement[0].is(Node::Kind::attribute);
    const bool sets = method == "setattr" && statement.parts.size() > 1;
    const std::optional<Value> changed = sets        ? peek_at(statement[1], scope)
                                         : is_method ? peek_at(statement[0][0], scope)
                                                     : std::nullopt;
    if (changed &&
        (changed->is(Kind::tensor) ? method.ends_with('_') : sets || is_among(method, changing_methods)))
      spoil_contents(*changed, failure);

    // A function of the text's own may change what it is given.
    const std::optional<Value> callee =
        depth < deepest_spoiling ? peek_at(statement[0], scope) : std::nullopt;
    const Object* bound_method = callee ? object_of(*callee, Object::Kind::method) : nullptr;
    if (const Object* function =
            callee ? object_of(bound_method ? bound_method->values[0] : *callee, Object::Kind::function)
                   : nullptr) {
      Object& inner = make(Object::Kind::scope);
      inner.outer = function->outer;
      const std::vector<Node>& parameters = (*function->node)[1].parts;
      for (std::size_t i = 0; i < parameters.size(); ++i) {
        const std::size_t place = bound_method ? i : i + 1;
        const std::optional<Value> value = place == 0                       ? bound_method->values[1]
                                           : place < statement.parts.size() ? peek_at(statement[place], scope)
                                                                            : std::nullopt;
        inner.members.set(parameters[i].text(), value.value_or(Value()));
      }
      spoil((*function->node)[0], inner, failure, depth + 1);
    }
  }
  for (const Node& part : statement.parts) spoil(part, scope, failure, depth);
}

}  // namespace convolt::source
