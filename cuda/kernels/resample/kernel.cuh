// The indexed copy: padding, resizing and gathering. A thread finds each axis's taps once, and uses them for
// all its elements.
#pragma once

#include "cuda/core/space.cuh"
#include "cuda/kernels/resample/config.hpp"

namespace convolt {

/// Where one index of an axis reads the source.
template <class Index>
struct AxisTaps {
  Index low;   ///< In elements,
  Index high;  ///< and so is this.
  float weight;
  bool blends;  ///< An element that has no weight must not be multiplied, since it may be infinite.
  bool fills;
};

template <const ResampleConfig& config, int axis, class Index>
__forceinline__ AxisTaps<Index> taps_of(const Pointers& pointers, const ResampleArgs& args, Index index) {
  constexpr AxisKind kind = config.axes[axis].kind;
  constexpr AxisBorder border = config.axes[axis].border;
  const auto stride = static_cast<Index>(args.x[axis]);
  if constexpr (kind == AxisKind::same) return {index * stride};

  const ResampleArgs::Axis& rule = args.axes[axis];
  Index remainder = 0;
  if constexpr (kind == AxisKind::nearest || kind == AxisKind::linear) {
    index = index * static_cast<Index>(rule.scale) + static_cast<Index>(rule.remainder);
    remainder = divmod(index, rule.divisor);
  }
  index = kind == AxisKind::rounded ? rule.in_float32.of(index) : index + static_cast<Index>(rule.first);
  if constexpr (kind == AxisKind::listed) index = reinterpret_cast<const Index*>(pointers.w)[index];

  const auto length = static_cast<Index>(rule.length);
  const auto inside = [&](Index at) {
    return border == AxisBorder::edge ? lesser(greater(at, Index{0}), length - 1)
                                      : bring_inside(at, length, border);
  };
  const Index low = inside(index);
  const Index next = inside(index + 1);
  const bool blends =
      remainder != 0 && low != next && (border != AxisBorder::fill || (low >= 0 && next >= 0));
  return {low * stride, (blends ? next : low) * stride, static_cast<float>(remainder) * rule.reciprocal,
          blends, border == AxisBorder::fill && low < 0};
}

/// The values whose axes before `axis` come to `offset` in the source.
template <const ResampleConfig& config, int count, int axis = 0, class Index>
__forceinline__ Floats<count> sample(const Pointers& pointers, const ResampleArgs& args,
                                     const AxisTaps<Index> (&taps)[max_rank], Index offset) {
  if constexpr (axis == config.space.rank) {
    const Index step = config.x.vector > 1 ? 1 : static_cast<Index>(args.x[config.space.vector_axis]);
    return load_floats<config.x.type, count, config.x.vector>(advance<config.x.type>(pointers.x, offset),
                                                              step);
  } else {
    const AxisTaps<Index>& tap = taps[axis];
    if (tap.fills) return broadcast<count>(args.fill);
    Floats<count> values = sample<config, count, axis + 1>(pointers, args, taps, offset + tap.low);
    if constexpr (config.axes[axis].kind == AxisKind::linear) {
      const Floats<count> next = sample<config, count, axis + 1>(pointers, args, taps, offset + tap.high);
#pragma unroll
      for (int e = 0; e < count; ++e) {
        if (tap.blends) values.at[e] = values.at[e] * (1 - tap.weight) + next.at[e] * tap.weight;
      }
    }
    return values;
  }
}

template <const ResampleConfig& config>
__forceinline__ void resample(const Pointers& pointers, const ResampleArgs& args) {
  using Index = IndexType<config.space.wide>;
  constexpr const SpaceConfig& space = config.space;
  constexpr int inner = space.vector_axis;
  static_assert(inner == space.rank - 1, "neighbouring threads follow the innermost axis");
  const Index number = Index{block_index()} * config.threads() + thread_index();
  pdl_wait();
  if (number >= static_cast<Index>(args.vectors)) return;

  Position<config.space> position;
  position.template seek<0, space.rank>(number, args.sizes);
  AxisTaps<Index> taps[max_rank];
  repeat<space.rank>(
      [&](auto axis) { taps[axis] = taps_of<config, axis.value>(pointers, args, position.at[axis]); });

  // Every load comes before the first store, so that all are in flight together.
  const auto apart = static_cast<Index>(args.x_repeat);
  Floats<space.vector> values[config.repeats];
  if constexpr (config.axes[inner].kind == AxisKind::same) {
    repeat<config.repeats>(
        [&](int r) { values[r] = sample<config, space.vector>(pointers, args, taps, r * apart); });
  } else {
    repeat<space.vector>([&](int e) {
      taps[inner] = taps_of<config, inner>(pointers, args, position.at[inner] + e);
      repeat<config.repeats>(
          [&](int r) { values[r].at[e] = sample<config, 1>(pointers, args, taps, r * apart).at[0]; });
    });
  }
  repeat<config.repeats>([&](int r) {
    position.template store<config.y>(pointers.y + r * args.y_repeat * bytes_of(config.y.type), args.y,
                                      values[r]);
  });
}

}  // namespace convolt
