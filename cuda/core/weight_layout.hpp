// The order of a family's packed weights, as data. The pack_weights kernel writes them by it, and the repair
// of non-finite outputs finds them by it.
#pragma once

#include "cuda/core/layer.hpp"

namespace convolt {

/// Channels count within a group. `flat` counts through depth, height, width and input channel, the last
/// fastest, and `line` through the last two only.
enum class WeightAxis { group, out_channel, in_channel, depth, height, width, flat, line };
constexpr int weight_axes = 6;

/// One dimension of the packed array. Its index, times `step`, adds to a coordinate on `axis`. The modes of
/// one axis nest like digits: {4, in_channel, 8} and {8, in_channel} cover 32 channels.
struct LayoutMode {
  Offset size = 0;
  WeightAxis axis = WeightAxis::group;
  int step = 1;
  int channel_step = 0;  ///< Adds to `in_channel` too. Negative on `group`, it makes a block-diagonal matrix.
};

constexpr int max_modes = 13;

/// A dense array. Where its coordinates fall outside the weights, it holds zero.
struct WeightLayout {
  LayoutMode modes[max_modes];  ///< The outermost first. The unused have size 0.
  Storage type;
  /// With `tf32` the values are rounded. With `tf32x3` the array comes twice: high terms, then low terms.
  /// With `f16x3` more follows those: see F16x3Layout.
  Math math = Math::native;
  int columns = 0;                 ///< For `f16x3`: the array is [K][columns][16 more of K].
  int flat_channels = 1;           ///< What `flat` and `line` count for each tap.
  int first_tap[3] = {};           ///< The coordinates of element 0 on depth, height and width,
  int line_start = 0;              ///< and on `line`.
  bool channels_as_depth = false;  ///< The weights' input channel and depth axes change places.

  constexpr int rank() const {
    int count = 0;
    while (count < max_modes && modes[count].size != 0) ++count;
    return count;
  }
  /// Elements from one index of a mode to the next. For mode -1, those of the whole array.
  constexpr Offset stride(int mode) const {
    return mode + 1 == rank() ? 1 : modes[mode + 1].size * stride(mode + 1);
  }
};

/// Weights for 3xF16, in rows of 64 bytes. The 3xTF32 terms serve any column that f16 cannot hold.
///
///   | tf32 high | tf32 low | f16 high | f16 low | a float for each column |
///
/// A row of f16 terms stands for two of tf32, a K apart, with each eight in the order 0 4 1 5 2 6 3 7. The
/// terms are scaled by a power of two, and the float undoes that. It is negative if the column does not fit.
struct F16x3Layout {
  static constexpr int row_bytes = 64;
  static constexpr int row_floats = row_bytes / 4;
  /// The low term is scaled by this much more, so that it underflows no sooner than the high term.
  static constexpr float low_scale = 2048;

  Offset tf32_rows;  ///< Of one term.

  constexpr Offset f16_row(int term) const { return 2 * tf32_rows + term * tf32_rows / 2; }
  constexpr Offset scales_at() const { return f16_row(2) * row_bytes; }
};

}  // namespace convolt
