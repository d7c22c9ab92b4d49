// Python's built-in functions, and the few of its libraries' that models are built with.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "host/import/source/interpreter.hpp"

namespace convolt::source {
namespace {

constexpr std::int64_t longest_range = 20'000;

const Value& required(const Given& given, std::size_t position, std::string_view key = "") {
  const Value* value = find_argument(given, position, key);
  if (!value) throw Unsupported("this call lacks an argument that convolt needs");
  return *value;
}

Value whole(double real) {
  if (!(std::abs(real) < 0x1p62)) throw input_error("{} is too large", real);
  return static_cast<std::int64_t>(real);
}

}  // namespace

std::optional<Value> Interpreter::call_numeric(std::string_view word, const Given& given) {
  if (!is_among(word, "int float round abs floor ceil sqrt exp log log2 log10 pow divmod gcd")) return {};
  const Value& x = required(given, 0);
  const Value* second = find_argument(given, 1);
  if (word == "pow") return binary("**", x, required(given, 1));
  if (word == "divmod")
    return sequence({binary("//", x, required(given, 1)), binary("%", x, *second)}, Kind::tuple);
  if (x.is(Kind::tensor)) return word == "abs" ? call_function("abs", given) : call_method(x, "item", {});
  if (x.is(Kind::text) && is_among(x.text, "inf -inf")) return x.text == "inf" ? HUGE_VAL : -HUGE_VAL;
  if (x.is(Kind::text)) {
    const Node number = parse_expression(x.text);
    return number.value.is_number() ? call_numeric(word, {{"", number.value}}) : unknown_number();
  }
  if (is_among(word, "int round floor ceil") && (x.is(Kind::size) || x.is(Kind::name))) return x;
  if (failure_of(x) && !failure_of(x)->letter) return x;
  if (!x.is_number() || layers::is_open(x) || (second && (word == "round" || layers::is_open(*second))))
    return unknown_number();
  if (word == "gcd") return std::gcd(x.size.number(), required(given, 1).as_size().number());
  if (word == "abs") return less(x, 0) ? unary("-", x) : x;
  const double real = x.as_real();
  if (is_among(word, "int round floor ceil"))
    return whole(word == "int"     ? real
                 : word == "round" ? std::nearbyint(real)
                 : word == "floor" ? std::floor(real)
                                   : std::ceil(real));
  if (word == "log") return std::log(real) / (second ? std::log(second->as_real()) : 1);
  return word == "sqrt"    ? std::sqrt(real)
         : word == "exp"   ? std::exp(real)
         : word == "log2"  ? std::log2(real)
         : word == "log10" ? std::log10(real)
                           : real;
}

std::optional<Value> Interpreter::call_on_sequences(std::string_view word, const Given& given) {
  if (!is_among(word,
                "list tuple set Size array asarray iter next len range reversed sorted enumerate zip chain "
                "map filter reduce sum prod "
                "min max any all dict OrderedDict pairwise"))
    return {};
  std::vector<Value> values;
  std::vector<Value> items;
  for (const Argument& argument : given) {
    if (argument.key.empty()) values.push_back(argument.value);
    if (!argument.key.empty()) items.push_back(sequence({argument.key, argument.value}, Kind::tuple));
  }
  if (is_among(word, "dict OrderedDict")) {
    const bool is_dict = !values.empty() && object_of(values[0], Object::Kind::dict);
    if (!values.empty()) values = iterate(is_dict ? call_method(values[0], "items", {}) : values[0]);
    values.insert(values.end(), items.begin(), items.end());
    return make_dict(values);
  }
  if (!std::exchange(items, {}).empty() && !is_among(word, "enumerate zip sorted"))
    cannot_follow("this form of {} is not followed", word);
  if (values.empty()) return sequence({}, word == "tuple" ? Kind::tuple : Kind::list);
  const bool takes_function = is_among(word, "map filter reduce");
  const Value& first = values[takes_function && values.size() > 1 ? 1 : 0];
  if (is_among(word, "min max") && values.size() > 1 && std::ranges::any_of(values, layers::is_open)) {
    const auto is_size = [](const Value& value) {
      return value.is(Kind::size) || (value.is(Kind::name) && !failure_of(value));
    };
    if (values.size() > 2 || !std::ranges::all_of(values, is_size)) return unknown_number();
    return word == "max" ? max(values[0].as_size(), values[1].as_size())
                         : min(values[0].as_size(), values[1].as_size());
  }
  if (first.is(Kind::name)) return derived(first, word == "len" ? "len_" + std::string(first.word()) : "");
  if (word == "len")
    return first.is(Kind::tensor) ? item(shape_of(first), 0)
                                  : Value(std::ssize(first.is_sequence() ? items_of(first) : iterate(first)));
  if (word == "range") {
    if (std::ranges::any_of(values, layers::is_open)) return unknown_number();
    const Size start = values.size() > 1 ? values[0].as_size() : 0;
    const Size span = values[values.size() > 1 ? 1 : 0].as_size() - start;
    const std::int64_t step = values.size() > 2 ? values[2].as_size().number() : 1;
    const std::int64_t count = ((step > 0 ? span : 0 - span) + std::abs(step) - 1).number() /
                               std::max<std::int64_t>(std::abs(step), 1);
    if (count > longest_range || step == 0) cannot_follow("a range has at most {} numbers", longest_range);
    for (std::int64_t i = 0; i < count; ++i) items.emplace_back(start + Size(i) * step);
    return sequence(std::move(items));
  }
  if (is_among(word, "array asarray") && !first.is_sequence()) return first;
  items = is_among(word, "min max") && values.size() > 1 ? values : iterate(first);
  if (word == "next") return call_method(first, "pop", {{"", 0}});
  if (is_among(word, "any all"))
    return std::ranges::any_of(items, [&](const Value& each) { return truth(each) == (word == "any"); }) ==
           (word == "any");
  if (is_among(word, "sum prod min max reduce")) {
    const std::size_t start = word == "reduce" ? 2 : 1;
    if (!is_among(word, "min max") && values.size() > start) items.insert(items.begin(), values[start]);
    if (items.empty()) return word == "prod" ? 1 : 0;
    Value total = items[0];
    for (const Value& each : std::span(items).subspan(1)) {
      total = word == "reduce"                       ? call(values[0], layers::by_position({total, each}))
              : is_among(word, "sum prod")           ? binary(word == "sum" ? "+" : "*", total, each)
              : less(total, each) == (word == "max") ? each
                                                     : total;
    }
    return total;
  }
  if (is_among(word, "sorted set")) {
    if (given.size() > 1) cannot_follow("this form of {} is not followed", word);
    // By insertion, as a comparison may throw or contradict another.
    for (std::size_t i = 1; word == "sorted" && i < items.size(); ++i) {
      for (std::size_t j = i; j > 0 && (charge(), less(items[j], items[j - 1])); --j)
        std::swap(items[j], items[j - 1]);
    }
    std::set<std::string> seen;
    std::erase_if(items,
                  [&](const Value& each) { return word == "set" && !seen.insert(key_of(each)).second; });
  }
  if (word == "reversed") std::ranges::reverse(items);
  if (word == "filter")
    std::erase_if(items, [&](const Value& each) {
      return !truth(values[0].is(Kind::none) ? each : call(values[0], {{"", each}}));
    });
  if (word == "chain") {
    for (const Value& more : std::span(values).subspan(1))
      std::ranges::move(iterate(more), std::back_inserter(items));
  }
  if (is_among(word, "enumerate zip map pairwise")) {
    std::vector<std::vector<Value>> columns{items};
    if (word == "pairwise") columns.emplace_back(items.begin() + (items.empty() ? 0 : 1), items.end());
    for (std::size_t i = word == "map" ? 2 : 1; word != "enumerate" && i < values.size(); ++i)
      columns.push_back(iterate(values[i]));
    items.resize(std::ranges::min(columns, {}, &std::vector<Value>::size).size());
    const Value* start = find_argument(given, 1, "start");
    for (std::size_t i = 0; i < items.size(); ++i) {
      std::vector<Value> row;
      if (word == "enumerate") row.push_back(binary("+", static_cast<std::int64_t>(i), start ? *start : 0));
      for (const std::vector<Value>& column : columns) row.push_back(column[i]);
      items[i] =
          word == "map" ? call(values[0], layers::by_position(row)) : sequence(std::move(row), Kind::tuple);
    }
  }
  Value result = sequence(std::move(items), is_among(word, "tuple Size") ? Kind::tuple : Kind::list);
  // NumPy's arithmetic is not a list's.
  if (is_among(word, "array asarray")) result.text = "array";
  return result;
}

bool Interpreter::is_instance(const Value& value, const Value& type) {
  const Level level = deeper();
  if (type.is_sequence())
    return std::ranges::any_of(type.items(), [&](const Value& each) { return is_instance(value, each); });
  if (failure_of(value)) raise(value);
  const Object* object = object_of(value, Object::Kind::instance);
  std::vector<const Object*> classes{object ? object->outer : nullptr};
  for (; !classes.empty() && type.is(Kind::object); charge()) {
    const Object* each = classes.back();
    classes.pop_back();
    if (each == object_of(type)) return true;
    for (std::size_t i = 0; each && i < each->values.size(); ++i)
      classes.push_back(object_of(each->values[i], Object::Kind::type));
  }
  const std::string_view word = type.word();
  if (const Module* module = module_of(value)) {
    const std::string_view own =
        module->layer ? module->layer->type()
                      : std::string_view(module->role == Module::Role::sequential ? "Sequential"
                                         : module->role == Module::Role::list     ? "ModuleList"
                                                                                  : "");
    return is_among(word, "Module Layer") || (!word.empty() && word == own) ||
           (word.starts_with('_') && own.starts_with(word.substr(1, 4)));
  }
  switch (value.kind) {
    case Kind::name:
      return is_among(word, layers::is_layer_name(value.word()) ? "type" : "int Integral Number");
    case Kind::size:
      return is_among(word, "int Integral Number");
    case Kind::flag:
      return is_among(word, "bool int");
    case Kind::real:
      return is_among(word, "float Number");
    case Kind::text:
      return word == "str";
    case Kind::list:
    case Kind::tuple:
      return is_among(
          word, value.is(Kind::list) ? "list List Sequence Iterable" : "tuple Tuple Size Sequence Iterable");
    case Kind::tensor:
      return word == "Tensor";
    default:
      if (object_of(value, Object::Kind::partial)) return word == "partial";
      return object_of(value, Object::Kind::dict) && is_among(word, "dict Dict OrderedDict Mapping");
  }
}

Value Interpreter::copied(const Value& value, std::map<const void*, Value>& copies) {
  const Level level = deeper();
  if (const auto found = copies.find(value.held.get()); found != copies.end()) return found->second;
  if (value.is(Kind::tensor) && !value.tensor().weight.empty())
    return copies[value.held.get()] = stored_tensor(value.tensor().traced.shape, value.tensor().trained);
  if (value.is_sequence()) {
    Value copy = copies[value.held.get()] = sequence(iterate(value), value.kind);
    for (Value& each : copy.items()) each = copied(each, copies);
    return copy;
  }
  Object* object = object_of(value);
  if (!object || (object->kind != Object::Kind::instance && object->kind != Object::Kind::dict)) return value;
  Object& copy = object->module ? make_module(object->module->role) : make(object->kind);
  copies[object] = value_of(&copy);
  copy = *object;
  for (const auto& [name, member] : object->members.entries()) copy.members.set(name, copied(member, copies));
  if (!object->module) return value_of(&copy);
  object->module->is_part = true;
  for (const auto& [name, child] : object->module->children.entries())
    copy.module->children.set(name, copied(child, copies));
  return value_of(&copy);
}

std::optional<Value> Interpreter::call_builtin(const std::string& path, std::string_view word, Given& given) {
  const std::string root = path.substr(0, path.find('.'));
  if (root == path || is_among(root, "math np numpy collections functools itertools") || word == "Size") {
    if (std::optional<Value> result = call_numeric(word, given)) return result;
    if (std::optional<Value> result = call_on_sequences(word, given)) return result;
  }
  if (path == "operator.mul" || path == "operator.add")
    return binary(word == "mul" ? "*" : "+", required(given, 0), required(given, 1));
  if (word == "print") return Value();
  if (is_among(word, "is_available is_scripting is_tracing is_grad_enabled device_count")) return false;
  if (word == "isinstance") return is_instance(required(given, 0), required(given, 1));
  if (word == "bool" && root == path) return truth(required(given, 0));
  if (word == "str")
    return required(given, 0).is(Kind::name) ? derived(required(given, 0)) : text(shown(required(given, 0)));
  if (word == "callable") return required(given, 0).is(Kind::object) || required(given, 0).is(Kind::name);
  if (word == "type" && root == path) {
    const Value& value = required(given, 0);
    if (Object* object = object_of(value, Object::Kind::instance); object && object->outer)
      return value_of(object->outer);
    if (object_of(value, Object::Kind::partial)) return Value("partial", Kind::name);
    if (value.is(Kind::name) && layers::is_layer_name(value.word())) return Value("torch.type", Kind::name);
    if (const Module* module = module_of(value); module && module->layer)
      return Value(module->layer->type(), Kind::name);
    for (const char* name : {"bool", "int", "float", "str", "list", "tuple", "dict", "Sequential",
                             "torch.Tensor", "nn.Module"}) {
      if (is_instance(value, {name, Kind::name})) return Value(name, Kind::name);
    }
  }
  if (is_among(word, "getattr hasattr setattr")) {
    const Value& name = required(given, 1);
    if (name.is(Kind::name)) raise(name);
    if (!name.is(Kind::text)) cannot_follow("an attribute's name must be a string, not {}", name.describe());
    if (word == "setattr") return set_attribute(required(given, 0), name.text, required(given, 2)), Value();
    std::optional<Value> found = find_attribute(required(given, 0), name.text);
    if (const Object* method = found ? object_of(*found, Object::Kind::method) : nullptr;
        method && !module_of(method->values[1]) && method->values[0].is(Kind::text))
      cannot_follow("{} is not followed for {}", word, required(given, 0).describe());
    if (word == "hasattr")
      return required(given, 0).is(Kind::name) ? derived(required(given, 0)) : found.has_value();
    return found ? *found : given.size() > 2 ? required(given, 2) : attribute(required(given, 0), name.text);
  }
  if (word == "deepcopy") {
    std::map<const void*, Value> copies;
    return copied(required(given, 0), copies);
  }
  if (is_among(word, "partial Namespace SimpleNamespace ArgumentParser")) {
    Object& object = make(word == "partial" ? Object::Kind::partial : Object::Kind::instance);
    if (word == "partial") required(given, 0);
    for (const auto& [key, value, line] : given)
      key.empty() ? object.values.push_back(value) : object.members.set(key, value);
    return value_of(&object);
  }
  if (word == "namedtuple") {
    Value fields = required(given, 1, "field_names");
    std::ranges::replace(fields.text, ',', ' ');
    if (fields.is(Kind::text)) fields = call_method(fields, "split", {{"", " "}});
    Object& type = make(Object::Kind::type);
    type.values = {{"NamedTuple", Kind::name}};
    type.members.set("_fields", fields);
    return value_of(&type);
  }
  if (is_among(word, "_pair _triple to_2tuple"))
    return required(given, 0).is_sequence()
               ? required(given, 0)
               : sequence(std::vector(word == "_triple" ? 3 : 2, required(given, 0)), Kind::tuple);

  // What follows is PyTorch's.
  if (path.find("init.") != std::string::npos ||
      is_among(word, "tqdm Variable DataParallel DistributedDataParallel trunc_normal_") ||
      is_among(path, "torch.compile torch.jit.script"))
    return given.empty() ? Value() : given[0].value;
  if (word == "checkpoint") {
    const Value callee = required(given, 0);
    std::erase_if(given, [](const Argument& argument) { return !argument.key.empty(); });
    return call(callee, {given.begin() + 1, given.end()});
  }
  if (is_among(word, "DropPath StochasticDepth")) return call_name({"Identity", Kind::name}, {});
  if (is_among(word, "Tensor FloatTensor")) {
    if (given.empty()) given.push_back({"", 0});
    return call_function(given[0].value.is_sequence() ? "tensor" : "empty", given);
  }
  if (word == "Parameter") {
    const Value& data = required(given, 0, "data");
    return data.is(Kind::tensor) ? stored_tensor(data.tensor().traced.shape, true) : data;
  }
  if (is_among(word, "weight_norm spectral_norm")) {
    const Value& layer = required(given, 0);
    Module* module = module_of(layer);
    if (layer.is(Kind::name)) return layer;
    if (!module || !module->layer || given.size() > 1) return unknown({.callee = path});
    module->norm = fmt::format(
        "{}{}", path.find("parametrizations") == std::string::npos ? "" : "parametrizations.", word);
    return layer;
  }
  return {};
}

}  // namespace convolt::source
