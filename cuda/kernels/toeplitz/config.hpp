#pragma once

#include "cuda/core/patch.hpp"

namespace convolt {

/// A warp computes one channel over a box of outputs, as a tile of `16 * m` rows and `8 * n` columns. A row
/// of the tile is a line of the box, or where the box is one long line a segment of it.
///
/// The filter is packed as [channel][line of the window][tap], each line with zeros on both sides.
struct ToeplitzConfig {
  LayerConfig layer;
  Box box;
  int m;
  int n;
  int segments;  ///< In a line of the box.
  /// The patch holds whole rows of the input and no padding beside them, and products with that are left out.
  bool whole_rows;
  int chunks;  ///< Of eight inputs, that a row of the tile reads.
  PatchConfig patch;
  int run;          ///< Outputs that are stored together.
  bool is_stretch;  ///< In each sample the box's pixels are successive in the output.
  CONVOLT_FIELDS(layer, box, m, n, segments, whole_rows, chunks, patch, run, is_stretch)

  constexpr int planes() const { return patch.channels * layer.filters; }
  /// One channel of one sample of the patch, as a warp loads it.
  constexpr PatchConfig own_plane() const {
    PatchConfig plane = patch;
    plane.box.samples = plane.channels = 1;
    plane.threads = warp_size;
    return plane;
  }
  constexpr int window_lines() const { return layer.axes[0].kernel * layer.axes[1].kernel; }

  /// Where in its chunks the first window of a row starts.
  constexpr int start() const { return whole_rows ? -layer.axes[2].pad : patch.lead; }
  /// The first and last chunk of inputs under the first eight outputs. Each further eight move them on by the
  /// stride.
  constexpr int first_chunk() const { return floor_div(start(), 8); }
  constexpr int last_chunk() const {
    return floor_div(start() + 7 * layer.axes[2].stride + layer.axes[2].kernel - 1, 8);
  }

  /// The number of the tap that a packed line starts with, which is not positive.
  constexpr int first_tap() const { return 8 * first_chunk() - start() - 7 * layer.axes[2].stride; }
  constexpr int packed_line() const { return 8 * (last_chunk() - first_chunk() + 1 + layer.axes[2].stride); }
  constexpr int filter_bytes() const { return 2 * window_lines() * packed_line(); }

  /// Sums are staged as floats. Four rows of a fragment are stored at once, and must not share banks.
  constexpr int staged_line() const { return box.size[2] + (segments == 1 && box.size[2] % 16 == 0 ? 8 : 0); }
  /// The row of the tile that a fragment holds as its `nth` of eight. With some lengths of line it is rows
  /// two apart that share no banks.
  constexpr int row_of(int nth) const { return staged_line() % 8 == 4 ? nth % 4 * 2 + nth / 4 : nth; }
  /// Channels-last reads eight planes for each store, and the next eight must be half the banks on.
  constexpr int staged_plane() const {
    return round_up(box.lines() * staged_line(), 4) + (layer.y.channels_last() ? 2 : 0);
  }

  constexpr int threads() const { return planes() * warp_size; }
  constexpr int shared_bytes() const {
    return greater(patch.bytes() + planes() * filter_bytes(), 4 * planes() * staged_plane());
  }
};

struct ToeplitzArgs {
  LayerArgs layer;
  FastDivisor boxes[3];
};

}  // namespace convolt
