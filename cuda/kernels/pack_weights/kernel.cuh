// Rewrites weights in a family's WeightLayout.
#pragma once

#include "cuda/core/team.cuh"
#include "cuda/kernels/pack_weights/config.hpp"

namespace convolt {

/// The high or low 3xTF32 term of a weight. The two add up to the weight exactly, whatever it is.
__forceinline__ float tf32_term(float weight, bool low) {
  if (!is_finite(weight)) return low ? 0.0F : weight;
  float high = __uint_as_float(ptx::to_tf32(weight));
  if (!is_finite(high)) high = __uint_as_float(__float_as_uint(weight) & 0xffffe000U);
  return low ? weight - high : high;
}

/// The weights that belong at a vector of the packed array.
template <const PackConfig& config, class Index>
__forceinline__ Floats<config.vector> weights_at(const Pointers& pointers, const PackArgs& args,
                                                 Index element) {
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

  constexpr int channel = static_cast<int>(WeightAxis::in_channel);
  Offset offset = 0;
#pragma unroll
  for (int axis = 0; axis < weight_axes; ++axis) {
    const Offset index = args.start[axis] + at[axis];
    inside &= axis == channel || within(index, args.sizes[axis]);
    offset += index * args.strides[axis];
  }
  return generate_floats<config.vector>([&](int e) {
    const char* const source = advance<config.from>(pointers.x, offset + e * args.strides[channel]);
    return inside && within(args.start[channel] + at[channel] + e, args.sizes[channel])
               ? load_floats<config.from, 1, 1>(source, 0).at[0]
               : 0.0F;
  });
}

template <Storage type>
__forceinline__ void store_weight(const Pointers& pointers, Offset element, float value) {
  store_floats<type, 1>(pointers.y + element * bytes_of(type), 0, Floats<1>{value});
}

/// Packs an element, both terms if it has two, and returns its weight.
template <const PackConfig& config, class Index>
__forceinline__ float pack_element(const Pointers& pointers, const PackArgs& args, Index element) {
  const float weight = weights_at<config>(pointers, args, element).at[0];
  if constexpr (is_split(config.math)) {
    store_weight<config.to>(pointers, element, tf32_term(weight, false));
    store_weight<config.to>(pointers, element + args.count, tf32_term(weight, true));
  } else {
    store_weight<config.to>(pointers, element,
                            config.math == Math::tf32 ? __uint_as_float(ptx::to_tf32(weight)) : weight);
  }
  return weight;
}

/// A block packs one column of an F16x3Layout.
template <const PackConfig& config>
__forceinline__ void pack_column(const Pointers& pointers, const PackArgs& args) {
  using Index = IndexType<config.wide>;
  constexpr int in_row = F16x3Layout::row_floats;
  const F16x3Layout layout{args.count / in_row};
  const auto columns = static_cast<Index>(args.columns);
  const int k = thread_index() % in_row;
  const auto for_rows = [&](const auto& visit) {
    for (Index nth = thread_index() / in_row; nth * columns < layout.tf32_rows;
         nth += config.threads() / in_row)
      visit(nth, (nth * columns + block_index()) * in_row + k);
  };

  // The largest magnitude, and minus the least that the error bound speaks of.
  Floats<2> range{0, -infinity()};
  for_rows([&](Index, Index element) {
    const float magnitude = fabsf(pack_element<config>(pointers, args, element));
    reduce_into<Fn::max_over>(range, {magnitude, magnitude < 0x1p-100F ? -infinity() : -magnitude});
  });
  Team<constant<config.team()>>::template all_reduce<Fn::max_over>(range);

  // The largest goes just under 2^16. A scale below 1 would make sums underflow sooner than they do in f32.
  const int exponent = static_cast<int>((__float_as_uint(range.at[0]) + 0x10000U) >> 23) - 127;
  const int up = lesser(greater(15 - exponent, 0), 126);
  const float scale = __uint_as_float((127 + up) << 23);
  const bool fits = exponent <= 15 && -range.at[1] * scale >= 0x1p-13F;
  if (thread_index() == 0) {
    store_weight<Storage::f32>(pointers, layout.scales_at() / 4 + block_index(),
                               fits ? __uint_as_float((127 - up) << 23) : -1);
  }
  for_rows([&](Index nth, Index element) {
    const Floats<2> tf32 =
        load_floats<Storage::f32, 2, 1>(advance<Storage::f32>(pointers.y, element), args.count);
    const float weight = (tf32.at[0] + tf32.at[1]) * scale;
    const float high = compute<Fn::round_f16>(weight);
    const Offset at = (nth / 2 * columns + block_index()) * 2 * in_row + nth % 2 * in_row + k / 8 * 8 +
                      k % 4 * 2 + k / 4 % 2;
    store_weight<Storage::f16>(pointers, layout.f16_row(0) * 2 * in_row + at, high);
    store_weight<Storage::f16>(pointers, layout.f16_row(1) * 2 * in_row + at,
                               (weight - high) * layout.low_scale);
  });
}

template <const PackConfig& config>
__forceinline__ void pack_weights(const Pointers& pointers, const PackArgs& args) {
  static_assert(config.math == Math::native || config.to == Storage::f32, "tf32 is stored in floats");
  using Index = IndexType<config.wide>;
  pdl_wait();
  const Index element = (Index{block_index()} * config.threads() + thread_index()) * config.vector;
  if constexpr (config.math == Math::f16x3) {
    pack_column<config>(pointers, args);
  } else if (element < args.count) {
    if constexpr (config.vector == 1) {
      pack_element<config>(pointers, args, element);
    } else {
      store_floats<config.to, config.vector>(pointers.y + Offset{element} * bytes_of(config.to), 1,
                                             weights_at<config>(pointers, args, element));
    }
  }
}

}  // namespace convolt
