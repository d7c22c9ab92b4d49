#pragma once

#include "cuda/core/launch.hpp"

namespace convolt {

struct TopKConfig {
  Storage type;
  int chunk;  ///< The keys that a block sorts: a power of two.
  bool largest;
  bool has_candidates;  ///< They are f32, and arrive as the first operand.
  CONVOLT_FIELDS(type, chunk, largest, has_candidates)

  constexpr int threads() const { return lesser(greater(chunk / 2, warp_size), 1024); }
  constexpr int shared_bytes() const { return 8 * chunk; }
};

struct TopKArgs {
  struct Strides {
    Offset row;
    Offset column;
  };

  FastDivisor chunks;  ///< Of a row.
  Strides x;
  Strides candidates;
  Strides y;
  int columns;  ///< Of the candidates, or else of x.
  int k;
};

}  // namespace convolt
