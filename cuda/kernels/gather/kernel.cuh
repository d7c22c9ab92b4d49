// Reads a tensor at positions that another holds: gathers by data, warps, and cubic resizing.
#pragma once

#include "cuda/core/space.cuh"
#include "cuda/kernels/gather/config.hpp"

namespace convolt {

/// The values for `position`, which is already in the source on the gathered axes before `which`.
template <const GatherConfig& config, int which = 0, class At>
__forceinline__ Floats<config.space.vector> interpolate(const Pointers& pointers, const GatherArgs& args,
                                                        const GatherTaps* taps, At position) {
  constexpr int vector = config.space.vector;
  if constexpr (which == config.count) {
    return position.template load<config.x>(pointers.x, args.x);
  } else {
    Floats<vector> sum;
    repeat<tap_count(config.mode)>([&](auto tap) {
      const int index = taps[which].index[tap];
      position.at[config.axes[which]] = index;
      const Floats<vector> values = config.border == GatherBorder::zeros && index < 0
                                        ? broadcast<vector>(args.outside)
                                        : interpolate<config, which + 1>(pointers, args, taps, position);
      const float weight = taps[which].weight[tap];
      sum = generate_floats<vector>(
          [&](int e) { return tap == 0 ? values.at[e] * weight : fmaf(values.at[e], weight, sum.at[e]); });
    });
    return sum;
  }
}

template <const GatherConfig& config>
__forceinline__ void gather(const Pointers& pointers, const GatherArgs& args) {
  using Index = IndexType<config.space.wide>;
  const Index number = Index{block_index()} * config.threads() + thread_index();
  Position<config.space> position;
  position.template seek<0, config.space.rank>(number, args.sizes);
  pdl_wait();
  if (number >= static_cast<Index>(args.vectors)) return;

  GatherTaps taps[config.count];
  repeat<config.count>([&](auto i) {
    const GatherArgs::Axis& axis = args.axes[i];
    const float coordinate =
        position.template load<config.coordinates[i], 1>(pointers.operands[i], axis.coordinates).at[0];
    taps[i] = taps_at(fmaf(coordinate, axis.scale, axis.shift), static_cast<int>(axis.length), config.mode,
                      config.border, args.cubic_a);
  });
  position.template store<config.y>(pointers.y, args.y, interpolate<config>(pointers, args, taps, position));
}

}  // namespace convolt
