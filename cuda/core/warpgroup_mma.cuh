// A warpgroup's share of a GEMM, on wgmma: A from registers, B from shared memory.
#pragma once

#include "cuda/core/warp_mma.cuh"
#include "cuda/ptx/wgmma.cuh"

namespace convolt {

/// The named barriers of a block whose first warpgroups are consumers. Each has one of the first two kinds.
constexpr int epilogue_barriers = 1, ping_pong_barriers = 5, consumer_barrier = 9;

__forceinline__ int warpgroup_index() { return warp_index() / 4; }

/// Warpgroups that ask for the tensor cores together get them interleaved, finish together, and leave them
/// idle together. In ping-pong order, one multiplies while the others do their own arithmetic.
template <int warpgroups>
struct PingPong {
  /// Before the block's first MMA, and after its last.
  __forceinline__ static void open() {
    if (warpgroup_index() == warpgroups - 1) pass();
  }
  __forceinline__ static void close() {
    if (warpgroup_index() == 0) wait();
  }
  __forceinline__ static void wait() {
    if constexpr (warpgroups > 1)
      ptx::sync_threads(ping_pong_barriers + warpgroup_index(), 2 * warpgroup_size);
  }
  __forceinline__ static void pass() {
    if constexpr (warpgroups > 1)
      ptx::arrive_at_threads(ping_pong_barriers + (warpgroup_index() + 1) % warpgroups, 2 * warpgroup_size);
  }
};

/// `m` MMAs of 64 x `n` for each K step. `a.fragment(i, k_step)` loads A, and `b` is a swizzled B stage.
template <const LayerConfig& layer, int m, int n, int k_bytes>
class WarpgroupMma {
 public:
  Accumulators<m, n / 8> acc;

  /// Issues half of a K block. After half 0 the K block before is complete, and after half 1 A has been read.
  ///
  /// Each K step has registers of its own, so the next are loaded while the last multiply. Where a wait may
  /// leave groups in flight, the tensor cores never drain. Elsewhere a half is one group, which is waited for
  /// as late as can be, and another warpgroup fills the gap.
  template <int half, class A>
  __forceinline__ void issue_half(const A& a, unsigned b) {
    constexpr int count = k_steps / 2;
    constexpr int group = ptx::may_wait_in_part ? 1 : count;
#pragma unroll
    for (int first = half * count; first < (half + 1) * count; first += group) {
      Words<4> fragments[group * m];
#pragma unroll
      for (int i = 0; i < group * m; ++i) {
        fragments[i] = rounded_for<layer.math>(a.fragment(i % m, first + i / m));
        ptx::pin(fragments[i]);
      }
      if constexpr (!ptx::may_wait_in_part) ptx::wait_for_wgmma<0>();
      pin();
      ptx::fence_wgmma();
#pragma unroll
      for (int i = 0; i < group * m; ++i)
        ptx::wgmma<form>(acc.at[i % m], fragments[i], descriptor(b, first + i / m));
      ptx::commit_wgmma();
      if constexpr (ptx::may_wait_in_part) ptx::wait_for_wgmma<count>();
    }
  }

  /// Completes all that has been issued.
  __forceinline__ void wait() {
    ptx::wait_for_wgmma<0>();
    pin();
  }

  /// Adds a K block as one chain (see WarpMma), and waits for it. B's low terms follow its high terms.
  template <class Order, class A>
  __forceinline__ void add_3xtf32(const A& a, unsigned b) {
#pragma unroll
    for (int i = 0; i < m; ++i) {
      Tf32Pair<4> terms[k_steps];
#pragma unroll
      for (int k = 0; k < k_steps; ++k) terms[k] = Tf32Pair<4>(a.fragment(i, k));
#pragma unroll
      for (Tf32Pair<4>& each : terms) {
        ptx::pin(each.high);
        ptx::pin(each.low);
      }
      ptx::pin(chain_);
      Order::wait();
      ptx::fence_wgmma();
#pragma unroll
      for (int k = 0; k < k_steps; ++k) {
        ptx::wgmma<form>(chain_, terms[k].low, descriptor(b, k), k > 0);
        ptx::wgmma<form>(chain_, terms[k].high, descriptor(b, k) + n * k_bytes);
      }
#pragma unroll
      for (int k = 0; k < k_steps; ++k) ptx::wgmma<form>(chain_, terms[k].high, descriptor(b, k));
      ptx::commit_wgmma();
      Order::pass();
      ptx::wait_for_wgmma<0>();
      ptx::pin(chain_);
#pragma unroll
      for (int e = 0; e < n / 2; ++e) acc.at[i][e] += chain_[e];
    }
  }

 private:
  static constexpr int k_steps = k_bytes / mma_k_bytes;
  static constexpr ptx::WgmmaForm form{n, layer.x.type == Storage::f32   ? ptx::WgmmaType::tf32
                                          : layer.x.type == Storage::f16 ? ptx::WgmmaType::f16
                                                                         : ptx::WgmmaType::bf16};

  __forceinline__ static ptx::MatrixDescriptor descriptor(unsigned b, int k_step) {
    return ptx::describe_matrix(b, {k_bytes, 8 * k_bytes}) + k_step * mma_k_bytes;
  }

  __forceinline__ void pin() {
#pragma unroll
    for (auto& each : acc.at) ptx::pin(each);
  }

  float chain_[layer.math == Math::tf32x3 ? n / 2 : 1] = {};
};

}  // namespace convolt
