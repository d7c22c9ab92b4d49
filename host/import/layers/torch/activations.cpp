// PyTorch's activations and dropouts.
#include "host/base/error.hpp"
#include "host/import/layers/torch/torch.hpp"

namespace convolt::layers {
namespace {

namespace act = activation;

std::vector<Slot> prelu_slots(const Arguments& /*args*/, const Size& in, int /*rank*/) {
  return {{"weight", {in}}};
}

Traced prelu(const Call& call) {
  const bool own_each =
      call.is_layer() && !(call.args.has("num_parameters") && call.args.size("num_parameters") == 1);
  Traced slope = Held(call, own_each ? incoming(call, "num_parameters", 1) : 1).at("weight");
  if (product(slope.shape) != 1) slope = emit::along_axis(call.tracer, slope, call.x, 1);
  return emit::map(call.tracer, act::leaky_relu(operand(0), operand(1)), {call.x, slope});
}

Traced glu(const Call& call) {
  const int axis = axis_of(call, "dim");
  const Size half = emit::per_group(call.tracer, call.x.shape[axis], 2);
  return emit::map(
      call.tracer, operand(0) * act::sigmoid(operand(1)),
      {emit::slice(call.tracer, call.x, axis, 0, half), emit::slice(call.tracer, call.x, axis, half, half)});
}

template <Expression (*function)(const Expression&)>
Traced softmax(const Call& call) {
  const int rank = call.x.rank();
  const int implicit = rank == 1 || rank == 3 ? 0 : 1;
  const int axis = emit::resolve_axis(call.args.has("dim") ? call.args.integer("dim") : implicit, rank);
  return emit::map(call.tracer, function(operand(0)), {call.x}, {axis});
}

Traced relu6(const Call& call) { return activate(call, act::clip(operand(0), 0.0, 6.0)); }
Traced selu(const Call& call) { return activate(call, act::selu(operand(0))); }
Traced hard_sigmoid(const Call& call) { return activate(call, act::hard_sigmoid(operand(0))); }
Traced elu(const Call& call) { return activate(call, act::elu(operand(0), call.real("alpha"))); }
Traced celu(const Call& call) { return activate(call, act::celu(operand(0), call.real("alpha"))); }

Traced leaky_relu(const Call& call) {
  return activate(call, act::leaky_relu(operand(0), call.real("negative_slope")));
}

Traced random_relu(const Call& call) {
  return activate(call, act::leaky_relu(operand(0), (call.real("lower") + call.real("upper")) / 2));
}

Traced hard_tanh(const Call& call) {
  const double low = call.real("min_val");
  const double high = call.real("max_val");
  if (high <= low) throw input_error("max_val ({}) must be above min_val ({})", high, low);
  return activate(call, act::clip(operand(0), low, high));
}

Traced gelu(const Call& call) {
  const bool exact = call.args.choice("approximate", {"none", "tanh"}) == "none";
  return activate(call, exact ? act::gelu(operand(0)) : act::gelu_tanh(operand(0)));
}

Traced softplus(const Call& call) {
  return activate(call, act::softplus(operand(0), call.real("beta"), call.real("threshold")));
}

}  // namespace

std::vector<Entry> torch_activations() {
  constexpr std::string_view in_place = "inplace=False";
  return {
      {"Dropout Dropout#d AlphaDropout", "p=0.5, inplace=False",
       +[](const Call& call) { return dropout(call, "p"); }},
      {"dropout dropout#d alpha_dropout feature_alpha_dropout", "*rest", nullptr, "**"},
      {"Identity", "*rest", unchanged, "**"},
      {"ReLU relu", in_place, plain_activation<act::relu>},
      {"ReLU6 relu6", in_place, relu6},
      {"LeakyReLU leaky_relu", "negative_slope=0.01, inplace=False", leaky_relu},
      {"RReLU", "lower=0.125, upper=0.3333333333333333, inplace=False", random_relu},
      {.names = "PReLU",
       .parameters = "num_parameters=1, init=0.25, device=None, dtype=None",
       .rule = prelu,
       .slots = prelu_slots},
      {"prelu", "weight", prelu},
      {"ELU elu", "alpha=1.0, inplace=False", elu},
      {"CELU celu", "alpha=1.0, inplace=False", celu},
      {"SELU selu", in_place, selu},
      {"GELU gelu", "approximate='none'", gelu},
      {"GLU glu", "dim=-1", glu},
      {"SiLU silu", in_place, plain_activation<act::silu>},
      {"Mish mish", in_place, plain_activation<act::mish>},
      {"Sigmoid sigmoid", "", plain_activation<act::sigmoid>},
      {"LogSigmoid logsigmoid log_sigmoid", "", plain_activation<act::log_sigmoid>},
      {"Tanh tanh", "", plain_activation<act::tanh>},
      {"Hardtanh hardtanh", "min_val=-1.0, max_val=1.0, inplace=False", hard_tanh},
      {"Hardsigmoid hardsigmoid", in_place, hard_sigmoid},
      {"Hardswish hardswish", in_place, plain_activation<act::hard_swish>},
      {"Softplus softplus", "beta=1.0, threshold=20.0", softplus},
      {"Softsign softsign", "", plain_activation<act::softsign>},
      {"Softmax softmax", "dim=None", softmax<act::softmax>, "dtype=None, _stacklevel=3"},
      {"Softmax2d", "", softmax<act::softmax>, "dim=-3"},
      {"LogSoftmax log_softmax", "dim=None", softmax<act::log_softmax>, "dtype=None, _stacklevel=3"},
  };
}

}  // namespace convolt::layers
