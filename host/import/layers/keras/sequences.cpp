// Keras's layers over sequences: embeddings, recurrences, attention, and the wrappers.
#include "host/base/error.hpp"
#include "host/import/layers/keras/keras.hpp"

namespace convolt::layers {
namespace {

Expression gate_activation(const Arguments& args, std::string_view name) {
  Expression function = keras_activation(args, name);
  if (function.reduces()) throw input_error("{} cannot be a softmax", name);
  return function;
}

Traced reversed_in_time(Tracer& tracer, const Traced& x) {
  return emit::slice(tracer, x, 1, x.shape.at(1) - 1, x.shape[1], -1);
}

Traced embedding(const Call& call) {
  if (call.args.flag("mask_zero")) call.tracer.doubt("masks are not supported");
  const Sizes table{call.args.positive("input_dim"), call.args.positive("output_dim")};
  return look_up(call.tracer, call.x, call.parameter("embeddings", table));
}

Traced masking(const Call& call) {
  call.tracer.doubt("masks are not supported");
  return call.x;
}

template <Unroll unroll, int gates>
Value recurrent(const Call& call) {
  Tracer& tracer = call.tracer;
  if (call.x.rank() != 3) refuse_rank(call, "batch, time, features");
  const Size units = call.args.positive("units");
  const Traced kernel = stored_matrix(call, "kernel", call.x.shape[2], gates * units);
  emit::Recurrence recurrence{.weight = stored_matrix(call, "recurrent_kernel", units, gates * units)};
  const bool two_biases = call.args.flag("reset_after");
  std::optional<Traced> bias = parameter_if(call.args.flag("use_bias"), call, "bias",
                                            two_biases ? Sizes{2, gates * units} : Sizes{gates * units});
  if (unroll == emit::gru) {
    // The update gate comes first.
    recurrence.order = {.input = 1, .forget = 0};
    if (!two_biases) tracer.doubt("reset_after=False is not supported");
  }
  if (two_biases && bias) {
    const auto row = [&](int index) {
      return emit::squeeze(tracer, emit::slice(tracer, *bias, 0, index, 1), 0);
    };
    recurrence.bias = row(1);
    bias = row(0);
  }
  return one_or_list(keras_recurrence(call, unroll, emit::linear(tracer, call.x, kernel, bias), recurrence));
}

const BoundLayer& wrapped_layer(const Call& call, std::string_view name) {
  if (!call.args[name].is(Value::Kind::layer))
    throw input_error("{} must be a layer, not {}", name, call.args[name].describe());
  return call.args[name].layer();
}

Value bidirectional(const Call& call) {
  Tracer& tracer = call.tracer;
  const BoundLayer& forward = wrapped_layer(call, "layer");
  if (!forward.arguments().has("go_backwards"))
    throw input_error("{} is not a recurrent layer", forward.type());
  const BoundLayer backward = call.args.has("backward_layer")
                                  ? wrapped_layer(call, "backward_layer")
                                  : forward.with("go_backwards", !forward.arguments().flag("go_backwards"));
  std::vector<Traced> results = call.tensors(call.inner(forward, "forward", {{"", call.x}}));
  const std::vector<Traced> back = call.tensors(call.inner(backward, "backward", {{"", call.x}}));
  const std::vector pair{
      results[0], forward.arguments().flag("return_sequences") ? reversed_in_time(tracer, back[0]) : back[0]};
  const std::string_view mode = call.args.choice("merge_mode", {"concat", "sum", "mul", "ave"});
  const Expression sum = operand(0) + operand(1);
  results[0] = mode == "concat" ? emit::concat(tracer, pair, pair[0].rank() - 1)
                                : emit::map(tracer,
                                            mode == "mul"   ? operand(0) * operand(1)
                                            : mode == "sum" ? sum
                                                            : sum / 2.0,
                                            pair);
  results.insert(results.end(), back.begin() + 1, back.end());
  return one_or_list(results);
}

Traced time_distributed(const Call& call) {
  if (call.x.rank() < 3) refuse_rank(call, "batch, time, ...");
  const Traced y = call.tensor(
      call.inner(wrapped_layer(call, "layer"), "", {{"", emit::flatten(call.tracer, call.x, 0, 1)}}));
  Sizes shape = y.shape;
  shape.at(0) = call.x.shape[1];
  shape.insert(shape.begin(), call.x.shape[0]);
  return emit::reshape(call.tracer, y, shape);
}

Traced repeat_vector(const Call& call) {
  if (call.x.rank() != 2) refuse_rank(call, "batch, features");
  return emit::expand(call.tracer, emit::unsqueeze(call.tracer, call.x, 1), {call.args.positive("n"), 1});
}

Traced multi_head_attention(const Call& call) {
  Tracer& tracer = call.tracer;
  const Size heads = call.args.positive("num_heads");
  const Size key_width = call.args.positive("key_dim");
  const Size value_width = call.args.has("value_dim") ? call.args.positive("value_dim") : key_width;
  const auto project = [&](const std::string& name, const Traced& x, const Sizes& in, const Sizes& out) {
    Sizes stored = in;
    stored.insert(stored.end(), out.begin(), out.end());
    const Traced kernel =
        emit::reshape(tracer, call.parameter(name + ".kernel", stored), {product(in), product(out)});
    std::optional<Traced> bias = parameter_if(call.args.flag("use_bias"), call, name + ".bias", out);
    if (bias) bias = emit::reshape(tracer, *bias, {product(out)});
    return emit::linear(tracer, x, emit::permute(tracer, kernel, {1, 0}), bias);
  };
  const auto in_heads = [&](const char* name, const char* input, const Size& width) {
    const Traced x = call.tensor(call.inputs[input]);
    if (x.rank() != 3) throw Unsupported("only attention among [batch, time, features] is supported");
    const Traced y = project(name, x, {x.shape[2]}, {heads, width});
    return emit::move_axis(tracer, emit::reshape(tracer, y, {x.shape[0], x.shape[1], heads, width}), 2, 1);
  };
  const Traced query = in_heads("query", "query", key_width);
  Traced weights =
      attention_weights(tracer, query, in_heads("key", call.inputs.has("key") ? "key" : "value", key_width));
  if (call.inputs.has("attention_mask") || call.inputs.flag("use_causal_mask"))
    weights = tracer.shape_only(weights.shape, "masked attention");
  const Traced mixed =
      emit::move_axis(tracer, matmul(tracer, weights, in_heads("value", "value", value_width)), 1, 2);
  Traced y = project("attention_output", emit::flatten(tracer, mixed, 2, 3), {heads, value_width},
                     {call.x.shape[2]});
  tracer.row().in_features.reset();
  return y;
}

}  // namespace

std::vector<Traced> keras_recurrence(const Call& call, Unroll unroll, const Traced& shares,
                                     emit::Recurrence recurrence) {
  Tracer& tracer = call.tracer;
  const Arguments& args = call.args;
  if (args.flag("stateful")) tracer.doubt("stateful is not supported: no state is kept between runs");
  if (call.inputs.has("initial_state")) {
    const std::vector<Traced> states = call.tensors(call.inputs["initial_state"]);
    const std::size_t needed = unroll == emit::lstm ? 2 : 1;
    if (states.size() != needed)
      throw input_error("initial_state needs {} tensors, not {}", needed, states.size());
    recurrence.hidden = states[0];
    if (needed == 2) recurrence.cell = states[1];
  }
  recurrence.keep_sequence = args.flag("return_sequences");
  recurrence.gate_activation = gate_activation(args, "recurrent_activation");
  recurrence.cell_activation = recurrence.output_activation = gate_activation(args, "activation");
  const Traced steps = args.flag("go_backwards") ? reversed_in_time(tracer, shares) : shares;
  const emit::RecurrentResult result = unroll(tracer, emit::move_axis(tracer, steps, 1, 0), recurrence);
  std::vector results{recurrence.keep_sequence ? emit::move_axis(tracer, result.sequence, 0, 1)
                                               : result.hidden};
  if (args.flag("return_state")) results.push_back(result.hidden);
  if (args.flag("return_state") && unroll == emit::lstm) results.push_back(result.cell);
  return results;
}

Value one_or_list(const std::vector<Traced>& tensors) {
  return tensors.size() == 1 ? tensors[0] : Value::of({tensors.begin(), tensors.end()}, Value::Kind::list);
}

std::vector<Entry> keras_sequences() {
  constexpr std::string_view trained = "kernel recurrent bias";
  constexpr std::string_view inputs = "input, initial_state=None";
  return {
      {"Embedding", "input_dim, output_dim", embedding, "mask_zero=False, input_length=None", "embeddings"},
      {"Masking", "mask_value=0.0", masking},
      {"LSTM", "units, activation='tanh', recurrent_activation='sigmoid', use_bias=True",
       recurrent<emit::lstm, 4>, recurrent_keywords, trained, nullptr, inputs},
      {"GRU", "units, activation='tanh', recurrent_activation='sigmoid', use_bias=True, reset_after=True",
       recurrent<emit::gru, 3>, recurrent_keywords, trained, nullptr, inputs},
      {"SimpleRNN", "units, activation='tanh', use_bias=True", recurrent<emit::plain_rnn, 1>,
       recurrent_keywords, trained, nullptr, inputs},
      {"Bidirectional", "layer, merge_mode='concat'", bidirectional, "backward_layer=None"},
      {"TimeDistributed", "layer", time_distributed},
      {"RepeatVector", "n", repeat_vector},
      {"MultiHeadAttention", "num_heads, key_dim, value_dim=None, dropout=0.0, use_bias=True",
       multi_head_attention, "", "kernel bias", nullptr,
       "query, value, key=None, attention_mask=None, use_causal_mask=False"},
  };
}

}  // namespace convolt::layers
