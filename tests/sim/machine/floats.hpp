// The 16-bit float formats, without branches so that loops over lanes vectorise.
#pragma once

#include <algorithm>
#include <bit>

#include "tests/sim/base.hpp"

namespace convolt::sim {

inline u32 bits_of(float value) { return std::bit_cast<u32>(value); }
inline float float_of(u32 bits) { return std::bit_cast<float>(bits); }

/// Both read the low 16 bits.
inline float from_bfloat(u32 bits) { return float_of(bits << 16); }
inline float from_half(u32 bits) {
  const u32 magnitude = bits & 0x7fff;
  const u32 normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 224U << 23 : 112U << 23);
  const u32 subnormal = bits_of(static_cast<float>(static_cast<s32>(magnitude)) * 0x1p-24F);
  return float_of((bits & 0x8000) << 16 | (magnitude < 0x400 ? subnormal : normal));
}

/// Both round to nearest, ties to even.
inline u32 to_bfloat(float value) {
  const u32 bits = bits_of(value);
  return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
inline u32 to_half(float value) {
  const u32 magnitude = bits_of(value) & 0x7fffffff;
  const u32 normal = (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  // Floats near one half are spaced as f16's subnormals are.
  const u32 subnormal = bits_of(float_of(magnitude) + 0.5F) - bits_of(0.5F);
  const u32 rounded = magnitude < (113U << 23) ? subnormal : std::min(normal, 0x7c00U);
  return magnitude > 0x7f800000 ? 0x7fff : (bits_of(value) >> 16 & 0x8000) | rounded;
}

}  // namespace convolt::sim
