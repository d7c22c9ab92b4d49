// The arithmetic of mma.sync and wgmma, after the measurements of Khattak and Mikaitis (arXiv 2512.07004):
// in each step, exact products and the accumulator are aligned to the largest exponent, truncated and summed,
// and the sum is truncated to float32.
#pragma once

#include "tests/sim/machine/lanes.hpp"
#include "tests/sim/ptx/program.hpp"

namespace convolt::sim {

/// One value for each of a tile's 16 rows.
using Column = u32 __attribute__((vector_size(64)));

/// Of a 16 x 8 tile, the bits of its sums; or of A, its 8 words along K.
using Columns = std::array<Column, 8>;

/// The values in `words` words, each of which holds two 16-bit floats or one tf32.
template <size_t words>
struct Factors {
  Factors(const void* packed, Type::Kind format);

  Type::Kind format;
  alignas(64) std::array<float, 2 * words> value;  ///< The low halves, then the high ones.
  alignas(64) std::array<s32, 2 * words> exponent;
};

/// From Columns.
using LeftFactors = Factors<128>;
/// From two registers, in which lane 4g + t has word t, and then word t + 4, of column g.
using RightFactors = Factors<64>;

/// Adds the products of the first `words` words, 4 or 8, to `sums`.
void multiply_add(const LeftFactors& a, const RightFactors& b, u32 words, u32 architecture, Columns& sums);

}  // namespace convolt::sim
