#pragma once

namespace convolt::ptx {

/// NaN if either is.
__forceinline__ float max_with_nan(float a, float b) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

__forceinline__ float min_with_nan(float a, float b) {
  float result;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

/// Within two units in the last place over the whole range, in a few instructions and with no branch.
__forceinline__ float divide(float a, float b) {
  float result;
  asm("div.full.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

// The special function unit's own results. With `ftz` each is one instruction, and takes a subnormal for
// zero.
#define CONVOLT_APPROXIMATE(name, instruction)           \
  __forceinline__ float name(float a) {                  \
    float result;                                        \
    asm(instruction " %0, %1;" : "=f"(result) : "f"(a)); \
    return result;                                       \
  }
CONVOLT_APPROXIMATE(exp2, "ex2.approx.f32")
CONVOLT_APPROXIMATE(exp2_ftz, "ex2.approx.ftz.f32")
CONVOLT_APPROXIMATE(log2_ftz, "lg2.approx.ftz.f32")
CONVOLT_APPROXIMATE(reciprocal_ftz, "rcp.approx.ftz.f32")
CONVOLT_APPROXIMATE(tanh, "tanh.approx.f32")
#undef CONVOLT_APPROXIMATE

__forceinline__ unsigned multiply_f16_pairs(unsigned a, unsigned b) {
  unsigned result;
  asm("mul.f16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
  return result;
}

#if __CUDA_ARCH__ >= 900
// On the two halves of a word, as unsigned integers.
#define CONVOLT_ON_HALVES(name, instruction)                         \
  __forceinline__ unsigned name(unsigned a, unsigned b) {            \
    unsigned result;                                                 \
    asm(instruction " %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b)); \
    return result;                                                   \
  }
CONVOLT_ON_HALVES(add_halves, "add.u16x2")
CONVOLT_ON_HALVES(min_halves, "min.u16x2")
CONVOLT_ON_HALVES(max_halves, "max.u16x2")
#undef CONVOLT_ON_HALVES
#endif

}  // namespace convolt::ptx
