// Both GEMMs keep their operands as [8 channels of K][row][8 channels]. ldmatrix reads that with no bank
// conflict, and wgmma with no swizzle. Warps that follow each other take 16 rows each, as wgmma has them.
#pragma once

#include "cuda/core/warp_mma.cuh"
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "cuda/ptx/mbarrier.cuh"
#include "cuda/ptx/wgmma.cuh"
#endif

namespace convolt {

struct OperandTile {
  unsigned address;
  unsigned column_bytes;  ///< From one chunk of K to the next.

  __forceinline__ unsigned at(unsigned row, unsigned chunk) const {
    return address + chunk * column_bytes + row * chunk_bytes;
  }
  /// Of a K step, or with `chunks` of 1 its first half.
  template <int chunks = 2>
  __forceinline__ Words<2 * chunks> load_a(unsigned first_row, int k_step) const {
    return ptx::load_matrices<2 * chunks>(at(first_row + ldmatrix_row(), ldmatrix_half() % chunks) +
                                          2 * k_step * column_bytes);
  }
  template <int chunks = 2, int n>
  __forceinline__ void load_b(unsigned first_column, int k_step, Words<2> (&b)[n]) const {
    load_b_fragments(
        [&](int column, int half) {
          return at(first_column + column, half % chunks) + 2 * k_step * column_bytes;
        },
        b);
  }
};

/// A warp's place among `warps_m` by any number, each with `n` fragments along N.
template <int warps_m, int n>
struct WarpPlace {
  __forceinline__ static unsigned first_row(int fragment) {
    return 16 * (fragment * warps_m + threadIdx.x / warp_size % warps_m);
  }
  __forceinline__ static unsigned first_column() { return threadIdx.x / warp_size / warps_m * 8 * n; }
};

/// The same GEMM on wgmma, which runs while the warps do other work. Only sm_90 defines it.
template <Storage type, int warps_m, int m, int n>
struct BackgroundGemm;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
template <Storage type, int warps_m, int m, int n>
struct BackgroundGemm {
  static_assert(warps_m % 4 == 0, "a warpgroup's warps lie along M");

  /// `a` is an OperandTile, or fragments by K step and M.
  template <int k_steps, class A>
  __forceinline__ static void start(Accumulators<m, n>& acc, A& a, const OperandTile& b, bool accumulate) {
    constexpr ptx::WgmmaForm form{8 * n, type == Storage::f16 ? ptx::WgmmaType::f16 : ptx::WgmmaType::bf16};
    // Descriptors belong in uniform registers.
    const unsigned warpgroup = ptx::from_first_lane(static_cast<int>(threadIdx.x / warpgroup_size));
    const ptx::MatrixDescriptor first_b = describe(b, warpgroup / (warps_m / 4) * 8 * n);
    if constexpr (sizeof(A) != sizeof(OperandTile)) {
#pragma unroll
      for (int i = 0; i < k_steps * m; ++i) ptx::pin(a[i / m][i % m]);
    }
    pin(acc);
    ptx::fence_wgmma();
#pragma unroll
    for (int k = 0; k < k_steps; ++k) {
#pragma unroll
      for (int i = 0; i < m; ++i) {
        ptx::wgmma<form>(acc.at[i], a_of(a, warpgroup % (warps_m / 4) * 64, k, i),
                         first_b + 2 * k * b.column_bytes, accumulate || k > 0);
      }
    }
    ptx::commit_wgmma();
  }

  __forceinline__ static void wait(Accumulators<m, n>& acc) {
    ptx::sync_warp();
    ptx::wait_for_wgmma<0>();
    pin(acc);
  }

 private:
  __forceinline__ static ptx::MatrixDescriptor describe(const OperandTile& tile, unsigned row) {
    return ptx::describe_matrix(tile.at(row, 0), {0, 8 * chunk_bytes, tile.column_bytes});
  }
  __forceinline__ static ptx::MatrixDescriptor a_of(const OperandTile& a, unsigned row, int k, int i) {
    return describe(a, row) + (2 * k * a.column_bytes + i * warps_m * 16 * chunk_bytes);
  }
  __forceinline__ static const Words<4>& a_of(const Words<4> (*a)[m], unsigned /*row*/, int k, int i) {
    return a[k][i];
  }
  __forceinline__ static void pin(Accumulators<m, n>& acc) {
#pragma unroll
    for (auto& each : acc.at) ptx::pin(each);
  }
};
#endif

/// A barrier after which wgmma, if there is any, sees what the block has stored and copied too.
template <bool for_wgmma>
__forceinline__ void publish_tiles() {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  if constexpr (for_wgmma) ptx::fence_async_proxy();
#endif
  ptx::sync_block();
}

}  // namespace convolt
