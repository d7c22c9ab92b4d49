// Small kernels, each for one rule of the machine.
#include "cuda/ptx/warp.cuh"
#include "tests/sim/tests/kernels/bugs.hpp"

using namespace convolt::ptx;
using convolt::sim::Bug;

extern "C" __global__ __launch_bounds__(256) void number(unsigned* to, unsigned long long pitch) {
  to[blockIdx.x * pitch + threadIdx.x] = blockIdx.x * blockDim.x + threadIdx.x;
}

extern "C" __global__ void increment(unsigned* value, bool waits_first) {
  if (waits_first) wait_for_earlier_grid();
  ++*value;
  wait_for_earlier_grid();
}

extern "C" __global__ void copy_early(unsigned* to, const volatile unsigned* from) {
  const unsigned value = *from;
  wait_for_earlier_grid();
  *to = value;
}

extern "C" __global__ void read_unset(unsigned* to, const unsigned* global) {
  __shared__ unsigned shared[32];
  to[2 * blockIdx.x] = *global;
  to[2 * blockIdx.x + 1] = shared[gridDim.x];
  shared[blockDim.x + 1] = 7;
}

/// Neighbouring lanes swap 16-bit values through shared memory.
extern "C" __global__ void swap_lanes(unsigned* to, Bug bug) {
  __shared__ volatile unsigned short shared[64];
  shared[threadIdx.x] = threadIdx.x;
  if (bug != Bug::no_warp_barrier) sync_warp();
  to[threadIdx.x] = shared[threadIdx.x ^ 1];
}

/// The last block to arrive sums what the others wrote, while half of its warps have left.
extern "C" __global__ void last_block_sums(unsigned* values, unsigned* counter) {
  if (threadIdx.x >= 64) return;
  if (threadIdx.x == 0) values[blockIdx.x] = blockIdx.x;
  __threadfence();
  if (!__syncthreads_or(threadIdx.x == 0 && atomicInc(counter, gridDim.x - 1) == gridDim.x - 1)) return;
  unsigned sum = threadIdx.x < gridDim.x ? __ldcg(values + threadIdx.x) : 0;
  for (int step = 16; step > 0; step /= 2) sum += __shfl_down_sync(~0U, sum, step);
  if (threadIdx.x == 0) values[gridDim.x] = sum;
}

extern "C" __global__ void wait_for_last_block(volatile unsigned* flag) {
  if (blockIdx.x == gridDim.x - 1) *flag = 0;
  while (*flag != 0) {
  }
}

extern "C" __global__ void mismatched_barriers() { __barrier_sync(threadIdx.x / 32); }

extern "C" __global__ void give_up() { __trap(); }
