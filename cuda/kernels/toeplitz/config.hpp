#pragma once

#include "cuda/core/halo.hpp"
#include "cuda/core/weight_layout.hpp"

namespace convolt {

/// A warp computes one channel of an output tile, as `m` by `n` fragments. M counts the tile's lines, or the
/// segments of its one long line; N counts the outputs along a line, and K the inputs under them.
struct ToeplitzConfig {
  LayerConfig layer;
  TileShape outputs;
  int m;
  int n;
  int segments;     ///< In a line of the output tile.
  bool whole_rows;  ///< The halo tile holds whole rows and no padding beside them, whose MMAs are left out.
  int chunks;       ///< K, in eights.
  HaloConfig halo;
  int store_vector;
  bool is_contiguous;  ///< In each sample the tile's pixels are successive in the output.
  CONVOLT_FIELDS(layer, outputs, m, n, segments, whole_rows, chunks, halo, store_vector, is_contiguous)

  constexpr int planes() const { return halo.channels * layer.out_channels; }
  /// One channel of one sample of the halo tile, as a warp loads it.
  constexpr HaloConfig own_plane() const {
    HaloConfig plane = halo;
    plane.shape.samples = plane.channels = 1;
    plane.threads = warp_size;
    return plane;
  }
  constexpr int window_lines() const { return layer.axes[0].kernel * layer.axes[1].kernel; }

  /// Where along K the first window starts.
  constexpr int start() const { return whole_rows ? -layer.axes[2].pad : halo.lead; }
  /// The first and last chunk of inputs under the first eight outputs. Each further eight move them on by the
  /// stride.
  constexpr int first_chunk() const { return floor_div(start(), 8); }
  constexpr int last_chunk() const {
    return floor_div(start() + 7 * layer.axes[2].stride + layer.axes[2].kernel - 1, 8);
  }

  constexpr int packed_line() const { return 8 * (last_chunk() - first_chunk() + 1 + layer.axes[2].stride); }
  /// [channel][line of the window][tap], each line with zeros on both sides.
  constexpr WeightLayout weight_layout() const {
    using enum WeightAxis;
    return {.modes = {{round_up(layer.groups, halo.channels), group},
                      {layer.out_channels, out_channel},
                      {layer.axes[0].kernel, depth},
                      {layer.axes[1].kernel, height},
                      {packed_line(), width}},
            .type = layer.x.type,
            .first_tap = {0, 0, 8 * first_chunk() - start() - 7 * layer.axes[2].stride}};
  }
  constexpr int weight_bytes() const { return 2 * window_lines() * packed_line(); }

  /// Floats in a line of the epilogue tile. Four rows of a fragment are stored at once, in different banks.
  constexpr int epilogue_line() const {
    return outputs.size[2] + (segments == 1 && outputs.size[2] % 16 == 0 ? 8 : 0);
  }
  /// The line that row `nth` of a fragment's eight stands for. With some pitches it is lines two apart that
  /// share no banks.
  constexpr int row_of(int nth) const { return epilogue_line() % 8 == 4 ? nth % 4 * 2 + nth / 4 : nth; }
  /// Channels-last reads eight planes for each store, and the next eight must be half the banks on.
  constexpr int epilogue_plane() const {
    return round_up(outputs.lines() * epilogue_line(), 4) + (layer.y.channels_last() ? 2 : 0);
  }

  constexpr int threads() const { return planes() * warp_size; }
  constexpr int shared_bytes() const {
    return greater(halo.bytes() + planes() * weight_bytes(), 4 * planes() * epilogue_plane());
  }
};

struct ToeplitzArgs {
  LayerArgs layer;
  FastDivisor tile_counts[3];
};

}  // namespace convolt
