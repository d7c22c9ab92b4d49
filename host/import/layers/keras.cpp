#include "host/import/layers/keras.hpp"

#include <algorithm>

#include "host/base/error.hpp"

namespace convolt::layers {
namespace {

namespace act = activation;

const std::map<std::string_view, Expression>& named_activations() {
  const Expression x = operand(0);
  static const std::map<std::string_view, Expression> all{
      {"celu", act::celu(x)},
      {"elu", act::elu(x)},
      {"exponential", apply(Fn::exp, x)},
      {"gelu", act::gelu(x)},
      {"hard_sigmoid", act::hard_sigmoid(x)},
      {"hard_silu", act::hard_swish(x)},
      {"hard_swish", act::hard_swish(x)},
      {"hard_tanh", act::clip(x, -1.0, 1.0)},
      {"leaky_relu", act::leaky_relu(x, 0.2)},
      {"linear", x},
      {"log_sigmoid", act::log_sigmoid(x)},
      {"log_softmax", act::log_softmax(x)},
      {"mish", act::mish(x)},
      {"relu", act::relu(x)},
      {"relu6", act::clip(x, 0.0, 6.0)},
      {"selu", act::selu(x)},
      {"sigmoid", act::sigmoid(x)},
      {"silu", act::silu(x)},
      {"softmax", act::softmax(x)},
      {"softplus", act::softplus(x)},
      {"softsign", act::softsign(x)},
      {"swish", act::silu(x)},
      {"tanh", act::tanh(x)},
  };
  return all;
}

Expression gate_activation(const Arguments& args, std::string_view name) {
  Expression function = keras_activation(args, name);
  if (function.reduces()) throw input_error("{} cannot be a softmax", name);
  return function;
}

}  // namespace

bool is_channels_first(const Arguments& args) {
  return args.has("data_format") &&
         args.choice("data_format", {"channels_last", "channels_first"}) == "channels_first";
}

Expression keras_activation(const Arguments& args, std::string_view name) {
  if (!args.has(name)) return operand(0);
  const auto found = named_activations().find(args[name].text);
  if (found != named_activations().end() && args[name].kind != Syntax::Kind::call) return found->second;
  std::vector<std::string_view> names;
  for (const auto& [known, function] : named_activations()) names.push_back(known);
  throw input_error("{} cannot be {}{}", name, args[name].describe(), suggestion(args[name].text, names));
}

Traced activated(const Call& call, const Traced& y) {
  if (const Syntax& layer = call.args["activation"]; layer.kind == Syntax::Kind::call) {
    return BoundLayer(layer, Dialect::keras).trace(call.tracer, y);
  }
  const Expression function = keras_activation(call.args, "activation");
  if (function == operand(0)) return y;
  if (!function.reduces()) return emit::map(call.tracer, function, {y});
  return emit::map(call.tracer, function, {y}, {emit::resolve_axis(-1, y.rank())});
}

Traced keras_recurrence(const Call& call, const Traced& shares, const Traced& weight) {
  const auto& [tracer, args, input, rank] = call;
  if (args.flag("return_state")) throw input_error("return_state is not supported: a layer has one result");
  if (args.flag("stateful")) throw input_error("stateful is not supported: no state is kept between runs");
  Traced steps = emit::move_axis(tracer, shares, 1, 0);
  const Size time = steps.shape[0];
  if (args.flag("go_backwards")) steps = emit::slice(tracer, steps, 0, time - 1, time, -1);
  const bool keep_sequence = args.flag("return_sequences");
  const Expression function = gate_activation(args, "activation");
  const emit::RecurrentResult result =
      emit::lstm(tracer, steps,
                 {.weight = weight,
                  .keep_sequence = keep_sequence,
                  .gate_activation = gate_activation(args, "recurrent_activation"),
                  .cell_activation = function,
                  .output_activation = function});
  return keep_sequence ? emit::move_axis(tracer, result.sequence, 0, 1) : result.hidden;
}

}  // namespace convolt::layers
