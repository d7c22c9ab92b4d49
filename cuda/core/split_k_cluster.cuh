// Split-K within a cluster. Each block takes a share of a tile's K, and stores a share of its N. It sends the
// other blocks their shares, straight from its registers into their shared memory, where an mbarrier counts
// the bytes. So nothing waits for a fence or a round trip, and the order of the sums is fixed.
#pragma once

#include "cuda/core/fragment.cuh"
#include "cuda/ptx/cluster.cuh"
#include "cuda/ptx/mbarrier.cuh"

namespace convolt {

struct ClusterSplit {
  int splits;
  int threads;   ///< The block's first so many hold accumulators.
  int inbox_at;  ///< In the block's shared memory. It takes a share from each of the other blocks.
  int inbox_bytes;
  int barrier_at;
  int timeout;  ///< As ptx::wait counts.
};

template <ClusterSplit split>
struct ClusterSplitK {
  /// One thread calls this. Then every thread arrives at the cluster's barrier, which `reduce` waits for.
  __forceinline__ static void set_up() {
    ptx::init_mbarrier(ptx::shared_base() + split.barrier_at, 1);
    ptx::arrive_expecting(ptx::shared_base() + split.barrier_at, split.inbox_bytes);
    ptx::fence_mbarrier_init();
  }

  template <int m, int n>
  __forceinline__ static Accumulators<m, n / split.splits> reduce(Accumulators<m, n>& acc) {
    constexpr int own_n = n / split.splits;
    constexpr int share_bytes = m * own_n * split.threads * chunk_bytes;
    static_assert((split.splits - 1) * share_bytes == split.inbox_bytes);
    const unsigned inbox = ptx::shared_base() + split.inbox_at + thread_index() * chunk_bytes;
    const unsigned barrier = ptx::shared_base() + split.barrier_at;
    const unsigned rank = ptx::rank_in_cluster();

    Accumulators<m, own_n> totals;
    ptx::wait_for_cluster();
#pragma unroll
    for (unsigned owner = 0; owner < split.splits; ++owner) {
      const unsigned target = ptx::address_in_block(inbox, owner) + (rank - (rank > owner)) * share_bytes;
#pragma unroll
      for (int f = 0; f < m * own_n; ++f) {
        const Words<4> words = pack<Storage::f32, 4>(acc.fragment(f / own_n * n + owner * own_n + f % own_n));
        ptx::send_to_cluster(target + f * split.threads * chunk_bytes, words,
                             ptx::address_in_block(barrier, owner), owner != rank);
        if (owner == 0 || owner == rank) add_floats(totals.fragment(f), words, false);
      }
    }
    ptx::wait<split.timeout, true>(barrier, 0);
#pragma unroll
    for (int f = 0; f < (split.splits - 1) * m * own_n; ++f)
      add_floats(totals.fragment(f % (m * own_n)),
                 ptx::load_shared<4>(inbox + f * split.threads * chunk_bytes));
    return totals;
  }
};

}  // namespace convolt
