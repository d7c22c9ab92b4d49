// How results count against cuDNN.
#pragma once

#include "host/compare/results.hpp"

namespace convolt {

/// The geometric mean of the values that are not zero.
class Mean {
 public:
  void add(double value);
  double value() const;
  int count() const { return count_; }

 private:
  double logarithms_ = 0;
  int count_ = 0;
};

/// What a case that convolt fails counts as, unless it was measured to be worse still.
inline constexpr double failed_speed_up = 0.1;

/// Whether cuDNN was timed on any case. If not, no case has a speed-up.
bool has_cudnn_times(std::span<const Row> rows);

/// cuDNN's time over `us`, which is the row's tuned or untuned time. Zero if only cuDNN's is missing.
double speed_up(const Row& row, double us);

/// Over the cases in the three default modes. It is empty until each of them has one.
Mean headline(std::span<const Row> rows);
/// Over f16 channels-last at the listed batch, which is where cuDNN is at its best.
Mean listed_f16_nhwc(std::span<const Row> rows);

}  // namespace convolt
