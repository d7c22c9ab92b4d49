#pragma once

#include "cuda/core/layer.hpp"
#include "cuda/core/staging.hpp"

namespace convolt {

/// How the input reaches shared memory.
enum class Gather {
  channels,  ///< Channels-last: runs of channels, copied asynchronously if they are 4 bytes or more.
  pixels,    ///< Channels-first: a thread collects a chunk of channels from as many planes.
  planes,    ///< Channels-first with no window: runs of pixels, turned as they are read back.
};

struct GemmTile {
  int rows;         ///< Output pixels.
  int columns;      ///< Filters.
  int depth_bytes;  ///< Of a row, in one step.
  int row_warps;
  int column_warps;
  int stages;
  CONVOLT_FIELDS(rows, columns, depth_bytes, row_warps, column_warps, stages)

  constexpr int threads() const { return row_warps * column_warps * warp_size; }
  constexpr int stage_bytes() const { return (rows + columns) * depth_bytes; }
};

/// The filter is packed as [group][filter][tap][channel], with each filter padded to whole chunks.
struct IgemmConfig {
  LayerConfig layer;
  GemmTile tile;
  Gather gather;
  bool skips_taps;  ///< Each block works out which taps reach its outputs, and visits only those.
  bool splits;      ///< Blocks along y share a tile's depth.
  FusedPool pool;
  /// If above 1, the last axis is cut into so many bands of outputs, which stand for phases. A tile then
  /// spans one band, and may skip taps along that axis too.
  int bands;
  CONVOLT_FIELDS(layer, tile, gather, skips_taps, splits, pool, bands)

  constexpr int chunk() const { return chunk_elements(layer.x.type); }
  constexpr int step_depth() const { return tile.depth_bytes / bytes_of(layer.x.type); }
  /// A chunk of the filter may straddle taps only if they are visited in the order that they are stored in.
  constexpr int tap_depth() const { return skips_taps ? round_up(layer.channels, chunk()) : layer.channels; }
  constexpr int filter_depth() const { return round_up(layer.taps() * tap_depth(), chunk()); }
  constexpr int column_tiles() const { return ceil_div(layer.filters, tile.columns); }
  constexpr int phase_count(int axis) const {
    return layer.transposed ? layer.axes[axis].stride : axis == 2 ? greater(bands, 1) : 1;
  }
  constexpr int phases() const { return phase_count(0) * phase_count(1) * phase_count(2); }

  constexpr int threads() const { return tile.threads(); }
  constexpr int shared_bytes() const {
    return greater(tile.stages * tile.stage_bytes(),
                   staged_bytes(layer.y.channels_last(), tile.rows, tile.columns));
  }
};

/// Outputs that may be stored together.
constexpr int igemm_run(const IgemmConfig& config) {
  if (config.layer.y.channels_last()) return power_of_two_in(config.layer.filters, config.layer.y.vector);
  return config.phases() > 1 ? 1
                             : power_of_two_in(config.tile.rows / config.pool.size(), config.layer.y.vector);
}

struct IgemmArgs {
  LayerArgs layer;
  FastDivisor grid[3];  ///< Outputs along each axis, in one phase.
  Offset rows;          ///< Of the product, in one phase.
};

}  // namespace convolt
