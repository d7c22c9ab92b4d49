#pragma once

#include "cuda/core/epilogue_tile.hpp"
#include "cuda/core/halo.hpp"
#include "cuda/core/weight_layout.hpp"

namespace convolt {

struct Col2imConfig {
  LayerConfig layer;
  TileShape positions;  ///< Each gives an output in every phase.
  /// The pixels that a block multiplies in each line: the first, from the tile's corner, and how many.
  int first_x;
  int line_pixels;
  CONVOLT_FIELDS(layer, positions, first_x, line_pixels)

  /// Successive pixels that are a lane's rows of A, so that channels-first gives them in one access.
  static constexpr int lane_pixels = 4;
  /// A chunk for each of the four lanes that share a row of a fragment.
  static constexpr int block_k_bytes = 4 * chunk_bytes;

  constexpr int block_k() const { return block_k_bytes / bytes_of(layer.x.type); }
  constexpr int k_blocks() const { return layer.in_channels / block_k(); }
  /// K blocks that a warp asks for together. If they are all, a column is stored as soon as it is made.
  constexpr int round_blocks() const { return bytes_of(layer.x.type) == 2 && k_blocks() == 2 ? 2 : 1; }
  constexpr int rounds() const { return k_blocks() / round_blocks(); }
  /// N counts through [tap][output channel].
  constexpr int n() const { return layer.taps() * layer.out_channels; }
  constexpr int lines() const { return positions.size[1] + layer.phased(1).reach(); }
  constexpr int m() const { return round_up(lines() * line_pixels, 8 * lane_pixels); }
  constexpr int out_lines() const { return positions.size[1] * layer.axes[1].stride; }
  constexpr int out_width() const { return positions.size[2] * layer.axes[2].stride; }

  constexpr WeightLayout weight_layout() const {
    using enum WeightAxis;
    return {.modes = {{k_blocks(), in_channel, block_k()},
                      {layer.axes[1].kernel, height},
                      {layer.axes[2].kernel, width},
                      {layer.out_channels, out_channel},
                      {block_k(), in_channel}},
            .type = layer.x.type};
  }
  constexpr int weight_bytes() const { return k_blocks() * n() * block_k_bytes; }
  /// The products follow the weights in shared memory, in a line for each column of N.
  constexpr int column_bytes() const { return 4 * padded_pitch(m()); }

  constexpr int threads() const { return m() / (8 * lane_pixels) * warp_size; }
  constexpr int shared_bytes() const { return weight_bytes() + round_up(n(), 8) * column_bytes(); }
};

struct Col2imArgs {
  LayerArgs layer;
  FastDivisor counts[3];  ///< Of tiles along each axis.
};

}  // namespace convolt
