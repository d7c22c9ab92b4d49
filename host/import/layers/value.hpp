// What layers and functions take and give.
#pragma once

#include <optional>

#include "host/graph/tracer.hpp"

namespace convolt::layers {

class BoundLayer;

struct Tensor {
  Traced traced;

  /// If not empty, it is the caller's weight of this name, and `traced` has only its shape. The first layer
  /// to read it adds it to the trace, and counts it if it is `trained`.
  std::string weight;
  bool trained = false;

  int id = -1;  ///< For the front end's own use.
};

struct Value {
  /// `none` is None or `?`. A `name` stands for an unknown size, or for a word such as `tf.nn.relu`. An
  /// `object` is the front end's own.
  enum class Kind { none, flag, size, real, text, name, tuple, list, slice, ellipsis, tensor, layer, object };

  Kind kind = Kind::none;
  Size size;  ///< Of a size or flag.
  double real = 0;
  std::string text;            ///< Of a text, name or `?`.
  std::shared_ptr<void> held;  ///< What the accessors below give. Copies share it.

  Value() = default;
  Value(bool flag) : kind(Kind::flag), size(flag ? 1 : 0) {}
  Value(int number) : Value(Size(number)) {}
  Value(std::int64_t number) : Value(Size(number)) {}
  Value(Size number) : kind(Kind::size), size(std::move(number)) {}
  Value(double number) : kind(Kind::real), real(number) {}
  Value(const char* word) : Value(std::string(word)) {}
  Value(std::string word, Kind as = Kind::text) : kind(as), text(std::move(word)) {}
  Value(Traced traced) : Value(Tensor{std::move(traced)}) {}
  Value(Tensor tensor);
  Value(BoundLayer layer);

  /// A slice has three items: start, stop and step.
  static Value of(std::vector<Value> items, Kind kind = Kind::tuple);
  static Value of_sizes(const Sizes& sizes);

  bool is(Kind other) const { return kind == other; }
  bool is_sequence() const { return is(Kind::tuple) || is(Kind::list); }
  bool is_number() const { return is(Kind::flag) || is(Kind::size) || is(Kind::real); }

  std::vector<Value>& items() const { return *static_cast<std::vector<Value>*>(held.get()); }
  Tensor& tensor() const { return *static_cast<Tensor*>(held.get()); }
  const BoundLayer& layer() const { return *static_cast<const BoundLayer*>(held.get()); }

  /// The items of a sequence, or any other value as the only one.
  std::span<const Value> spread() const { return is_sequence() ? items() : std::span(this, 1); }

  /// A text, or the last part of a dotted name. Else empty.
  std::string_view word() const;

  /// These throw InputError for other kinds.
  Size as_size() const;
  double as_real() const;

  /// A few words for messages.
  std::string describe() const;
};

struct Argument {
  std::string key;  ///< Empty if it is given by position.
  Value value;
  int line = 0;
};

/// A tensor as part of this trace. Throws InputError for another value.
Traced traced_in(Tracer& tracer, const Value& value);

/// The tensors in a value, in order.
std::vector<Value> tensors_in(const Value& value);

/// Whether `words`, with spaces between, has this one.
bool is_among(std::string_view word, std::string_view words);

}  // namespace convolt::layers
