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
  Math math = Math::native;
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

}  // namespace convolt
