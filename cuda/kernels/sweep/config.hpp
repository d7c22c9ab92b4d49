#pragma once

#include "cuda/core/launch.hpp"

namespace convolt {

struct SweepConfig {
  int warps;
  CONVOLT_FIELDS(warps)

  constexpr int threads() const { return warps * warp_size; }
  static constexpr int shared_bytes() { return 0; }
};

struct SweepArgs {
  Offset chunks;
};

}  // namespace convolt
