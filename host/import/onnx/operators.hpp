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

  bool must_know(std::size_t input) const { return (known_inputs >> std::min<std::size_t>(input, 31)) & 1; }
};

using Operators = std::vector<Operator>;

Operators window_operators();
Operators product_operators();
Operators elementwise_operators();
Operators reduction_operators();
Operators view_operators();
Operators resampling_operators();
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
}  // namespace exact

/// Runs a node: as nodes of the graph, or on the spot if it is on integers or its result is `wanted` known.
std::vector<Value> run(const Operator& op, const Call& call, bool wanted);

}  // namespace convolt::onnx
