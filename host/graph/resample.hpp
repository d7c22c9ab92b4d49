// Where each element of a padded, resized or gathered axis comes from.
#pragma once

#include <cstdint>
#include <vector>

#include "cuda/core/resample.hpp"

namespace convolt {

/// Output `i` reads the source at position `(scale * i + shift) / divisor`, or at `indices[i]` if there are
/// any. The position is a ratio of integers so that no rounding can move it across an element.
struct AxisMap {
  using Border = AxisBorder;

  std::int64_t scale = 1;
  std::int64_t shift = 0;
  std::int64_t divisor = 1;
  bool linear = false;  ///< Blend the two neighbours, in place of taking the lower.
  Border border = Border::fill;
  std::vector<std::int64_t> indices;
  FloatPosition in_float32{};  ///< If it has a scale, in place of the ratio.

  bool operator==(const AxisMap&) const = default;
};

/// `source[low] * (1 - weight) + source[high] * weight`. Where `weight` is zero `high` equals `low`, and the
/// result is `source[low]` itself, even if infinite. A `low` of -1 stands for the fill value.
struct Tap {
  std::int64_t low = 0;
  std::int64_t high = 0;
  double weight = 0;
};

Tap source_tap(const AxisMap& map, std::int64_t output_index, std::int64_t source_length);

}  // namespace convolt
