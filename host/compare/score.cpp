#include "host/compare/score.hpp"

#include <algorithm>
#include <cmath>

namespace convolt {

void Mean::add(double value) {
  if (value == 0) return;
  logarithms_ += std::log(value);
  ++count_;
}

double Mean::value() const { return count_ == 0 ? 0 : std::exp(logarithms_ / count_); }

bool has_cudnn_times(std::span<const Row> rows) {
  return std::ranges::any_of(rows, [](const Row& row) { return row.cudnn_us > 0; });
}

double speed_up(const Row& row, double us) {
  const double measured = us > 0 ? row.cudnn_us / us : 0;
  if (us > 0 && row.error.empty()) return measured;
  return measured > 0 ? std::min(measured, failed_speed_up) : failed_speed_up;
}

Mean headline(std::span<const Row> rows) {
  Mean mean;
  for (const Mode mode : Selection{}.modes) {
    const int before = mean.count();
    for (const Row& row : rows) mean.add(row.mode == to_string(mode) ? speed_up(row, row.us) : 0);
    if (mean.count() == before) return {};
  }
  return mean;
}

Mean listed_f16_nhwc(std::span<const Row> rows) {
  Mean mean;
  for (const Row& row : rows)
    mean.add(row.listed && row.mode == to_string(Mode{f16, nhwc}) ? speed_up(row, row.us) : 0);
  return mean;
}

}  // namespace convolt
