// Takes apart an expression with reductions, so that its rows can be worked on in chunks.
#pragma once

#include <optional>

#include "host/graph/expression.hpp"

namespace convolt {

/// Operands from 0 up to the original's count are the original's, in all three parts. The next is the number
/// of elements in a chunk. Those after it are the values of the part before.
struct SplitExpression {
  std::vector<Expression> of_chunk;  ///< These reduce over a chunk.
  std::vector<Expression> of_row;    ///< These reduce over a row's chunks. Not all need be used.
  /// The result. It still has the reductions whose terms depend on another reduction, other than those of a
  /// variance and a softmax.
  Expression rest = 0.0;
};

/// `same_in_all_chunks` says of each operand whether it has one value in a chunk, and the same in each. Steps
/// that scale and shift by such operands are folded into one scale and one shift.
SplitExpression split_expression(const Expression& expression, const std::vector<bool>& same_in_all_chunks);

/// The same where the chunks' statistics are the sum, the squared deviations and the count of operand `x`.
/// Nothing, unless it needs just those, as a norm does. The original had `operands`.
std::optional<SplitExpression> in_terms_of_moments(SplitExpression split, int x, int operands);

}  // namespace convolt
