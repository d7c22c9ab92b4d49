// Split-K through global memory. The blocks along y each take a share of a tile's K, and the last to arrive
// adds the partial sums in a fixed order, so that every run gives the same bits.
#pragma once

#include "cuda/core/fragment.cuh"

namespace convolt {

template <bool enabled>
struct SplitK {
  __forceinline__ static int index() { return enabled ? static_cast<int>(blockIdx.y) : 0; }
  __forceinline__ static int count() { return enabled ? static_cast<int>(gridDim.y) : 1; }

  /// The block's first `threads` hold `acc`. True in those, all of one block, that are left with the totals.
  /// Takes a counter for each tile, and workspace for every block's accumulators.
  template <int threads, int block_threads = threads, int m, int n>
  __forceinline__ static bool reduce(const Pointers& pointers, Accumulators<m, n>& acc) {
    const bool has_acc = threads == block_threads || thread_index() < threads;
    if constexpr (!enabled) return has_acc;
    char* const first = pointers.workspace +
                        (Offset{block_index()} * count() * m * n * threads + thread_index()) * chunk_bytes;
    const auto address = [&](int split, int f) {
      return first + (split * m * n + f) * (threads * chunk_bytes);
    };
#pragma unroll
    for (int f = 0; f < m * n; ++f) {
      if (has_acc) store_global<chunk_bytes>(address(index(), f), pack<Storage::f32, 4>(acc.fragment(f)));
    }

    ptx::fence_device();
    ptx::sync_block();
    bool last = false;
    if (thread_index() == 0) {
      last = ptx::count_around(pointers.counters + block_index(), count() - 1) == count() - 1;
      ptx::fence_device();
    }
    if (!ptx::sync_block_any(last) || !has_acc) return false;

    acc = {};
    // Enough to keep about eight loads in flight.
    constexpr int unroll = greater(8 / (m * n), 1);
#pragma unroll unroll
    for (int split = 0; split < count(); ++split) {
#pragma unroll
      for (int f = 0; f < m * n; ++f) add_floats(acc.fragment(f), ptx::load_coherent(address(split, f)));
    }
    return true;
  }
};

}  // namespace convolt
