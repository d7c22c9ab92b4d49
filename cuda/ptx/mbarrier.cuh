// Barriers of 8 bytes in shared memory. A phase ends when all arrivals, and all bytes expected, have come.
#pragma once

#if __CUDA_ARCH__ < 900
#error "mbarriers with byte counts need sm_90"
#endif

namespace convolt::ptx {

/// One thread initialises; fence_mbarrier_init and a block or cluster barrier then come before any use.
__forceinline__ void init_mbarrier(unsigned barrier, unsigned arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

__forceinline__ void fence_mbarrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

__forceinline__ void arrive(unsigned barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

/// With no branch, which between wgmma instructions makes the assembler serialise them.
__forceinline__ void arrive_if(bool due, unsigned barrier) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }" ::"r"(barrier),
      "r"(int{due})
      : "memory");
}

/// Arrives, and makes the phase wait for `bytes` more of bulk copies, filled elements included.
__forceinline__ void arrive_expecting(unsigned barrier, unsigned bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

/// `barrier` comes from address_in_block. It is for freeing a stage: it publishes no stores to that block.
__forceinline__ void arrive_in_cluster(unsigned barrier, bool due = true) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %1, 0; @p mbarrier.arrive.shared::cluster.b64 _, [%0]; }" ::"r"(
          barrier),
      "r"(int{due})
      : "memory");
}

/// Arrives when this thread's earlier copy_async have landed. The barrier's count must include it.
__forceinline__ void arrive_after_copies(unsigned barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

/// Whether the phase of this parity is over. On a fresh barrier, parity 1 is. With `remote`, the thread then
/// sees what other blocks have sent.
template <bool remote = false>
__forceinline__ bool try_wait(unsigned barrier, unsigned parity) {
  unsigned over;
#define CONVOLT_TRY_WAIT(scope)                                        \
  asm volatile("{ .reg .pred p; mbarrier.try_wait.parity" scope        \
               ".shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }" \
               : "=r"(over)                                            \
               : "r"(barrier), "r"(parity)                             \
               : "memory")
  if constexpr (remote) CONVOLT_TRY_WAIT(".acquire.cluster");
  if constexpr (!remote) CONVOLT_TRY_WAIT("");
#undef CONVOLT_TRY_WAIT
  return over != 0;
}

/// Ends the launch with an illegal address. A `trap` anywhere after `setmaxnreg` would hold the warp to the
/// registers that it started with. No other store is volatile, so the machine code shows which this is.
__forceinline__ void fault_if(bool due) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.volatile.global.b32 [%1], 0; }" ::"r"(int{due}),
               "l"(0ULL));
}

/// Faults if the phase is not over after `ticks` of 2^24 clocks, 9 ms each on an H100, so that a lost arrival
/// is an error and no hang. Only ticks that the thread sees count: time in a debugger or another process does
/// not.
template <unsigned ticks = 1024, bool remote = false>
__forceinline__ void wait(unsigned barrier, unsigned parity) {
  for (unsigned seen = 0; !try_wait<remote>(barrier, parity);) {
    unsigned clock;
    asm volatile("mov.u32 %0, %%clock;" : "=r"(clock));
    seen += (clock >> 24 ^ seen) & 1;
    fault_if(seen > ticks);
  }
}

/// Lets TMA and wgmma see the stores and copy_async to shared memory that this thread has made or waited for.
__forceinline__ void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

}  // namespace convolt::ptx
