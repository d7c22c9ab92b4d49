// Inlines a StaticExpression.
#pragma once

#include "cuda/core/approximations.cuh"
#include "cuda/core/expression.hpp"
#include "cuda/core/vector.cuh"
#include "cuda/ptx/math.cuh"

namespace convolt {

__forceinline__ float infinity() { return __uint_as_float(0x7f800000U); }
__forceinline__ bool is_finite(float value) { return fabsf(value) < infinity(); }

/// sm_80 has no conversion to 8 bits. Adding a power of two whose last place is the format's has the adder
/// round instead.
template <Fn fn>
__forceinline__ float round_to_8_bits(float value) {
  constexpr FloatFormat format = format_of(fn);
  const float magnitude = ptx::min_with_nan(fabsf(value), 2 * format.largest);
  const unsigned exponent = greater(__float_as_uint(magnitude) >> 23, 127U + format.least_exponent);
  const float carrier = __uint_as_float((exponent + 23 - format.mantissa_bits) << 23);
  float rounded = magnitude + carrier - carrier;
  if (rounded > format.largest) rounded = format.has_infinity ? infinity() : __uint_as_float(0x7fc00000U);
  return __uint_as_float(__float_as_uint(rounded) | (__float_as_uint(value) & 0x80000000U));
}

template <Fn fn>
__forceinline__ float trigonometric(float a) {
  if constexpr (fn == Fn::sin) return sinf(a);
  if constexpr (fn == Fn::cos) return cosf(a);
  if constexpr (fn == Fn::tan) return tanf(a);
  if constexpr (fn == Fn::asin) return asinf(a);
  if constexpr (fn == Fn::acos) return acosf(a);
  if constexpr (fn == Fn::atan) return atanf(a);
  if constexpr (fn == Fn::sinh) return sinhf(a);
  if constexpr (fn == Fn::cosh) return coshf(a);
  if constexpr (fn == Fn::asinh) return asinhf(a);
  if constexpr (fn == Fn::acosh) return acoshf(a);
  return atanhf(a);
}

/// A reduction gives its way of combining two values.
template <Fn fn>
__forceinline__ float compute(float a, float b = 0, float c = 0) {
  if constexpr (fn == Fn::add || fn == Fn::sum_over)
    return a + b;
  else if constexpr (fn == Fn::sub)
    return a - b;
  else if constexpr (fn == Fn::mul)
    return a * b;
  else if constexpr (fn == Fn::div)
    return ptx::divide(a, b);
  else if constexpr (fn == Fn::pow)
    return powf(a, b);
  else if constexpr (fn == Fn::max || fn == Fn::max_over)
    return ptx::max_with_nan(a, b);
  else if constexpr (fn == Fn::min || fn == Fn::min_over)
    return ptx::min_with_nan(a, b);
  else if constexpr (fn == Fn::fmod)
    return fmodf(a, b);
  else if constexpr (is_comparison(fn))
    return (fn == Fn::less ? a < b : fn == Fn::less_equal ? a <= b : a == b) ? 1.0F : 0.0F;
  else if constexpr (fn == Fn::if_positive)
    return a > 0 ? b : c;
  else if constexpr (fn == Fn::neg)
    return -a;
  else if constexpr (fn == Fn::abs)
    return fabsf(a);
  else if constexpr (fn == Fn::sqrt)
    return sqrtf(a);
  else if constexpr (fn == Fn::exp)
    return expf(a);
  else if constexpr (fn == Fn::expm1)
    return expm1f(a);
  else if constexpr (fn == Fn::log)
    return logf(a);
  else if constexpr (fn == Fn::log1p)
    return log1pf(a);
  else if constexpr (fn == Fn::tanh)
    return tanhf(a);
  else if constexpr (fn == Fn::erf)
    return erff(a);
  else if constexpr (is_trigonometric(fn))
    return trigonometric<fn>(a);
  else if constexpr (gives_integer(fn))
    return fn == Fn::floor ? floorf(a) : fn == Fn::ceil ? ceilf(a) : fn == Fn::trunc ? truncf(a) : rintf(a);
  else if constexpr (is_approximation(fn))
    return approximation<fn>(a);
  else if constexpr (fn == Fn::round_f16)
    return ptx::from_f16(static_cast<unsigned short>(ptx::to_f16_pair(a, 0)));
  else if constexpr (fn == Fn::round_bf16)
    return __uint_as_float(ptx::to_bf16_pair(0, a));
  else if constexpr (is_rounding(fn))
    return round_to_8_bits<fn>(a);
  else {
    static_assert(fn == Fn::sigmoid);
    return ptx::divide(1.0F, 1.0F + expf(-a));
  }
}

/// What a reduction of nothing gives.
template <Fn fn>
__forceinline__ float identity_of() {
  return fn == Fn::sum_over ? 0.0F : fn == Fn::max_over ? -infinity() : infinity();
}

template <Fn fn, int count>
__forceinline__ void reduce_into(Floats<count>& result, const Floats<count>& values) {
  result = generate_floats<count>([&](int i) { return compute<fn>(result.at[i], values.at[i]); });
}

/// The value of step `last`. `operand(i)` gives an operand, and `reduced(i)` the result of the reduction in
/// step `i`; `i` is a Constant.
template <const StaticExpression& expression, int last, class Operand, class Reduced>
__forceinline__ float evaluate_step(Operand&& operand, Reduced&& reduced) {
  float values[last + 1];
  repeat<last + 1>([&](auto i) {
    constexpr StaticExpression::Step step = expression.steps[i];
    if constexpr (step.fn == Fn::operand) {
      values[i] = operand(Constant<step.a>{});
    } else if constexpr (step.fn == Fn::constant) {
      values[i] = __int_as_float(step.a);
    } else if constexpr (is_reduction(step.fn)) {
      values[i] = reduced(i);
    } else if constexpr (step.fn == Fn::div && expression.has_discontinuity()) {
      // Correctly rounded, or the floor of 21 / 7 could be 2.
      values[i] = values[step.a] / values[step.b];
    } else {
      values[i] = compute<step.fn>(values[step.a], values[step.b], values[step.c]);
    }
  });
  return values[last];
}

/// The result of an expression with no reduction.
template <const StaticExpression& expression, class Operand>
__forceinline__ float evaluate(Operand&& operand) {
  return evaluate_step<expression, expression.length - 1>(operand, [](int) { return 0.0F; });
}

}  // namespace convolt
