#pragma once

#include "cuda/core/pooling.hpp"
#include "cuda/core/tensor.cuh"

namespace convolt {

/// The window of one output of a pool.
template <const LayerConfig& layer, const PoolRule& rule>
struct PoolWindow {
  using Index = IndexType<layer.wide>;

  Point<Index> start{};
  Index taps[3] = {1, 1, 1};  ///< Those in padding included.
  float divisor = 1;

  __forceinline__ PoolWindow(const LayerArgs& args, const Point<Index>& out) {
    repeat<3, 3 - layer.rank>([&](auto a) {
      constexpr AxisConfig axis = layer.axes[a];
      const auto length = static_cast<Index>(args.in[a].value);
      if constexpr (rule.adaptive) {
        Index end = (out.at[a] + 1) * length + static_cast<Index>(args.out[a].value) - 1;
        start.at[a] = out.at[a] * length;
        divmod(start.at[a], args.out[a]);
        divmod(end, args.out[a]);
        taps[a] = end - start.at[a];
      } else {
        start.at[a] = out.at[a] * axis.stride - axis.pad;
        taps[a] = axis.kernel;
      }
      Index counted = taps[a];
      if constexpr (axis.clipped) {
        const auto before = [&](Index bound) {
          return lesser(ceil_div(greater(bound - start.at[a], 0), axis.dilation), axis.kernel);
        };
        counted = rule.counts_padding ? before(length + rule.pad_end[a]) : before(length) - before(0);
      }
      divisor *= static_cast<float>(counted);
    });
    if constexpr (rule.divisor != 0) divisor = rule.divisor;
  }
};

}  // namespace convolt
