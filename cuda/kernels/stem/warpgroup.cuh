// The stem's B and main loop on wgmma. Four warps take four warp tiles of the same channels, and read B once.
#pragma once

#include "cuda/core/warpgroup_split_mma.cuh"
#include "cuda/kernels/stem/config.hpp"
#include "cuda/ptx/mbarrier.cuh"

namespace convolt {

/// B lies as swizzled stages: [warp tile][K block][term][column].
template <const StemConfig& config>
class StemWarpgroup {
 public:
  /// A thread keeps its column and its chunk of a K block, so that its addresses differ by constants.
  __forceinline__ static void copy_weights(unsigned target, const char* packed, int first_channel) {
    constexpr unsigned chunks = tile.k_bytes / chunk_bytes;
    constexpr int column_bytes = config.packed_k() * config.element_bytes();
    constexpr Offset term_bytes = config.weight_layout().stride(-1) * config.element_bytes();
    const unsigned chunk = thread_index() % chunks;
#pragma unroll 1
    for (int row = thread_index() / chunks; row < config.terms() * tile.n; row += config.threads() / chunks) {
      int warp_tile = row;
      const int column = divmod(warp_tile, tile.warp_n);
      const int term = divmod(warp_tile, config.terms());
      const char* from = packed + term * term_bytes + chunk * chunk_bytes +
                         Offset{first_channel + warp_tile * tile.warp_n + column} * column_bytes;
      const unsigned to = target + warp_tile * k_blocks * stage_bytes +
                          swizzled<tile.k_bytes>(term * tile.warp_n + column, chunk);
#pragma unroll 16
      for (int k = 0; k < k_blocks; ++k)
        ptx::copy_async<chunk_bytes>(to + k * stage_bytes, from + k * tile.k_bytes, true);
    }
  }

  /// Comes before the barrier that ends the loads, since wgmma reads through another proxy.
  __forceinline__ static void publish_weights() {
    ptx::commit_copies();
    ptx::wait_for_copies<0>();
    ptx::fence_async_proxy();
  }

  template <int m, int n, class Windows>
  __forceinline__ static void multiply(Accumulators<m, n>& acc, const Windows& a, unsigned b) {
    if constexpr (config.terms() == 2) {
      run(Tf32x3Mma<shape, PingPong<1>>(acc), a, b);
    } else {
      run(WarpgroupMma<config.layer, shape, false>(acc), a, b);
    }
  }

 private:
  static constexpr StemTile tile = config.tile;
  static constexpr WarpgroupShape shape{tile.warp_m / 16, tile.warp_n, tile.k_bytes};
  static constexpr int k_steps = tile.k_bytes / mma_k_bytes;
  static constexpr int k_blocks = config.k_steps() / k_steps;
  static constexpr int stage_bytes = config.terms() * tile.warp_n * tile.k_bytes;

  template <class Windows>
  struct KBlock {
    const Windows& windows;
    Words<config.reads()> offsets[k_steps];

    __forceinline__ Words<4> fragment(int i, int k_step) const {
      return windows.fragment(i, offsets[k_step]);
    }
  };

  template <class Mma, class Windows>
  __forceinline__ static void run(Mma mma, const Windows& windows, unsigned b) {
    constexpr int unroll = k_blocks * shape.m <= 8 ? k_blocks : 2;
#pragma unroll unroll
    for (int k_block = 0; k_block < k_blocks; ++k_block) {
      KBlock<Windows> a{windows};
#pragma unroll
      for (int k = 0; k < k_steps; ++k) a.offsets[k] = windows.offsets(k_block * k_steps + k);
      mma.template add<0>(a, b + k_block * stage_bytes, [] {});
    }
    mma.finish();
  }
};

}  // namespace convolt
