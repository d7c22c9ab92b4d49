#include "host/import/layers/keras/keras.hpp"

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

}  // namespace

bool is_channels_first(const Arguments& args) {
  return args.has("data_format") &&
         args.choice("data_format", {"channels_last", "channels_first"}) == "channels_first";
}

Expression keras_activation(const Arguments& args, std::string_view name) {
  if (!args.has(name)) return operand(0);
  const auto found = named_activations().find(args[name].word());
  if (found != named_activations().end()) return found->second;
  std::vector<std::string_view> names;
  for (const auto& [known, function] : named_activations()) names.push_back(known);
  throw input_error("{} cannot be {}{}", name, args[name].describe(), suggestion(args[name].word(), names));
}

Traced activated(const Call& call, const Traced& y) {
  if (const Value& layer = call.args["activation"]; layer.is(Value::Kind::layer))
    return call.tensor(call.inner(layer.layer(), "", {{"", y}}));
  const Expression function = keras_activation(call.args, "activation");
  if (function == operand(0)) return y;
  if (!function.reduces()) return emit::map(call.tracer, function, {y});
  return emit::map(call.tracer, function, {y}, {emit::resolve_axis(-1, y.rank())});
}

Traced stored_matrix(const Call& call, std::string_view name, const Size& in, const Size& out) {
  return emit::permute(call.tracer, call.parameter(name, {in, out}), {1, 0});
}

}  // namespace convolt::layers
