// The table of ONNX operators. Each file of rules gives its own rows.
#pragma once

#include "host/import/onnx/call.hpp"

namespace convolt::onnx {

/// Bit `i` stands for input `i`.
constexpr unsigned inputs_from(int first) { return ~0U << first; }

struct Operator {
  /// What the rule does with the elements, which decides whether it can run while planning.
  enum class Work {
    arithmetic,  ///< On floats.
    movement,    ///< On integers too, since it only picks elements.
    heavy,       ///< Never while planning.
  };

  /// Which integers that depend on the model's inputs it takes. An operator that only moves elements takes
  /// any.
  enum class IntegerData {
    none,
    any,
    wide,  ///< int32 and int64. The others would have to wrap around.
  };

  std::string_view type;

  /// Adds the operator's nodes. One with several results has `traces_several` instead.
  Traced (*trace)(const Call&) = nullptr;
  Work work = Work::arithmetic;

  /// The inputs whose elements the rule reads. They must not depend on the model's inputs.
  unsigned known_inputs = 0;

  /// Computes the result on the spot: for integer inputs, or for all if there is nothing to trace.
  Value (*compute)(const Call&) = nullptr;

  /// Why this node's attributes are not supported, or nothing.
  std::string (*objection)(const NodeProto&) = nullptr;

  std::vector<Traced> (*traces_several)(const Call&) = nullptr;

  IntegerData integer_data = IntegerData::none;
  bool computes_floats = false;  ///< `compute` serves known floats too.
  /// The input that holds indices, known or not. The rule reads known ones with `Call::indices`.
  std::optional<std::size_t> index_input;

  bool must_know(std::size_t input) const { return (known_inputs >> std::min<std::size_t>(input, 31)) & 1; }
};

using Operators = std::vector<Operator>;

Operators window_operators();
Operators product_operators();
Operators elementwise_operators();
Operators reduction_operators();
Operators view_operators();
Operators resampling_operators();
Operators gather_operators();
Operators selection_operators();
Operators einsum_operators();
Operators sequence_operators();
Operators cast_operators();
Operators constant_operators();

/// The exact integer forms of operators that are also traced (constants.cpp).
namespace exact {
Value add(const Call& call);
Value subtract(const Call& call);
Value multiply(const Call& call);
Value divide(const Call& call);
Value maximum(const Call& call);
Value minimum(const Call& call);
Value negate(const Call& call);
Value absolute(const Call& call);
Value where(const Call& call);
Value modulo(const Call& call);
Value equal(const Call& call);
Value less(const Call& call);
Value less_or_equal(const Call& call);
Value greater(const Call& call);
Value greater_or_equal(const Call& call);
Value differ(const Call& call);
Value logical_not(const Call& call);
Value cast_to_integers(const Call& call);
}  // namespace exact

/// Null if there is none.
const Operator* find_operator(const NodeProto& node);

/// Runs a node: as nodes of the graph, or on the spot if it is on integers or its result is wanted known.
std::vector<Value> run(const Operator& op, const Call& call);

/// The parts joined along an axis, which they first gain if they are `stacked`.
Value concatenated(const Call& call, const std::vector<Value>& parts, std::int64_t axis, bool stacked);

}  // namespace convolt::onnx
