// The indexed copy: padding, resizing and gathering.
#pragma once

#include "cuda/core/space.cuh"
#include "cuda/kernels/resample/config.hpp"

namespace convolt {

/// The values for `position`, whose axes before `axis` have already been moved to the source.
template <const ResampleConfig& config, int count, int axis = 0, class At>
__forceinline__ Floats<count> sample(const Pointers& pointers, const ResampleArgs& args, At position) {
  using Index = IndexType<config.space.wide>;
  if constexpr (axis == config.space.rank) {
    return position.template load<config.x, count>(pointers.x, args.x);
  } else if constexpr (config.axes[axis].kind == AxisKind::same) {
    return sample<config, count, axis + 1>(pointers, args, position);
  } else {
    constexpr AxisKind kind = config.axes[axis].kind;
    const ResampleArgs::Axis& rule = args.axes[axis];
    Index index = position.at[axis];
    Index remainder = 0;
    if constexpr (kind == AxisKind::nearest || kind == AxisKind::linear) {
      index = index * static_cast<Index>(rule.scale) + static_cast<Index>(rule.remainder);
      remainder = divmod(index, rule.divisor);
    }
    index = kind == AxisKind::rounded ? rule.in_float32.of(index) : index + static_cast<Index>(rule.first);
    if constexpr (kind == AxisKind::listed) index = reinterpret_cast<const Index*>(pointers.w)[index];

    const auto inside = [&](Index at) {
      return bring_inside(at, static_cast<Index>(rule.length), config.axes[axis].border);
    };
    const auto from = [&](Index at) {
      position.at[axis] = at;
      return at < 0 ? broadcast<count>(args.fill) : sample<config, count, axis + 1>(pointers, args, position);
    };
    const Index low = inside(index);
    Floats<count> values = from(low);
    if constexpr (kind == AxisKind::linear) {
      const Index high = inside(index + 1);
      const Floats<count> next = from(high);
      // An element that has no weight must not be multiplied, since it may be infinite.
      const bool blends = remainder != 0 && low != high && low >= 0 && high >= 0;
      const float weight = static_cast<float>(remainder) / static_cast<float>(rule.divisor.value);
#pragma unroll
      for (int e = 0; e < count; ++e) {
        if (blends) values.at[e] = values.at[e] * (1 - weight) + next.at[e] * weight;
      }
    }
    return values;
  }
}

template <const ResampleConfig& config>
__forceinline__ void resample(const Pointers& pointers, const ResampleArgs& args) {
  using Index = IndexType<config.space.wide>;
  constexpr const SpaceConfig& space = config.space;
  static_assert(space.vector_axis == space.rank - 1, "neighbouring threads follow the innermost axis");
  const Index number = Index{block_index()} * config.threads() + thread_index();
  pdl_wait();
  if (number >= static_cast<Index>(args.vectors)) return;

  Position<config.space> position;
  position.template seek<0, space.rank>(number, args.sizes);
  Floats<space.vector> values;
  if constexpr (config.axes[space.vector_axis].kind == AxisKind::same) {
    values = sample<config, space.vector>(pointers, args, position);
  } else {
    Position<config.space> single = position;
#pragma unroll
    for (float& value : values.at) {
      value = sample<config, 1>(pointers, args, single).at[0];
      ++single.at[space.vector_axis];
    }
  }
  position.template store<config.y>(pointers.y, args.y, values);
}

}  // namespace convolt
