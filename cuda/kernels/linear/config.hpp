#pragma once

#include "cuda/core/layer.hpp"

namespace convolt {

struct LinearTile {
  int rows;     ///< 8, or a multiple of 16.
  int columns;  ///< Filters.
  int warps;    ///< That share the depth.
  int ahead;    ///< Steps whose loads a warp starts before it waits for the first.
  CONVOLT_FIELDS(rows, columns, warps, ahead)
};

/// Each row of the product is one stretch of the input, and each filter is packed in the same order and
/// padded to whole chunks.
struct LinearConfig {
  LayerConfig layer;
  LinearTile tile;
  int run;      ///< Elements in one load of the input.
  bool splits;  ///< Blocks along y share a tile's depth.
  CONVOLT_FIELDS(layer, tile, run, splits)

  constexpr int chunk() const { return chunk_elements(layer.x.type); }
  constexpr int depth() const { return layer.taps() * layer.channels; }
  constexpr int filter_depth() const { return round_up(depth(), chunk()); }
  /// In a step, each of the four threads that share a row or a filter takes a chunk of it.
  constexpr int step_depth() const { return 4 * chunk(); }
  constexpr int rounds() const { return ceil_div(depth(), step_depth() * tile.ahead * tile.warps); }
  constexpr int column_tiles() const { return ceil_div(layer.filters, tile.columns); }
  constexpr int fragments() const { return ceil_div(tile.rows, 16) * tile.columns / 8; }

  constexpr int threads() const { return tile.warps * warp_size; }
  constexpr int shared_bytes() const { return threads() * fragments() * chunk_bytes; }
};

struct LinearArgs {
  LayerArgs layer;
  FastDivisor pixels;  ///< Of the output.
  Offset rows;
};

}  // namespace convolt
