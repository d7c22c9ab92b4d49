#pragma once

#include "cuda/kernels/block/config.hpp"
#include "host/families/chain.hpp"

namespace convolt {

/// What all the configs of one block share.
struct BlockFacts {
  BlockArgs args{};  ///< But for the counts of tiles.
  Offset batch = 0;
  bool varies[2] = {};  ///< See Problem.
  Offset out_grain[2] = {};
  double memory_bytes = 0;
  double expansion_instructions = 0;  ///< Of its epilogue, for each element,
  double depthwise_instructions = 0;  ///< and likewise.

  int tiles(const BlockTile& tile, int axis) const { return ceil_div(args.out[axis], tile.size(axis)); }
  Offset blocks(const BlockConfig& config) const {
    return batch * tiles(config.tile, 0) * tiles(config.tile, 1) * config.n_tiles() * config.tile.splits;
  }
};

/// The wavefronts that a warp's read of the halo tile takes, on average.
double halo_wavefronts(const BlockConfig& config);

Work block_work(const BlockFacts& facts, const BlockConfig& config);

}  // namespace convolt
