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

/// The layer's matrix `name` as [out, in]. Keras stores it the other way.
Traced stored_matrix(const Call& call, std::string_view name, const Size& in, const Size& out);

using Unroll = emit::RecurrentResult (*)(Tracer&, const Traced&, const emit::Recurrence&);

/// Runs a recurrent layer over `shares` [batch, time, gates * units, spatial...]. It gives the output [batch,
/// (time,) units, ...] and then, with `return_state`, the states.
std::vector<Traced> keras_recurrence(const Call& call, Unroll unroll, const Traced& shares,
                                     emit::Recurrence recurrence);

/// One tensor, or a list of several.
Value one_or_list(const std::vector<Traced>& tensors);

}  // namespace convolt::layers
