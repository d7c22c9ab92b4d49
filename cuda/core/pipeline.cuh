// Multistage pipelines on cp.async, in which every thread both loads and computes.
#pragma once

#include "cuda/core/index.cuh"
#include "cuda/ptx/memory.cuh"

namespace convolt {

/// Starts a block's copy of `bytes` of weights. In the source they lie in pieces, `pitch` apart. All are
/// whole chunks.
template <int bytes, int threads, int piece = bytes, int pitch = piece>
__forceinline__ void copy_chunks(unsigned target, const char* source) {
#pragma unroll 16
  for (int first = 0; first < bytes; first += threads * chunk_bytes) {
    const unsigned at = first + thread_index() * chunk_bytes;
    if (first + threads * chunk_bytes <= bytes || at < bytes)
      ptx::copy_weights_async(target + at, source + (at + at / piece * (pitch - piece)));
  }
}

/// For a block that loads once: afterwards each thread sees what all have copied and stored.
__forceinline__ void await_copies() {
  ptx::commit_copies();
  ptx::wait_for_copies<0>();
  ptx::sync_block();
}

/// The counters of a main loop that loads `stages - 1` iterations ahead of what it computes. Its prologue is
/// the same loop with nothing to compute yet, which halves the code and the time to compile it.
template <int stages>
struct Pipeline {
  static_assert(stages >= 2, "one stage loads while another is read");

  int first;
  int end;
  int loading = first;  ///< The iteration that `write_stage` is for.
  int write_stage = 0;

  __forceinline__ bool is_running() const { return loading < end + stages - 1; }
  __forceinline__ bool loads() const { return loading < end; }
  __forceinline__ bool computes() const { return loading >= first + stages - 1; }
  __forceinline__ int read_stage() const { return write_stage == stages - 1 ? 0 : write_stage + 1; }

  /// Until the read stage is full, and every warp has finished with the write stage.
  __forceinline__ static void wait() {
    ptx::wait_for_copies<stages - 2>();
    ptx::sync_block();
  }
  __forceinline__ void advance() {
    ++loading;
    write_stage = read_stage();
  }
};

}  // namespace convolt
