// The two ways to make A fragments of a channels-first input, in which K is not contiguous.
#pragma once

#include "cuda/core/fragment.cuh"

namespace convolt {

/// For ALoad::gather, which transposes on the way in: a thread collects a chunk of channels in registers.
/// Neighbouring threads take neighbouring pixels, so each load is coalesced although it is one element wide.
template <Storage type>
struct GatheredChunk {
  unsigned elements[chunk_elements(type)];

  __forceinline__ void load(int i, const char* source, bool valid) {
    elements[i] = valid ? load_global<bytes_of(type)>(source).at[0] : 0;
  }
  __forceinline__ void store(unsigned target) const {
    ptx::store_shared(target, generate_words<4>([&](int i) {
                        return type == Storage::f32 ? elements[i]
                                                    : pair_of(elements[2 * i], elements[2 * i + 1]);
                      }));
  }
};

/// For ALoad::planes, which transposes on the way out of an M-major stage: 16-bit elements by ldmatrix, from
/// aligned eights of pixels, and floats singly.
template <Storage type>
struct MMajorA {
  /// The rows of a fragment that a lane needs the address of.
  static constexpr int rows = type == Storage::f32 ? 2 : 1;
  __forceinline__ static int row(int nth) { return rows == 2 ? fragment_row(nth) : lane_index() / 8 % 2 * 8; }

  /// `address(channel, nth)` gives that of an element in `row(nth)`.
  template <class Address>
  __forceinline__ static Words<4> load(int k_step, const Address& address) {
    if constexpr (type == Storage::f32) {
      return generate_words<4>([&](int i) {
        return ptx::load_shared<1>(address(8 * k_step + i / 2 * 4 + lane_in_quad(), i % 2)).at[0];
      });
    } else {
      return ptx::load_matrices_transposed(address(16 * k_step + ldmatrix_half() * 8 + lane_index() % 8, 0));
    }
  }
};

}  // namespace convolt
