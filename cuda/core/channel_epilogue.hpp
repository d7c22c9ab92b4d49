// The epilogue of a layer whose result stays on chip. Its operands are constants: a float for each channel,
// or one for all.
#pragma once

#include "cuda/core/expression.hpp"
#include "cuda/core/launch.hpp"

namespace convolt {

/// Operand 0 of the expression is the accumulator, and operand `i + 1` is `Pointers::operands[first + i]`.
struct ChannelEpilogue {
  StaticExpression expression;
  int first;
  int count;
  bool per_channel[max_operands];
  CONVOLT_FIELDS(expression, first, count, per_channel)

  /// How many operands before operand `end + 1` vary with the channel.
  constexpr int varying(int end = max_operands) const {
    int total = 0;
    for (int i = 0; i < end; ++i) total += per_channel[i] ? 1 : 0;
    return total;
  }

  /// How often the steps read step `index`.
  constexpr int uses(int index) const {
    int total = 0;
    for (int i = 0; i < expression.length; ++i) {
      const StaticExpression::Step& step = expression.steps[i];
      const int arguments[] = {step.a, step.b, step.c};
      for (int k = 0; k < arity(step.fn); ++k) total += arguments[k] == index ? 1 : 0;
    }
    return total;
  }

  /// The operand that is added to the accumulator before all else, so that the sum can start from it. Zero if
  /// there is none.
  constexpr int bias() const {
    for (int i = 0; i < expression.length; ++i) {
      const StaticExpression::Step& step = expression.steps[i];
      if (step.fn != Fn::add || uses(step.a) != 1 || uses(step.b) != 1) continue;
      const StaticExpression::Step& a = expression.steps[step.a];
      const StaticExpression::Step& b = expression.steps[step.b];
      if (a.fn == Fn::operand && b.fn == Fn::operand && (a.a == 0 || b.a == 0)) return a.a + b.a;
    }
    return 0;
  }

  /// Whether a step is a maximum or minimum with a bound that no accumulator changes.
  constexpr bool clamps(int index) const {
    const StaticExpression::Step& step = expression.steps[index];
    if (step.fn != Fn::max && step.fn != Fn::min) return false;
    const StaticExpression::Step& bound = expression.steps[step.b];
    return bound.fn == Fn::constant || (bound.fn == Fn::operand && bound.a != 0);
  }
};

}  // namespace convolt
