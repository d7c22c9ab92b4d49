#pragma once

#include "cuda/ptx/memory.cuh"

namespace convolt::ptx {

/// Loads `count` matrices of eight 16-byte rows. Lane `l` gives the address of row `l % 8` of matrix `l / 8`.
template <int count>
__forceinline__ Words<count> load_matrices(unsigned address) {
  Words<count> r;
  if constexpr (count == 2) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                 : "=r"(r.at[0]), "=r"(r.at[1])
                 : "r"(address));
  } else {
    static_assert(count == 4);
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r.at[0]), "=r"(r.at[1]), "=r"(r.at[2]), "=r"(r.at[3])
                 : "r"(address));
  }
  return r;
}

__forceinline__ Words<4> load_matrices_transposed(unsigned address) {
  Words<4> r;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(r.at[0]), "=r"(r.at[1]), "=r"(r.at[2]), "=r"(r.at[3])
               : "r"(address));
  return r;
}

#if __CUDA_ARCH__ >= 900
__forceinline__ void store_matrices(unsigned address, const Words<4>& r) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
               "r"(r.at[0]), "r"(r.at[1]), "r"(r.at[2]), "r"(r.at[3])
               : "memory");
}
#endif

// acc (16 x 8) += a (16 rows of 32 bytes) times b (8 columns of 32 bytes).
#define CONVOLT_MMA(name, instruction)                                                                  \
  __forceinline__ void name(float* acc, const Words<4>& a, const Words<2>& b) {                         \
    asm volatile(instruction " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"         \
                 : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])                               \
                 : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b.at[0]), "r"(b.at[1])); \
  }
CONVOLT_MMA(mma_f16, "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32")
CONVOLT_MMA(mma_bf16, "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32")
CONVOLT_MMA(mma_tf32, "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32")
#undef CONVOLT_MMA

// The same at half the K, for 16-bit types.
#define CONVOLT_HALF_MMA(name, instruction)                                         \
  __forceinline__ void name(float* acc, const Words<2>& a, const Words<1>& b) {     \
    asm volatile(instruction " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};" \
                 : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])           \
                 : "r"(a.at[0]), "r"(a.at[1]), "r"(b.at[0]));                       \
  }
CONVOLT_HALF_MMA(mma_f16, "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32")
CONVOLT_HALF_MMA(mma_bf16, "mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32")
#undef CONVOLT_HALF_MMA

}  // namespace convolt::ptx
