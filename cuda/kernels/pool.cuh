// The pool that serves every mode and window. A team of threads, often of one, reduces each window.
#pragma once

#include "cuda/kernels/pool.hpp"
#include "cuda/tile/epilogue.cuh"
#include "cuda/tile/pool_window.cuh"
#include "cuda/tile/team.cuh"

namespace convolt {

template <PoolConfig config>
__forceinline__ void pool(const Pointers& pointers, const PoolArgs& args) {
  using Index = IndexType<config.layer.wide>;
  using Lanes = Team<config.teams>;
  constexpr int rank = config.layer.rank;
  constexpr int run = config.run;
  constexpr Fn join = config.rule.average ? Fn::sum_over : Fn::max_over;

  // Teams past the end repeat the first window, since they must reach the barriers.
  const auto number = Lanes::template number<Index>();
  const bool valid = number < static_cast<Index>(args.runs);
  Index sample = valid ? number : 0;
  Index channel = 0;
  if constexpr (config.layer.x.channels_last()) channel = peel(sample, config.layer.groups / run) * run;
  const Point<Index> out = peel_point<rank>(sample, args.layer.out);
  if constexpr (!config.layer.x.channels_last()) channel = peel(sample, config.layer.groups);

  const PoolWindow<config.layer, config.rule> window(args.layer, out);
  const TensorView<config.layer.x, Index> x(pointers.x, args.layer.x);
  const Index taps = window.taps[0] * window.taps[1] * window.taps[2];

  take_turn();
  Floats<run> result = broadcast<run>(neutral<join>());
  constexpr int unrolled = !config.rule.adaptive && config.layer.taps() <= 32 ? 32 : 4;
#pragma unroll unrolled
  for (Index tap = Lanes::lane(); tap < taps; tap += config.teams.lanes) {
    Point<Index> in{};
    bool inside = true;
    Index rest = tap;
    repeat<rank>([&](auto i) {
      constexpr int a = 2 - i;
      const Index nth = i == rank - 1 ? rest : peel(rest, window.taps[a]);
      in.at[a] = window.start.at[a] + nth * config.layer.axes[a].dilation;
      if constexpr (config.layer.axes[a].clipped) inside &= within(in.at[a], args.layer.in[a].value);
    });
    Floats<run> values = broadcast<run>(neutral<join>());
    if (inside)
      values = x.template load<Along::channels, run>(
          x.offset({sample, channel, pixel_of<rank>(in, args.layer.in)}));
#pragma unroll
    for (int i = 0; i < run; ++i) result.at[i] = compute<join>(result.at[i], values.at[i]);
  }
  Lanes::template join<join>(result);

  if (!valid || Lanes::lane() != 0) return;
  if constexpr (config.rule.average) {
#pragma unroll
    for (float& value : result.at) value /= window.divisor;
  }
  const Place<Index> place{sample, channel, pixel_of<rank>(out, args.layer.out)};
  OutputRun<config.layer, Along::channels, run>(pointers, args.layer, place)
      .finish(pointers, args.layer, result);
}

}  // namespace convolt
