// A warp's share of a GEMM, on mma.sync.
#pragma once

#include "cuda/core/fragment.cuh"
#include "cuda/core/layer.hpp"

namespace convolt {

/// One instruction. With half the words, it multiplies half a K step of a 16-bit type.
template <Storage type, int words>
__forceinline__ void mma_sync(float* acc, const Words<2 * words>& a, const Words<words>& b) {
  if constexpr (type == Storage::f16) ptx::mma_f16(acc, a, b);
  if constexpr (type == Storage::bf16) ptx::mma_bf16(acc, a, b);
  if constexpr (type == Storage::f32) ptx::mma_tf32(acc, a, b);
}

/// Tensor cores would truncate a float to tf32.
template <Math math, int count>
__forceinline__ Words<count> rounded_for(const Words<count>& words) {
  if (math != Math::tf32) return words;
  return generate_words<count>([&](int i) { return ptx::to_tf32(__uint_as_float(words.at[i])); });
}

/// For 3xTF32: floats as the sum of two tf32 terms, which carry 22 of their 24 bits or more.
template <int count>
struct Tf32Pair {
  Words<count> high;
  Words<count> low;

  Tf32Pair() = default;
  __forceinline__ explicit Tf32Pair(const Words<count>& floats) {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      // Rounding by hand is two instructions. A NaN that it mangles lives on in the low term, whose last
      // bits the tensor cores drop.
      high.at[i] = (floats.at[i] + 0x1000U) & 0xffffe000U;
      low.at[i] = __float_as_uint(__uint_as_float(floats.at[i]) - __uint_as_float(high.at[i]));
    }
  }
};

/// Tensor cores truncate as they accumulate, an error that grows with K. So for 3xTF32 they add only a
/// `chain` of K steps, its small terms first, and ordinary additions sum the chains. See also non_finite.cuh.
template <const LayerConfig& layer, int m, int n, int chain = 1>
class WarpMma {
 public:
  static_assert(chain <= 3, "a longer chain would break the error bound");

  /// Adds a K step to the fragments of `acc` from column `first` on. K steps come in whole chains.
  template <int all_n>
  __forceinline__ void add(Accumulators<m, all_n>& acc, const Fragments<m, n>& fragments, int k_step = 0,
                           int first = 0) {
    chain_[k_step % length] = fragments;
    if (k_step % length != length - 1) return;
#pragma unroll
    for (int i = 0; i < m; ++i) add_row(acc.fragment(i * all_n + first), i);
  }

 private:
  static constexpr int length = layer.math == Math::tf32x3 ? chain : 1;

  __forceinline__ void add_row(float* acc, int i) const {
    if constexpr (layer.math == Math::tf32x3) {
      float partial[4 * n] = {};
      repeat<3 * length>([&](int term) {  // low x high, then high x low, then high x high
        const Tf32Pair<4> a(chain_[term % length].a[i]);
#pragma unroll
        for (int j = 0; j < n; ++j) {
          const Tf32Pair<2> b(chain_[term % length].b[j]);
          ptx::mma_tf32(partial + 4 * j, term < length ? a.low : a.high, term / length == 1 ? b.low : b.high);
        }
      });
#pragma unroll
      for (int e = 0; e < 4 * n; ++e) acc[e] += partial[e];
    } else {
#pragma unroll
      for (int j = 0; j < n; ++j) {
        mma_sync<layer.x.type>(acc + 4 * j, rounded_for<layer.math>(chain_[0].a[i]),
                               rounded_for<layer.math>(chain_[0].b[j]));
      }
    }
  }

  Fragments<m, n> chain_[length];
};

}  // namespace convolt
