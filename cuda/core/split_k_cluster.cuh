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
  int threads;  ///< The block's first so many hold accumulators,
  int m;        ///< of so many fragments each.
  int n;
  int own_n;     ///< A block's share of `n`. The last shares may be shorter, or empty.
  int inbox_at;  ///< In the block's shared memory. It takes a share from each of the other blocks.
  int barrier_at;
  int timeout;  ///< As ptx::wait counts.
};

template <ClusterSplit split>
class ClusterSplitK {
 public:
  /// One thread calls this. Then every thread arrives at the cluster's barrier, which `reduce` waits for.
  __forceinline__ static void set_up() {
    const int rest = split.n - static_cast<int>(ptx::rank_in_cluster()) * own_n;
    ptx::init_mbarrier(barrier(), 1);
    ptx::arrive_expecting(barrier(),
                          (split.splits - 1) * m * greater(lesser(rest, +own_n), 0) * fragment_bytes);
    ptx::fence_mbarrier_init();
  }

  /// Columns past the end of N come out as anything.
  __forceinline__ static Accumulators<split.m, split.own_n> reduce(Accumulators<split.m, split.n>& acc) {
    const unsigned inbox = ptx::shared_base() + split.inbox_at + thread_index() * chunk_bytes;
    const unsigned rank = ptx::rank_in_cluster();
    Accumulators<m, own_n> totals;
    ptx::wait_for_cluster();
#pragma unroll
    for (int f = 0; f < m * split.n; ++f) {
      const unsigned owner = f / m / own_n;
      const int in_share = f % m * own_n + f / m % own_n;
      const Words<4> words = pack<Storage::f32, 4>(acc.fragment(f % m * split.n + f / m));
      const unsigned slot = (rank - (rank > owner)) * m * own_n + in_share;
      ptx::send_to_cluster(ptx::address_in_block(inbox, owner) + slot * fragment_bytes, words,
                           ptx::address_in_block(barrier(), owner), owner != rank);
      if (owner == 0 || owner == rank) add_floats(totals.fragment(in_share), words, false);
    }
    ptx::wait<split.timeout, true>(barrier(), 0);
#pragma unroll
    for (int slot = 0; slot < (split.splits - 1) * m * own_n; ++slot)
      add_floats(totals.fragment(slot % (m * own_n)), ptx::load_shared<4>(inbox + slot * fragment_bytes));
    return totals;
  }

 private:
  static constexpr int m = split.m;
  static constexpr int own_n = split.own_n;
  static constexpr int fragment_bytes = split.threads * chunk_bytes;

  __forceinline__ static unsigned barrier() { return ptx::shared_base() + split.barrier_at; }
};

}  // namespace convolt
