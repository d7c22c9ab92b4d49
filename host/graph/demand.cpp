#include "host/graph/demand.hpp"

#include <algorithm>

namespace convolt {
namespace {

struct Meetings {
  double pairs = 1;  ///< Of a window and a tap that lands inside the tensor.
  std::int64_t windows = 1;
  std::int64_t taps = 1;
  std::int64_t covered = 1;
};

/// Multiplies in one axis, along which `windows` windows slide over `size` elements.
void add_axis(Meetings& meetings, const Axis& axis, std::int64_t windows, std::int64_t size) {
  std::vector<bool> window_used(windows), tap_used(axis.kernel), covered(size);
  double pairs = 0;
  for (std::int64_t window = 0; window < windows; ++window) {
    for (std::int64_t tap = 0; tap < axis.kernel; ++tap) {
      const std::int64_t at = window * axis.stride + tap * axis.dilation - axis.pad_begin;
      if (at < 0 || at >= size) continue;
      window_used[window] = tap_used[tap] = covered[at] = true;
      ++pairs;
    }
  }
  meetings.pairs *= pairs;
  meetings.windows *= std::ranges::count(window_used, true);
  meetings.taps *= std::ranges::count(tap_used, true);
  meetings.covered *= std::ranges::count(covered, true);
}

}  // namespace

Demand demand_of(const Operation& operation) {
  const int width = element_bytes(operation.dtype);
  const op::Conv* conv = operation.conv();
  if (!conv && operation.pool()->adaptive)
    return {(element_count(operation.x) + element_count(operation.y)) * width};

  const bool transposed = conv && conv->transposed;
  const Window& window = conv ? conv->window : operation.pool()->window;
  const Extents windows = spatial_extents(transposed ? operation.x : operation.y);
  const Extents sizes = spatial_extents(transposed ? operation.y : operation.x);
  Meetings meetings;
  for (int a = 0; a < 3; ++a) add_axis(meetings, window[a], windows[a], sizes[a]);

  const std::int64_t channel_pairs = conv ? operation.w[0] * operation.w[1] : 0;
  const std::int64_t inputs =
      operation.x[0] * operation.x[1] * (transposed ? meetings.windows : meetings.covered);
  return {(inputs + channel_pairs * meetings.taps + element_count(operation.y)) * width,
          meetings.pairs * static_cast<double>(operation.x[0] * channel_pairs)};
}

}  // namespace convolt
