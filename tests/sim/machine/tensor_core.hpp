// The arithmetic of mma.sync and wgmma, after the measurements of Khattak and Mikaitis (arXiv 2512.07004):
// in each step, exact products and the accumulator are aligned to the largest exponent, truncated and summed,
// and the sum is truncated to float32.
#pragma once

#include "tests/sim/ptx/program.hpp"

namespace convolt::sim {

/// Sixteen rows of A or columns of B, as [word along K][row]. A word holds two 16-bit values or one tf32.
using PackedTile = std::array<std::array<u32, 16>, 8>;

/// As [column][row].
using Sums = std::array<std::array<float, 16>, 8>;

struct Factors {
  Factors(const PackedTile& words, Type::Kind format);

  Type::Kind format;
  alignas(64) std::array<std::array<float, 16>, 16> value;  ///< As [k][row].
  alignas(64) std::array<std::array<s32, 16>, 16> exponent;
};

/// Adds the first `depth` products of A with eight columns of B, from `column` on, to `sums`.
void multiply_add(const Factors& a, const Factors& b, u32 column, u32 depth, u32 architecture, Sums& sums);

}  // namespace convolt::sim
