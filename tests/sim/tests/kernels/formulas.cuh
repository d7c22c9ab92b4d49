#include "cuda/ptx/convert.cuh"
#include "tests/sim/tests/kernels/formulas.hpp"

using namespace convolt::sim;

extern "C" __global__ void evaluate(const Inputs* in, Outputs* out, const __grid_constant__ Table table) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = formulas(in[i], table);
}

/// Gives the f16 and bf16 of a float (each with 1 as its pair), its tf32, and the float of its low 16 bits.
extern "C" __global__ void convert(const float* in, uint4* out) {
  using namespace convolt::ptx;
  const float x = in[threadIdx.x];
  out[threadIdx.x] = {to_f16_pair(x, 1), to_bf16_pair(x, 1), to_tf32(x),
                      __float_as_uint(from_f16(__float_as_uint(x)))};
}
