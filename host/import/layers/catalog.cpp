#include "host/import/layers/catalog.hpp"

#include <algorithm>
#include <cctype>

#include "host/base/error.hpp"

namespace convolt::layers {
namespace {

using Catalog = std::map<std::string, Callable, std::less<>>;

constexpr int input_rank = -1;

// What every Keras layer takes. Only the input's shape bears on inference.
constexpr std::string_view keras_keywords =
    "input_shape=None, batch_input_shape=None, input_dim=None, batch_size=None, name=None, dtype=None, "
    "trainable=True, activity_regularizer=None, weights=None, ";

void add_entry(Catalog& catalog, Entry listed, Dialect dialect) {
  const auto entry = std::make_shared<const Entry>(std::move(listed));
  const bool torch = dialect == Dialect::torch;
  std::string keywords(torch ? "" : keras_keywords);
  for (const std::string_view weight : split(entry->trained, " ")) {
    keywords += fmt::format("{0}_initializer=None, {0}_regularizer=None, {0}_constraint=None, ", weight);
  }
  keywords.append(entry->keywords);
  Callable layer{entry};
  Callable function{entry};
  for (const std::string_view pattern : split(entry->names, " ")) {
    const bool is_layer = std::isupper(pattern[0]) != 0;
    if (is_layer && !layer.signature) {
      layer.signature = std::make_shared<Signature>(entry->parameters, keywords);
      layer.inputs = std::make_shared<Signature>(entry->inputs, torch ? "" : "training=None, mask=None");
    } else if (!is_layer && !function.signature) {
      function.signature =
          std::make_shared<Signature>(fmt::format("{}, {}", entry->inputs, entry->parameters), keywords);
    }
    Callable callable = is_layer ? layer : function;
    callable.lazy = pattern.starts_with("Lazy");
    std::string name(pattern);
    const std::size_t digit = name.find('#');
    if (digit == std::string::npos) {
      catalog.emplace(name, callable);
      continue;
    }
    for (const char rank : std::string_view(torch && is_layer ? "123N" : "123")) {
      name[digit] = rank;
      callable.rank = rank == 'N' ? input_rank : rank - '0';
      catalog.emplace(name, callable);
    }
  }
}

Catalog make_catalog(Dialect dialect) {
  Catalog catalog;
  for (Entry& entry : entries_of(dialect)) add_entry(catalog, std::move(entry), dialect);
  return catalog;
}

const Catalog& catalog(Dialect dialect) {
  static const Catalog torch = make_catalog(Dialect::torch);
  static const Catalog keras = make_catalog(Dialect::keras);
  return dialect == Dialect::torch ? torch : keras;
}

const Callable* find_callable(std::string_view name, Dialect dialect, bool is_layer) {
  const auto found = catalog(dialect).find(name);
  return found != catalog(dialect).end() && (found->second.inputs != nullptr) == is_layer ? &found->second
                                                                                          : nullptr;
}

std::vector<std::string_view> layer_names(Dialect dialect) {
  std::vector<std::string_view> names;
  for (const auto& [name, callable] : catalog(dialect)) {
    if (callable.inputs && callable.rank != input_rank) names.emplace_back(name);
  }
  return names;
}

const Callable& required_layer(const Callee& callee, Dialect dialect) {
  if (const Callable* callable = find_layer(callee.type, dialect)) return *callable;
  throw InputError(at_line(callee.line) + unknown_layer(callee.type, dialect));
}

}  // namespace

std::vector<Entry> entries_of(Dialect dialect) {
  const auto groups = dialect == Dialect::keras
                          ? std::vector{keras_windows, keras_sequences, keras_others}
                          : std::vector{torch_windows,  torch_activations, torch_norms, torch_resizings,
                                        torch_products, torch_recurrences, torch_views, torch_arithmetic};
  std::vector<Entry> entries;
  for (const auto group : groups) std::ranges::move(group(), std::back_inserter(entries));
  return entries;
}

const Callable* find_layer(std::string_view name, Dialect dialect) {
  return find_callable(name, dialect, true);
}
const Callable* find_function(std::string_view name) { return find_callable(name, Dialect::torch, false); }

std::string unknown_layer(std::string_view name, Dialect dialect) {
  const bool torch = dialect == Dialect::torch;
  const Dialect other = torch ? Dialect::keras : Dialect::torch;
  std::vector<std::string_view> names = layer_names(dialect);
  if (find_layer(name, other)) {
    return fmt::format("{} is a {} layer, but this text is read as {}{}", name, torch ? "Keras" : "PyTorch",
                       torch ? "PyTorch" : "Keras", suggestion(name, names));
  }
  std::ranges::copy(layer_names(other), std::back_inserter(names));
  return fmt::format("unknown layer '{:.60}'{}", name, suggestion(name, names));
}

Value Callable::trace(Tracer& tracer, const Place& place, const Arguments& args,
                      const Arguments& given) const {
  Traced x;
  Call call{tracer, args, given, x, rank, place, entry->slots};
  if (!entry->inputs.empty()) {
    const std::span<const Value> first = given.first().spread();
    if (first.empty()) throw input_error("it is given no tensor");
    const bool takes_list = entry->inputs == "tensors";
    x = call.tensor(takes_list ? first[0] : given.first());
  }
  if (rank == input_rank) {
    call.rank = std::clamp(x.rank() - 2, 1, 3);
    if (std::string& type = tracer.row().type; type.ends_with("Nd"))
      type[type.size() - 2] = static_cast<char>('0' + call.rank);
  }
  if (given["training"].is(Value::Kind::flag) && given.flag("training"))
    tracer.doubt("convolt has no training mode");
  return entry->rule(call);
}

std::vector<Traced> Call::tensors(const Value& values) const {
  std::vector<Traced> found;
  for (const Value& value : values.spread()) found.push_back(tensor(value));
  return found;
}

double Call::number(const Value& value) const {
  if (!is_open(value) || value.word() == "inf") return value.as_real();
  tracer.doubt(fmt::format("the model does not give {} a value", value.describe()));
  return 1;
}

double Call::real(std::string_view name) const {
  return is_open(args[name]) ? number(args[name]) : args.real(name);
}

Traced Call::parameter(std::string_view name, const Sizes& shape, bool trained) const {
  return tracer.weight(fmt::format("{}{}{}", place.owner, place.owner.empty() ? "" : ".", name), shape,
                       trained);
}

Value Call::inner(const BoundLayer& layer, std::string_view part, std::vector<Argument> given) const {
  const bool joins = !part.empty() && !place.owner.empty();
  return layer.trace(tracer, {.owner = fmt::format("{}{}{}", place.owner, joins ? "." : "", part)},
                     std::move(given));
}

BoundLayer::BoundLayer(const Callee& callee, std::vector<Argument> given, Dialect dialect)
    : callable_(&required_layer(callee, dialect)),
      arguments_(callee, std::move(given), *callable_->signature, callable_->lazy) {}

BoundLayer BoundLayer::with(std::string_view name, Value value) const {
  BoundLayer changed = *this;
  changed.arguments_.set(name, std::move(value));
  return changed;
}

BoundLayer BoundLayer::as_printed() const {
  BoundLayer printed = *this;
  for (const std::string_view name : unprinted_arguments(type())) {
    if (std::ranges::count(arguments_.given(), name, &Argument::key) == 0)
      printed.arguments_.set(name, {"?", Value::Kind::none});
  }
  return printed;
}

std::vector<Slot> BoundLayer::slots() const {
  const Value& first = arguments_.first();
  if (!callable_->entry->slots || first.is(Value::Kind::none) || rank() == input_rank) return {};
  const bool is_size = first.is(Value::Kind::size) || first.is(Value::Kind::name);
  return callable_->entry->slots(arguments_, is_size ? first.as_size() : 0, rank());
}

Value BoundLayer::trace(Tracer& tracer, const Place& place, std::vector<Argument> given) const {
  return callable_->trace(tracer, place, arguments_,
                          Arguments({"the call"}, std::move(given), *callable_->inputs));
}

Value BoundLayer::passed_on(Value result) const {
  return result.is(Value::Kind::tuple) && is_among(type(), "LSTM GRU RNN") ? result.items()[0]
                                                                           : std::move(result);
}

std::vector<Argument> by_position(const std::vector<Value>& values) {
  std::vector<Argument> given;
  given.reserve(values.size());
  for (const Value& value : values) given.push_back({"", value});
  return given;
}

}  // namespace convolt::layers
