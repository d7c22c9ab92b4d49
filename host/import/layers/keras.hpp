#pragma once

#include "host/import/layers/common.hpp"

namespace convolt::layers {

inline constexpr std::string_view recurrent_keywords =
    "return_sequences=False, return_state=False, go_backwards=False, stateful=False, unit_forget_bias=True, "
    "dropout=0.0, recurrent_dropout=0.0, seed=None, unroll=False, use_cudnn=None, implementation=None";

bool is_channels_first(const Arguments& args);

/// The activation that the argument `name` names, of `operand(0)`. Softmax reduces.
Expression keras_activation(const Arguments& args, std::string_view name);

/// `y` after the layer's `activation` argument, which may also be a layer.
Traced activated(const Call& call, const Traced& y);

/// Runs a Keras LSTM over `shares` [batch, time, 4 * units, spatial...], giving [batch, (time,) units, ...].
Traced keras_recurrence(const Call& call, const Traced& shares, const Traced& weight);

}  // namespace convolt::layers
