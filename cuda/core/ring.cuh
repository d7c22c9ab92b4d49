#pragma once

#include "cuda/core/index.cuh"
#include "cuda/ptx/cluster.cuh"
#include "cuda/ptx/mbarrier.cuh"

namespace convolt {

struct RingShape {
  int stages;
  int stage_bytes;
  int stages_at;    ///< In the block's shared memory.
  int barriers_at;  ///< Of 16 bytes a stage.
  int fillers;      ///< Arrivals that make a stage full.
  int readers;      ///< Warps of a block that read each stage.
  int sharers;      ///< Blocks of the cluster that fill each other's stages.
  int patience;     ///< How long a wait may take, as ptx::wait counts.
};

/// One thread's place in a ring of buffers, each with a barrier that says it is full and one that says it is
/// free.
template <RingShape shape>
class Ring {
 public:
  /// One thread calls this, and a block or cluster barrier follows.
  __forceinline__ static void set_up() {
#pragma unroll
    for (Ring ring; ring.lap_ == 0; ring.advance()) {
      ptx::init_mbarrier(ring.full(), shape.fillers);
      ptx::init_mbarrier(ring.free(), shape.readers * shape.sharers);
    }
    ptx::fence_mbarrier_init();
  }

  __forceinline__ unsigned buffer() const {
    return ptx::shared_base() + shape.stages_at + stage_ * shape.stage_bytes;
  }
  __forceinline__ unsigned full() const { return ptx::shared_base() + shape.barriers_at + 16 * stage_; }

  __forceinline__ void wait_until_free() const { ptx::wait<shape.patience>(free(), lap_ ^ 1); }
  __forceinline__ void wait_until_full() const { ptx::wait<shape.patience>(full(), lap_); }

  /// A warp says that it has read the stage.
  __forceinline__ void release(bool due = true) const {
    due &= lane_index() < shape.sharers;
    if constexpr (shape.sharers == 1) {
      ptx::arrive_if(due, free());
    } else {
      ptx::arrive_in_cluster(ptx::address_in_block(free(), lane_index() % shape.sharers), due);
    }
  }

  __forceinline__ void advance() {
    const bool wraps = stage_ == shape.stages - 1;
    stage_ = wraps ? 0 : stage_ + 1;
    lap_ ^= wraps;
  }

 private:
  __forceinline__ unsigned free() const { return full() + 8; }

  unsigned stage_ = 0;
  unsigned lap_ = 0;
};

}  // namespace convolt
