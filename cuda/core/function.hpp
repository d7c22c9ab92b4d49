// The .hpp files of cuda/ compile on the host and under NVRTC, so they include only each other.
#pragma once

#include "cuda/core/fields.hpp"

namespace convolt {

/// What a step of an expression does with the earlier steps `a`, `b` and `c`.
/// Every function passes a NaN on, `max` and `min` included.
CONVOLT_ENUM(Fn,
             operand,   // The operand numbered `a`.
             constant,  // The step's `value`.
             add, sub, mul, div, pow, max, min,
             if_positive,  // a > 0 ? b : c
             neg, abs, sqrt, exp, expm1, log, log1p, tanh, erf, sigmoid,
             // `a` as a narrower float holds it: the nearest, with ties to even. Past the largest it is
             // infinite, or NaN in e4m3, which has no infinity.
             round_f16, round_bf16, round_e4m3, round_e5m2,
             // `a` reduced over the axes of its node. The result broadcasts back over them.
             sum_over, max_over, min_over)

/// How many earlier steps a function reads.
constexpr int arity(Fn fn) {
  return fn < Fn::add ? 0 : fn < Fn::if_positive ? 2 : fn == Fn::if_positive ? 3 : 1;
}

constexpr bool is_reduction(Fn fn) { return fn >= Fn::sum_over; }
constexpr bool is_rounding(Fn fn) { return fn >= Fn::round_f16 && fn <= Fn::round_e5m2; }

/// The float that a rounding step rounds to.
struct FloatFormat {
  int mantissa_bits;
  int least_exponent;  ///< Of a normal number.
  float largest;
  bool has_infinity;
};

constexpr FloatFormat format_of(Fn rounding) {
  return rounding == Fn::round_f16    ? FloatFormat{10, -14, 65504, true}
         : rounding == Fn::round_bf16 ? FloatFormat{7, -126, 0x1.fep127F, true}
         : rounding == Fn::round_e4m3 ? FloatFormat{3, -6, 448, false}
                                      : FloatFormat{2, -14, 57344, true};
}

}  // namespace convolt
