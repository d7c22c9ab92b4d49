// Cheap forms of the transcendental functions, for results that are stored in 16 bits. All but `rough_tanh`
// have a relative error below 2^-14. host/graph/approximate.hpp decides where they may stand.
#pragma once

#include "cuda/core/function.hpp"
#include "cuda/ptx/math.cuh"

namespace convolt {

__forceinline__ float logistic2(float a) { return ptx::reciprocal_ftz(1 + ptx::exp2_ftz(a)); }

/// The logarithm of the tail is nearly a parabola, so a polynomial for it keeps the error relative. This is
/// the minimax fit up to 8.5, where the tail is 1e-17. Past that it falls all the way to -infinity.
__forceinline__ float normal_cdf(float a) {
  constexpr float coefficients[] = {5.02508992e-05F, -0.00083205578F, 0.00808765577F, -0.0530421453F,
                                    -0.459425394F,   -1.1508637F,     -1.00002349F};
  float log2_tail = -1.32608794e-06F;
#pragma unroll
  for (const float coefficient : coefficients) log2_tail = fmaf(log2_tail, fabsf(a), coefficient);
  const float tail = ptx::exp2_ftz(log2_tail);
  return a > 0 ? 1 - tail : tail;
}

template <Fn fn>
__forceinline__ float approximation(float a) {
  constexpr float log2_e = 1.44269504F;
  // Near zero a sum with 1 loses the argument's bits, and the first terms of the series are enough.
  const bool small = fabsf(a) < 0x1p-7F;
  if constexpr (fn == Fn::fast_exp2) {
    return ptx::exp2(a);
  } else if constexpr (fn == Fn::fast_expm1) {
    return small ? fmaf(0.5F * a, a, a) : ptx::exp2_ftz(a * log2_e) - 1;
  } else if constexpr (fn == Fn::fast_log1p) {
    return small ? fmaf(-0.5F * a, a, a) : ptx::log2_ftz(1 + a) * (1 / log2_e);
  } else if constexpr (fn == Fn::fast_tanh) {
    return small ? a : fmaf(logistic2(a * (2 * log2_e)), -2, 1);
  } else if constexpr (fn == Fn::fast_logistic2) {
    return logistic2(a);
  } else if constexpr (fn == Fn::fast_normal_cdf) {
    return normal_cdf(a);
  } else if constexpr (fn == Fn::fast_tanh_of_softplus) {
    // tanh(log(1 + e)) = n / (n + 2), which is 1 long before n overflows.
    const float e = ptx::exp2_ftz(ptx::min_with_nan(a * log2_e, 32));
    const float n = e * (e + 2);
    return n * ptx::reciprocal_ftz(n + 2);
  } else {
    static_assert(fn == Fn::rough_tanh);
    return ptx::tanh(a);
  }
}

}  // namespace convolt
