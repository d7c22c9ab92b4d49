// Which elements a position on an axis reads, and with what weights. The reference and the kernel share it.
#pragma once

#include "cuda/core/resample.hpp"

namespace convolt {

CONVOLT_ENUM(
    Interpolation,
    index,    // A whole number. A negative one counts from the end, and one outside the axis gives NaN.
    nearest,  // Ties go to the even element.
    linear, cubic)

/// What lies outside the axis. `reflect` mirrors about the end's element, and `symmetric` about its edge.
CONVOLT_ENUM(GatherBorder, zeros, edge, reflect, symmetric)

/// Positions are floats, which hold every whole number up to this.
constexpr int max_gathered_length = 1 << 24;
constexpr int max_gathered_axes = 6;

constexpr int tap_count(Interpolation mode) {
  return mode == Interpolation::cubic ? 4 : mode == Interpolation::linear ? 2 : 1;
}

struct GatherTaps {
  int index[4];  ///< -1 outside the axis.
  float weight[4];
};

constexpr int fold_inside(int index, int length, GatherBorder border) {
  if (border == GatherBorder::zeros) return index >= 0 && index < length ? index : -1;
  if (border == GatherBorder::edge) return lesser(greater(index, 0), length - 1);
  if (border == GatherBorder::reflect) return bring_inside(index, length, AxisBorder::reflect);
  const int phase = bring_inside(index, 2 * length, AxisBorder::wrap);
  return phase < length ? phase : 2 * length - 1 - phase;
}

/// Keys's cubic convolution kernel with the parameter `a`, at a distance below 1 and from 1 to 2.
constexpr float cubic_near(float d, float a) { return ((a + 2) * d - (a + 3)) * d * d + 1; }
constexpr float cubic_far(float d, float a) { return ((d - 5) * d + 8) * d * a - 4 * a; }

constexpr GatherTaps taps_at(float position, int length, Interpolation mode, GatherBorder border, float a) {
  // NaN goes far outside too.
  constexpr float far = 0x1p30F;
  position = position > -far ? lesser(position, far) : -far;
  int first = static_cast<int>(position);
  if (mode == Interpolation::index)
    return {{fold_inside(first < 0 ? first + length : first, length, GatherBorder::zeros)}, {1}};
  if (static_cast<float>(first) > position) --first;
  const float t = position - static_cast<float>(first);

  GatherTaps taps{{}, {1 - t, t}};
  if (mode == Interpolation::nearest) {
    first += t > 0.5F || (t == 0.5F && first % 2 != 0) ? 1 : 0;
    taps.weight[0] = 1;
  } else if (mode == Interpolation::cubic) {
    --first;
    taps = {{}, {cubic_far(1 + t, a), cubic_near(t, a), cubic_near(1 - t, a), cubic_far(2 - t, a)}};
  }
  for (int i = 0; i < tap_count(mode); ++i) taps.index[i] = fold_inside(first + i, length, border);
  return taps;
}

}  // namespace convolt
