// Keras's layers that have no spatial axes of their own.
#include <algorithm>

#include "host/base/error.hpp"
#include "host/import/layers/keras/keras.hpp"

namespace convolt::layers {
namespace {

namespace act = activation;

Traced dense(const Call& call) {
  if (call.x.rank() < 2) refuse_rank(call, "batch, ..., features");
  const Size units = call.args.positive("units");
  const Traced kernel = stored_matrix(call, "kernel", call.x.shape.back(), units);
  const auto bias = parameter_if(call.args.flag("use_bias"), call, "bias", {units});
  return activated(call, emit::linear(call.tracer, call.x, kernel, bias));
}

std::vector<int> axes_of(const Call& call, std::string_view name) {
  std::vector<int> axes = layers::axes_of(call, name, call.x.rank());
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
                          {.mean = call.parameter("moving_mean", shape),
                           .variance = call.parameter("moving_variance", shape),
                           .affine = gamma_and_beta(call, shape),
                           .epsilon = call.real("epsilon"),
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
  return emit::normalize(call.tracer, call.x, axes, call.real("epsilon"), affine);
}

Traced group_normalization(const Call& call) {
  const int axis = emit::resolve_axis(call.args.integer("axis"), call.x.rank());
  if (axis == 0) throw input_error("axis cannot be the batch's");
  const Size& channels = call.x.shape[axis];
  const Size groups = call.args.size("groups") == -1 ? channels : call.args.positive("groups");
  const Traced y = emit::group_norm(call.tracer, emit::move_axis(call.tracer, call.x, axis, 1), groups,
                                    call.real("epsilon"), gamma_and_beta(call, {channels}));
  return emit::move_axis(call.tracer, y, 1, axis);
}

/// With no statistics given, they are weights that `adapt` sets.
Traced normalization(const Call& call) {
  if (call.args.has("mean") || call.args.flag("invert") || !call.args.has("axis") ||
      axes_of(call, "axis") != std::vector{call.x.rank() - 1})
    throw Unsupported("only statistics that adapt() sets, along the last axis, are supported");
  const Sizes shape{call.x.shape.back()};
  call.parameter("count", {});
  const Expression deviation = apply(Fn::max, apply(Fn::sqrt, operand(2)), 1e-7);
  return emit::map(call.tracer, (operand(0) - operand(1)) / deviation,
                   {call.x, call.parameter("mean", shape), call.parameter("variance", shape)});
}

std::vector<Traced> merged_inputs(const Call& call) {
  if (!call.inputs.first().is_sequence()) throw input_error("it takes a list of tensors");
  return call.tensors(call.inputs.first());
}

template <Fn fn, bool averages = false>
Traced merge(const Call& call) {
  const std::vector<Traced> parts = merged_inputs(call);
  if (fn == Fn::sub && parts.size() != 2) throw input_error("it takes two tensors, not {}", parts.size());
  Traced y = call.x;
  for (Traced part : std::span(parts).subspan(1)) {
    // Keras lines tensors of different ranks up at their batch axis, as well as at their ends.
    while (part.rank() > 0 && part.rank() < y.rank()) part = emit::unsqueeze(call.tracer, part, 1);
    while (y.rank() > 0 && y.rank() < part.rank()) y = emit::unsqueeze(call.tracer, y, 1);
    y = emit::map(call.tracer, apply(fn, operand(0), operand(1)), {y, part});
  }
  return averages ? emit::map(call.tracer, operand(0) / static_cast<double>(parts.size()), {y}) : y;
}

Traced concatenate(const Call& call) {
  return emit::concat(call.tracer, merged_inputs(call),
                      emit::resolve_axis(call.args.integer("axis"), call.x.rank()));
}

Traced dot(const Call& call) {
  Tracer& tracer = call.tracer;
  std::vector<Traced> pair = merged_inputs(call);
  const Sizes axes = call.args.sizes("axes");
  if (pair.size() != 2 || axes.empty() || call.x.rank() != pair[1].rank() || call.x.rank() < 2 ||
      call.x.rank() > 3)
    throw Unsupported("only two batches of vectors, or of matrices, are supported");
  for (Traced& x : pair) {
    const int axis = emit::resolve_axis((&x == pair.data() ? axes.front() : axes.back()).number(), x.rank());
    const Expression length =
        apply(Fn::sqrt, apply(Fn::max, apply(Fn::sum_over, operand(0) * operand(0)), 1e-14));
    if (call.args.flag("normalize")) x = emit::map(tracer, operand(0) / length, {x}, {axis});
    x = x.rank() == 2 ? emit::unsqueeze(tracer, x, 1) : emit::move_axis(tracer, x, axis, 2);
  }
  const Traced y = emit::matmul(tracer, {pair[0]}, {pair[1], true});
  return call.x.rank() == 2 ? emit::squeeze(tracer, y, 2) : y;
}

/// Of a query, a value and perhaps a key.
Traced attention(const Call& call) {
  const std::vector<Traced> x = merged_inputs(call);
  if (x.size() < 2 || x.size() > 3) throw input_error("it takes two or three tensors, not {}", x.size());
  const Traced query = call.args.flag("use_scale") ? emit::map(call.tracer, operand(0) * operand(1),
                                                               {x[0], call.parameter("scale", {})})
                                                   : x[0];
  return matmul(call.tracer, attention_weights(call.tracer, query, x.back(), 1), x[1]);
}

Entry merging(std::string_view name, Traced (*rule)(const Call&), std::string_view parameters = "") {
  return {.names = name, .parameters = parameters, .rule = rule, .inputs = "tensors"};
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
  const double slope = call.real("negative_slope");
  const double threshold = call.real("threshold");
  const Expression x = operand(0);
  Expression y = slope == 0 ? act::relu(x) : act::leaky_relu(x, slope);
  if (threshold != 0) y = apply(Fn::if_positive, x - threshold, x, (x - threshold) * slope);
  return activate(call, call.args.has("max_value") ? apply(Fn::min, y, call.real("max_value")) : y);
}

Traced leaky_relu(const Call& call) {
  return activate(
      call, act::leaky_relu(operand(0), call.real(call.args.has("alpha") ? "alpha" : "negative_slope")));
}

Traced prelu(const Call& call) {
  if (call.x.rank() < 2) refuse_rank(call, "batch, ..., features");
  Sizes shape = call.x.shape;
  if (call.args.has("shared_axes")) {
    for (const int axis : axes_of(call, "shared_axes")) shape[axis] = 1;
  }
  shape.erase(shape.begin());
  return emit::map(call.tracer, act::leaky_relu(operand(0), operand(1)),
                   {call.x, call.parameter("alpha", shape)});
}

Traced elu(const Call& call) { return activate(call, act::elu(operand(0), call.real("alpha"))); }

Traced softmax(const Call& call) {
  return emit::map(call.tracer, act::softmax(operand(0)), {call.x}, axes_of(call, "axis"));
}

Traced rescaling(const Call& call) {
  return activate(call, operand(0) * call.real("scale") + call.real("offset"));
}

Traced rate_dropout(const Call& call) { return dropout(call, "rate"); }

}  // namespace

std::vector<Entry> keras_others() {
  return {
      {"Input InputLayer", "shape=None", unchanged, "batch_shape=None, sparse=False"},
      {"Dense", "units, activation=None, use_bias=True", dense, "", "kernel bias"},
      {"BatchNormalization", "axis=-1, momentum=0.99, epsilon=1e-3, center=True, scale=True",
       batch_normalization,
       "moving_mean_initializer=None, moving_variance_initializer=None, synchronized=False", "beta gamma"},
      {"LayerNormalization", "axis=-1, epsilon=1e-3, center=True, scale=True", layer_normalization, "",
       "beta gamma"},
      {"GroupNormalization", "groups=32, axis=-1, epsilon=1e-3, center=True, scale=True", group_normalization,
       "", "beta gamma"},
      {"Normalization", "axis=-1, mean=None, variance=None, invert=False", normalization},
      merging("Add", merge<Fn::add>),
      merging("Subtract", merge<Fn::sub>),
      merging("Multiply", merge<Fn::mul>),
      merging("Average", merge<Fn::add, true>),
      merging("Maximum", merge<Fn::max>),
      merging("Minimum", merge<Fn::min>),
      merging("Dot", dot, "axes, normalize=False"),
      merging("Attention", attention, "use_scale=False, dropout=0.0"),
      merging("Concatenate", concatenate, "axis=-1"),
      // These act only in training.
      {"RandomFlip RandomRotation RandomZoom RandomTranslation RandomContrast RandomBrightness RandomHue "
       "RandomSaturation "
       "RandomShear RandomSharpness RandomGrayscale RandomColorJitter RandomHeight RandomWidth GaussianNoise "
       "ActivityRegularization",
       "*factors", unchanged, "**"},
      {"Flatten", "data_format=None", flatten},
      {"Reshape", "target_shape", reshape},
      {"Permute", "dims", permute},
      {"Dropout GaussianDropout AlphaDropout", "rate, noise_shape=None, seed=None", rate_dropout},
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
