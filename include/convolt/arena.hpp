#pragma once

#include "convolt/types.hpp"

namespace convolt {

/// A buffer in the arena. It is live from launch `first` to launch `last`, both included.
struct ArenaBlock {
  std::string name;
  std::int64_t bytes = 0;
  int first = 0;
  int last = 0;
  std::int64_t offset = 0;
};

/// The one allocation that holds all that a run needs beside its inputs, outputs and weights.
struct Arena {
  std::int64_t bytes = 0;
  std::int64_t peak_live_bytes = 0;  ///< No packing could be smaller.
  std::vector<ArenaBlock> blocks;
};

}  // namespace convolt
