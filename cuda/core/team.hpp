#pragma once

#include "cuda/core/launch.hpp"

namespace convolt {

/// A team of `lanes` threads works on each reduction. They lie `spacing` apart, so that the threads between
/// them can read neighbouring addresses. All three are powers of two. With 4 lanes and a spacing of 2,
/// threads belong to teams 0 1 0 1 0 1 0 1 2 3 2 3 ...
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
