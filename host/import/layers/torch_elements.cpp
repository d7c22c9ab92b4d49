// PyTorch's layers that keep their input's shape: activations and normalisations.
#include <numeric>

#include "host/base/error.hpp"
#include "host/import/layers/torch.hpp"

namespace convolt::layers {
namespace {

namespace act = activation;

std::vector<int> last_axes(const Traced& x, int count) {
  std::vector<int> axes(count);
  std::iota(axes.begin(), axes.end(), x.rank() - count);
  return axes;
}

emit::Affine affine_if(bool wanted, const Call& call, const Sizes& shape) {
  const bool shifts = wanted && call.args.flag("bias");
  return {parameter_if(wanted, call, "weight", shape), parameter_if(shifts, call, "bias", shape)};
}

Traced with_running_statistics(const Call& call, const Size& channels, int axis) {
  return emit::batch_norm(call.tracer, call.x,
                          {.mean = call.tracer.buffer("running_mean", {channels}),
                           .variance = call.tracer.buffer("running_var", {channels}),
                           .affine = affine_if(call.args.flag("affine"), call, {channels}),
                           .epsilon = call.args.real("eps"),
                           .axis = axis});
}

/// Batch and instance norm differ only where they keep no statistics: in whether they reduce over the batch.
Traced channel_norm(const Call& call, int axis, bool over_batch) {
  const Size channels = incoming(call, "num_features", axis);
  if (call.args.flag("track_running_stats")) return with_running_statistics(call, channels, axis);
  std::vector<int> axes = last_axes(call.x, call.x.rank() - axis - 1);
  if (over_batch) axes.push_back(0);
  emit::Affine affine = affine_if(call.args.flag("affine"), call, {channels});
  for (auto* part : {&affine.scale, &affine.shift}) {
    if (*part) *part = emit::along_axis(call.tracer, **part, call.x, axis);
  }
  return emit::normalize(call.tracer, call.x, axes, call.args.real("eps"), affine);
}

Traced batch_norm(const Call& call) {
  if (call.x.rank() != call.rank + 2 && !(call.rank == 1 && call.x.rank() == 2)) {
    refuse_rank(call, fmt::format("batch, channels, {}", spatial_names(call.rank)));
  }
  return channel_norm(call, 1, true);
}

Traced instance_norm(const Call& call) { return channel_norm(call, is_batched(call) ? 1 : 0, false); }

Traced group_norm(const Call& call) {
  const Size channels = call.args.size("num_channels");
  if (call.x.rank() < 2 || !call.tracer.assume_equal(call.x.shape[1], channels)) {
    throw input_error("expects {} channels, but {} gives {}", to_string(channels),
                      call.tracer.source_of(call.x), to_string(call.x.shape));
  }
  return emit::group_norm(call.tracer, call.x, call.args.positive("num_groups"), call.args.real("eps"),
                          affine_if(call.args.flag("affine"), call, {channels}));
}

Traced layer_norm(const Call& call) {
  const Sizes shape = call.args.sizes("normalized_shape");
  const auto count = static_cast<int>(shape.size());
  const auto equal = [&](const Size& a, const Size& b) { return call.tracer.assume_equal(a, b); };
  if (count == 0 || count > call.x.rank() ||
      !std::equal(call.x.shape.end() - count, call.x.shape.end(), shape.begin(), equal)) {
    throw input_error("expects the last axes to be {}, but {} gives {}", to_string(shape),
                      call.tracer.source_of(call.x), to_string(call.x.shape));
  }
  return emit::normalize(call.tracer, call.x, last_axes(call.x, count), call.args.real("eps"),
                         affine_if(call.args.flag("elementwise_affine"), call, shape));
}

Traced prelu(const Call& call) {
  const bool shared = call.args.has("num_parameters") && call.args.size("num_parameters") == 1;
  Traced slope = call.tracer.parameter("weight", {shared ? 1 : incoming(call, "num_parameters", 1)});
  if (!shared) slope = emit::along_axis(call.tracer, slope, call.x, 1);
  return emit::map(call.tracer, act::leaky_relu(operand(0), operand(1)), {call.x, slope});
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
Traced elu(const Call& call) { return activate(call, act::elu(operand(0), call.args.real("alpha"))); }
Traced celu(const Call& call) { return activate(call, act::celu(operand(0), call.args.real("alpha"))); }

Traced leaky_relu(const Call& call) {
  return activate(call, act::leaky_relu(operand(0), call.args.real("negative_slope")));
}

Traced hard_tanh(const Call& call) {
  const double low = call.args.real("min_val");
  const double high = call.args.real("max_val");
  if (high <= low) throw input_error("max_val ({}) must be above min_val ({})", high, low);
  return activate(call, act::clip(operand(0), low, high));
}

Traced gelu(const Call& call) {
  const bool exact = call.args.choice("approximate", {"none", "tanh"}) == "none";
  return activate(call, exact ? act::gelu(operand(0)) : act::gelu_tanh(operand(0)));
}

Traced softplus(const Call& call) {
  return activate(call, act::softplus(operand(0), call.args.real("beta"), call.args.real("threshold")));
}

}  // namespace

std::vector<LayerKind> torch_element_layers() {
  constexpr std::string_view in_place = "inplace=False";
  constexpr std::string_view bias = "bias=True";
  return {
      {"BatchNorm#d LazyBatchNorm#d",
       "num_features, eps=1e-5, momentum=0.1, affine=True, track_running_stats=True, device=None, dtype=None",
       batch_norm, bias},
      {"InstanceNorm#d",
       "num_features, eps=1e-5, momentum=0.1, affine=False, track_running_stats=False, device=None, "
       "dtype=None",
       instance_norm, bias},
      {"GroupNorm", "num_groups, num_channels, eps=1e-5, affine=True, device=None, dtype=None", group_norm,
       bias},
      {"LayerNorm", "normalized_shape, eps=1e-5, elementwise_affine=True, bias=True, device=None, dtype=None",
       layer_norm},
      {"Dropout Dropout#d AlphaDropout", "p=0.5, inplace=False",
       [](const Call& call) { return dropout(call, "p"); }},
      {"Identity", "", unchanged},
      {"ReLU", in_place, plain_activation<act::relu>},
      {"ReLU6", in_place, relu6},
      {"LeakyReLU", "negative_slope=0.01, inplace=False", leaky_relu},
      {"PReLU", "num_parameters=1, init=0.25, device=None, dtype=None", prelu},
      {"ELU", "alpha=1.0, inplace=False", elu},
      {"CELU", "alpha=1.0, inplace=False", celu},
      {"SELU", in_place, selu},
      {"GELU", "approximate='none'", gelu},
      {"SiLU", in_place, plain_activation<act::silu>},
      {"Mish", in_place, plain_activation<act::mish>},
      {"Sigmoid", "", plain_activation<act::sigmoid>},
      {"LogSigmoid", "", plain_activation<act::log_sigmoid>},
      {"Tanh", "", plain_activation<act::tanh>},
      {"Hardtanh", "min_val=-1.0, max_val=1.0, inplace=False", hard_tanh},
      {"Hardsigmoid", in_place, hard_sigmoid},
      {"Hardswish", in_place, plain_activation<act::hard_swish>},
      {"Softplus", "beta=1.0, threshold=20.0", softplus},
      {"Softsign", "", plain_activation<act::softsign>},
      {"Softmax", "dim=None", softmax<act::softmax>},
      {"LogSoftmax", "dim=None", softmax<act::log_softmax>},
  };
}

}  // namespace convolt::layers
