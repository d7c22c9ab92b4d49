#include "host/import/layers/value.hpp"

#include <cmath>

#include "host/base/error.hpp"
#include "host/import/layers/catalog.hpp"

namespace convolt::layers {

Value::Value(Tensor tensor) : kind(Kind::tensor), held(std::make_shared<Tensor>(std::move(tensor))) {}
Value::Value(BoundLayer layer) : kind(Kind::layer), held(std::make_shared<BoundLayer>(std::move(layer))) {}

Value Value::of(std::vector<Value> items, Kind kind) {
  Value value("", kind);
  value.held = std::make_shared<std::vector<Value>>(std::move(items));
  return value;
}

Value Value::of_sizes(const Sizes& sizes) { return of({sizes.begin(), sizes.end()}); }

std::string_view Value::word() const {
  if (is(Kind::name)) return std::string_view(text).substr(text.rfind('.') + 1);
  return is(Kind::text) ? std::string_view(text) : "";
}

Size Value::as_size() const {
  if (is(Kind::name)) return letter(word());
  if (!is(Kind::size)) throw input_error("a whole number is needed, not {}", describe());
  return size;
}

double Value::as_real() const {
  if (is(Kind::real)) return real;
  if (is(Kind::name) && word() == "inf") return HUGE_VAL;
  if (!is_number() || !size.known()) throw input_error("a number is needed, not {}", describe());
  return static_cast<double>(size.number());
}

std::string Value::describe() const {
  switch (kind) {
    case Kind::none:
      return "None";
    case Kind::flag:
      return size == 1 ? "True" : "False";
    case Kind::size:
      return to_string(size);
    case Kind::real:
      return fmt::format("{:#}", real);
    case Kind::text:
    case Kind::name:
      return fmt::format("'{:.60}'", word());
    case Kind::tuple:
    case Kind::list:
      return fmt::format("a {} of {}", is(Kind::list) ? "list" : "tuple", items().size());
    case Kind::slice:
      return "a slice";
    case Kind::ellipsis:
      return "'...'";
    case Kind::tensor:
      return "a tensor of " + to_string(tensor().traced.shape);
    case Kind::layer:
      return fmt::format("'{}(...)'", layer().type());
    case Kind::object:
      break;
  }
  return "an object";
}

Traced traced_in(Tracer& tracer, const Value& value) {
  if (!value.is(Value::Kind::tensor)) throw input_error("a tensor is needed, not {}", value.describe());
  const Tensor& given = value.tensor();
  return given.weight.empty() ? given.traced : tracer.weight(given.weight, given.traced.shape, given.trained);
}

std::vector<Value> tensors_in(const Value& value) {
  if (value.is(Value::Kind::tensor)) return {value};
  std::vector<Value> found;
  if (!value.is_sequence()) return found;
  for (const Value& item : value.items()) {
    for (Value& tensor : tensors_in(item)) found.push_back(std::move(tensor));
  }
  return found;
}

bool is_among(std::string_view word, std::string_view words) {
  if (word.empty()) return false;
  for (auto at = words.find(word); at != std::string_view::npos; at = words.find(word, at + 1)) {
    const std::size_t end = at + word.size();
    if ((at == 0 || words[at - 1] == ' ') && (end == words.size() || words[end] == ' ')) return true;
  }
  return false;
}

}  // namespace convolt::layers
