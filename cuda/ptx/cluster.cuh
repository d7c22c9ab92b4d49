// Clusters of blocks and each other's shared memory. A cluster barrier must come before a block first uses
// another's memory, and a block must not exit while another may still use its own.
#pragma once

#include "cuda/ptx/memory.cuh"

#if __CUDA_ARCH__ < 900
#error "clusters need sm_90"
#endif

namespace convolt::ptx {

__forceinline__ unsigned rank_in_cluster() {
  unsigned rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

/// Every thread of the cluster that has not exited takes part, each warp converged.
__forceinline__ void arrive_at_cluster() { asm volatile("barrier.cluster.arrive.aligned;" ::: "memory"); }
/// Publishes only what fence_mbarrier_init has, which spares a fence across the whole device.
__forceinline__ void arrive_at_cluster_relaxed() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
}
__forceinline__ void wait_for_cluster() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }
__forceinline__ void sync_cluster() {
  arrive_at_cluster();
  wait_for_cluster();
}

/// The same shared address in the block of this rank.
__forceinline__ unsigned address_in_block(unsigned address, unsigned rank) {
  unsigned mapped;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(address), "r"(rank));
  return mapped;
}

__forceinline__ Words<4> load_from_cluster(unsigned address) {
  Words<4> r;
  asm volatile("ld.shared::cluster.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(r.at[0]), "=r"(r.at[1]), "=r"(r.at[2]), "=r"(r.at[3])
               : "r"(address));
  return r;
}

__forceinline__ void store_to_cluster(unsigned address, const Words<4>& r) {
  asm volatile("st.shared::cluster.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(r.at[0]), "r"(r.at[1]),
               "r"(r.at[2]), "r"(r.at[3]));
}

/// A store whose 16 bytes `barrier`, in the same block as `address`, counts.
__forceinline__ void send_to_cluster(unsigned address, const Words<4>& r, unsigned barrier, bool due = true) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %6, 0; "
      "@p st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5]; }" ::"r"(
          address),
      "r"(r.at[0]), "r"(r.at[1]), "r"(r.at[2]), "r"(r.at[3]), "r"(barrier), "r"(int{due})
      : "memory");
}

}  // namespace convolt::ptx
