#pragma once

#include <cmath>
#include <cstdint>
#include <utility>

namespace convolt {

struct Ratio {
  std::int64_t numerator = 1;
  std::int64_t denominator = 1;

  double value() const { return static_cast<double>(numerator) / static_cast<double>(denominator); }
};

/// What a rounded scale was meant to be, such as 1/3 for 0.33333334: the first of its continued fractions
/// whose value `is_near` accepts. That must be content with less than a double's precision.
template <class IsNear>
Ratio simplest_ratio(double scale, const IsNear& is_near) {
  Ratio before{0, 1};
  Ratio ratio{1, 0};
  for (double rest = scale;; rest = 1 / (rest - std::floor(rest))) {
    const auto whole = static_cast<std::int64_t>(rest);
    before = std::exchange(
        ratio, {whole * ratio.numerator + before.numerator, whole * ratio.denominator + before.denominator});
    if (is_near(ratio.value())) return ratio;
  }
}

}  // namespace convolt
