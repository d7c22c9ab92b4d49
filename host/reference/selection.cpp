// The operators that choose elements by data.
#include <algorithm>
#include <cmath>

#include "host/io/strided.hpp"
#include "host/reference/operators.hpp"
#include "host/reference/parallel.hpp"

namespace convolt::reference {
namespace {

/// `x` is already at the right place on all but the gathered axes from `which` on.
double interpolated(const op::Gather& gather, const float* x, const Shape& strides,
                    std::span<const GatherTaps> taps, std::size_t which = 0) {
  if (which == taps.size()) return *x;
  double sum = -0.0;
  for (int tap = 0; tap < tap_count(gather.mode); ++tap) {
    const int index = taps[which].index[tap];
    const double outside = gather.mode == Interpolation::index ? NAN : 0;
    const std::int64_t offset = index * strides[gather.axes[which].axis];
    sum += taps[which].weight[tap] *
           (index < 0 ? outside : interpolated(gather, x + offset, strides, taps, which + 1));
  }
  return sum;
}

}  // namespace

void compute(const op::Gather& gather, std::span<const Source> inputs, const Target& y) {
  const Source& x = inputs[0];
  const Shape strides = strides_of(x.shape);
  Shape kept = strides;
  for (const op::Gather::Axis& each : gather.axes) kept[each.axis] = 0;
  const Walk starts(y.shape, kept);
  std::vector<Walk> coordinates;
  for (const Source& each : inputs.subspan(1))
    coordinates.emplace_back(y.shape, broadcast_strides(each.shape, y.shape.size()));
  parallel_ranges(element_count(y.shape), 32, [&](std::int64_t begin, std::int64_t end) {
    std::vector<GatherTaps> taps(gather.axes.size());
    for (std::int64_t i = begin; i < end; ++i) {
      for (std::size_t a = 0; a < taps.size(); ++a) {
        const auto& [axis, scale, shift] = gather.axes[a];
        const float position = std::fma(inputs[a + 1].values[coordinates[a].offset(i)], scale, shift);
        taps[a] =
            taps_at(position, static_cast<int>(x.shape[axis]), gather.mode, gather.border, gather.cubic_a);
      }
      y.values[i] = static_cast<float>(interpolated(gather, x.values + starts.offset(i), strides, taps));
    }
  });
}

void compute(const op::TopK& top, std::span<const Source> inputs, const Target& y) {
  const std::int64_t columns = inputs.back().shape[1];
  const std::int64_t chunks = y.shape[1] / top.k;
  parallel_ranges(y.shape[0] * chunks, 8 * top.chunk, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t block = begin; block < end; ++block) {
      const std::int64_t row = block / chunks;
      const std::int64_t first = block % chunks * top.chunk;
      std::vector<int> indices;
      for (std::int64_t i = first; i < std::min(first + top.chunk, columns); ++i)
        indices.push_back(inputs.size() > 1 ? static_cast<int>(inputs[1].values[row * columns + i])
                                            : static_cast<int>(i));
      std::erase(indices, -1);
      const float* x = inputs[0].values + row * inputs[0].shape[1];
      const auto above = [&](int a, int b) { return x[a] > x[b] || (std::isnan(x[a]) && !std::isnan(x[b])); };
      std::ranges::sort(indices, [&](int a, int b) {
        return above(a, b) || above(b, a) ? above(a, b) == top.largest : a < b;
      });
      indices.resize(top.k, -1);
      std::ranges::copy(indices, y.values + block * top.k);
    }
  });
}

}  // namespace convolt::reference
