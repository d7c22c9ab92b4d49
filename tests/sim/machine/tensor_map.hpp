#pragma once

#include <array>

#include "tests/sim/base.hpp"

namespace convolt::sim {

/// What the simulator keeps in a CUtensorMap. Arrays list the innermost dimension first.
struct TensorMap {
  static constexpr u32 valid = 0x70616d74;

  u64 address;
  u64 unused;  ///< Programs clear a bit here to work around a fault in some drivers.
  std::array<u64, 4> strides;
  std::array<u32, 5> last;  ///< Each size less one, since a size may be 2^32.
  u32 magic;
  std::array<u16, 5> box;  ///< For im2col, channels and then pixels.
  std::array<s16, 3> lower, upper;
  std::array<u8, 5> steps;
  u8 rank, element_bytes, swizzle_bytes;
  bool is_im2col, fills_with_nan;
};
static_assert(sizeof(TensorMap) <= sizeof(CUtensorMap));

/// The bits that an im2col corner or offset has at this rank.
constexpr u32 im2col_bits(u32 rank) { return rank == 3 ? 16 : rank == 4 ? 8 : 5; }

/// Where TMA and wgmma keep the byte of this shared address, in rows of `width` bytes (0 for no swizzle).
constexpr u32 swizzled(u32 address, u32 width) {
  return width ? address ^ (address >> 7 & (width / 16 - 1)) << 4 : address;
}

}  // namespace convolt::sim
