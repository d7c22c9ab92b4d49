// Layers that every dialect has, in terms of the operators' rules.
#pragma once

#include <optional>

#include "host/graph/activations.hpp"
#include "host/graph/rules.hpp"

namespace convolt::emit {

Traced filled(Tracer& tracer, float value, const Sizes& shape);

/// A vector with an element for each index of `x`'s `axis`, reshaped to broadcast against `x`.
Traced along_axis(Tracer& tracer, const Traced& vector, const Traced& x, int axis);

Traced add_bias(Tracer& tracer, const Traced& x, const Traced& bias, int axis);

/// Of x [..., in], w [out, in] and bias [out].
Traced linear(Tracer& tracer, const Traced& x, const Traced& w, const std::optional<Traced>& bias = {});

/// The factor and offset that follow a normalisation.
struct Affine {
  std::optional<Traced> scale;
  std::optional<Traced> shift;
};

/// All the tensors are vectors along `axis`.
struct BatchNormSpec {
  Traced mean;
  Traced variance;
  Affine affine;
  double epsilon = 1e-5;
  int axis = 1;
};

Traced batch_norm(Tracer& tracer, const Traced& x, const BatchNormSpec& spec);

/// Standardises over `axes`: layer and instance norm. The affine tensors broadcast against `x`.
Traced normalize(Tracer& tracer, const Traced& x, const std::vector<int>& axes, double epsilon,
                 const Affine& affine);

/// Of x [batch, channels, ...]. The affine tensors are [channels].
Traced group_norm(Tracer& tracer, const Traced& x, const Size& groups, double epsilon, const Affine& affine);

enum class Reduction { sum, mean, max, min, l1, l2, sum_square, log_sum, log_sum_exp };

/// Over `axes`, in any order. With `keep_axes` they stay, with a size of 1.
Traced reduce(Tracer& tracer, Reduction kind, const Traced& x, std::vector<int> axes, bool keep_axes);

/// `x / (bias + alpha * mean(x^2))^beta`, with the mean over `size` neighbouring channels.
struct ResponseSpec {
  Size size;
  double alpha = 1e-4;
  double beta = 0.75;
  double bias = 1;
  bool extra_before = false;  ///< On which side a window of even size has one more channel.
};

/// Of x [batch, channels, ...].
Traced local_response_norm(Tracer& tracer, const Traced& x, const ResponseSpec& spec);

/// Which varies more slowly along the input's channels: the output's channel, or the place in a block.
enum class DepthOrder { channel_first, block_first };

/// Of x [batch, channels, height, width]: each pixel's channels are spread over a square of `block` pixels a
/// side.
Traced depth_to_space(Tracer& tracer, const Traced& x, const Size& block, DepthOrder order);
Traced space_to_depth(Tracer& tracer, const Traced& x, const Size& block, DepthOrder order);

/// Which quarter of an LSTM's weights each gate has. The default is PyTorch's and Keras's. A GRU's
/// reset gate stands where `input` says, and its update gate where `forget` does.
struct GateOrder {
  int input = 0;
  int forget = 1;
  int cell = 2;
  int output = 3;
};

/// One direction of a recurrent layer. Its states are [batch, hidden, spatial...], and zero at first if left
/// out.
struct Recurrence {
  Traced weight;               ///< [gates * hidden, hidden, kernel...], applied with "same" padding.
  std::optional<Traced> bias;  ///< Of a GRU, whose reset gate scales it with the weight's product.
  GateOrder order;
  std::optional<Traced> hidden;
  std::optional<Traced> cell;
  bool reverse = false;  ///< Each result still stands at its input's time.
  bool keep_sequence = true;
  bool resets_first = false;  ///< A GRU's reset gate scales the state, before its product with the weight.
  Expression gate_activation = activation::sigmoid(operand(0));
  Expression cell_activation = activation::tanh(operand(0));
  Expression output_activation = activation::tanh(operand(0));
};

struct RecurrentResult {
  Traced sequence;  ///< [time, batch, hidden, spatial...], if kept.
  Traced hidden;
  Traced cell;  ///< Of an LSTM.
};

/// `shares` [time, batch, 4 * hidden, spatial...] is the input's part of every gate, bias included: for a
/// plain LSTM, `linear` of the input.
RecurrentResult lstm(Tracer& tracer, const Traced& shares, const Recurrence& recurrence);

/// The same with three gates and with one, and with no spatial axes.
RecurrentResult gru(Tracer& tracer, const Traced& shares, const Recurrence& recurrence);
RecurrentResult plain_rnn(Tracer& tracer, const Traced& shares, const Recurrence& recurrence);

}  // namespace convolt::emit
