#pragma once

#include "cuda/core/fields.hpp"
#include "cuda/core/launch.hpp"

namespace convolt {

/// How a block's threads share out reductions: `lanes` threads work on each, and they lie `spacing` apart so
/// that the threads between them can read neighbouring addresses. All three are powers of two.
struct Teams {
  int threads;
  int lanes;
  int spacing;
  CONVOLT_FIELDS(threads, lanes, spacing)

  constexpr int per_block() const { return threads / lanes; }
  constexpr bool span_warps() const { return lanes > 1 && lanes * spacing > warp_size; }
  constexpr int shared_bytes(int values) const { return span_warps() ? 4 * values * threads : 0; }
};

}  // namespace convolt
