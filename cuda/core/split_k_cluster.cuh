// Split-K within a cluster. Each block takes a share of a tile's K, then adds up a share of its N from all
// the blocks in a fixed order, so that every run gives the same bits.
#pragma once

#include "cuda/core/fragment.cuh"
#include "cuda/ptx/cluster.cuh"

namespace convolt {

/// The block's first `threads` threads hold `acc`, and its others meet the cluster barrier too. `scratch`
/// takes all the accumulators, and must outlast the other blocks' reads.
template <int threads, int splits, int m, int n>
__forceinline__ Accumulators<m, n / splits> reduce_in_cluster(Accumulators<m, n>& acc, unsigned scratch) {
  constexpr int own_n = n / splits;
  const auto address = [&](int f) { return scratch + (f * threads + thread_index()) * chunk_bytes; };
#pragma unroll
  for (int f = 0; f < m * n; ++f) store_shared_floats<4>(address(f), acc.fragment(f));
  ptx::sync_cluster();

  Accumulators<m, own_n> totals;
  const unsigned own = ptx::rank_in_cluster() * (own_n * threads * chunk_bytes);
#pragma unroll
  for (int split = 0; split < splits; ++split) {
    const unsigned there = ptx::address_in_block(address(0) + own, split) - address(0);
#pragma unroll
    for (int f = 0; f < m * own_n; ++f)
      add_floats(totals.fragment(f), ptx::load_from_cluster(there + address(f / own_n * n + f % own_n)),
                 split > 0);
  }
  return totals;
}

}  // namespace convolt
