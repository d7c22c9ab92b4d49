// Split K: several blocks each sum a part of a tile's depth, and the last to arrive adds the parts in a fixed
// order, so that every run gives the same bits.
#pragma once

#include "cuda/core/vector.cuh"

namespace convolt {

/// Joins the `quads` groups of four sums that each of the block's first `threads` holds with those of the
/// other parts of `tile`. True in the threads, all of one block, that are left with the totals. Takes a
/// counter a tile, and `parts * quads * threads` chunks of workspace.
template <int threads, int quads, int block_threads = threads>
__forceinline__ bool reduce_split_k(const Pointers& pointers, int tile, int split, int splits,
                                    float (*acc)[4]) {
  char* const first =
      pointers.workspace + (Offset{tile} * splits * quads * threads + thread_index()) * chunk_bytes;
  const auto address = [&](int of_split, int quad) {
    return first + (of_split * quads + quad) * (threads * chunk_bytes);
  };
  const bool holds_acc = threads == block_threads || thread_index() < threads;
#pragma unroll
  for (int quad = 0; quad < quads; ++quad) {
    if (holds_acc) store_global<chunk_bytes>(address(split, quad), pack<Storage::f32, 4>(acc[quad]));
  }

  ptx::fence_device();
  ptx::sync_block();
  bool last = false;
  if (thread_index() == 0) {
    last = ptx::count_around(pointers.counters + tile, splits - 1) == splits - 1;
    ptx::fence_device();
  }
  if (!ptx::sync_block_any(last) || !holds_acc) return false;

#pragma unroll
  for (int e = 0; e < 4 * quads; ++e) acc[e / 4][e % 4] = 0;
  // Enough parts at a time to keep about eight loads in flight.
  constexpr int in_flight = greater(8 / quads, 1);
#pragma unroll in_flight
  for (int other = 0; other < splits; ++other) {
#pragma unroll
    for (int quad = 0; quad < quads; ++quad) {
      const Words<4> words = ptx::load_coherent(address(other, quad));
#pragma unroll
      for (int e = 0; e < 4; ++e) acc[quad][e] += __uint_as_float(words.at[e]);
    }
  }
  return true;
}

}  // namespace convolt
