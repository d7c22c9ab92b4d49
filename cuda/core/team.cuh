#pragma once

#include "cuda/core/expression.cuh"
#include "cuda/core/team.hpp"
#include "cuda/core/vector.cuh"

namespace convolt {

template <const Teams& teams>
struct Team {
  __forceinline__ static int lane() { return static_cast<int>(threadIdx.x / teams.spacing % teams.lanes); }

  /// This thread's team, counted through the grid.
  template <class Index>
  __forceinline__ static Index number() {
    const unsigned in_block =
        threadIdx.x / (teams.spacing * teams.lanes) * teams.spacing + threadIdx.x % teams.spacing;
    return Index{block_index()} * teams.per_block() + static_cast<int>(in_block);
  }

  /// Reduces the lanes' values, and gives every lane the same result. The whole block must call it.
  template <Fn fn, int count>
  __forceinline__ static void all_reduce(Floats<count>& values) {
    constexpr int reach = teams.lanes * teams.spacing;
#pragma unroll
    for (int mask = teams.spacing; mask < lesser(reach, warp_size); mask *= 2) {
#pragma unroll
      for (float& value : values.at) value = compute<fn>(value, ptx::shuffle_xor(value, mask));
    }
    if constexpr (teams.span_warps()) {
      constexpr int apart = greater(teams.spacing, warp_size);
      const auto address = [](int i, int thread) {
        return ptx::shared_base() + 4 * (i * teams.threads + thread);
      };
      const int leader = thread_index() / reach * reach + thread_index() % apart;
#pragma unroll
      for (int i = 0; i < count; ++i) store_shared_floats<1>(address(i, thread_index()), values.at + i);
      ptx::sync_block();
#pragma unroll
      for (int i = 0; i < count; ++i) {
        values.at[i] = identity_of<fn>();
#pragma unroll
        for (int other = 0; other < reach; other += apart) {
          float value;
          load_shared_floats<1>(address(i, leader + other), &value);
          values.at[i] = compute<fn>(values.at[i], value);
        }
      }
      ptx::sync_block();
    }
  }
};

}  // namespace convolt
