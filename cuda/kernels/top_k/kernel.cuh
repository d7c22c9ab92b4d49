// The indices of the k best elements in each chunk of a row. A block sorts its chunk in shared memory, with a
// bitonic network.
#pragma once

#include "cuda/core/vector.cuh"
#include "cuda/kernels/top_k/config.hpp"

namespace convolt {

/// As a 64-bit number it is larger for a better value, and then for a lower index. All zeros is no element.
template <const TopKConfig& config>
__forceinline__ Words<2> sort_key(float value, int index) {
  // The sum makes one zero of the two. NaN is above infinity.
  const unsigned bits = isnan(value) ? 0x7fffffffU : __float_as_uint(value + 0.0F);
  const unsigned ordered = bits >> 31 != 0 ? ~bits : bits | 0x80000000U;
  return {~static_cast<unsigned>(index), config.largest ? ordered : ~ordered};
}

__forceinline__ unsigned long long rank_of(const Words<2>& key) {
  return static_cast<unsigned long long>(key.at[1]) << 32 | key.at[0];
}

template <const TopKConfig& config>
__forceinline__ void top_k(const Pointers& pointers, const TopKArgs& args) {
  static_assert(config.chunk >= 2 && (config.chunk & (config.chunk - 1)) == 0);
  int row = block_index();
  const int chunk = divmod(row, args.chunks);
  const auto key_address = [](int i) { return ptx::shared_base() + 8 * i; };
  const auto offset = [&](const TopKArgs::Strides& strides, int column) {
    return row * strides.row + column * strides.column;
  };

  pdl_wait();
  for (int i = thread_index(); i < config.chunk; i += config.threads()) {
    int index = chunk * config.chunk + i;
    if (index >= args.columns) {
      index = -1;
    } else if constexpr (config.has_candidates) {
      index = static_cast<int>(
          reinterpret_cast<const float*>(pointers.operands[0])[offset(args.candidates, index)]);
    }
    Words<2> key{};
    if (index >= 0) {
      const char* const element = advance<config.type>(pointers.x, offset(args.x, index));
      key = sort_key<config>(load_floats<config.type, 1, 1>(element, 0).at[0], index);
    }
    ptx::store_shared(key_address(i), key);
  }
  ptx::sync_block();

#pragma unroll 1
  for (int run = 2; run <= config.chunk; run *= 2) {
#pragma unroll 1
    for (int distance = run / 2; distance > 0; distance /= 2) {
      for (int pair = thread_index(); pair < config.chunk / 2; pair += config.threads()) {
        const int low = 2 * pair - (pair & (distance - 1));
        const Words<2> a = ptx::load_shared<2>(key_address(low));
        const Words<2> b = ptx::load_shared<2>(key_address(low + distance));
        const bool descends = (low & run) == 0;
        if ((rank_of(a) < rank_of(b)) != descends) continue;
        ptx::store_shared(key_address(low), b);
        ptx::store_shared(key_address(low + distance), a);
      }
      ptx::sync_block();
    }
  }

  for (int i = thread_index(); i < args.k; i += config.threads()) {
    const auto index = static_cast<int>(~ptx::load_shared<2>(key_address(i)).at[0]);
    reinterpret_cast<float*>(pointers.y)[offset(args.y, chunk * args.k + i)] = static_cast<float>(index);
  }
}

}  // namespace convolt
