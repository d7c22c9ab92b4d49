#pragma once

namespace convolt::sim {

/// A mistake that a test kernel makes on request.
enum class Bug {
  none,
  no_barrier_after_wait,
  no_barrier_before_refill,
  waits_for_too_few_copies,
  reads_past_the_input,
  reads_past_shared_memory,
  misaligned_copy,
  wrong_fragment,
  no_swizzle,
  divergent_barrier,
  no_warp_barrier,
  no_cluster_barrier_at_start,
  no_cluster_barrier_at_end,
  no_wait_for_empty_stage,
  frees_stage_before_wait,
  expects_too_many_bytes,
  expects_too_few_bytes,
  wrong_parity,
  tile_overlaps_mbarrier,
  shifted_swizzled_rows,
  no_proxy_fence,
  no_wait_for_bulk_store,
  no_wgmma_fence,
  reads_sums_early,
  too_many_registers,
};

}  // namespace convolt::sim
