// PyTorch's normalisations.
#include <cfloat>

#include "host/base/error.hpp"
#include "host/import/layers/torch/torch.hpp"

namespace convolt::layers {
namespace {

std::vector<Slot> affine_slots(bool wanted, const Arguments& args, const Sizes& shape) {
  std::vector<Slot> slots;
  if (wanted) slots.push_back({"weight", shape});
  if (wanted && args.flag("bias")) slots.push_back({"bias", shape});
  return slots;
}

std::vector<Slot> channel_norm_slots(const Arguments& args, const Size& in, int /*rank*/) {
  std::vector<Slot> slots = affine_slots(args.flag("affine"), args, {in});
  if (args.flag("track_running_stats"))
    slots.insert(slots.end(), {{"running_mean", {in}, false}, {"running_var", {in}, false}});
  return slots;
}

std::vector<Slot> group_norm_slots(const Arguments& args, const Size& /*in*/, int /*rank*/) {
  return affine_slots(args.flag("affine"), args, {args.size("num_channels")});
}

std::vector<Slot> layer_norm_slots(const Arguments& args, const Size& /*in*/, int /*rank*/) {
  return affine_slots(args.flag("elementwise_affine"), args, args.sizes("normalized_shape"));
}

/// Batch and instance norm differ only where they keep no statistics: in whether they reduce over the batch.
Traced channel_norm(const Call& call, int axis, bool over_batch) {
  const Held held(call, incoming(call, "num_features", axis));
  emit::Affine affine{held["weight"], held["bias"]};
  if (held["running_mean"] && !call.args.flag("use_input_stats") && !call.args.flag("training")) {
    return emit::batch_norm(
        call.tracer, call.x,
        {held.at("running_mean"), held.at("running_var"), affine, call.real("eps"), axis});
  }
  std::vector<int> axes = emit::axes_between(axis + 1, call.x.rank());
  if (over_batch) axes.push_back(0);
  for (auto* part : {&affine.scale, &affine.shift}) {
    if (*part) *part = emit::along_axis(call.tracer, **part, call.x, axis);
  }
  return emit::normalize(call.tracer, call.x, axes, call.real("eps"), affine);
}

Traced batch_norm(const Call& call) {
  if (call.rank > 0 && call.x.rank() != call.rank + 2 &&
      !(call.rank == 1 && call.x.rank() == 2 && !call.x.unbatched)) {
    refuse_rank(call, fmt::format("batch, channels, {}", spatial_names(call.rank)));
  }
  return channel_norm(call, 1, true);
}

Traced instance_norm(const Call& call) {
  return channel_norm(call, !call.is_layer() || is_batched(call) ? 1 : 0, false);
}

Traced group_norm(const Call& call) {
  if (call.is_layer() &&
      (call.x.rank() < 2 || !call.tracer.assume_equal(call.x.shape[1], call.args.size("num_channels")))) {
    throw input_error("expects {} channels, but {} gives {}", call.args["num_channels"].describe(),
                      call.tracer.source_of(call.x), to_string(call.x.shape));
  }
  const Held held(call);
  return emit::group_norm(call.tracer, call.x, call.args.positive("num_groups"), call.real("eps"),
                          {held["weight"], held["bias"]});
}

std::vector<int> normalized_axes(const Call& call) {
  const Sizes shape = call.args.sizes("normalized_shape");
  const auto count = static_cast<int>(shape.size());
  const auto equal = [&](const Size& a, const Size& b) { return call.tracer.assume_equal(a, b); };
  if (count == 0 || count > call.x.rank() ||
      !std::equal(call.x.shape.end() - count, call.x.shape.end(), shape.begin(), equal)) {
    throw input_error("expects the last axes to be {}, but {} gives {}", to_string(shape),
                      call.tracer.source_of(call.x), to_string(call.x.shape));
  }
  return emit::axes_between(call.x.rank() - count, call.x.rank());
}

Traced layer_norm(const Call& call) {
  const std::vector<int> axes = normalized_axes(call);
  const Held held(call);
  return emit::normalize(call.tracer, call.x, axes, call.real("eps"), {held["weight"], held["bias"]});
}

Traced rms_norm(const Call& call) {
  const std::vector<int> axes = normalized_axes(call);
  const auto count = static_cast<double>(call.tracer.attribute(product(call.args.sizes("normalized_shape"))));
  const Expression x = operand(0);
  const Expression y = x / apply(Fn::sqrt, activation::mean(x * x, count) +
                                               (call.args.has("eps") ? call.real("eps") : FLT_EPSILON));
  const std::optional<Traced> weight = Held(call)["weight"];
  return weight ? emit::map(call.tracer, y * operand(1), {call.x, *weight}, axes)
                : emit::map(call.tracer, y, {call.x}, axes);
}

Traced local_response_norm(const Call& call) {
  if (call.x.rank() < 3) refuse_rank(call, "batch, channels, and more");
  return emit::local_response_norm(
      call.tracer, call.x,
      {call.args.positive("size"), call.real("alpha"), call.real("beta"), call.real("k"), true});
}

Expression euclidean_norm(const Expression& x) { return apply(Fn::sqrt, apply(Fn::sum_over, x * x)); }

Traced normalize(const Call& call) {
  const Expression x = operand(0);
  const double p = call.real("p");
  if (p != 1 && p != 2) return call.tracer.shape_only(call.x.shape, "this norm");
  const Expression length = p == 1 ? apply(Fn::sum_over, apply(Fn::abs, x)) : euclidean_norm(x);
  return emit::map(call.tracer, x / apply(Fn::max, length, call.real("eps")), {call.x},
                   axes_of(call, "dim", call.x.rank()));
}

Traced weight_norm(const Call& call) {
  std::vector<int> axes = emit::axes_between(0, call.x.rank());
  std::erase(axes, call.args.integer("dim"));
  if (axes.empty()) throw Unsupported("a weight of one axis has no norm");
  return emit::map(call.tracer, operand(0) * operand(1) / euclidean_norm(operand(0)),
                   {call.x, call.tensor(call.args["g"])}, axes);
}

/// The weight over its largest singular value, by the vectors that training has left.
Traced spectral_norm(const Call& call) {
  Tracer& tracer = call.tracer;
  const Traced rows = emit::move_axis(tracer, call.x, axis_of(call, "dim"), 0);
  const Traced matrix = emit::reshape(tracer, rows, {rows.shape[0], -1});
  const Traced u = emit::unsqueeze(tracer, call.tensor(call.args["u"]), 1);
  const Traced sigma = emit::map(tracer, apply(Fn::sum_over, operand(0) * operand(1) * operand(2)),
                                 {matrix, u, call.tensor(call.args["v"])}, {0, 1});
  return emit::map(tracer, operand(0) / operand(1), {call.x, sigma});
}

}  // namespace

std::vector<Entry> torch_norms() {
  constexpr std::string_view bias = "bias=True";
  return {
      {"BatchNorm#d LazyBatchNorm#d SyncBatchNorm",
       "num_features, eps=1e-5, momentum=0.1, affine=True, track_running_stats=True, device=None, dtype=None",
       batch_norm, bias, "", channel_norm_slots},
      {"batch_norm",
       "running_mean, running_var, weight=None, bias=None, training=False, momentum=0.1, eps=1e-5",
       batch_norm},
      {"InstanceNorm#d",
       "num_features, eps=1e-5, momentum=0.1, affine=False, track_running_stats=False, device=None, "
       "dtype=None",
       instance_norm, bias, "", channel_norm_slots},
      {"instance_norm",
       "running_mean=None, running_var=None, weight=None, bias=None, use_input_stats=True, momentum=0.1, "
       "eps=1e-5",
       instance_norm},
      {"GroupNorm", "num_groups, num_channels, eps=1e-5, affine=True, device=None, dtype=None", group_norm,
       bias, "", group_norm_slots},
      {"group_norm", "num_groups, weight=None, bias=None, eps=1e-5", group_norm},
      {"LayerNorm", "normalized_shape, eps=1e-5, elementwise_affine=True, bias=True, device=None, dtype=None",
       layer_norm, "", "", layer_norm_slots},
      {"layer_norm", "normalized_shape, weight=None, bias=None, eps=1e-5", layer_norm},
      {"RMSNorm", "normalized_shape, eps=None, elementwise_affine=True, device=None, dtype=None", rms_norm,
       "", "", layer_norm_slots},
      {"rms_norm", "normalized_shape, weight=None, eps=None", rms_norm},
      {"LocalResponseNorm local_response_norm", "size, alpha=1e-4, beta=0.75, k=1.0", local_response_norm},
      {"normalize", "p=2.0, dim=1, eps=1e-12, out=None", normalize},
      {"_weight_norm", "g, dim=0", weight_norm},
      {"_spectral_norm", "u, v, dim=0", spectral_norm},
  };
}

}  // namespace convolt::layers
