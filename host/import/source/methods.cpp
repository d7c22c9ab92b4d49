// The methods of Python's own types.
#include <algorithm>

#include "host/import/source/interpreter.hpp"

namespace convolt::source {

std::optional<Value> Interpreter::list_method(const Value& list, const std::string& name,
                                              const Given& given) {
  std::vector<Value>& items = items_of(list);
  const Value* first = find_argument(given, 0);
  if (is_among(name, "copy as_list tolist")) return sequence(items);
  if (is_among(name, "numel prod num_elements")) return call_on_sequences("prod", {{"", list}});
  if (is_among(name, "index count") && first) {
    const auto matches = [&](const Value& each) { return equal(each, *first); };
    return name == "count" ? std::ranges::count_if(items, matches)
                           : std::ranges::find_if(items, matches) - items.begin();
  }
  if (!list.is(Kind::list)) return {};
  if (is_among(name, "append extend") && first) {
    std::ranges::move(name == "append" ? std::vector{*first} : iterate(*first), std::back_inserter(items));
    return Value();
  }
  charge(items.size() / 8);
  if (name == "reverse") return std::ranges::reverse(items), Value();
  if (!is_among(name, "insert pop")) return {};
  const std::int64_t index = first ? first->as_size().number() : -1;
  const std::int64_t place = index < 0 ? index + std::ssize(items) : index;
  if (name == "insert")
    return items.insert(items.begin() + std::clamp<std::int64_t>(place, 0, std::ssize(items)),
                        given.empty() ? Value() : given.back().value),
           Value();
  Value taken = item(list, index);
  items.erase(items.begin() + place);
  return taken;
}

std::optional<Value> Interpreter::dict_method(Object& dict, const std::string& name, const Given& given) {
  const Value self = value_of(&dict);
  const std::vector<Value> keys = iterate(self);
  if (is_among(name, "keys values items copy")) {
    std::vector<Value> items;
    for (const auto& [key, pair] : dict.members.entries())
      items.push_back(name == "keys" ? pair.items()[0] : name == "values" ? pair.items()[1] : pair);
    return name == "copy" ? make_dict(items) : sequence(std::move(items));
  }
  if (name == "update") {
    for (const auto& [key, pair] : object_of(*call_on_sequences("dict", given))->members.entries())
      dict.members.set(key, pair);
    return Value();
  }
  if (!is_among(name, "get pop setdefault") || given.empty()) return {};
  const std::string key = key_of(given[0].value);
  const Value* pair = dict.members.find(key);
  Value value = pair ? pair->items()[1] : given.size() > 1 ? given[1].value : Value();
  if (name == "pop") dict.members.erase(key);
  if (name == "setdefault") set_item(self, given[0].value, value);
  return value;
}

std::optional<Value> Interpreter::text_method(const std::string& string, const std::string& name,
                                              const Given& given) {
  std::vector<Value> values;
  for (const Argument& argument : given) values.push_back(argument.value);
  if (name == "format") return formatted(string, "{", values);
  if (is_among(name, "lower upper")) {
    std::string changed = string;
    for (char& c : changed) c = static_cast<char>(name == "lower" ? std::tolower(c) : std::toupper(c));
    return changed;
  }
  if (is_among(name, "isupper islower"))
    return !equal(string, *text_method(string, name == "isupper" ? "lower" : "upper", {})) &&
           equal(string, *text_method(string, name.substr(2), {}));
  if (name == "isdigit")
    return !string.empty() && string.find_first_not_of("0123456789") == std::string::npos;
  if (values.size() != 1) return {};
  if (name == "join") {
    std::string joined;
    bool first = true;
    for (const Value& each : iterate(values[0]))
      text(joined.append(std::exchange(first, false) ? "" : string).append(shown(each)));
    return joined;
  }
  if (!values[0].is(Kind::text)) return {};
  const std::string& other = values[0].text;
  if (is_among(name, "startswith endswith"))
    return name == "startswith" ? string.starts_with(other) : string.ends_with(other);
  if (name == "find") return static_cast<std::int64_t>(string.find(other));
  if (name != "split" || other.empty()) return {};
  values.clear();
  for (const std::string_view part : layers::split(string, other)) values.emplace_back(std::string(part));
  return sequence(std::move(values));
}

Value Interpreter::call_method(const Value& object, const std::string& name, Given given) {
  if (object.is(Kind::name)) return unknown_result(object);
  if (object.is(Kind::tensor)) return tensor_method(object, name, std::move(given));
  Object* target = object_of(object);
  std::optional<Value> result;
  if (object.is_sequence()) {
    result = list_method(object, name, given);
  } else if (object.is(Kind::text)) {
    result = text_method(object.text, name, given);
  } else if (name == "super __init__") {
    if (target && target->module && target->outer)
      construct(*target, outside_base(*target->outer), std::move(given));
    return {};
  } else if (!target) {
    if (object.is_number() && is_among(name, "item astype"))
      return name == "item" ? object : *call_numeric("int", {{"", object}});
    if (object.is(Kind::none)) throw input_error("None has no method '{}'", name);
  } else if (target->module) {
    result = module_method(*target, name, given);
  } else if (target->kind == Object::Kind::dict) {
    result = dict_method(*target, name, given);
  } else if (target->kind == Object::Kind::type) {
    // The `apply` of an autograd function gives its `forward` a context, unless that has none.
    given.insert(given.begin(), {"", value_of(&make(Object::Kind::instance))});
    return call(attribute(object, "forward"), std::move(given));
  } else if (name == "_replace") {
    Object& copy = make(Object::Kind::instance) = *target;
    charge(copy.members.size());
    for (const auto& [key, value, line] : given) copy.members.set(key, value);
    return value_of(&copy);
  } else if (name == "add_argument") {
    // Command-line options take their defaults.
    const Value* preset = find_argument(given, given.size(), "default");
    const Value* action = find_argument(given, given.size(), "action");
    std::string option;
    for (const auto& [key, value, line] : given) {
      if ((key.empty() && value.text.starts_with("--")) || key == "dest")
        option = value.text.substr(key.empty() ? 2 : 0);
    }
    std::ranges::replace(option, '-', '_');
    if (preset || action)
      target->members.set(option, preset ? *preset : Value(action->text == "store_false"));
    return {};
  } else if (name.starts_with("parse_")) {
    return name == "parse_args" ? object : sequence({object, sequence({})}, Kind::tuple);
  }
  if (!result) cannot_follow("the method '{}' of {} is not followed", name, object.describe());
  return std::move(*result);
}

}  // namespace convolt::source
