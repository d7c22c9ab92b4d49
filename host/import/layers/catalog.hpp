// The catalogue: each dialect's layers, and PyTorch's functions and tensor methods. Every front end binds
// typed values to these, and builds with them through builder.hpp.
#pragma once

#include "convolt/network.hpp"
#include "host/import/layers/arguments.hpp"

namespace convolt::layers {

/// Where in a network a layer or function is applied.
struct Place {
  LayerLabel label;
  std::string owner;           ///< A layer's own weights are named "OWNER.weight" and so on.
  std::vector<Argument> held;  ///< Tensors, or None, that stand in for some of those.
  bool mend = false;           ///< Whether a Linear, and a view before it, take the size that reaches them.
};

/// A weight of a PyTorch layer. One that is not `trained` is a buffer.
struct Slot {
  std::string name;
  Sizes shape;
  bool trained = true;
};

/// `in` stands for the constructor's first argument, which may have been left open.
using Slots = std::vector<Slot> (*)(const Arguments& args, const Size& in, int rank);

/// What a rule is given.
struct Call {
  Tracer& tracer;
  const Arguments& args;    ///< Of a layer's constructor, or of a function.
  const Arguments& inputs;  ///< What a layer is called with. For a function, `args` again.
  const Traced& x;          ///< The first input, or the first of a list.
  int rank;                 ///< The count of spatial axes in the name.
  const Place& place;
  Slots slots;

  bool is_layer() const { return &args != &inputs; }
  Call with_rank(int other) const { return {tracer, args, inputs, x, other, place, slots}; }

  /// These throw InputError for values of other kinds.
  Traced tensor(const Value& value) const { return traced_in(tracer, value); }
  std::vector<Traced> tensors(const Value& values) const;

  /// A number that bears on no shape. One that the model leaves open only keeps it from running.
  double number(const Value& value) const;
  double real(std::string_view name) const;

  /// The layer's own weight.
  Traced parameter(std::string_view name, const Sizes& shape, bool trained = true) const;

  /// Applies a layer that is part of this one, in the same row. Its weights are named after `part`, if any.
  Value inner(const BoundLayer& layer, std::string_view part, std::vector<Argument> given) const;
};

/// Whether a value is a name or a formula.
inline bool is_open(const Value& value) { return value.is(Value::Kind::name) || !value.size.known(); }

struct Entry {
  /// With spaces between. Those with a capital are layers, and the others functions. A '#' stands for 1, 2
  /// and 3, and in PyTorch's layers also for the N that means "as many as the input has".
  std::string_view names;
  std::string_view parameters;
  std::function<Value(const Call&)> rule;  ///< Empty for a function that gives its input at inference.
  std::string_view keywords;               ///< Parameters that cannot be given by position.
  std::string_view trained;  ///< Keras: the weights that take an initializer, a regularizer and a constraint.
  Slots slots = nullptr;

  /// What a layer is called with, and what a function takes before its `parameters`.
  std::string_view inputs = "input";
};

std::vector<Entry> torch_windows();
std::vector<Entry> torch_activations();
std::vector<Entry> torch_norms();
std::vector<Entry> torch_resizings();
std::vector<Entry> torch_products();
std::vector<Entry> torch_recurrences();
std::vector<Entry> torch_views();
std::vector<Entry> torch_arithmetic();
std::vector<Entry> keras_windows();
std::vector<Entry> keras_sequences();
std::vector<Entry> keras_others();
std::vector<Entry> entries_of(Dialect dialect);

/// An entry under one of its names.
struct Callable {
  std::shared_ptr<const Entry> entry;
  std::shared_ptr<const Signature> signature;
  std::shared_ptr<const Signature> inputs;  ///< Null for a function.
  int rank = 0;
  bool lazy = false;

  /// Runs the rule inside the tracer's current row.
  Value trace(Tracer& tracer, const Place& place, const Arguments& args, const Arguments& given) const;
};

/// Null if there is none.
const Callable* find_layer(std::string_view name, Dialect dialect);
const Callable* find_function(std::string_view name);

inline bool is_layer_name(std::string_view name) {
  return find_layer(name, Dialect::torch) || find_layer(name, Dialect::keras);
}

/// Says why a name is no layer of this dialect, and which one is close.
std::string unknown_layer(std::string_view name, Dialect dialect);

/// A layer with its constructor's arguments, whose names have been checked.
class BoundLayer {
 public:
  BoundLayer(const Callee& callee, std::vector<Argument> given, Dialect dialect);

  const std::string& type() const { return arguments_.type(); }
  const Arguments& arguments() const { return arguments_; }
  int rank() const { return callable_->rank; }
  BoundLayer with(std::string_view name, Value value) const;

  /// The same with `?` for each argument that `print(model)` hides, unless it is given.
  BoundLayer as_printed() const;

  /// A PyTorch layer's weights. None while its first argument is open.
  std::vector<Slot> slots() const;

  /// Applies it inside the tracer's current row.
  Value trace(Tracer& tracer, const Place& place, std::vector<Argument> given) const;

  /// What the next layer of a list gets of a result: of a recurrent layer's, the sequence.
  Value passed_on(Value result) const;

 private:
  const Callable* callable_;
  Arguments arguments_;
};

std::vector<Argument> by_position(const std::vector<Value>& values);

}  // namespace convolt::layers
