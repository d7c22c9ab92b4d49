// The .hpp files of cuda/ compile on the host and under NVRTC, so they include only each other.
#pragma once

#include "cuda/core/fields.hpp"

namespace convolt {

/// What a step of an expression does with the earlier steps `a`, `b` and `c`.
/// Every function but the comparisons passes a NaN on, `max` and `min` included.
CONVOLT_ENUM(Fn,
             operand,   // The operand numbered `a`.
             constant,  // The step's `value`.
             add, sub, mul, div, pow, max, min,
             fmod,                     // The remainder that has the sign of `a`.
             less, less_equal, equal,  // 1 or 0.
             if_positive,              // a > 0 ? b : c
             neg, abs, sqrt, exp, expm1, log, log1p, tanh, erf, sigmoid, sin, cos, tan, asin, acos, atan,
             sinh, cosh, asinh, acosh, atanh, floor, ceil, trunc, rint,
             // Only `approximate` makes these, for results that are stored in 16 bits.
             fast_exp2, fast_expm1, fast_log1p, fast_tanh,
             fast_logistic2,  // 1 / (1 + 2^a)
             fast_normal_cdf, fast_tanh_of_softplus,
             rough_tanh,  // Good to 11 bits.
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
constexpr bool is_comparison(Fn fn) { return fn >= Fn::less && fn <= Fn::equal; }
constexpr bool is_trigonometric(Fn fn) { return fn >= Fn::sin && fn <= Fn::atanh; }
constexpr bool gives_integer(Fn fn) { return fn >= Fn::floor && fn <= Fn::rint; }
constexpr bool is_approximation(Fn fn) { return fn >= Fn::fast_exp2 && fn <= Fn::rough_tanh; }
/// Whether an argument's last bit can change the result by a whole step.
constexpr bool is_discontinuous(Fn fn) { return fn == Fn::fmod || is_comparison(fn) || gives_integer(fn); }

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
