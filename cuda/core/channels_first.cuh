#pragma once

#include "cuda/core/vector.cuh"

namespace convolt {

/// A chunk that is collected in registers, an element at a time.
template <Storage type>
struct GatheredChunk {
  unsigned elements[chunk_elements(type)];

  __forceinline__ void load(int i, const char* source, bool valid) {
    elements[i] = valid ? load_global<bytes_of(type)>(source).at[0] : 0;
  }
  __forceinline__ void store(unsigned target) const {
    Words<4> words;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      words.at[i] =
          type == Storage::f32 ? elements[i] : __byte_perm(elements[2 * i], elements[2 * i + 1], 0x5410);
    }
    ptx::store_shared(target, words);
  }
};

}  // namespace convolt
