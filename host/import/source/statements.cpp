// Statements, and assignment.
#include <algorithm>

#include "host/import/source/interpreter.hpp"

namespace convolt::source {
namespace {

/// Outside `forward`, a loop that takes this many steps and meets no module is making data, and is given up.
constexpr std::size_t idle_steps = 5000;

constexpr std::string_view known_packages =
    "torch torchvision timm keras tensorflow tf_keras numpy math collections functools itertools operator "
    "copy "
    "argparse dataclasses types typing tqdm";

/// Whether it may leave its function, or a loop around it.
bool may_jump(const Node& node, bool in_loop = false) {
  if (node.is(Node::Kind::jump)) return !in_loop || node.text() == "return";
  if (node.is(Node::Kind::function)) return false;
  const bool loops = in_loop || node.is(Node::Kind::loop) || node.is(Node::Kind::repeat);
  return std::ranges::any_of(node.parts, [&](const Node& part) { return may_jump(part, loops); });
}

}  // namespace

Value Interpreter::run(const Node& statement) {
  Value result;
  execute(statement, *globals_, result);
  return result;
}

Interpreter::Flow Interpreter::execute(const Node& statement, Object& scope, Value& result) {
  try {
    const Level level = deeper();
    line_ = statement.line;
    return execute_unguarded(statement, scope, result);
  } catch (InputError& error) {
    const Value failure = unknown(error);
    reword(error, failure_of(failure)->message);
    check_steps();
    spoil(statement, scope, failure);
    if (failure_of(failure)->mistake || may_jump(statement)) throw;
    result = failure;
    return Flow::onward;
  }
}

Interpreter::Flow Interpreter::execute_unguarded(const Node& statement, Object& scope, Value& result) {
  switch (statement.kind) {
    case Node::Kind::block:
      for (const Node& inner : statement.parts) {
        if (const Flow flow = execute(inner, scope, result); flow != Flow::onward) return flow;
      }
      break;
    case Node::Kind::choice:
      return execute_unguarded(statement[truth(evaluate(statement[0], scope)) ? 1 : 2], scope, result);
    case Node::Kind::loop:
    case Node::Kind::repeat:
      return loop(statement, scope, result);
    case Node::Kind::jump:
      result = evaluate(statement[0], scope);
      return statement.text() == "return"  ? Flow::returned
             : statement.text() == "break" ? Flow::out_of_loop
                                           : Flow::next_round;
    case Node::Kind::assign:
      if (statement.text() == "del") cannot_follow("'del' is not followed");
      result = evaluate(statement[0], scope);
      for (const Node& target : std::span(statement.parts).subspan(1)) assign(target, result, scope);
      break;
    case Node::Kind::augment:
      augment(statement, scope);
      break;
    case Node::Kind::raise:
      if (statement[0].is(Node::Kind::nothing)) throw input_error("the model raises an error here");
      if (!truth(evaluate(statement[0], scope))) throw input_error("the model's assertion fails");
      break;
    case Node::Kind::function:
      if (!statement.text().empty()) set_variable(statement.text(), define_function(statement, scope), scope);
      break;
    case Node::Kind::type:
      set_variable(statement.text(), define_class(statement, scope), scope);
      break;
    case Node::Kind::import:
      if (const std::string package = statement.text().substr(0, statement.text().find('.'));
          !is_among(package, known_packages))
        foreign_packages_.insert(package);
      set_variable(statement[0].text(), {statement.text(), Kind::name}, scope);
      break;
    case Node::Kind::outer:
      charge(statement.parts.size());
      for (const Node& name : statement.parts) scope.members.set("outer " + name.text(), statement.text());
      break;
    case Node::Kind::parameter:
      break;
    case Node::Kind::broken:
      // In a class, the other methods still stand.
      if (scope.kind == Object::Kind::type) throw Unsupported(statement.text());
      throw InputError(statement.text());
    default:
      result = evaluate(statement, scope);
  }
  return Flow::onward;
}

Interpreter::Flow Interpreter::loop(const Node& statement, Object& scope, Value& result) {
  const auto trains = [&](const Node& node) {
    charge();
    return is_among(node.callee(), "backward zero_grad fit train_on_batch apply_gradients");
  };
  if (!live_ && any_in(statement, trains)) cannot_follow("a training loop is not followed");
  const bool counted = statement.is(Node::Kind::loop);
  const std::vector<Value> items = counted ? iterate(evaluate(statement[1], scope)) : std::vector<Value>{};
  std::size_t last_progress = steps_;
  for (std::size_t round = 0; counted ? round < items.size() : truth(evaluate(statement[0], scope));
       ++round) {
    const std::size_t modules = modules_.size();
    if (counted) assign(statement[0], items[round], scope);
    const Flow flow = execute_unguarded(statement[2], scope, result);
    if (flow == Flow::returned) return flow;
    if (flow == Flow::out_of_loop) return Flow::onward;
    if (live_ || modules_.size() > modules ||
        (counted && std::ranges::any_of(items[round].spread(), module_of)))
      last_progress = steps_;
    line_ = statement.line;
    if (steps_ - last_progress > idle_steps) cannot_follow("this loop is too long to follow");
  }
  return execute_unguarded(statement[3], scope, result);
}

void Interpreter::augment(const Node& statement, Object& scope) {
  const Value old = evaluate(statement[0], scope);
  const Value operand = evaluate(statement[1], scope);
  const bool extends = statement.text() == "+" && (old.is(Kind::list) || module_of(old));
  if (extends) {
    call_method(old, "extend", {{"", operand}});
    return;
  }
  const Value result = binary(statement.text(), old, operand);
  if (old.is(Kind::tensor) && result.is(Kind::tensor) && !declared_input(old) && dialect_ == Dialect::torch) {
    overwrite(old, result);
    if (!statement[0].is(Node::Kind::index)) return;
  }
  assign(statement[0], result, scope);
}

void Interpreter::assign(const Node& target, const Value& value, Object& scope) {
  charge();
  if (target.is(Node::Kind::name)) return set_variable(target.text(), value, scope);
  if (target.is(Node::Kind::attribute))
    return set_attribute(evaluate(target[0], scope), target.text(), value);
  if (target.is(Node::Kind::index)) {
    const Value object = evaluate(target[0], scope);
    return set_item(object, evaluate(target[1], scope), value);
  }
  if (!target.is(Node::Kind::tuple) && !target.is(Node::Kind::list))
    throw input_error("this cannot be assigned to");
  if (value.is(Kind::name)) {
    for (const Node& part : target.parts)
      assign(part.is(Node::Kind::star) ? part[0] : part, derived(value), scope);
    return;
  }
  const std::vector<Value> items = iterate(value);
  const bool starred = std::ranges::count(target.parts, Node::Kind::star, &Node::kind) == 1;
  if (starred ? items.size() + 1 < target.parts.size() : items.size() != target.parts.size())
    throw input_error("{} values are unpacked into {} names", items.size(), target.parts.size());
  auto next = items.begin();
  for (const Node& part : target.parts) {
    if (starred && part.is(Node::Kind::star)) {
      const auto first = std::exchange(next, next + std::ssize(items) + 1 - std::ssize(target.parts));
      assign(part[0], sequence({first, next}), scope);
    } else {
      assign(part, *next++, scope);
    }
  }
}

void Interpreter::set_variable(const std::string& name, Value value, Object& scope) {
  Object* home = &scope;
  if (const Value* declared = scope.members.find("outer " + name)) {
    home = declared->text == "global" ? globals_ : scope.outer;
    while (home && home->outer && !home->members.find(name)) home = home->outer;
  }
  if (live_ && home == globals_ && module_of(value)) name_tree(*object_of(value), name);
  (home ? home : globals_)->members.set(name, named(std::move(value), name));
}

void Interpreter::set_attribute(const Value& object, const std::string& name, const Value& value) {
  Object* target = object_of(object);
  if (Module* part = module_of(value); part && (!target || target->module)) part->is_part = true;
  if (object.is(Kind::tensor) && name == "data" && value.is(Kind::tensor)) {
    if (object.tensor().weight.empty()) return overwrite(object, value);
    object.tensor().traced.shape = value.tensor().traced.shape;
  }
  if (!target) return;
  if (target->kind == Object::Kind::dict) return set_item(object, name, value);
  if (target->module && target->module->layer) set_layer_attribute(*target, name, value);
  if (!target->module) return target->members.set(name, named(value, name));

  // What convolt does not know may be a layer, unless it is plainly for training.
  const Failure* failure = failure_of(value);
  const auto mentions = [&](const char* word) { return failure->callee.find(word) != std::string::npos; };
  const bool may_be_layer =
      failure && (failure->mistake || !failure->callee.empty()) &&
      !std::ranges::any_of(std::array{"Loss", "loss", "optim", "metric", "device"}, mentions);
  if (module_of(value) || may_be_layer || target->module->children.find(name)) {
    charge(target->members.find(name) ? target->members.size() : 0);
    target->members.erase(name);
    add_child(*target, name, named(value, name));
  } else {
    target->members.set(name, named(value, name));
  }
}

void Interpreter::set_item(const Value& object, const Value& index, const Value& value) {
  if (object.is(Kind::name)) return;
  if (object.is(Kind::tensor)) return overwrite(object, call_function("setitem", {{"", object}}));
  if (Object* dict = object_of(object, Object::Kind::dict))
    return dict->members.set(key_of(index), sequence({index, value}, Kind::tuple));
  Module* module = module_of(object);
  if (module && index.is(Kind::text)) return add_child(*object_of(object), index.text, value);
  if (!index.is(Kind::size) || (!module && !object.is(Kind::list)))
    cannot_follow("this assignment is not followed");
  const std::int64_t length = module ? std::ssize(module->children.entries()) : std::ssize(items_of(object));
  const std::int64_t place = index.size.number() + (index.size.number() < 0 ? length : 0);
  if (place < 0 || place >= length)
    throw input_error("there is no item {} among {}", index.size.number(), length);
  if (module) return add_child(*object_of(object), module->children.entries()[place].first, value);
  object.items()[place] = value;
}

}  // namespace convolt::source
