// The timer's own kernel. It reads a buffer of zeros, which pushes all else out of the L2 cache and, unlike a
// write, leaves nothing there that the next kernel would have to write back.
#pragma once

#include "cuda/core/index.cuh"
#include "cuda/kernels/sweep/config.hpp"
#include "cuda/ptx/memory.cuh"

namespace convolt {

template <const SweepConfig& config>
__forceinline__ void sweep(const Pointers& pointers, const SweepArgs& args) {
  const Offset chunk = Offset{block_index()} * config.threads() + thread_index();
  if (chunk >= args.chunks) return;
  // ptxas drops a load whose value has no use.
  if (ptx::load_coherent(pointers.x + chunk * chunk_bytes).at[0] != 0) *pointers.y = 0;
}

}  // namespace convolt
