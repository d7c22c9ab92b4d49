// Arithmetic on words of two f16, or else two bf16. All of it passes a NaN on.
#pragma once

namespace convolt::ptx {

#define CONVOLT_ON_PAIRS(name, for_f16, for_bf16, Source, kind)                \
  template <bool is_f16>                                                       \
  __forceinline__ unsigned name(Source a, Source b) {                          \
    unsigned result;                                                           \
    if constexpr (is_f16) asm("" for_f16 : "=r"(result) : kind(a), kind(b));   \
    if constexpr (!is_f16) asm("" for_bf16 : "=r"(result) : kind(a), kind(b)); \
    return result;                                                             \
  }
CONVOLT_ON_PAIRS(min_pairs, "min.NaN.f16x2 %0, %1, %2;", "min.NaN.bf16x2 %0, %1, %2;", unsigned, "r")
CONVOLT_ON_PAIRS(max_pairs, "max.NaN.f16x2 %0, %1, %2;", "max.NaN.bf16x2 %0, %1, %2;", unsigned, "r")
// sm_80 multiplies bf16 only in a multiply-add.
CONVOLT_ON_PAIRS(multiply_pairs, "mul.f16x2 %0, %1, %2;",
                 "{ .reg .b32 z; mov.b32 z, 0x80008000; fma.rn.bf16x2 %0, %1, %2, z; }", unsigned, "r")
// Rounds the low and the high half, with zero in place of a negative one.
CONVOLT_ON_PAIRS(to_positive_pair, "cvt.rn.relu.f16x2.f32 %0, %2, %1;", "cvt.rn.relu.bf16x2.f32 %0, %2, %1;",
                 float, "f")
#undef CONVOLT_ON_PAIRS

}  // namespace convolt::ptx
