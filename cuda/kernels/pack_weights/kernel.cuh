// Rewrites weights in a family's WeightLayout.
#pragma once

#include "cuda/core/expression.cuh"
#include "cuda/kernels/pack_weights/config.hpp"

namespace convolt {

/// The high or low 3xTF32 term of a weight. The two add up to the weight exactly, whatever it is.
__forceinline__ float tf32_term(float weight, bool low) {
  if (!is_finite(weight)) return low ? 0.0F : weight;
  float high = __uint_as_float(ptx::to_tf32(weight));
  if (!is_finite(high)) high = __uint_as_float(__float_as_uint(weight) & 0xffffe000U);
  return low ? weight - high : high;
}

template <const PackConfig& config>
__forceinline__ void pack_weights(const Pointers& pointers, const PackArgs& args) {
  static_assert(config.math == Math::native || config.to == Storage::f32, "tf32 is stored in floats");
  using Index = IndexType<config.wide>;
  const Index element = Index{block_index()} * config.threads() + thread_index();
  pdl_wait();
  if (element >= static_cast<Index>(args.count)) return;

  Index at[weight_axes + 2] = {};
  const auto on = [&](WeightAxis axis) -> Index& { return at[static_cast<int>(axis)]; };
  Index rest = element;
  for (int i = 0; i < args.mode_count; ++i) {
    const Index steps = divmod(rest, args.modes[i].size);
#pragma unroll
    for (int axis = 0; axis < weight_axes + 2; ++axis)
      at[axis] += axis == static_cast<int>(args.modes[i].axis) ? steps * args.modes[i].step : 0;
    on(WeightAxis::in_channel) += steps * args.modes[i].channel_step;
  }
  on(WeightAxis::line) += static_cast<Index>(args.line_start);
  bool inside = on(WeightAxis::line) >= 0;
  if (inside) on(WeightAxis::in_channel) += divmod(on(WeightAxis::line), args.flat[0]);
  on(WeightAxis::width) += on(WeightAxis::line);
  on(WeightAxis::in_channel) += divmod(on(WeightAxis::flat), args.flat[0]);
  on(WeightAxis::width) += divmod(on(WeightAxis::flat), args.flat[1]);
  on(WeightAxis::height) += divmod(on(WeightAxis::flat), args.flat[2]);
  on(WeightAxis::depth) += on(WeightAxis::flat);

  Offset offset = 0;
#pragma unroll
  for (int axis = 0; axis < weight_axes; ++axis) {
    const Offset index = args.start[axis] + at[axis];
    inside &= within(index, args.sizes[axis]);
    offset += index * args.strides[axis];
  }
  Floats<1> value =
      inside ? load_floats<config.from, 1, 1>(pointers.x + offset * bytes_of(config.from), 0) : Floats<1>{};
  if constexpr (config.math == Math::tf32) value.at[0] = __uint_as_float(ptx::to_tf32(value.at[0]));
  // The modes count through the high terms only, so among the low terms they leave one over.
  if constexpr (config.math == Math::tf32x3) value.at[0] = tf32_term(value.at[0], rest != 0);
  store_floats<config.to, 1>(pointers.y + Offset{element} * bytes_of(config.to), 0, value);
}

}  // namespace convolt
