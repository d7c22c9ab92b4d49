// Keras's layers that have no spatial axes of their own.
#include <algorithm>

#include "host/base/error.hpp"
#include "host/import/layers/keras.hpp"

namespace convolt::layers {
namespace {

namespace act = activation;

/// Keras stores a matrix as [in, out].
Traced matrix(const Call& call, std::string_view name, const Size& in, const Size& out) {
  return emit::permute(call.tracer, call.tracer.parameter(name, {in, out}), {1, 0});
}

Traced product_with_kernel(const Call& call, const Size& out) {
  const Traced kernel = matrix(call, "kernel", call.x.shape.back(), out);
  return emit::linear(call.tracer, call.x, kernel,
                      parameter_if(call.args.flag("use_bias"), call, "bias", {out}));
}

Traced dense(const Call& call) {
  if (call.x.rank() < 2) refuse_rank(call, "batch, ..., features");
  return activated(call, product_with_kernel(call, call.args.positive("units")));
}

Traced lstm(const Call& call) {
  if (call.x.rank() != 3) refuse_rank(call, "batch, time, features");
  const Size units = call.args.positive("units");
  const Traced shares = product_with_kernel(call, 4 * units);
  return keras_recurrence(call, shares, matrix(call, "recurrent_kernel", units, 4 * units));
}

std::vector<int> axes_of(const Call& call, std::string_view name) {
  std::vector<int> axes;
  for (const Size& axis : call.args.sizes(name))
    axes.push_back(emit::resolve_axis(axis.number(), call.x.rank()));
  if (axes.empty()) throw input_error("{} is empty", name);
  return axes;
}

emit::Affine gamma_and_beta(const Call& call, const Sizes& shape) {
  return {parameter_if(call.args.flag("scale"), call, "gamma", shape),
          parameter_if(call.args.flag("center"), call, "beta", shape)};
}

Traced batch_normalization(const Call& call) {
  const int axis = emit::resolve_axis(call.args.integer("axis"), call.x.rank());
  const Sizes shape{call.x.shape[axis]};
  // Keras counts the moving statistics among the parameters.
  return emit::batch_norm(call.tracer, call.x,
                          {.mean = call.tracer.parameter("moving_mean", shape),
                           .variance = call.tracer.parameter("moving_variance", shape),
                           .affine = gamma_and_beta(call, shape),
                           .epsilon = call.args.real("epsilon"),
                           .axis = axis});
}

Traced layer_normalization(const Call& call) {
  std::vector<int> axes = axes_of(call, "axis");
  std::ranges::sort(axes);
  Sizes stored;
  Sizes spread(call.x.rank(), 1);
  for (const int axis : axes) stored.push_back(spread[axis] = call.x.shape[axis]);
  emit::Affine affine = gamma_and_beta(call, stored);
  for (auto* part : {&affine.scale, &affine.shift}) {
    if (*part) *part = emit::reshape(call.tracer, **part, spread);
  }
  return emit::normalize(call.tracer, call.x, axes, call.args.real("epsilon"), affine);
}

Traced flatten(const Call& call) {
  const int last = call.x.rank() - 1;
  if (last < 0) refuse_rank(call, "batch, ...");
  if (last == 0) return emit::unsqueeze(call.tracer, call.x, 1);
  return emit::flatten(call.tracer,
                       emit::move_axis(call.tracer, call.x, is_channels_first(call.args) ? 1 : last, last), 1,
                       last);
}

Traced reshape(const Call& call) {
  if (call.x.rank() == 0) refuse_rank(call, "batch, ...");
  // The -1 comes from one sample, so that an empty batch does not leave it open.
  const Sizes sample(call.x.shape.begin() + 1, call.x.shape.end());
  Sizes shape = emit::filled_shape(call.tracer, sample, call.args.sizes("target_shape"));
  shape.insert(shape.begin(), call.x.shape[0]);
  return emit::reshape(call.tracer, call.x, std::move(shape));
}

Traced permute(const Call& call) {
  std::vector<int> order = axes_of(call, "dims");
  order.insert(order.begin(), 0);
  return emit::permute(call.tracer, call.x, order);
}

Traced relu(const Call& call) {
  const double slope = call.args.real("negative_slope");
  const double threshold = call.args.real("threshold");
  const Expression x = operand(0);
  Expression y = slope == 0 ? act::relu(x) : act::leaky_relu(x, slope);
  if (threshold != 0) y = apply(Fn::if_positive, x - threshold, x, (x - threshold) * slope);
  return activate(call, call.args.has("max_value") ? apply(Fn::min, y, call.args.real("max_value")) : y);
}

Traced leaky_relu(const Call& call) {
  return activate(
      call, act::leaky_relu(operand(0), call.args.real(call.args.has("alpha") ? "alpha" : "negative_slope")));
}

Traced prelu(const Call& call) {
  if (call.x.rank() < 2) refuse_rank(call, "batch, ..., features");
  Sizes shape = call.x.shape;
  if (call.args.has("shared_axes")) {
    for (const int axis : axes_of(call, "shared_axes")) shape[axis] = 1;
  }
  shape.erase(shape.begin());
  return emit::map(call.tracer, act::leaky_relu(operand(0), operand(1)),
                   {call.x, call.tracer.parameter("alpha", shape)});
}

Traced elu(const Call& call) { return activate(call, act::elu(operand(0), call.args.real("alpha"))); }

Traced softmax(const Call& call) {
  return emit::map(call.tracer, act::softmax(operand(0)), {call.x}, axes_of(call, "axis"));
}

Traced rescaling(const Call& call) {
  return activate(call, operand(0) * call.args.real("scale") + call.args.real("offset"));
}

Traced rate_dropout(const Call& call) { return dropout(call, "rate"); }

}  // namespace

std::vector<LayerKind> keras_other_layers() {
  return {
      {"Input InputLayer", "shape=None", unchanged, "batch_shape=None"},
      {"Dense", "units, activation=None, use_bias=True", dense, "", "kernel bias"},
      {"LSTM", "units, activation='tanh', recurrent_activation='sigmoid', use_bias=True", lstm,
       recurrent_keywords, "kernel recurrent bias"},
      {"BatchNormalization", "axis=-1, momentum=0.99, epsilon=1e-3, center=True, scale=True",
       batch_normalization,
       "moving_mean_initializer=None, moving_variance_initializer=None, synchronized=False", "beta gamma"},
      {"LayerNormalization", "axis=-1, epsilon=1e-3, center=True, scale=True", layer_normalization, "",
       "beta gamma"},
      {"Flatten", "data_format=None", flatten},
      {"Reshape", "target_shape", reshape},
      {"Permute", "dims", permute},
      {"Dropout", "rate, noise_shape=None, seed=None", rate_dropout},
      {"SpatialDropout#D", "rate, data_format=None, seed=None", rate_dropout},
      {"Identity", "", unchanged},
      {"Activation", "activation", [](const Call& call) { return activated(call, call.x); }},
      {"ReLU", "max_value=None, negative_slope=0.0, threshold=0.0", relu},
      {"LeakyReLU", "negative_slope=0.3", leaky_relu, "alpha=None"},
      {"PReLU", "", prelu, "shared_axes=None", "alpha"},
      {"ELU", "alpha=1.0", elu},
      {"Softmax", "axis=-1", softmax},
      {"Rescaling", "scale, offset=0.0", rescaling},
  };
}

}  // namespace convolt::layers
