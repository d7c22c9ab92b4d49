// What NVRTC declares by itself, for clang-tidy, which reads the kernels with no toolkit.
#pragma once
#pragma clang system_header
#pragma clang force_cuda_host_device begin

#define __CUDACC__ 1
#define __CUDACC_VER_MAJOR__ 13
#define __CUDACC_VER_MINOR__ 5
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __constant__ __attribute__((constant))
#define __shared__ __attribute__((shared))
#define __grid_constant__ __attribute__((grid_constant))
#define __forceinline__ inline __attribute__((always_inline))
#define __noinline__ __attribute__((noinline))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...) __attribute__((launch_bounds(__VA_ARGS__)))

struct uint3 {
  unsigned x, y, z;
};
struct uint4 {
  unsigned x, y, z, w;
};
struct float2 {
  float x, y;
};
struct float4 {
  float x, y, z, w;
};
extern const __device__ uint3 threadIdx, blockIdx, blockDim, gridDim;

unsigned long long __cvta_generic_to_shared(const void*);
void __trap(), __threadfence(), __barrier_sync(unsigned);
float atomicAdd(float*, float), copysignf(float, float);
unsigned atomicInc(unsigned*, unsigned);
template <class T>
T __ldcg(const T*);
template <class T>
T __shfl_down_sync(unsigned, T, unsigned);
int __syncthreads_or(int), __any_sync(unsigned, int);
unsigned __umulhi(unsigned, unsigned);
unsigned __byte_perm(unsigned, unsigned, unsigned);
unsigned __funnelshift_r(unsigned, unsigned, unsigned);
unsigned __float_as_uint(float);
float __uint_as_float(unsigned);
float __int_as_float(int);
bool isnan(float);
float fabsf(float), sqrtf(float), expf(float), expm1f(float), logf(float), log1pf(float), tanhf(float),
    erff(float);
float sinf(float), cosf(float), tanf(float), asinf(float), acosf(float), atanf(float);
float sinhf(float), coshf(float), asinhf(float), acoshf(float), atanhf(float);
float floorf(float), ceilf(float), truncf(float), rintf(float), exp2f(float);
float powf(float, float), fmaxf(float, float), fminf(float, float), fmodf(float, float),
    fmaf(float, float, float);
