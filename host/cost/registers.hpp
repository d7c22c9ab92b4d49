// The registers that a thread needs, from the values that it keeps live. docs/performance.md says how far
// ptxas's figures lie from these.
#pragma once

#include <algorithm>

namespace convolt {

/// What ptxas needs beside the live values, for pointers, counters and temporaries.
namespace scalar_registers {
constexpr int igemm = 40, grouped = 32, stem = 40, linear = 40, pool = 28, stencil = 36, toeplitz = 24,
              wgmma = 32, sliced = 40, col2im = 20, block = 32, excite = 20, wide_indices = 32;
}  // namespace scalar_registers

/// In 32-bit words.
struct LiveValues {
  int accumulators = 0;
  int operands = 0;    ///< Fragments, or weights and inputs, beside the accumulators.
  int indices = 0;     ///< Coordinates and addresses that outlast the main loop's iterations.
  int prefetched = 0;  ///< Loads that stay in flight during the arithmetic.
  int prologue = 0;    ///< At most, before the accumulators are live,
  int epilogue = 0;    ///< and after.
};

constexpr int registers_for(int scalars, bool wide_indices, const LiveValues& live) {
  return scalars + (wide_indices ? scalar_registers::wide_indices : 0) + live.indices + live.prefetched +
         std::max({live.prologue, live.accumulators + live.operands, live.epilogue});
}

}  // namespace convolt
