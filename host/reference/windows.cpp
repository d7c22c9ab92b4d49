// Convolution and pooling. Each output visits only the taps that meet the input, so padding and the gaps of
// a transposed convolution are never multiplied.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "cuda/core/arithmetic.hpp"
#include "host/io/strided.hpp"
#include "host/reference/operators.hpp"
#include "host/reference/parallel.hpp"

namespace convolt::reference {
namespace {

using Index = std::int64_t;

/// Along one axis, the taps of one output that meet the input: the first, and how many.
struct Reach {
  Index tap = 0;
  Index input = 0;
  Index count = 0;
  Index padded_count = 0;  ///< With the taps in padding, though not those past it.
};

/// The reach of each output of an axis, and the distance from one of its taps to the next.
struct AxisReach {
  Index tap_step = 1;
  Index input_step = 1;
  std::vector<Reach> outputs;
};

AxisReach sliding_reach(const Axis& axis, Index inputs, Index outputs) {
  AxisReach reach{.input_step = axis.dilation};
  for (Index output = 0; output < outputs; ++output) {
    const Index origin = output * axis.stride - axis.pad_begin;
    const auto taps_before = [&](Index input) {
      return std::clamp<Index>(-floor_div(origin - input, axis.dilation), 0, axis.kernel);
    };
    const Index first = taps_before(0);
    reach.outputs.push_back({first, origin + first * axis.dilation, taps_before(inputs) - first,
                             taps_before(inputs + axis.pad_end)});
  }
  return reach;
}

AxisReach transposed_reach(const Axis& axis, Index inputs, Index outputs) {
  const Index common = std::gcd(axis.stride, axis.dilation);
  AxisReach reach{axis.stride / common, -axis.dilation / common, std::vector<Reach>(outputs)};
  for (Index tap = 0; tap < axis.kernel; ++tap) {
    for (Index input = 0; input < inputs; ++input) {
      const Index output = input * axis.stride + tap * axis.dilation - axis.pad_begin;
      if (output < 0 || output >= outputs) continue;
      if (Reach& at = reach.outputs[output]; at.count++ == 0) at = {tap, input, 1};
    }
  }
  return reach;
}

AxisReach adaptive_reach(const Axis& /*unused*/, Index inputs, Index outputs) {
  AxisReach reach;
  for (Index output = 0; output < outputs; ++output) {
    const Index first = output * inputs / outputs;
    const Index count = ceil_div((output + 1) * inputs, outputs) - first;
    reach.outputs.push_back({0, first, count, count});
  }
  return reach;
}

Index volume(const Extents& extents) { return extents[0] * extents[1] * extents[2]; }

/// The windows of all the outputs of one channel of one image.
class Windows {
 public:
  Windows(const Window& window, const Shape& x, const Shape& y, AxisReach reach(const Axis&, Index, Index))
      : in_(spatial_extents(x)), out_(spatial_extents(y)) {
    for (int axis = 0; axis < 3; ++axis) {
      kernel_[axis] = window[axis].kernel;
      axes_[axis] = reach(window[axis], in_[axis], out_[axis]);
    }
  }

  Index inputs() const { return volume(in_); }
  Index outputs() const { return volume(out_); }
  Index taps() const { return volume(kernel_); }

  std::array<Reach, 3> at(Index output) const {
    return {axes_[0].outputs[output / out_[2] / out_[1]], axes_[1].outputs[output / out_[2] % out_[1]],
            axes_[2].outputs[output % out_[2]]};
  }

  /// Calls `visit(tap, input)` with row-major indices into the kernel and the image.
  template <class Visit>
  void for_each_tap(const std::array<Reach, 3>& reach, Visit&& visit) const {
    const auto tap = [&](int axis, Index i) { return reach[axis].tap + i * axes_[axis].tap_step; };
    const auto input = [&](int axis, Index i) { return reach[axis].input + i * axes_[axis].input_step; };
    for (Index d = 0; d < reach[0].count; ++d) {
      for (Index h = 0; h < reach[1].count; ++h) {
        const Index tap_row = (tap(0, d) * kernel_[1] + tap(1, h)) * kernel_[2];
        const Index input_row = (input(0, d) * in_[1] + input(1, h)) * in_[2];
        for (Index w = 0; w < reach[2].count; ++w) visit(tap_row + tap(2, w), input_row + input(2, w));
      }
    }
  }

 private:
  Extents in_;
  Extents out_;
  Extents kernel_{};
  std::array<AxisReach, 3> axes_;
};

/// Computes `lanes` output channels of a pixel at a time, in registers, from a channels-last copy of x.
template <int lanes>
class Convolution {
 public:
  Convolution(const op::Conv& conv, const Source& x, const Source& w, const Target& y)
      : conv_(conv),
        w_(w),
        y_(y),
        windows_(conv.window, x.shape, y.shape, conv.transposed ? transposed_reach : sliding_reach),
        in_(x.shape[1] / conv.groups),
        out_(y.shape[1] / conv.groups),
        x_(element_count(x.shape)) {
    const Index plane = windows_.inputs();
    Walk({x.shape[0] * conv.groups, plane, in_}, {in_ * plane, 1, plane}).read_all(x.values, x_.data());
  }

  void run() const {
    const Index pixels = y_.shape[0] * windows_.outputs();
    const Index blocks = ceil_div(out_, lanes);
    parallel_ranges(conv_.groups * blocks * pixels, windows_.taps() * in_ * lanes, [&](Index at, Index end) {
      std::vector<Lanes> filter(windows_.taps() * in_);
      while (at < end) {
        const Index group = at / pixels / blocks;
        const Index channel = at / pixels % blocks * lanes;
        pack(group, channel, filter);
        for (Index pixel = at % pixels; pixel < pixels && at < end; ++pixel, ++at) {
          compute_pixel(group, channel, pixel, filter);
        }
      }
    });
  }

 private:
  using Lanes = std::array<double, lanes>;

  void pack(Index group, Index channel, std::vector<Lanes>& filter) const {
    const Index taps = windows_.taps();
    const Index width = std::min<Index>(lanes, out_ - channel);
    const Index in_stride = conv_.transposed ? out_ * taps : taps;
    const Index out_stride = conv_.transposed ? taps : in_ * taps;
    const float* w = w_.values + group * in_ * out_ * taps + channel * out_stride;
    for (Index i = 0; i < in_; ++i) {
      for (Index tap = 0; tap < taps; ++tap) {
        for (Index lane = 0; lane < width; ++lane) {
          filter[tap * in_ + i][lane] = w[lane * out_stride + i * in_stride + tap];
        }
      }
    }
  }

  void compute_pixel(Index group, Index channel, Index pixel, const std::vector<Lanes>& filter) const {
    const Index plane = windows_.outputs();
    const Index image = pixel / plane * conv_.groups + group;
    Lanes sums{};
    windows_.for_each_tap(windows_.at(pixel % plane), [&](Index tap, Index input) {
      accumulate(x_.data() + (image * windows_.inputs() + input) * in_, filter.data() + tap * in_, sums);
    });
    float* y = y_.values + (image * out_ + channel) * plane + pixel % plane;
    for (Index lane = 0; lane < std::min<Index>(lanes, out_ - channel); ++lane) {
      y[lane * plane] = static_cast<float>(sums[lane]);
    }
  }

  void accumulate(const float* x, const Lanes* w, Lanes& total) const {
    Lanes sums = total;
    for (Index i = 0; i < in_; ++i) {
#pragma GCC unroll 16
      for (int lane = 0; lane < lanes; ++lane) sums[lane] += x[i] * w[i][lane];
    }
    total = sums;
  }

  const op::Conv& conv_;
  const Source& w_;
  const Target& y_;
  Windows windows_;
  Index in_;   ///< Channels of a group.
  Index out_;  ///< Likewise.
  std::vector<float> x_;
};

double pool_window(const op::Pool& pool, const Windows& windows, const float* x, Index output) {
  const std::array<Reach, 3> reach = windows.at(output);
  if (pool.mode == op::Pool::Mode::max) {
    double most = -HUGE_VAL;
    windows.for_each_tap(reach, [&](Index, Index input) { most = max_or_nan(most, x[input]); });
    return most;
  }
  double sum = 0;
  windows.for_each_tap(reach, [&](Index, Index input) { sum += x[input]; });
  const auto count = pool.mode == op::Pool::Mode::average_inside ? &Reach::count : &Reach::padded_count;
  double counted = 1;
  for (const Reach& along : reach) counted *= static_cast<double>(along.*count);
  return sum / (pool.divisor != 0 ? static_cast<double>(pool.divisor) : counted);
}

}  // namespace

void compute(const op::Conv& conv, std::span<const Source> inputs, const Target& y) {
  const Index channels = y.shape[1] / conv.groups;
  if (channels > 8) return Convolution<16>(conv, inputs[0], inputs[1], y).run();
  if (channels > 1) return Convolution<4>(conv, inputs[0], inputs[1], y).run();
  Convolution<1>(conv, inputs[0], inputs[1], y).run();
}

void compute(const op::Pool& pool, std::span<const Source> inputs, const Target& y) {
  const Source& x = inputs[0];
  const Windows windows(pool.window, x.shape, y.shape, pool.adaptive ? adaptive_reach : sliding_reach);
  parallel_ranges(y.shape[0] * y.shape[1], windows.inputs() + windows.outputs(), [&](Index begin, Index end) {
    for (Index plane = begin; plane < end; ++plane) {
      for (Index output = 0; output < windows.outputs(); ++output) {
        y.values[plane * windows.outputs() + output] =
            static_cast<float>(pool_window(pool, windows, x.values + plane * windows.inputs(), output));
      }
    }
  });
}

}  // namespace convolt::reference
