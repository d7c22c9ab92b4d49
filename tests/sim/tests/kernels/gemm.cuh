// Matrix products to run right, and to seed bugs into.
#include "cuda/ptx/mma.cuh"
#include "cuda/ptx/warp.cuh"
#include "tests/sim/tests/kernels/bugs.hpp"

using namespace convolt::ptx;
using convolt::sim::Bug;

/// c[m][64] = a[m][k] times b[64][k] in f16. A block of 4 warps takes 64 rows, through two stages of 16 KiB.
extern "C" __global__ void gemm(const short* a, const short* b, float* c, int k, Bug bug) {
  const int thread = static_cast<int>(threadIdx.x), lane = thread % 32, warp = thread / 32, steps = k / 64;
  const auto at = [&](int step, int row, int chunk) {
    const int stage = bug == Bug::reads_past_shared_memory ? step : step % 2;
    return shared_base() + stage * 16384 + row * 128 +
           16 * (bug == Bug::no_swizzle ? chunk : chunk ^ row % 8);
  };
  const auto fill = [&](int step) {
    for (int i = thread; i < 128 * 8; i += 128) {
      const int row = i / 8, column = step * 64 + i % 8 * 8 + (bug == Bug::misaligned_copy);
      const short* source = row < 64 ? a + (blockIdx.x * 64 + row) * k : b + (row - 64) * k;
      copy_async<16>(at(step, row, i % 8), source + column, step < steps || bug == Bug::reads_past_the_input);
    }
    commit_copies();
  };

  float sums[8][4] = {};
  fill(0);
  for (int step = 0; step < steps; ++step) {
    fill(step + 1);
    bug == Bug::waits_for_too_few_copies ? wait_for_copies<2>() : wait_for_copies<1>();
    if (bug == Bug::divergent_barrier && lane >= 16)
      sync_warp();
    else if (bug != Bug::no_barrier_after_wait)
      sync_block();
    for (int chunk = 0; chunk < 8; chunk += 2) {
      const int half = bug == Bug::wrong_fragment ? 1 - lane / 16 : lane / 16;
      const Words<4> left = load_matrices<4>(at(step, warp * 16 + lane % 16, chunk + half));
#pragma unroll
      for (int n = 0; n < 8; ++n) {
        mma_f16(sums[n], left, load_matrices<2>(at(step, 64 + n * 8 + lane % 8, chunk + lane / 8 % 2)));
      }
    }
    if (bug != Bug::no_barrier_before_refill) sync_block();
  }
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    float* to = c + (blockIdx.x * 64 + warp * 16 + lane / 4 + i % 2 * 8) * 64 + i / 2 * 8 + lane % 4 * 2;
    *reinterpret_cast<float2*>(to) = {sums[i / 2][i % 2 * 2], sums[i / 2][i % 2 * 2 + 1]};
  }
}

/// The same product in plain float32, with 64 threads a block.
extern "C" __global__ void gemm_fma(const float* a, const float* b, float* c, int k) {
  __shared__ float4 tiles[2][16][16];
  float sums[8][8] = {};
  for (int start = 0; start < k; start += 16) {
    for (int i = 0; i < 16; ++i) {
      reinterpret_cast<float*>(tiles[0][i])[threadIdx.x] = a[(blockIdx.x * 64 + threadIdx.x) * k + start + i];
      reinterpret_cast<float*>(tiles[1][i])[threadIdx.x] = b[threadIdx.x * k + start + i];
    }
    __syncthreads();
#pragma unroll 1
    for (int i = 0; i < 16; ++i) {
      const float4 left[2] = {tiles[0][i][threadIdx.x / 8 * 2], tiles[0][i][threadIdx.x / 8 * 2 + 1]};
      const float4 right[2] = {tiles[1][i][threadIdx.x % 8 * 2], tiles[1][i][threadIdx.x % 8 * 2 + 1]};
#pragma unroll
      for (int j = 0; j < 64; ++j) sums[j / 8][j % 8] += (&left[0].x)[j / 8] * (&right[0].x)[j % 8];
    }
    __syncthreads();
  }
#pragma unroll
  for (int j = 0; j < 64; ++j)
    c[(blockIdx.x * 64 + threadIdx.x / 8 * 8 + j / 8) * 64 + threadIdx.x % 8 * 8 + j % 8] =
        sums[j / 8][j % 8];
}

/// Block i gives c[i] + the dot product of a[i] and b[i], 32 bytes each, as one mma computes it.
extern "C" __global__ void dot(const unsigned* a, const unsigned* b, float* c, int format) {
  const unsigned word = blockIdx.x * 8 + threadIdx.x % 4;
  const Words<4> left = {a[word], 0, a[word + 4], 0};
  const Words<2> right = {b[word], b[word + 4]};
  float sums[4] = {c[blockIdx.x]};
  format == 0   ? mma_f16(sums, left, right)
  : format == 1 ? mma_bf16(sums, left, right)
                : mma_tf32(sums, left, right);
  if (threadIdx.x == 0) c[blockIdx.x] = sums[0];
}
