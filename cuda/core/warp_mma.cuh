// A warp's share of a matrix product, on tensor cores.
//
// In a fragment, lane `l` holds row (or column) `l / 4`, and row `l / 4 + 8` of 16. A slice is the 32 bytes
// of depth that one instruction multiplies.
#pragma once

#include "cuda/core/layer.hpp"
#include "cuda/core/swizzle.cuh"
#include "cuda/core/vector.cuh"
#include "cuda/ptx/mma.cuh"

namespace convolt {

constexpr int mma_k_bytes = 32;

/// One slice of a warp's `16 * m` rows and `8 * n` columns.
template <int m, int n>
struct Fragments {
  Words<4> a[m];
  Words<2> b[n];
};

/// The fragment of 16 rows from `row` on, in a tile with depth along its rows.
template <int row_bytes>
__forceinline__ Words<4> load_a_fragment(unsigned tile, int row, int k_step) {
  const int lane = lane_index();
  return ptx::load_matrices<4>(tile +
                               SwizzledRows<row_bytes>::offset(row + lane % 16, 2 * k_step + lane / 16));
}

/// The fragments of `8 * n` columns. `address(column, half)` gives the chunk with half of a column's slice.
template <int n, class Address>
__forceinline__ void load_b_fragments(const Address& address, Words<2> (&b)[n]) {
  const int lane = lane_index();
#pragma unroll
  for (int j = 0; j + 1 < n; j += 2) {
    const Words<4> both = ptx::load_matrices<4>(address(8 * j + lane / 16 * 8 + lane % 8, lane / 8 % 2));
    b[j] = {both.at[0], both.at[1]};
    b[j + 1] = {both.at[2], both.at[3]};
  }
  if constexpr (n % 2 == 1) b[n - 1] = ptx::load_matrices<2>(address(8 * (n - 1) + lane % 8, lane / 8 % 2));
}

/// Those from `column` on, each column a row of the tile.
template <int row_bytes, int n>
__forceinline__ void load_b_fragments(unsigned tile, int column, int k_step, Words<2> (&b)[n]) {
  load_b_fragments(
      [&](int row, int half) {
        return tile + SwizzledRows<row_bytes>::offset(column + row, 2 * k_step + half);
      },
      b);
}

/// Tensor cores would truncate a float to tf32.
template <Math math, int count>
__forceinline__ Words<count> rounded_for(Words<count> words) {
  if constexpr (math == Math::tf32) {
#pragma unroll
    for (unsigned& word : words.at) word = ptx::to_tf32(__uint_as_float(word));
  }
  return words;
}

/// Floats as the sum of two tf32 parts, which carry 22 of their 24 bits or more.
template <int count>
struct Tf32Pair {
  Words<count> high;
  Words<count> low;

  Tf32Pair() = default;
  __forceinline__ explicit Tf32Pair(const Words<count>& floats) {
    constexpr unsigned kept = 0xffffe000U;
#pragma unroll
    for (int i = 0; i < count; ++i) {
      // Rounding by hand is two instructions. A NaN that it mangles lives on in the low part, whose last
      // bits the tensor cores drop.
      high.at[i] = (floats.at[i] + 0x1000U) & kept;
      low.at[i] = __float_as_uint(__uint_as_float(floats.at[i]) - __uint_as_float(high.at[i]));
    }
  }
};

template <Storage type, Math math, int m, int n>
struct WarpMma {
  /// Element `e` of `sums[i][j]` is row `16 * i + lane / 4 + e / 2 * 8`, column `8 * j + lane % 4 * 2 + e %
  /// 2`.
  float acc[m][n][4] = {};

  /// Adds `k_steps` slices. `load(slice, fragments)` fetches one. With Math::tf32x3 a sum that is not finite
  /// may be the wrong kind of non-finite: see direct_convolution.cuh. `chain` slices of those, at most 3, are
  /// added at a time.
  template <int k_steps, int chain = math == Math::tf32x3 && k_steps % 2 == 0 ? 2 : 1, class Load>
  __forceinline__ void add(const Load& load) {
#pragma unroll
    for (int k_step = 0; k_step < k_steps; k_step += chain) {
      Fragments<m, n> fragments[chain];
#pragma unroll
      for (int s = 0; s < chain; ++s) load(k_step + s, fragments[s]);
      if constexpr (math == Math::tf32x3) {
        add_3xtf32(fragments);
      } else {
        add_direct(fragments[0]);
      }
    }
  }

 private:
  __forceinline__ void add_direct(const Fragments<m, n>& fragments) {
#pragma unroll
    for (int i = 0; i < m; ++i) {
#pragma unroll
      for (int j = 0; j < n; ++j) {
        const Words<4> a = rounded_for<math>(fragments.a[i]);
        const Words<2> b = rounded_for<math>(fragments.b[j]);
        if constexpr (type == Storage::f16) ptx::mma_f16(acc[i][j], a, b);
        if constexpr (type == Storage::bf16) ptx::mma_bf16(acc[i][j], a, b);
        if constexpr (type == Storage::f32) ptx::mma_tf32(acc[i][j], a, b);
      }
    }
  }

  // Tensor cores truncate as they accumulate, an error that grows with the length of a sum. So they only add
  // a short chain, its small terms first, and ordinary additions join the chains.
  template <int chain>
  __forceinline__ void add_3xtf32(const Fragments<m, n> (&fragments)[chain]) {
#pragma unroll
    for (int i = 0; i < m; ++i) {
      float partial[n][4] = {};
      repeat<3 * chain>([&](auto term) {
        constexpr bool small = term < 2 * chain;
        const Fragments<m, n>& k_step = fragments[term % chain];
        const Tf32Pair<4> a(k_step.a[i]);
#pragma unroll
        for (int j = 0; j < n; ++j) {
          const Tf32Pair<2> b(k_step.b[j]);
          ptx::mma_tf32(partial[j], term < chain ? a.low : a.high, small && term >= chain ? b.low : b.high);
        }
      });
#pragma unroll
      for (int e = 0; e < 4 * n; ++e) acc[i][e / 4][e % 4] += partial[e / 4][e % 4];
    }
  }
};

}  // namespace convolt
