// Split K within a cluster. Each block sums a part of a tile's depth, then adds up a panel of its columns
// from all the blocks in a fixed order, so that every run gives the same bits.
#pragma once

#include "cuda/core/vector.cuh"
#include "cuda/ptx/cluster.cuh"

namespace convolt {

/// The block's first `threads` threads hold `acc`, and its others meet the cluster barrier too. `scratch`
/// takes all the sums, and must outlast the other blocks' reads.
template <int threads, int m, int whole, int panel>
__forceinline__ void reduce_in_cluster(const float (&acc)[m][whole], float (&totals)[m][panel],
                                       unsigned scratch) {
  const auto address = [&](int i, int e) {
    return scratch + ((i * whole + e) / 4 * threads + thread_index()) * chunk_bytes;
  };
#pragma unroll
  for (int at = 0; at < m * whole; at += 4)
    store_shared_floats<4>(address(at / whole, at % whole), &acc[at / whole][at % whole]);
  ptx::sync_cluster();

  const unsigned own = ptx::rank_in_cluster() * (panel / 4 * threads * chunk_bytes);
#pragma unroll
  for (int split = 0; split < whole / panel; ++split) {
    const unsigned there = ptx::address_in_block(address(0, 0) + own, split) - address(0, 0);
#pragma unroll
    for (int at = 0; at < m * panel; at += 4) {
      const Words<4> words = ptx::load_from_cluster(there + address(at / panel, at % panel));
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        float& total = totals[at / panel][at % panel + e];
        total = split == 0 ? __uint_as_float(words.at[e]) : total + __uint_as_float(words.at[e]);
      }
    }
  }
}

}  // namespace convolt
