// The indexed copy: padding, resizing and gathering.
#pragma once

#include "cuda/kernels/resample.hpp"
#include "cuda/tile/space.cuh"

namespace convolt {

/// The values for `position`, whose axes before `axis` have already been moved to the source.
template <ResampleConfig config, int count, int axis = 0>
__forceinline__ Floats<count> sample(const Pointers& pointers, const ResampleArgs& args,
                                     Position<config.space> position) {
  if constexpr (axis == config.space.rank) {
    return position.template load<config.x, count>(pointers.x, args.x);
  } else if constexpr ((config.mapped >> axis & 1) == 0) {
    return sample<config, count, axis + 1>(pointers, args, position);
  } else {
    const TableEntry entry =
        reinterpret_cast<const TableEntry*>(pointers.w)[args.first_entry[axis] + position.at[axis]];
    const auto from = [&](int index) {
      position.at[axis] = index;
      return index < 0 ? broadcast<count>(args.fill)
                       : sample<config, count, axis + 1>(pointers, args, position);
    };
    Floats<count> values = from(entry.low);
    if constexpr ((config.blended >> axis & 1) != 0) {
      const Floats<count> high = from(entry.high);
#pragma unroll
      for (int e = 0; e < count; ++e) {
        if (entry.weight != 0) values.at[e] = values.at[e] * (1 - entry.weight) + high.at[e] * entry.weight;
      }
    }
    return values;
  }
}

template <ResampleConfig config>
__forceinline__ void resample(const Pointers& pointers, const ResampleArgs& args) {
  using Index = IndexType<config.space.wide>;
  constexpr SpaceConfig space = config.space;
  const Index number = Index{block_index()} * config.threads() + thread_index();
  take_turn();
  if (number >= static_cast<Index>(args.runs)) return;

  Position<space> position;
  position.template seek<0, space.rank>(number, args.sizes);
  Floats<space.run> values;
  if constexpr ((config.mapped >> space.run_axis & 1) == 0) {
    values = sample<config, space.run>(pointers, args, position);
  } else {
    Position<space> single = position;
#pragma unroll
    for (float& value : values.at) {
      value = sample<config, 1>(pointers, args, single).at[0];
      ++single.at[space.run_axis];
    }
  }
  position.template store<config.y>(pointers.y, args.y, values);
}

}  // namespace convolt
