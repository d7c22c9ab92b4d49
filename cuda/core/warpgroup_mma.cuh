// A warpgroup's share of a matrix product: rows from registers, columns from shared memory.
#pragma once

#include "cuda/core/warp_mma.cuh"
#include "cuda/ptx/wgmma.cuh"

namespace convolt {

/// The named barriers of a block whose first warpgroups multiply. Each warpgroup has one of the first two
/// kinds.
constexpr int epilogue_barriers = 1, ping_pong_barriers = 5, consumer_barrier = 9;

/// Warpgroups that ask for the tensor cores together get them interleaved, finish together, and leave them
/// idle together. Asking in turn, one multiplies while the others do their own arithmetic.
template <int warpgroups>
struct PingPong {
  /// Before the block's first product.
  __forceinline__ static void open() {
    if (own() == warpgroups - 1) pass();
  }
  /// After its last.
  __forceinline__ static void close() {
    if (own() == 0) take();
  }
  __forceinline__ static void take() {
    if constexpr (warpgroups > 1) ptx::sync_threads(ping_pong_barriers + own(), 2 * warpgroup_size);
  }
  __forceinline__ static void pass() {
    if constexpr (warpgroups > 1)
      ptx::arrive_at_threads(ping_pong_barriers + (own() + 1) % warpgroups, 2 * warpgroup_size);
  }

 private:
  __forceinline__ static int own() { return warp_index() / 4; }
};

/// `m` products of 64 rows by `n` columns, `k_bytes` deep in each step.
template <Storage type, Math math, int m, int n, int k_bytes, class Order>
class WarpgroupMma {
 public:
  /// Element `e` of `sums[i]` is row `lane / 4 + e / 2 % 2 * 8` of the warp's fragment `i`, and column
  /// `e / 4 * 8 + lane % 4 * 2 + e % 2`.
  float acc[m][n / 2] = {};

  static constexpr bool lags = math != Math::tf32x3;

  /// Starts a step. `load(i, slice)` fetches a fragment of rows, and `columns` is a tile of SwizzledRows; for
  /// Math::tf32x3 it is two, the tf32 parts and the rests. The rows have been read on return, and the
  /// columns too unless the product `lags`. If it does, `retire()` is called once the step before is over; it
  /// must not branch.
  template <class Load, class Retire>
  __forceinline__ void add(const Load& load, unsigned columns, const Retire& retire) {
    const ptx::MatrixDescriptor b = ptx::describe_matrix(columns, {k_bytes, 8 * k_bytes});
    if constexpr (math == Math::tf32x3) {
      add_3xtf32(load, b);
    } else {
      add_direct(load, b, retire);
    }
  }

  /// Comes before any use of the sums.
  __forceinline__ void finish() {
    if constexpr (lags) {
      ptx::wait_for_wgmma<0>();
#pragma unroll
      for (int i = 0; i < m; ++i) ptx::pin(acc[i]);
    }
  }

 private:
  static constexpr int k_steps = k_bytes / mma_k_bytes;
  static constexpr ptx::WgmmaForm form{n, type == Storage::f32   ? ptx::WgmmaType::tf32
                                          : type == Storage::f16 ? ptx::WgmmaType::f16
                                                                 : ptx::WgmmaType::bf16};

  // Each slice has registers of its own, so the next are read while the last ones multiply. Where a wait may
  // leave groups in flight, the tensor cores do not drain between steps. Elsewhere a step is two groups, each
  // is waited for as late as can be, and another warpgroup fills the gap.
  template <class Load, class Retire>
  __forceinline__ void add_direct(const Load& load, ptx::MatrixDescriptor b, const Retire& retire) {
    constexpr int half = k_steps / 2;
    constexpr int group = ptx::may_wait_in_part ? 1 : half;
#pragma unroll
    for (int first = 0; first < k_steps; first += group) {
      Words<4> a[group][m];
#pragma unroll
      for (int at = 0; at < group * m; ++at) {
        a[at / m][at % m] = rounded_for<math>(load(at % m, first + at / m));
        ptx::pin(a[at / m][at % m]);
      }
      if constexpr (!ptx::may_wait_in_part) ptx::wait_for_wgmma<0>();
#pragma unroll
      for (int i = 0; i < m; ++i) ptx::pin(acc[i]);
      ptx::fence_wgmma();
#pragma unroll
      for (int at = 0; at < group * m; ++at)
        ptx::wgmma<form>(acc[at % m], a[at / m][at % m], b + (first + at / m) * mma_k_bytes);
      ptx::commit_wgmma();
      if constexpr (ptx::may_wait_in_part) ptx::wait_for_wgmma<half>();
      if (first + group == half) retire();
    }
  }

  // As in WarpMma, a chain is short and starts with its small terms.
  template <class Load>
  __forceinline__ void add_3xtf32(const Load& load, ptx::MatrixDescriptor high) {
    const ptx::MatrixDescriptor low = high + n * k_bytes;
#pragma unroll
    for (int i = 0; i < m; ++i) {
      Tf32Pair<4> a[k_steps];
#pragma unroll
      for (int k_step = 0; k_step < k_steps; ++k_step) a[k_step] = Tf32Pair<4>(load(i, k_step));
#pragma unroll
      for (Tf32Pair<4>& each : a) {
        ptx::pin(each.high);
        ptx::pin(each.low);
      }
      ptx::pin(chain_);
      Order::take();
      ptx::fence_wgmma();
#pragma unroll
      for (int k_step = 0; k_step < k_steps; ++k_step) {
        ptx::wgmma<form>(chain_, a[k_step].low, high + k_step * mma_k_bytes, k_step > 0);
        ptx::wgmma<form>(chain_, a[k_step].high, low + k_step * mma_k_bytes);
      }
#pragma unroll
      for (int k_step = 0; k_step < k_steps; ++k_step)
        ptx::wgmma<form>(chain_, a[k_step].high, high + k_step * mma_k_bytes);
      ptx::commit_wgmma();
      Order::pass();
      ptx::wait_for_wgmma<0>();
      ptx::pin(chain_);
#pragma unroll
      for (int e = 0; e < n / 2; ++e) acc[i][e] += chain_[e];
    }
  }

  float chain_[math == Math::tf32x3 ? n / 2 : 1] = {};
};

}  // namespace convolt
