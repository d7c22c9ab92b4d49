// Bulk copies, each issued by one thread. Coordinates list the innermost dimension first, and that one must
// lie at a multiple of 16 bytes. A box in shared memory is aligned to 128 bytes, or to 8 swizzled rows.
#pragma once

#include "cuda/ptx/mbarrier.cuh"
#include "cuda/ptx/tensor_map.hpp"

namespace convolt::ptx {

/// Where a load lands, and the mbarrier that counts its bytes.
struct BulkTarget {
  unsigned address, barrier;
  /// For a multicast, a bit for each rank that gets a copy at these same offsets.
  unsigned short blocks = 0;
};

// Every rank passes five coordinates (%3 to %7) and three offsets (%8 to %10), and names those that it uses.
#define CONVOLT_TMA(text, address, barrier, blocks)                                                      \
  asm volatile(text ::"r"(address), "l"(&map), "r"(barrier), "r"(at[0]), "r"(at[1 % rank]),              \
               "r"(at[2 % rank]), "r"(at[3 % rank]), "r"(at[4 % rank]), "h"(tap[0]), "h"(tap[1 % taps]), \
               "h"(tap[2 % taps]), "h"(blocks)                                                           \
               : "memory")
#define CONVOLT_TMA_LOAD(n, mode, coordinates, offsets)                                          \
  if constexpr (rank == (n) && multicast) {                                                      \
    CONVOLT_TMA("cp.async.bulk.tensor." #n "d.shared::cluster.global" mode                       \
                ".mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1, {" coordinates      \
                "}], [%2]" offsets ", %11;",                                                     \
                to.address, to.barrier, to.blocks);                                              \
  } else if constexpr (rank == (n)) {                                                            \
    CONVOLT_TMA("cp.async.bulk.tensor." #n "d.shared::cluster.global" mode                       \
                ".mbarrier::complete_tx::bytes [%0], [%1, {" coordinates "}], [%2]" offsets ";", \
                to.address, to.barrier, tap[0]);                                                 \
  }
#define CONVOLT_TMA_STORE(n, coordinates)                                                                    \
  if constexpr (rank == (n)) {                                                                               \
    CONVOLT_TMA("cp.async.bulk.tensor." #n "d.global.shared::cta.bulk_group [%1, {" coordinates "}], [%0];", \
                from, 0, tap[0]);                                                                            \
  }

/// Loads the box that starts at `at`. Elements outside the tensor are filled.
template <bool multicast = false, int rank>
__forceinline__ void load_box(BulkTarget to, const TensorMap& map, const int (&at)[rank]) {
  static_assert(rank <= 5);
  constexpr int taps = 1;
  constexpr unsigned short tap[taps] = {};
  CONVOLT_TMA_LOAD(1, "", "%3", "")
  CONVOLT_TMA_LOAD(2, "", "%3, %4", "")
  CONVOLT_TMA_LOAD(3, "", "%3, %4, %5", "")
  CONVOLT_TMA_LOAD(4, "", "%3, %4, %5, %6", "")
  CONVOLT_TMA_LOAD(5, "", "%3, %4, %5, %6, %7", "")
}

/// Loads one filter tap of a run of output pixels. `at` is (channel, w, h, d, image) of the first pixel's
/// window, and `tap` is the tap's distance from there along (w, h, d).
template <bool multicast = false, int rank, int taps>
__forceinline__ void load_im2col(BulkTarget to, const TensorMap& map, const int (&at)[rank],
                                 const unsigned short (&tap)[taps]) {
  static_assert(rank <= 5 && taps == rank - 2);
  CONVOLT_TMA_LOAD(3, ".im2col", "%3, %4, %5", ", {%8}")
  CONVOLT_TMA_LOAD(4, ".im2col", "%3, %4, %5, %6", ", {%8, %9}")
  CONVOLT_TMA_LOAD(5, ".im2col", "%3, %4, %5, %6, %7", ", {%8, %9, %10}")
}

/// Stores a box, clipped at the tensor's far edges. Its writers call fence_async_proxy and meet a barrier
/// first.
template <int rank>
__forceinline__ void store_box(const TensorMap& map, const int (&at)[rank], unsigned from) {
  static_assert(rank <= 5);
  constexpr int taps = 1;
  constexpr unsigned short tap[taps] = {};
  CONVOLT_TMA_STORE(1, "%3")
  CONVOLT_TMA_STORE(2, "%3, %4")
  CONVOLT_TMA_STORE(3, "%3, %4, %5")
  CONVOLT_TMA_STORE(4, "%3, %4, %5, %6")
  CONVOLT_TMA_STORE(5, "%3, %4, %5, %6, %7")
}

#undef CONVOLT_TMA
#undef CONVOLT_TMA_LOAD
#undef CONVOLT_TMA_STORE

/// A plain range; both addresses and the size are multiples of 16.
template <bool multicast = false>
__forceinline__ void load_bulk(BulkTarget to, const void* from, unsigned bytes) {
  if constexpr (multicast) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], "
        "%2, [%3], %4;" ::"r"(to.address),
        "l"(from), "r"(bytes), "r"(to.barrier), "h"(to.blocks)
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
            to.address),
        "l"(from), "r"(bytes), "r"(to.barrier)
        : "memory");
  }
}

__forceinline__ void store_bulk(void* to, unsigned from, unsigned bytes) {
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(to), "r"(from), "r"(bytes)
               : "memory");
}

__forceinline__ void commit_bulk_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

/// Waits until at most `pending` of this thread's groups of stores still read shared memory. That must be so
/// before their tiles are overwritten, and before the thread exits.
template <int pending>
__forceinline__ void wait_for_bulk_reads() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(pending) : "memory");
}

/// The same, until their data have also reached global memory.
template <int pending>
__forceinline__ void wait_for_bulk_stores() {
  asm volatile("cp.async.bulk.wait_group %0;" ::"n"(pending) : "memory");
}

__forceinline__ void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// True in one lane of a converged warp. Unlike a test of the lane, it tells the compiler that only one runs.
__forceinline__ bool elect_one() {
  unsigned elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

}  // namespace convolt::ptx
