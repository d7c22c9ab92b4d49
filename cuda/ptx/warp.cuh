// Threads, and how they wait for each other.
#pragma once

namespace convolt::ptx {

__forceinline__ void sync_block() { asm volatile("bar.sync 0;" ::: "memory"); }
__forceinline__ void sync_warp() { asm volatile("bar.warp.sync 0xffffffff;" ::: "memory"); }

/// Read afresh, so that what follows from it is worked out again and holds no register until then.
__forceinline__ int block_index_again() {
  int index;
  asm volatile("mov.u32 %0, %%ctaid.x;" : "=r"(index));
  return index;
}

/// A block barrier that also tells whether any thread passed true.
__forceinline__ bool sync_block_any(bool vote) { return __syncthreads_or(vote) != 0; }

__forceinline__ bool any_lane(bool vote) { return __any_sync(0xffffffff, vote) != 0; }

/// A bit for each lane.
__forceinline__ unsigned ballot(bool vote) {
  unsigned votes;
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.ballot.b32 %0, p, 0xffffffff; }"
               : "=r"(votes)
               : "r"(static_cast<unsigned>(vote)));
  return votes;
}

/// The value of the lane whose number differs by the bits of `mask`.
__forceinline__ float shuffle_xor(float value, int mask) {
  float other;
  asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, 0xffffffff;" : "=f"(other) : "f"(value), "r"(mask));
  return other;
}

/// Lane 0's value. It tells the compiler that the whole warp holds the same.
__forceinline__ int from_first_lane(int value) {
  int first;
  asm volatile("shfl.sync.idx.b32 %0, %1, 0, 31, 0xffffffff;" : "=r"(first) : "r"(value));
  return first;
}

#if __CUDA_ARCH__ >= 900
__forceinline__ void wait_for_earlier_grid() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
__forceinline__ void release_later_grid() { asm volatile("griddepcontrol.launch_dependents;"); }
#endif

}  // namespace convolt::ptx
