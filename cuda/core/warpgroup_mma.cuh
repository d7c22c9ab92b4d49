// A warpgroup's share of a GEMM, on wgmma. The classes here and in warpgroup_split_mma.cuh have one
// interface:
//
//   add<part>(a, b, release)   Issues a K block, or one of its `parts`, and calls `release()` as soon as the
//   one
//                              before is complete. `a.fragment(i, k_step)` loads A, and `b` is a swizzled
//                              stage.
//   finish()                   Completes all that has been issued.
#pragma once

#include "cuda/core/warp_mma.cuh"
#include "cuda/ptx/wgmma.cuh"

namespace convolt {

/// The named barriers of a block whose first warpgroups are consumers. Each has one of either kind.
constexpr int warpgroup_barriers = 1, ping_pong_barriers = 5;

__forceinline__ int warpgroup_index() { return warp_index() / 4; }

template <int row_bytes>
__forceinline__ ptx::MatrixDescriptor describe_k_step(unsigned stage, int k_step) {
  return ptx::describe_matrix(stage, {row_bytes, 8 * row_bytes}) + k_step * mma_k_bytes;
}

/// Lines of outputs that share their A fragments. A K block is then one line of the input, with every tap
/// along it, and its `part` is the line's number. A B stage holds the taps of a whole window.
struct LineStack {
  int lines = 1;
  int stride = 1;  ///< Lines of the input from one of them to the next.
  int height = 1;  ///< Of the window.
  int width = 1;
};

struct WarpgroupShape {
  int m;  ///< MMAs of 64 rows, for each K step.
  int n;
  int row_bytes;  ///< Of a B stage.
  LineStack stack;
};

/// For the types that tensor cores multiply in one product. With `describes_a` they read A from its stage, at
/// `a.rows()`, until `release`.
template <const LayerConfig& layer, WarpgroupShape shape, bool describes_a>
class WarpgroupMma {
 public:
  static constexpr int parts = (shape.stack.lines - 1) * shape.stack.stride + shape.stack.height;
  using Acc = Accumulators<shape.stack.lines * shape.m, shape.n / 8>;

  __forceinline__ explicit WarpgroupMma(Acc& acc) : acc_(acc) {}

  template <int part, class A, class Release>
  __forceinline__ void add(const A& a, unsigned b, const Release& release) {
    if constexpr (describes_a) {
      static_assert(shape.m == 1 && layer.math == Math::native,
                    "A is 64 successive rows, and needs no rounding");
      issue<part, k_steps>([&](int k) { return describe_k_step<shape.row_bytes>(a.rows(), k); }, b, 0);
      ptx::wait_for_wgmma<1>();
      release();
    } else {
      // Each group has registers of its own, so the next is loaded while the last multiplies. Where a wait
      // may leave groups in flight, the tensor cores never drain. Elsewhere a group is waited for as late as
      // can be, and another warpgroup fills the gap.
      constexpr int group = ptx::may_wait_in_part ? 1 : k_steps / 2;
#pragma unroll
      for (int first = 0; first < k_steps; first += group) {
        Words<4> fragments[group * shape.m];
#pragma unroll
        for (int i = 0; i < group * shape.m; ++i) {
          fragments[i] = rounded_for<layer.math>(a.fragment(i % shape.m, first + i / shape.m));
          ptx::pin(fragments[i]);
        }
        if constexpr (!ptx::may_wait_in_part) ptx::wait_for_wgmma<0>();
        issue<part, group>([&](int i) -> const Words<4>& { return fragments[i]; }, b, first);
        if constexpr (ptx::may_wait_in_part) ptx::wait_for_wgmma<k_steps / 2>();
        if (first + group == k_steps / 2) release();
      }
    }
  }

  __forceinline__ void finish() {
    ptx::wait_for_wgmma<0>();
    pin();
  }

 private:
  static constexpr LineStack stack = shape.stack;
  static constexpr int steps_of_tap = shape.row_bytes / mma_k_bytes;
  static constexpr int k_steps = stack.width * steps_of_tap;
  static constexpr ptx::WgmmaForm form{shape.n, layer.x.type == Storage::f32   ? ptx::WgmmaType::tf32
                                                : layer.x.type == Storage::f16 ? ptx::WgmmaType::f16
                                                                               : ptx::WgmmaType::bf16};

  /// One group of `count` K steps. `a(i)` counts through [K step][MMA].
  template <int part, int count, class A>
  __forceinline__ void issue(const A& a, unsigned b, int first) {
    pin();
    ptx::fence_wgmma();
#pragma unroll
    for (int i = 0; i < count * shape.m; ++i) {
      repeat<stack.lines>([&](auto line) {
        constexpr int tap_line = part - line * stack.stride;
        if constexpr (tap_line >= 0 && tap_line < stack.height) {
          const int k_step = first + i / shape.m;
          const int tap = tap_line * stack.width + k_step / steps_of_tap;
          ptx::wgmma<form>(
              acc_.at[line * shape.m + i % shape.m], a(i),
              describe_k_step<shape.row_bytes>(b, k_step % steps_of_tap) + tap * shape.n * shape.row_bytes);
        }
      });
    }
    ptx::commit_wgmma();
  }

  __forceinline__ void pin() {
#pragma unroll
    for (auto& each : acc_.at) ptx::pin(each);
  }

  Acc& acc_;
};

}  // namespace convolt
