// Split products and structural zeros turn an infinity into a NaN, and carry a NaN to outputs whose window
// does not hold it. They never make a non-finite sum finite, so one cure serves all: compute a non-finite sum
// again, the plain way.
#pragma once

#include "cuda/core/expression.cuh"
#include "cuda/core/tensor.cuh"

namespace convolt {

/// The sum at `place`, one product at a time. `weight(output channel, tap, channel in the group)` reads the
/// family's packed filter.
template <const LayerConfig& layer, class Index, class Weight>
__forceinline__ float direct_convolution(const Pointers& pointers, const LayerArgs& args, Coord<Index> place,
                                         const Weight& weight) {
  const TensorView<layer.x, Index> x(pointers.x, args.x);
  const Point<Index> out = divmod_point<layer.rank>(place.pixel, args.out);
  const Index first_channel = place.channel / layer.out_channels * layer.in_channels;
  float sum = 0;
  // A NaN stays one, and stopping there keeps an input full of them quick.
#pragma unroll 1
  for (int tap = 0; tap < layer.taps() && !isnan(sum); ++tap) {
    Point<Index> in{};
    bool inside = true;
    int rest = tap;
    repeat<layer.rank>([&](auto i) {
      constexpr int a = 2 - i;
      constexpr AxisConfig axis = layer.axes[a];
      const int reach = divmod(rest, axis.kernel) * axis.dilation - axis.pad;
      if constexpr (layer.transposed) {
        inside = inside && (out.at[a] - reach) % axis.stride == 0;
        in.at[a] = (out.at[a] - reach) / axis.stride;
      } else {
        in.at[a] = out.at[a] * axis.stride + reach;
      }
      inside = inside && within(in.at[a], args.in[a].value);
    });
    if (!inside) continue;
    const Index pixel = pixel_of<layer.rank>(in, args.in);
#pragma unroll 1
    for (int channel = 0; channel < layer.in_channels && !isnan(sum); ++channel) {
      const Index offset = x.offset({place.sample, first_channel + channel, pixel});
      sum = fmaf(x.template load<Along::channels, 1>(offset).at[0], weight(place.channel, tap, channel), sum);
    }
  }
  return sum;
}

}  // namespace convolt
