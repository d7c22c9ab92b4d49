// Headers in this folder compile on the host and under NVRTC, so they include nothing else.
#pragma once

namespace convolt {

/// What a step of an expression does with the earlier steps `a`, `b` and `c`.
/// Every function passes a NaN on, `max` and `min` included.
enum class Fn {
  operand,   // The operand numbered `a`.
  constant,  // The step's `value`.
  add,
  sub,
  mul,
  div,
  pow,
  max,
  min,
  if_positive,  // a > 0 ? b : c
  neg,
  abs,
  sqrt,
  exp,
  expm1,
  log,
  log1p,
  tanh,
  erf,
  sigmoid,
  // `a` reduced over the axes of its node. The result broadcasts back over them.
  sum_over,
  max_over,
  min_over,
};

/// How many earlier steps a function reads.
constexpr int arity(Fn fn) {
  return fn < Fn::add ? 0 : fn < Fn::if_positive ? 2 : fn == Fn::if_positive ? 3 : 1;
}

constexpr bool is_reduction(Fn fn) { return fn >= Fn::sum_over; }

}  // namespace convolt
