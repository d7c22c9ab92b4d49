// The operators that move elements.
#include <algorithm>

#include "host/io/strided.hpp"
#include "host/reference/operators.hpp"
#include "host/reference/parallel.hpp"

namespace convolt::reference {
namespace {

using Index = std::int64_t;

class Resampler {
 public:
  Resampler(const op::Resample& resample, const Source& x, const Shape& shape)
      : resample_(resample), x_(x), shape_(shape), strides_(strides_of(x.shape)), taps_(shape.size()) {
    // A tap takes divisions, and an image uses each many times.
    constexpr Index most_kept = 1 << 14;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      for (Index i = 0; i < std::min(shape[axis], most_kept); ++i) taps_[axis].push_back(tap_at(axis, i));
    }
  }

  /// Output element `index`. The first `axes` axes are still to be resolved; the rest came to `offset`.
  double at(Index index, std::size_t axes, Index offset = 0) const {
    if (axes == 0) return x_.values[offset];
    const std::size_t axis = axes - 1;
    const Tap tap = tap_at(axis, index % shape_[axis]);
    const auto side = [&](Index source) {
      return source < 0 ? resample_.fill : at(index / shape_[axis], axis, offset + source * strides_[axis]);
    };
    return tap.weight == 0 ? side(tap.low) : side(tap.low) * (1 - tap.weight) + side(tap.high) * tap.weight;
  }

 private:
  Tap tap_at(std::size_t axis, Index i) const {
    return i < std::ssize(taps_[axis]) ? taps_[axis][i] : source_tap(resample_.axes[axis], i, x_.shape[axis]);
  }

  const op::Resample& resample_;
  const Source& x_;
  Shape shape_;
  Shape strides_;
  std::vector<std::vector<Tap>> taps_;
};

}  // namespace

void compute(const op::Permute& permute, std::span<const Source> inputs, const Target& y) {
  Walk(y.shape, reordered(strides_of(inputs[0].shape), permute.order)).read_all(inputs[0].values, y.values);
}

void compute(const op::Slice& slice, std::span<const Source> inputs, const Target& y) {
  Shape strides = strides_of(inputs[0].shape);
  Index first = 0;
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    first += slice.start[axis] * strides[axis];
    strides[axis] *= y.shape[axis] == 1 ? 0 : slice.step[axis];
  }
  Walk(y.shape, strides).read_all(inputs[0].values + first, y.values);
}

void compute(const op::Concat& concat, std::span<const Source> inputs, const Target& y) {
  const Index inner = strides_of(y.shape)[concat.axis];
  const Index rows = element_count(y.shape) / inner / y.shape[concat.axis];
  float* out = y.values;
  for (Index row = 0; row < rows; ++row) {
    for (const Source& x : inputs) {
      const Index length = x.shape[concat.axis] * inner;
      out = std::copy_n(x.values + row * length, length, out);
    }
  }
}

void compute(const op::Resample& resample, std::span<const Source> inputs, const Target& y) {
  const Resampler resampler(resample, inputs[0], y.shape);
  parallel_ranges(element_count(y.shape), 16, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) y.values[i] = static_cast<float>(resampler.at(i, y.shape.size()));
  });
}

}  // namespace convolt::reference
