#pragma once

#include "cuda/common/space.hpp"

namespace convolt {

/// A Tap, as the kernel reads it from the table in `Pointers::w`.
struct alignas(chunk_bytes) TableEntry {
  int low;
  int high;
  float weight;
};

struct ResampleConfig {
  SpaceConfig space;
  SpaceTensor x;
  SpaceTensor y;
  int mapped;   ///< A bit for each axis that goes through the table.
  int blended;  ///< A bit for each of those on which some weight is not zero.
  CONVOLT_FIELDS(space, x, y, mapped, blended)

  static constexpr int threads() { return 256; }
  static constexpr int shared_bytes() { return 0; }
};

struct ResampleArgs {
  SpaceSizes sizes;
  Offset runs;
  SpaceStrides x;
  SpaceStrides y;
  Offset first_entry[max_rank];
  float fill;
};

}  // namespace convolt
