// Pipelines between producer and consumer warps. Each stage has a full and an empty mbarrier.
#pragma once

#include "cuda/core/index.cuh"
#include "cuda/ptx/cluster.cuh"
#include "cuda/ptx/mbarrier.cuh"

namespace convolt {

struct PipelineShape {
  int stages;
  int stage_bytes;
  int stages_at;    ///< In the block's shared memory.
  int barriers_at;  ///< Of 16 bytes a stage.
  int producers;    ///< Arrivals that make a stage full.
  int consumers;    ///< Warps of a block that read each stage.
  int multicast;    ///< Blocks of the cluster that fill each other's stages.
  int timeout;      ///< As ptx::wait counts.
  bool reuses;      ///< Otherwise each stage is filled once, and needs no empty mbarrier.
};

/// One thread's stage and phase.
template <PipelineShape shape>
class MbarrierPipeline {
 public:
  /// One thread calls this, and a block or cluster barrier follows.
  __forceinline__ static void set_up() {
#pragma unroll
    for (MbarrierPipeline each; each.stage_ < shape.stages; ++each.stage_) {
      ptx::init_mbarrier(each.full(), shape.producers);
      if constexpr (shape.reuses) ptx::init_mbarrier(each.empty(), shape.consumers * shape.multicast);
    }
    ptx::fence_mbarrier_init();
  }

  __forceinline__ unsigned stage() const {
    return ptx::shared_base() + shape.stages_at + stage_ * shape.stage_bytes;
  }
  __forceinline__ unsigned full() const { return ptx::shared_base() + shape.barriers_at + 16 * stage_; }

  __forceinline__ void producer_acquire() const {
    if constexpr (shape.reuses) ptx::wait<shape.timeout>(empty(), phase_ ^ 1);
  }
  __forceinline__ bool is_full() const { return ptx::try_wait(full(), phase_); }
  __forceinline__ void consumer_wait() const { ptx::wait<shape.timeout>(full(), phase_); }

  /// By a whole warp, and with no branch.
  __forceinline__ void consumer_release(bool due = true) const {
    if constexpr (!shape.reuses) return;
    due &= lane_index() < shape.multicast;
    if constexpr (shape.multicast == 1) {
      ptx::arrive_if(due, empty());
    } else {
      ptx::arrive_in_cluster(ptx::address_in_block(empty(), lane_index() % shape.multicast), due);
    }
  }

  __forceinline__ void advance() {
    const bool wraps = shape.reuses && stage_ == shape.stages - 1;
    stage_ = wraps ? 0 : stage_ + 1;
    phase_ ^= wraps;
  }

  __forceinline__ void skip(int stages) {
    static_assert(!shape.reuses, "a consumer that skips stages could not release them");
    stage_ += stages;
  }

 private:
  __forceinline__ unsigned empty() const { return full() + 8; }

  unsigned stage_ = 0;
  unsigned phase_ = 0;
};

}  // namespace convolt
