#pragma once

#include "cuda/core/launch.hpp"

namespace convolt {

/// Rows of `row_bytes` in shared memory, their chunks exchanged so that one chunk of eight successive rows
/// covers every bank. `row_bytes` is 32, 64 or a multiple of 128.
template <int row_bytes>
struct SwizzledRows {
  static constexpr int chunks = row_bytes / chunk_bytes;

  __forceinline__ static unsigned offset(unsigned row, unsigned chunk) {
    constexpr unsigned period = lesser(chunks, 8);
    return row * row_bytes + (chunk ^ (row / (8 / period) % period)) * chunk_bytes;
  }
};

}  // namespace convolt
