// 3xTF32 and structural zeros in B can make an infinity a NaN, and carry a NaN to outputs whose window does
// not hold it. They never make a non-finite result finite, so one repair serves all: compute each non-finite
// accumulator again, by direct convolution.
#pragma once

#include "cuda/core/epilogue.cuh"
#include "cuda/core/fragment.cuh"
#include "cuda/core/weight_layout.hpp"

namespace convolt {

template <const auto& config>
constexpr WeightLayout weight_layout_of = config.weight_layout();

/// Finds a weight in the packed array. `out_channel` counts through all groups.
template <const LayerConfig& layer, const WeightLayout& layout>
__forceinline__ float load_weight(const char* packed, int out_channel, int tap, int in_channel) {
  const int flat = tap * layout.flat_channels + in_channel % layout.flat_channels;
  const Point<int> taps =
      divmod_point<3>(tap, {layer.axes[0].kernel, layer.axes[1].kernel, layer.axes[2].kernel});
  // One coordinate for each WeightAxis.
  int at[] = {out_channel / layer.out_channels,
              out_channel % layer.out_channels,
              in_channel,
              taps.at[0] - layout.first_tap[0],
              taps.at[1] - layout.first_tap[1],
              taps.at[2] - layout.first_tap[2],
              flat,
              flat % (layer.axes[2].kernel * layout.flat_channels) - layout.line_start};
  // Undo a diagonal, and count from the far end of a mode that steps backwards. Each index is then a digit.
  repeat<layout.rank()>([&](auto i) {
    constexpr LayoutMode mode = layout.modes[i];
    constexpr int size = mode.size;
    int& own = at[static_cast<int>(mode.axis)];
    at[static_cast<int>(WeightAxis::in_channel)] -= own % size * mode.channel_step;
    own -= (size - 1) * lesser(mode.step, 0);
  });
  repeat<layout.rank()>([&](auto i) {
    constexpr LayoutMode mode = layout.modes[i];
    constexpr Offset stride = layout.stride(i);
    constexpr unsigned size = mode.size;
    const unsigned digit =
        static_cast<unsigned>(at[static_cast<int>(mode.axis)]) / greater(mode.step, -mode.step) % size;
    packed = advance<layout.type>(packed, (mode.step < 0 ? size - 1 - digit : digit) * stride);
  });
  constexpr int terms = is_split(layout.math) ? 2 : 1;
  constexpr Offset elements = layout.stride(-1);
  const Floats<terms> weight = load_floats<layout.type, terms, 1>(packed, elements);
  return terms == 1 ? weight.at[0] : weight.at[0] + weight.at[terms - 1];
}

/// One output, a multiply-add at a time.
template <const LayerConfig& layer, const WeightLayout& layout, class Index>
__forceinline__ float direct_convolution(const Pointers& pointers, const LayerArgs& args,
                                         Coord<Index> output) {
  const TensorView<layer.x, Index> x(pointers.x, args.x);
  const Point<Index> out = divmod_point<layer.rank>(output.pixel, args.out);
  const Index first_channel = output.channel / layer.out_channels * layer.in_channels;
  float sum = 0;
  // A NaN stays one, and stopping there keeps an input full of them quick.
#pragma unroll 1
  for (int tap = 0; tap < layer.taps() && !isnan(sum); ++tap) {
    Point<Index> in{};
    bool reaches = true;
    int rest = tap;
    repeat<layer.rank>([&](auto i) {
      constexpr AxisConfig axis = layer.axes[2 - i];
      const int shift = divmod(rest, axis.kernel) * axis.dilation - axis.pad;
      const Index at = out.at[2 - i];
      in.at[2 - i] = layer.transposed ? (at - shift) / axis.stride : at * axis.stride + shift;
      if constexpr (layer.transposed) reaches &= (at - shift) % axis.stride == 0;
    });
    if (!reaches || !is_inside<layer.rank>(in, args.in)) continue;
    const Index pixel = pixel_of<layer.rank>(in, args.in);
#pragma unroll 1
    for (int channel = 0; channel < layer.in_channels && !isnan(sum); ++channel) {
      sum =
          fmaf(x.template load<Along::channels, 1>(x.offset({output.sample, first_channel + channel, pixel}))
                   .at[0],
               load_weight<layer, layout>(pointers.w, static_cast<int>(output.channel), tap, channel), sum);
    }
  }
  return sum;
}

/// `locate(row, column)` gives the OutputCoord of one of the lane's accumulators, before any pool.
template <const auto& config, int m, int n, class Locate>
__forceinline__ void repair_non_finite(const Pointers& pointers, const LayerArgs& args,
                                       Accumulators<m, n>& acc, const Locate& locate) {
  const auto at = [&](int e) -> float& { return acc(e / (2 * n), e % (2 * n)); };
  // Zero times a number is zero unless the number is not finite.
  float probe = 0;
#pragma unroll
  for (int e = 0; e < 4 * m * n; ++e) probe = fmaf(at(e), 0.0F, probe);
  if (!isnan(probe)) return;
  // A register cannot be chosen at run time, so the accumulators rotate through the first.
#pragma unroll 1
  for (int e = 0; e < 4 * m * n; ++e) {
    float value = at(0);
    if (const auto output = locate(e / (2 * n), e % (2 * n)); !is_finite(value) && output.valid())
      value = direct_convolution<config.layer, weight_layout_of<config>>(pointers, args, output.coord());
#pragma unroll
    for (int i = 1; i < 4 * m * n; ++i) at(i - 1) = at(i);
    at(4 * m * n - 1) = value;
  }
}

}  // namespace convolt
