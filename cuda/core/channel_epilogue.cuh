// Inlines a ChannelEpilogue, in as few instructions as it can: a fused block is bound by their number.
#pragma once

#include "cuda/core/channel_epilogue.hpp"
#include "cuda/core/expression.cuh"
#include "cuda/ptx/pairs.cuh"

namespace convolt {

/// `width` copies of a float. It may be loaded before the PDL wait.
template <int width>
__forceinline__ Floats<width> load_constant(const char* source) {
  return broadcast<width>(__uint_as_float(ptx::load_weights<1>(source).at[0]));
}

/// The operands for `width` channels.
template <const ChannelEpilogue& epilogue, int width>
struct ChannelOperands {
  Floats<width> at[greater(epilogue.count, 1)];

  /// `vary(i)` gives operand `i + 1`, where that varies with the channel.
  template <class Vary>
  __forceinline__ void load_varying(const Vary& vary) {
    repeat<epilogue.count>([&](auto i) {
      if constexpr (epilogue.per_channel[i]) at[i] = vary(i);
    });
  }

  __forceinline__ void load_scalars(const Pointers& pointers) {
    repeat<epilogue.count>([&](auto i) {
      if constexpr (!epilogue.per_channel[i])
        at[i] = load_constant<width>(pointers.operands[epilogue.first + i]);
    });
  }

  /// What the sum of channel `e` must start from.
  __forceinline__ float start(int e) const { return bias == 0 ? -0.0F : at[greater(bias - 1, 0)].at[e]; }

  template <int step = epilogue.expression.length - 1>
  __forceinline__ float activate(float sum, int e) const {
    // Adding minus zero changes no value, so the compiler drops it.
    return evaluate_step<epilogue.expression, step>(
        [&](int i) { return i == 0      ? sum
                            : i == bias ? -0.0F
                                        : at[greater(i - 1, 0)].at[e]; },
        [](int) { return 0.0F; });
  }

  /// Channels `e` and `e + 1`, rounded. Rounding keeps the order of numbers, so the clamps that end an
  /// expression can follow it and take both channels at once.
  template <Storage type, int index = epilogue.expression.length - 1>
  __forceinline__ unsigned activate_pair(const float* sums, int e) const {
    constexpr bool is_f16 = type == Storage::f16;
    constexpr StaticExpression::Step step = epilogue.expression.steps[index];
    if constexpr (!epilogue.clamps(index)) {
      const float values[] = {activate<index>(sums[0], e), activate<index>(sums[1], e + 1)};
      return pack<type, 2>(values).at[0];
    } else if constexpr (step.fn == Fn::min) {
      return ptx::min_pairs<is_f16>(activate_pair<type, step.a>(sums, e),
                                    activate_pair<type, step.b>(sums, e));
    } else if constexpr (is_zero(epilogue.expression.steps[step.b])) {
      return ptx::to_positive_pair<is_f16>(activate<step.a>(sums[0], e), activate<step.a>(sums[1], e + 1));
    } else {
      return ptx::max_pairs<is_f16>(activate_pair<type, step.a>(sums, e),
                                    activate_pair<type, step.b>(sums, e));
    }
  }

 private:
  static constexpr int bias = epilogue.bias();
  static constexpr bool is_zero(StaticExpression::Step step) {
    return step.fn == Fn::constant && step.a == 0;
  }
};

}  // namespace convolt
