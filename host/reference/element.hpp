// One output element, straight from the definition. It shares nothing with the whole-tensor loops, so each
// tests the other, and it lets a check sample an output that is too large to compute.
#pragma once

#include <cstdint>

#include "host/graph/operation.hpp"

namespace convolt {

/// For an average, all three are divided by its divisor. For a maximum, `magnitude` is zero.
struct Exact {
  double value = 0;      ///< In float64.
  double magnitude = 0;  ///< The sum of |x * w|.
  float running = 0;     ///< By a plain float32 running sum.
};

/// The tensors are row-major in their logical shapes, whatever the operation's layouts. A pool ignores `w`.
Exact exact_element(const Operation& operation, const float* x, const float* w,
                    std::int64_t flat_output_index);

}  // namespace convolt
