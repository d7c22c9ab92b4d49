// The pool that serves every mode and window. A team of threads, often of one, reduces each window.
#pragma once

#include "cuda/core/epilogue.cuh"
#include "cuda/core/pool_window.cuh"
#include "cuda/core/team.cuh"
#include "cuda/kernels/pool/config.hpp"

namespace convolt {

template <const PoolConfig& config>
__forceinline__ void pool(const Pointers& pointers, const PoolArgs& args) {
  using Index = IndexType<config.layer.wide>;
  using Lanes = Team<config.teams>;
  constexpr int rank = config.layer.rank;
  constexpr int channels = config.channel_vector;
  constexpr Storage type = config.layer.x.type;
  constexpr int bytes = channels * config.tap_vector * bytes_of(type);
  constexpr Fn reduce = config.rule.average ? Fn::sum_over : Fn::max_over;
  static_assert(config.layer.groups % channels == 0, "teams take whole vectors of channels");
  static_assert(channels == 1 || config.tap_vector == 1, "a load follows one axis");

  // Teams past the end repeat the first window, since they must reach the barriers.
  const auto number = Lanes::template number<Index>();
  const bool valid = number < static_cast<Index>(args.vectors);
  Index sample = valid ? number : 0;
  Index channel = 0;
  if constexpr (config.layer.x.channels_last())
    channel = divmod(sample, config.layer.groups / channels) * channels;
  const Point<Index> out = divmod_point<rank>(sample, args.layer.out);
  if constexpr (!config.layer.x.channels_last()) channel = divmod(sample, config.layer.groups);

  const PoolWindow<config.layer, config.rule> window(args.layer, out);
  const TensorView<config.layer.x, Index> x(pointers.x, args.layer.x);
  const Index taps = window.taps[0] * window.taps[1] * window.taps[2];

  pdl_wait();
  Floats<channels> result = broadcast<channels>(identity_of<reduce>());
  const auto load = [&](Index tap) {
    Point<Index> in{};
    bool inside = tap < taps;
    Index rest = tap;
    repeat<rank>([&](auto i) {
      constexpr int a = 2 - i;
      const Index nth = i == rank - 1 ? rest : divmod(rest, window.taps[a]);
      in.at[a] = window.start.at[a] + nth * config.layer.axes[a].dilation;
      if constexpr (config.layer.axes[a].clipped) inside &= within(in.at[a], args.layer.in[a].value);
    });
    auto words =
        generate_words<words_in(bytes)>([](int) { return config.rule.padding_word(config.layer.x.type); });
    ptx::load_if<bytes>(inside, x.at(x.offset({sample, channel, pixel_of<rank>(in, args.layer.in)})), words);
    return words;
  };
  constexpr int apart = config.teams.lanes * config.tap_vector;
#pragma unroll 1
  for (Index first = Lanes::lane() * config.tap_vector; first < taps;
       first += config.loads_in_flight * apart) {
    Words<words_in(bytes)> loaded[config.loads_in_flight];
#pragma unroll
    for (int i = 0; i < config.loads_in_flight; ++i) loaded[i] = load(first + i * apart);
#pragma unroll
    for (const auto& words : loaded) {
#pragma unroll
      for (int e = 0; e < channels * config.tap_vector; ++e)
        result.at[e % channels] = compute<reduce>(result.at[e % channels], unpack<type>(words, e));
    }
  }
  Lanes::template all_reduce<reduce>(result);

  if (!valid || Lanes::lane() != 0) return;
  if constexpr (config.rule.average) {
#pragma unroll
    for (float& value : result.at) value /= window.divisor;
  }
  const Coord<Index> coord{sample, channel, pixel_of<rank>(out, args.layer.out)};
  OutputVector<config.layer, Along::channels, channels>(pointers, args.layer, coord)
      .finish(pointers, args.layer, result);
}

}  // namespace convolt
