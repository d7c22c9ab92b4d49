// Expressions: names, attributes, items, and what can be iterated.
#include <algorithm>
#include <numbers>

#include "host/import/source/interpreter.hpp"

namespace convolt::source {
namespace {

/// The positions that a slice takes from a sequence of this length.
std::vector<std::size_t> positions_of(const std::vector<Value>& slice, std::int64_t length) {
  const std::int64_t step =
      slice[2].is(Value::Kind::none) ? 1 : std::clamp(slice[2].as_size().number(), -length - 1, length + 1);
  if (step == 0) throw input_error("a slice's step cannot be 0");
  const std::int64_t first = step > 0 ? 0 : -1;
  const std::int64_t last = length + first;
  const auto bound = [&](const Value& index, std::int64_t preset) {
    if (index.is(Value::Kind::none)) return preset;
    const std::int64_t place = index.as_size().number();
    return std::clamp(place < 0 ? place + length : place, first, last);
  };
  std::vector<std::size_t> positions;
  const std::int64_t stop = bound(slice[1], step > 0 ? last : first);
  for (std::int64_t i = bound(slice[0], step > 0 ? first : last); step > 0 ? i < stop : i > stop; i += step)
    positions.push_back(i);
  return positions;
}

}  // namespace

Value Interpreter::evaluate(const Node& node, Object& scope) {
  using enum Node::Kind;
  const Level level = deeper();
  const auto part = [&](int index) { return evaluate(node[index], scope); };
  const auto values = [&] {
    std::vector<Value> items;
    for (Argument& argument : arguments(node.parts, scope)) {
      items.push_back(argument.key.empty() ? std::move(argument.value)
                                           : sequence({argument.key, argument.value}, Kind::tuple));
    }
    return items;
  };
  switch (node.kind) {
    case nothing:
    case constant:
      return node.value;
    case name:
      return look_up(node.text(), scope);
    case format: {
      std::string joined;
      for (const Value& piece : values()) {
        if (piece.is(Kind::name)) return derived(piece);
        text(joined += shown(piece));
      }
      return joined;
    }
    case tuple:
    case list:
    case slice:
      return sequence(values(), node.is(tuple) ? Kind::tuple : node.is(list) ? Kind::list : Kind::slice);
    case dict:
      return make_dict(values());
    case comprehension: {
      std::vector<Value> items;
      comprehend(node, 0, scope, items);
      return node.text() == "dict" ? make_dict(items) : sequence(std::move(items));
    }
    case Node::Kind::attribute:
      return this->attribute(part(0), node.text());
    case index: {
      const Value object = part(0);
      return item(object, part(1));
    }
    case Node::Kind::call: {
      if (node.callee() == "super" && node[0].is(name)) {
        Object& parent = make(Object::Kind::super);
        parent.outer = scope.owner;
        parent.values = {scope.members.size() > 0 && scope.owner ? scope.members.entries()[0].second
                                                                 : Value()};
        return value_of(&parent);
      }
      if (node.parts.size() > 1 && node[1].is(label) && node.callee() != "Sequential")
        return unknown({.message = layers::at_line(node.line) +
                                   "this is a printed class, which does not show its forward"});
      const Value callee = part(0);
      // A generator that extends a list sees it grow.
      const Object* method = object_of(callee, Object::Kind::method);
      if (node.callee() == "extend" && node.parts.size() == 2 && node[1].is(comprehension) &&
          node[1].text() == "generator" && method && method->values[1].is(Kind::list)) {
        comprehend(node[1], 0, scope, items_of(method->values[1]));
        return {};
      }
      Given given = arguments(std::span(node.parts).subspan(1), scope);
      line_ = node.line;
      return this->call(callee, std::move(given));
    }
    case label: {
      const Value child = part(0);
      if (Module* module = module_of(child); module && module->layer)
        module->layer = module->layer->as_printed();
      return sequence({node.text(), child}, Kind::tuple);
    }
    case Node::Kind::unary:
      return this->unary(node.text(), part(0));
    case Node::Kind::binary: {
      Value left = part(0);
      if (node.text() == "and" || node.text() == "or")
        return truth(left) == (node.text() == "or") ? left : part(1);
      const Value right = part(1);
      line_ = node.line;
      return this->binary(node.text(), left, right);
    }
    case Node::Kind::assign: {
      Value value = part(0);
      this->assign(node[1], value, scope);
      return value;
    }
    case choice:
      return part(truth(part(0)) ? 1 : 2);
    case function:
      return define_function(node, scope);
    default:
      throw input_error("'*' is not expected here");
  }
}

Given Interpreter::arguments(std::span<const Node> nodes, Object& scope) {
  Given given;
  given.reserve(nodes.size());
  for (const Node& node : nodes) {
    if (node.is(Node::Kind::star)) {
      for (Value& value : iterate(evaluate(node[0], scope)))
        given.push_back({"", std::move(value), node.line});
    } else if (node.is(Node::Kind::keywords)) {
      for (const Value& pair : iterate(call_method(evaluate(node[0], scope), "items", {}))) {
        if (pair.spread().size() != 2 || pair.items()[0].word().empty())
          cannot_follow("'**' needs a dict of names");
        given.push_back({pair.items()[0].text, pair.items()[1], node.line});
      }
    } else if (node.is(Node::Kind::keyword)) {
      given.push_back({node.text(), evaluate(node[0], scope), node.line});
    } else {
      given.push_back({"", evaluate(node, scope), node.line});
    }
  }
  return given;
}

void Interpreter::comprehend(const Node& node, std::size_t clause, Object& scope, std::vector<Value>& items) {
  const Level level = deeper();
  if (clause == 0) {
    Object& inner = make(Object::Kind::scope);
    inner.outer = &scope;
    return comprehend(node, 1, inner, items);
  }
  if (clause == node.parts.size()) return items.push_back(evaluate(node[0], scope));
  if (!node[clause].is(Node::Kind::loop)) {
    if (truth(evaluate(node[clause], scope))) comprehend(node, clause + 1, scope, items);
    return;
  }
  for (const Value& value : iterate(evaluate(node[clause][1], scope))) {
    assign(node[clause][0], value, scope);
    comprehend(node, clause + 1, scope, items);
  }
}

const Value* Interpreter::find_variable(const std::string& name, Object& scope) {
  for (const Object* each = &scope; each; each = each->outer) {
    if (const Value* value = each->members.find(name)) return value;
  }
  return nullptr;
}

Value Interpreter::look_up(const std::string& name, Object& scope) {
  if (const Value* value = find_variable(name, scope)) return *value;
  if (name != "self") return {name, Kind::name};
  loose_self_ = &make_module(Module::Role::custom, &make(Object::Kind::type));
  globals_->members.set(name, value_of(loose_self_));
  return value_of(loose_self_);
}

std::optional<Value> Interpreter::find_attribute(const Value& object, const std::string& name) {
  if (object.is(Kind::name)) {
    if (failure_of(object) || object.text.size() > longest_text) return derived(object, name);
    if (name == "__name__") return std::string(object.word());
    if (is_among(object.text, "math np numpy torch")) {
      if (name == "newaxis") return Value();
      if (is_among(name, "pi e inf"))
        return name == "pi" ? std::numbers::pi : name == "e" ? std::numbers::e : HUGE_VAL;
    }
    return Value(object.text + "." + name, Kind::name);
  }
  if (object.is(Kind::tensor)) return tensor_attribute(object, name);
  if (object.is(Kind::tuple) && is_among(name, "values indices") && object.items().size() == 2)
    return object.items()[name == "values" ? 0 : 1];
  Object* target = object_of(object);
  if (!target || target->kind == Object::Kind::dict) {
    const Value* pair = target && !is_among(name, "keys values items get pop copy update")
                            ? target->members.find(key_of(name))
                            : nullptr;
    return pair ? pair->items()[1] : bound(name, object);
  }
  if (target->kind == Object::Kind::super) {
    const Value& self = target->values[0];
    const std::optional<Value> member =
        target->outer ? class_member(*target->outer, name, self, true) : std::nullopt;
    return member ? member : bound("super " + name, self);
  }
  if (name == "__name__" && target->node) return target->node->text();
  if (target->kind == Object::Kind::type)
    return name == "apply" ? bound(name, object) : class_member(*target, name, {});
  if (const Value* value = target->members.find(name)) return *value;
  if (const Value* child = target->module ? target->module->children.find(name) : nullptr) return *child;
  if (target->kind == Object::Kind::partial && name == "func") return target->values[0];
  if (target->kind != Object::Kind::instance) return {};
  if (std::optional<Value> member = target->outer ? class_member(*target->outer, name, object) : std::nullopt)
    return member;
  if (name == "__class__") return call_name({"type", Kind::name}, {{"", object}});
  if (is_among(name, "_replace add_argument parse_args parse_known_args")) return bound(name, object);
  return target->module ? module_attribute(*target, name) : std::nullopt;
}

Value Interpreter::attribute(const Value& object, const std::string& name) {
  if (std::optional<Value> value = find_attribute(object, name)) return std::move(*value);
  const Object* target = object_of(object);
  if (target && failure_of(target->spoiled)) return derived(target->spoiled, name);
  if (target && target == loose_self_) return {"self." + name, Kind::name};
  return derived(
      unknown({.message = fmt::format("line {}: the text does not set the attribute '{}'", line_, name)}),
      name);
}

std::vector<Value>& Interpreter::items_of(const Value& list) {
  if (const auto spoiled = spoiled_lists_.find(list.held.get()); spoiled != spoiled_lists_.end())
    raise(spoiled->second);
  return list.items();
}

std::vector<Value> Interpreter::iterate(const Value& value) {
  if (value.is(Kind::name)) raise(value);
  std::vector<Value> items;
  if (value.is_sequence()) {
    items = items_of(value);
  } else if (value.is(Kind::text)) {
    for (const char c : value.text) {
      // The further bytes of a UTF-8 character start with the bits 10.
      if (items.empty() || (c & 0xC0) != 0x80) items.emplace_back("");
      items.back().text += c;
    }
  } else if (value.is(Kind::tensor)) {
    const Value numbers = facts_[value.tensor().id].numbers;
    const Value rows = numbers.is_sequence() ? numbers : call_function("unbind", {{"", value}});
    // A Keras step that has failed gives one tensor, with no shape.
    return iterate(rows.is(Kind::tensor) ? facts_[rows.tensor().id].failure : rows);
  } else if (const Object* object = object_of(value);
             object && (object->module || object->kind == Object::Kind::dict)) {
    if (failure_of(object->spoiled)) raise(object->spoiled);
    for (const auto& [name, entry] : (object->module ? object->module->children : object->members).entries())
      items.push_back(!object->module                              ? entry.items()[0]
                      : object->module->role == Module::Role::dict ? name
                                                                   : entry);
  } else if (object && object->outer && object->kind == Object::Kind::instance &&
             outside_base(*object->outer) == "NamedTuple") {
    for (const auto& [name, member] : object->members.entries()) items.push_back(member);
  } else {
    cannot_follow("{} cannot be iterated", value.describe());
  }
  charge(items.size());
  return items;
}

Value Interpreter::item(const Value& object, const Value& index) {
  if (object.is(Kind::tensor)) return call_function("getitem", {{"", object}, {"", index}});
  if (object.is(Kind::name)) {
    const bool is_word =
        index.is(Kind::text) && !index.text.empty() && std::isalpha(index.text[0]) != 0 &&
        std::ranges::all_of(index.text, [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; });
    const bool is_place = index.is(Kind::size) && index.size.known() && index.size.number() >= 0;
    return derived(object, is_word    ? index.text
                           : is_place ? fmt::format("{}_{}", object.word(), index.size.number())
                                      : "");
  }
  if (index.is(Kind::name)) return derived(index);
  Object* target = object_of(object);
  if (target && failure_of(target->spoiled)) raise(target->spoiled);
  if (target && (target->kind == Object::Kind::dict || (target->module && index.is(Kind::text)))) {
    const Value* found =
        target->module ? target->module->children.find(index.text) : target->members.find(key_of(index));
    if (!found) throw input_error("there is no key {}", index.describe());
    return target->module ? *found : found->items()[1];
  }
  const std::vector<Value> copy = object.is_sequence() ? std::vector<Value>{} : iterate(object);
  const std::vector<Value>& items = object.is_sequence() ? items_of(object) : copy;
  if (std::ranges::any_of(index.is(Kind::slice) ? index.items() : std::span(&index, 1), layers::is_open))
    return unknown_number();
  if (!index.is(Kind::slice)) {
    if (!index.is(Kind::size) && !index.is(Kind::flag))
      cannot_follow("{} cannot be an index", index.describe());
    const std::int64_t place = index.size.number() + (index.size.number() < 0 ? std::ssize(items) : 0);
    if (place < 0 || place >= std::ssize(items))
      throw input_error("there is no item {} among {}", index.size.number(), items.size());
    return items[place];
  }
  std::vector<Value> taken;
  for (const std::size_t place : positions_of(index.items(), std::ssize(items)))
    taken.push_back(items[place]);
  if (object.is(Kind::text)) return call_method("", "join", {{"", sequence(std::move(taken))}});
  if (!target || !target->module)
    return sequence(std::move(taken), object.is(Kind::list) ? Kind::list : Kind::tuple);
  Object& part = make_module(target->module->role);
  part.module->is_part = true;
  for (const Value& child : taken) add_child(part, "", child);
  return value_of(&part);
}

std::string Interpreter::key_of(const Value& key) {
  if (key.is(Kind::text)) return "'" + key.text;
  if (key.is(Kind::object)) return fmt::format("{}", key.held.get());
  return shown(key);
}

Value Interpreter::make_dict(const std::vector<Value>& pairs) {
  Object& dict = make(Object::Kind::dict);
  for (const Value& pair : pairs) {
    if (pair.is(Kind::name)) raise(pair);
    if (!pair.is_sequence() || pair.items().size() != 2)
      throw input_error("a dict is made of pairs, not of {}", pair.describe());
    set_item(value_of(&dict), pair.items()[0], pair.items()[1]);
  }
  return value_of(&dict);
}

}  // namespace convolt::source
