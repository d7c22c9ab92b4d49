// Kernels on the Hopper wrappers, to run right and to seed bugs into.
#include "cuda/ptx/cluster.cuh"
#include "cuda/ptx/mma.cuh"
#include "cuda/ptx/tma.cuh"
#include "cuda/ptx/warp.cuh"
#include "cuda/ptx/wgmma.cuh"
#include "tests/sim/tests/kernels/bugs.hpp"

using namespace convolt::ptx;
using convolt::sim::Bug;

/// Calls store(row, column, first, second) for each pair of neighbouring sums.
template <int count, class Store>
void for_each_pair(const float (&sums)[count], Store store) {
  const int thread = static_cast<int>(threadIdx.x), lane = thread % 32, warp = thread / 32 % 4;
#pragma unroll
  for (int i = 0; i < count; i += 2)
    store(16 * warp + lane / 4 + 8 * (i / 2 % 2), 8 * (i / 4) + 2 * (lane % 4), sums[i], sums[i + 1]);
}

/// c[m][64] = a[m][k] times b[64][k] in f16, 64 rows a block. One warpgroup loads and one multiplies, through
/// two stages. The two blocks of a cluster each load half of b for both.
template <Bug compiled_bug>
void pipeline(const TensorMap& a, const TensorMap& b, const TensorMap& c, int steps, Bug bug) {
  const unsigned tiles = shared_base(), result = tiles + 32768, rank = rank_in_cluster();
  const unsigned full = result + (bug == Bug::tile_overlaps_mbarrier ? -64 : 16384), empty = full + 16;
  if (threadIdx.x < 2) {
    init_mbarrier(full + 8 * threadIdx.x, 1);
    init_mbarrier(empty + 8 * threadIdx.x, 8);
    fence_mbarrier_init();
  }
  bug == Bug::no_cluster_barrier_at_start ? sync_block() : sync_cluster();

  if (threadIdx.x < 128) {
    shrink_registers<40>();
    if (threadIdx.x < 32 && elect_one()) {
      prefetch_map(a);
      for (int step = 0; step < steps; ++step) {
        const unsigned tile = tiles + step % 2 * 16384, barrier = full + step % 2 * 8;
        if (bug != Bug::no_wait_for_empty_stage) wait(empty + step % 2 * 8, step / 2 % 2 ^ 1);
        arrive_expecting(barrier, bug == Bug::expects_too_many_bytes  ? 16400
                                  : bug == Bug::expects_too_few_bytes ? 8192
                                                                      : 16384);
        load_box({tile, barrier}, a,
                 {64 * step + (bug == Bug::misaligned_copy), static_cast<int>(64 * blockIdx.x)});
        load_box<true>({tile + 8192 + 4096 * rank, barrier, 3}, b, {64 * step, static_cast<int>(32 * rank)});
      }
    }
  } else {
    grow_registers<compiled_bug == Bug::too_many_registers ? 232 : 216>();
    float sums[32] = {};
    for (int step = 0; step < steps; ++step) {
      const unsigned tile = tiles + step % 2 * 16384;
      const auto free_stage = [&] {
        if (threadIdx.x % 32 < 2) arrive_in_cluster(address_in_block(empty + step % 2 * 8, threadIdx.x % 32));
        sync_warp();
      };
      wait(full + step % 2 * 8, step / 2 % 2 ^ (bug == Bug::wrong_parity));
      if (bug == Bug::frees_stage_before_wait) free_stage();
      pin(sums);
      if (compiled_bug != Bug::no_wgmma_fence) fence_wgmma();
      const MatrixDescriptor left =
          describe_matrix(tile + (bug == Bug::shifted_swizzled_rows ? 128 : 0), {128, 1024});
#pragma unroll
      for (int k = 0; k < 128; k += 32)
        wgmma<WgmmaForm{64}>(sums, left + k, describe_matrix(tile + 8192, {128, 1024}) + k);
      commit_wgmma();
      wait_for_wgmma<compiled_bug == Bug::reads_sums_early ? 1 : 0>();
      pin(sums);
      if (bug != Bug::frees_stage_before_wait) free_stage();
    }
    for_each_pair(sums, [&](int row, int column, float first, float second) {
      store_shared<2>(result + 4 * (64 * row + column), {__float_as_uint(first), __float_as_uint(second)});
    });
    if (bug != Bug::no_proxy_fence) fence_async_proxy();
    sync_threads(1, 128);
    if (threadIdx.x == 128) {
      store_box(c, {0, static_cast<int>(64 * blockIdx.x)}, result);
      commit_bulk_stores();
      if (bug != Bug::no_wait_for_bulk_store) wait_for_bulk_reads<0>();
    }
  }
  if (bug != Bug::no_cluster_barrier_at_end) sync_cluster();
}

#define PIPELINE(name, compiled_bug)                                            \
  extern "C" __global__ __launch_bounds__(256, 2) void name(                    \
      const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, \
      const __grid_constant__ TensorMap c, int steps, Bug bug) {                \
    pipeline<compiled_bug>(a, b, c, steps, bug);                                \
  }
PIPELINE(gemm, Bug::none)
PIPELINE(gemm_without_fence, Bug::no_wgmma_fence)
PIPELINE(gemm_reading_early, Bug::reads_sums_early)
PIPELINE(gemm_too_greedy, Bug::too_many_registers)

/// One wgmma on an image of shared memory (16 KiB) that has A at 0 and B at 8192. A goes through registers if
/// it is not MN-major and `a_layout` has no stride; it is then 64 plain rows of 32 bytes.
template <WgmmaForm form>
void multiply(const char* image, float* c, MatrixLayout a_layout, MatrixLayout b_layout) {
  const unsigned tiles = shared_base(), barrier = tiles + 16384;
  if (threadIdx.x == 0) init_mbarrier(barrier, 128);
  sync_block();
  for (unsigned at = 16 * threadIdx.x; at < 16384; at += 2048) copy_async<16>(tiles + at, image + at, true);
  arrive_after_copies(barrier);
  wait(barrier, 0);
  fence_async_proxy();
  float sums[form.n / 2];
  const auto run = [&](const auto& a) {
    fence_wgmma();
    wgmma<form>(sums, a, describe_matrix(tiles + 8192, b_layout), false);
    commit_wgmma();
    wait_for_wgmma<0>();
    pin(sums);
  };
  if (a_layout.stride != 0) {
    run(describe_matrix(tiles, a_layout));
  } else if constexpr (!form.a_mn_major) {
    run(load_matrices<4>(tiles + (threadIdx.x / 32 * 16 + threadIdx.x % 16) * 32 +
                         threadIdx.x / 16 % 2 * 16));
  }
  for_each_pair(sums, [&](int row, int column, float first, float second) {
    *reinterpret_cast<float2*>(c + row * form.n + column) = {first, second};
  });
}

#define MULTIPLY(name, ...)                                                                      \
  extern "C" __global__ void name(const char* image, float* c, MatrixLayout a, MatrixLayout b) { \
    multiply<WgmmaForm{__VA_ARGS__}>(image, c, a, b);                                            \
  }
MULTIPLY(f16_8, 8)
MULTIPLY(bf16_256, 256, WgmmaType::bf16)
MULTIPLY(tf32_40, 40, WgmmaType::tf32)
MULTIPLY(f16_mn_major_128, 128, WgmmaType::f16, true, true)

/// Copies a box of a tensor, as TMA lays it out, to `to`. With `at[5]` at least 0 it is a load of im2col.
struct Place {
  int at[8];
};
extern "C" __global__ void fetch(const __grid_constant__ TensorMap map, int rank, Place place, void* to,
                                 unsigned bytes) {
  const BulkTarget target = {shared_base() + 1024, shared_base()};
  const auto [c, w, h, d, n, s, r, t] = place.at;
  using Tap = unsigned short;
  init_mbarrier(target.barrier, 1);
  arrive_expecting(target.barrier, bytes);
  if (s < 0 && rank == 1) load_box(target, map, {c});
  if (s < 0 && rank == 3) load_box(target, map, {c, w, h});
  if (s < 0 && rank == 5) load_box(target, map, {c, w, h, d, n});
  if (s >= 0 && rank == 3) load_im2col(target, map, {c, w, n}, {Tap(s)});
  if (s >= 0 && rank == 5) load_im2col(target, map, {c, w, h, d, n}, {Tap(s), Tap(r), Tap(t)});
  wait(target.barrier, 0);
  store_bulk(to, target.address, bytes);
  commit_bulk_stores();
  wait_for_bulk_stores<0>();
}

/// Passes each block's 512 bytes on to the next block of its cluster three times: by a load, a store and a
/// send.
extern "C" __global__ void pass_around(Words<4>* data, unsigned blocks, Bug bug) {
  const unsigned rank = rank_in_cluster(), next = (rank + 1) % blocks,
                 previous = (rank + blocks - 1) % blocks;
  const unsigned barrier = shared_base() + 1536, slot = shared_base() + 16 * threadIdx.x;
  if (threadIdx.x == 0) {
    init_mbarrier(barrier, 1);
    arrive_expecting(barrier, 512);
    load_bulk({slot, barrier}, data + 32 * blockIdx.x, 512);
  }
  sync_warp();
  wait(barrier, 0);
  sync_cluster();
  store_to_cluster(address_in_block(slot + 512, next), load_from_cluster(address_in_block(slot, previous)));
  if (bug != Bug::no_barrier_after_wait) sync_cluster();
  if (threadIdx.x == 0) arrive_expecting(barrier, 512);
  send_to_cluster(address_in_block(slot + 1024, next), load_shared<4>(slot + 512),
                  address_in_block(barrier, next));
  wait(barrier, 1);
  data[32 * blockIdx.x + threadIdx.x] = load_shared<4>(slot + 1024);
}
