#pragma once

#include "convolt/arena.hpp"

namespace convolt {

constexpr std::int64_t arena_alignment = 256;

/// Gives each block an offset such that blocks that are live together do not overlap.
Arena pack_arena(std::vector<ArenaBlock> blocks);

}  // namespace convolt
