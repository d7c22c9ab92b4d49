// What the parts of the stencil family share. tiles.cpp lists what a thread may compute, candidates.cpp
// groups threads into blocks, and work.cpp says what a launch asks of the GPU.
#pragma once

#include <functional>

#include "cuda/kernels/stencil/config.hpp"
#include "host/cost/cost.hpp"
#include "host/families/problem.hpp"

namespace convolt {

struct StencilLaunch {
  StencilConfig config;
  Offset tiles[3];  ///< In a plane, along each axis.
  /// A block's share of those, and its channel blocks. With StencilSource::global, all of them.
  Offset block_tiles[3];
  Offset channel_blocks = 1;
  Offset blocks = 0;
  Offset input_bytes = 0;  ///< That a span holds in shared memory, at most.
  Offset output_bytes = 0;

  /// Threads' tiles in a block's share.
  Offset count() const {
    return block_tiles[0] * block_tiles[1] * block_tiles[2] * channel_blocks *
           (config.channel_block / config.channel_vector);
  }
  Offset input_at() const { return round_up(channel_blocks * config.weight_bytes(), sector_bytes); }
  Offset output_at() const { return input_at() + round_up(input_bytes, sector_bytes) + sector_bytes; }
  Offset shared_bytes() const {
    if (config.source != StencilSource::span) return config.shared_bytes();
    return output_at() + (config.stages_output ? output_bytes + sector_bytes : 0);
  }
};

Offset tiles_along(const TileAxis& tile, Offset outputs);

/// Whether a config's indices are wide enough for other sizes of its class.
bool has_index_for(const StencilConfig& config, const Problem& problem);

/// Calls `use` with each tile worth trying, as a launch whose one block has a whole plane.
void for_stencil_tiles(const Problem& problem, const std::function<void(const StencilLaunch&)>& use);

/// The multiply-adds or reductions in the unrolled part of a tile.
int unrolled_operations(const StencilConfig& config);

int stencil_registers(const StencilConfig& config);

Work stencil_work(const Problem& problem, const StencilLaunch& launch);

}  // namespace convolt
