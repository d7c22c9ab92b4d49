// One node with its inputs, as an operator's rule sees it.
#pragma once

#include "host/graph/rules.hpp"
#include "host/import/onnx/model.hpp"

namespace convolt::onnx {

/// Exact, and formulas where they come from the shape of an input that has letters in it.
struct Integers {
  Shape shape;
  Sizes values;
};

using KnownFloats = std::shared_ptr<const HostTensor>;
using KnownIntegers = std::shared_ptr<const Integers>;

struct Sequence;
using KnownSequence = std::shared_ptr<const Sequence>;

/// A node of the graph, a tensor in the file that is not yet read, elements known while tracing, or a list.
using Value = std::variant<Traced, const Tensor*, KnownFloats, KnownIntegers, KnownSequence>;

struct Sequence {
  std::vector<Value> values;
};

struct Indices {
  Shape shape;
  std::vector<std::int64_t> values;
};

Value known(HostTensor floats);
Value known(Integers integers);

/// Bounds the elements that one trace reads or computes, so that a small file cannot take much memory.
class Budget {
 public:
  void spend(const Shape& shape);

 private:
  std::int64_t spent_ = 0;
};

/// The value as a node. Floats in the file become a Weight under their own name.
Traced to_node(Tracer& tracer, Budget& budget, const Value& value);

struct Argument {
  std::optional<Value> value;  ///< Nothing, if the input is left out.
  bool varies = false;         ///< Depends on the elements of the model's inputs.
};

struct Call {
  const NodeProto& node;
  std::int64_t opset;
  Tracer& tracer;
  Budget& budget;
  std::vector<Argument> inputs;
  bool wanted = false;  ///< Some rule reads the result's elements while planning.

  /// For an optional input: whether it is there, and not an empty tensor that stands for nothing.
  bool has(std::size_t input) const;

  const Value& value(std::size_t input) const;
  Sizes shape(std::size_t input) const;
  bool is_integer(std::size_t input) const { return std::holds_alternative<KnownIntegers>(value(input)); }

  Traced tensor(std::size_t input) const { return to_node(tracer, budget, value(input)); }
  std::optional<Traced> optional_tensor(std::size_t input) const;

  /// The elements of an input that the operator's entry says must be known.
  const Integers& integers(std::size_t input) const;
  KnownFloats floats(std::size_t input) const;

  /// Nothing, if they are data or formulas. Those in the file cost no budget, since its size bounds them.
  std::optional<Indices> indices(std::size_t input) const;

  /// The value of an input with one element, if it is known with no other file opened.
  std::optional<double> scalar(std::size_t input) const;

  /// A list that later opsets moved from an attribute to an input. Empty if it is in neither.
  Sizes list(std::string_view attribute, std::size_t input) const;

  /// The attribute "axis", counted from the start of the first input's axes.
  int axis(std::optional<std::int64_t> otherwise) const;

  /// The list "axes", counted from the start, and none twice.
  std::vector<int> axes(std::size_t input, int rank) const;
};

using emit::axes_between;

/// Whether a size is below zero. A formula is taken to be if it falls as its letters grow.
bool is_negative(const Size& size);

}  // namespace convolt::onnx
