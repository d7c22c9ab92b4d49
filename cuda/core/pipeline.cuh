#pragma once

#include "cuda/core/index.cuh"
#include "cuda/ptx/memory.cuh"

namespace convolt {

/// Starts a block's copy of `bytes`. In the source they lie in pieces, `pitch` apart. All are whole chunks.
template <int bytes, int threads, int piece = bytes, int pitch = piece>
__forceinline__ void copy_chunks(unsigned target, const char* source) {
#pragma unroll 16
  for (int round = 0; round < bytes; round += threads * chunk_bytes) {
    const unsigned at = round + thread_index() * chunk_bytes;
    if (round + threads * chunk_bytes <= bytes || at < bytes)
      ptx::copy_async<chunk_bytes>(target + at, source + (at + at / piece * (pitch - piece)), true);
  }
}

/// For a block that loads once: afterwards each thread sees what all have copied and stored.
__forceinline__ void await_copies() {
  ptx::commit_copies();
  ptx::wait_for_copies<0>();
  ptx::sync_block();
}

/// Runs steps `first` to `end` through `stages` buffers, loading `stages - 1` steps ahead.
///
/// `fetch(step, stage)` starts a step's loads. `deposit(stage)` finishes those that go through registers; it
/// comes after `consume(stage)`, which hides their latency. Shared memory is free again on return.
template <int stages, class Fetch, class Deposit, class Consume>
__forceinline__ void run_pipeline(int first, int end, const Fetch& start_load, const Deposit& finish_load,
                                  const Consume& consume) {
  static_assert(stages >= 2);
  int filling = 0;
  // The ramp is the same loop with nothing to consume, which halves the code and the time to compile it.
#pragma unroll 1
  for (int step = first; step < end + stages - 1; ++step) {
    const bool loading = step < end;
    const bool consuming = step >= first + stages - 1;
    const int next = filling == stages - 1 ? 0 : filling + 1;
    if (consuming) {
      ptx::wait_for_copies<stages - 2>();
      ptx::sync_block();
    }
    if (loading) start_load(step, filling);
    ptx::commit_copies();
    if (consuming) consume(next);
    if (loading) finish_load(filling);
    filling = next;
  }
  ptx::sync_block();
}

}  // namespace convolt
