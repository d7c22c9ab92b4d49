// PyTorch's linear layers, matrix products, embeddings and attention.
#include <algorithm>

#include "host/base/error.hpp"
#include "host/import/layers/torch/torch.hpp"

namespace convolt::layers {
namespace {

std::vector<Slot> linear_slots(const Arguments& args, const Size& in, int /*rank*/) {
  const Size out = args.positive("out_features");
  std::vector<Slot> slots{{"weight", {out, in}}};
  if (args.flag("bias")) slots.push_back({"bias", {out}});
  return slots;
}

/// Refuses rows that were meant to be samples, and are only parts of them or more than one.
void check_rows_are_samples(const Call& call) {
  const Traced& x = call.x;
  const Sizes& sample = x.flattened;
  if (sample.empty() || product(sample) == x.shape.back()) return;
  const Size& width = x.shape.back();
  const bool declared =
      !call.is_layer() || (call.args.has("in_features") && call.args.size("in_features") == width);
  const bool is_one_channel = sample.size() == 3 && width == sample[1] * sample[2] && width != sample[0];
  if (declared && (x.unbatched || is_one_channel)) return;
  const std::string features = to_string(product(sample));
  if (x.unbatched) {
    throw MissingBatch(
        fmt::format("the batch seems to be missing from the input's shape, so the channels of {} were "
                    "taken for samples; with a batch, it gets {} features",
                    to_string(sample), features));
  }
  throw input_error(
      "the view before it changes the batch: it makes rows of {0}, but a sample has {1} features ({2}); "
      "write "
      "Linear({1}, {3}), and view(-1, {1}) before it",
      to_string(width), features, to_string(sample),
      call.is_layer() ? call.args["out_features"].describe() : "...");
}

Traced linear(const Call& call) {
  check_rows_are_samples(call);
  const Held held(call, incoming(call, "in_features", -1, "out_features"));
  if (held.at("weight").rank() != 2) throw Unsupported("the weight must be a matrix");
  return emit::linear(call.tracer, call.x, held.at("weight"), held["bias"]);
}

Traced matrix_product(const Call& call) {
  return matmul(call.tracer, call.x, call.tensor(call.args["other"]));
}

Traced add_product(const Call& call) {
  const Traced y = matmul(call.tracer, call.tensor(call.args["mat1"]), call.tensor(call.args["other"]));
  const Expression scaled = operand(0) * call.real("alpha");
  const double beta = call.real("beta");
  return beta == 0 ? emit::map(call.tracer, scaled, {y})
                   : emit::map(call.tracer, scaled + operand(1) * beta, {y, call.x});
}

/// `x`, whose axes are named by the letters of `from`, with those of `to`. The ones that it lacks have
/// size 1.
Traced with_axes(Tracer& tracer, const Traced& x, std::string_view from, std::string_view to) {
  std::vector<int> order;
  Sizes shape;
  for (const char name : to) {
    const std::size_t axis = from.find(name);
    if (axis != std::string_view::npos) order.push_back(static_cast<int>(axis));
    shape.push_back(axis == std::string_view::npos ? 1 : x.shape.at(axis));
  }
  return emit::reshape(tracer, emit::permute(tracer, x, order), shape);
}

/// Two operands make a batch of matrix products, once their axes are sorted by what they do.
Traced einsum(const Call& call) {
  Tracer& tracer = call.tracer;
  std::string equation(call.args["equation"].word());
  std::erase(equation, ' ');
  const std::vector<Traced> x = call.tensors(call.args["operands"]);
  const std::vector<std::string_view> sides = split(equation, "->");
  const std::vector<std::string_view> terms =
      sides.size() == 2 ? split(sides[0], ",") : std::vector<std::string_view>{};
  bool plain = x.size() == 2 && terms.size() == 2 && equation.find('.') == std::string::npos &&
               std::ssize(terms[0]) == x[0].rank() && std::ssize(terms[1]) == x[1].rank();
  std::string batch;
  std::array<std::string, 2> own;
  std::string summed;
  std::map<char, Size> sizes;
  for (int side = 0; plain && side < 2; ++side) {
    for (const char name : terms[side]) {
      const bool shared = std::ranges::count(terms[1 - side], name) > 0;
      const bool kept = std::ranges::count(sides[1], name) > 0;
      plain = plain && (shared || kept) && std::ranges::count(terms[side], name) == 1;
      if (sizes.emplace(name, x[side].shape[terms[side].find(name)]).second)
        (shared ? kept ? batch : summed : own[side]) += name;
    }
  }
  const std::string result = batch + own[0] + own[1];
  if (!plain || !std::ranges::is_permutation(result, sides[1]))
    throw Unsupported("only a plain product of two tensors is supported");
  const auto sizes_of = [&](std::string_view names) {
    Sizes shape;
    for (const char name : names) shape.push_back(sizes.at(name));
    return shape;
  };
  const auto matrices = [&](int side, const std::string& rows, const std::string& columns) {
    return emit::reshape(tracer, with_axes(tracer, x[side], terms[side], batch + rows + columns),
                         {product(sizes_of(batch)), product(sizes_of(rows)), product(sizes_of(columns))});
  };
  const Traced y = matmul(tracer, matrices(0, own[0], summed), matrices(1, summed, own[1]));
  return with_axes(tracer, emit::reshape(tracer, y, sizes_of(result)), result, sides[1]);
}

std::vector<Slot> embedding_slots(const Arguments& args, const Size& /*in*/, int /*rank*/) {
  return {{"weight", {args.positive("num_embeddings"), args.positive("embedding_dim")}}};
}

Traced embedding(const Call& call) {
  if (call.args.has("max_norm")) call.tracer.doubt("max_norm is not supported");
  return look_up(call.tracer, call.x, Held(call).at("weight"));
}

/// A mask may hold flags or numbers, and a trace does not tell which.
Traced masked_if(const Call& call, const Traced& weights, std::initializer_list<const char*> masks) {
  const bool masked = call.inputs.flag("is_causal") ||
                      std::ranges::any_of(masks, [&](const char* name) { return call.inputs.has(name); });
  return masked ? call.tracer.shape_only(weights.shape, "masked attention") : weights;
}

Traced dot_product_attention(const Call& call) {
  const std::optional<double> scale =
      call.args.has("scale") ? std::optional(call.real("scale")) : std::nullopt;
  const Traced weights = attention_weights(call.tracer, call.x, call.tensor(call.args["key"]), scale);
  return matmul(call.tracer, masked_if(call, weights, {"attn_mask"}), call.tensor(call.args["value"]));
}

std::vector<Slot> attention_slots(const Arguments& args, const Size& in, int /*rank*/) {
  std::vector<Slot> slots{{"in_proj_weight", {3 * in, in}}, {"out_proj.weight", {in, in}}};
  if (args.flag("bias")) slots.insert(slots.end(), {{"in_proj_bias", {3 * in}}, {"out_proj.bias", {in}}});
  return slots;
}

Value multihead_attention(const Call& call) {
  Tracer& tracer = call.tracer;
  const Arguments& args = call.args;
  const auto differs = [&](const char* name) {
    return args.has(name) && args.size(name) != args.size("embed_dim");
  };
  if (args.flag("add_bias_kv") || args.flag("add_zero_attn") || differs("kdim") || differs("vdim") ||
      call.x.rank() != 3)
    throw Unsupported("only attention among batches of sequences of one width is supported");
  const Size width = incoming(call, "embed_dim", -1, "num_heads");
  const Size heads = args.positive("num_heads");
  const Held held(call, width);
  const int batch_axis = args.flag("batch_first") ? 0 : 1;
  const auto project = [&](const char* name, int index) {
    const auto third = [&](const Traced& all) { return emit::slice(tracer, all, 0, width * index, width); };
    const Traced x = call.tensor(call.inputs[name]);
    if (x.rank() != 3) throw input_error("{} must have 3 axes, not be {}", name, to_string(x.shape));
    std::optional<Traced> bias = held["in_proj_bias"];
    if (bias) bias = third(*bias);
    const Traced y = emit::linear(tracer, x, third(held.at("in_proj_weight")), bias);
    const Traced parted =
        emit::reshape(tracer, y, {y.shape[0], y.shape[1], heads, emit::per_group(tracer, width, heads)});
    return emit::permute(tracer, parted, {batch_axis, 2, 1 - batch_axis, 3});
  };
  const Traced query = project("query", 0);
  Traced weights =
      masked_if(call, attention_weights(tracer, query, project("key", 1)), {"attn_mask", "key_padding_mask"});
  const Traced mixed =
      emit::move_axis(tracer, matmul(tracer, weights, project("value", 2)), 2, 1 - batch_axis);
  const Traced y = emit::linear(tracer, emit::flatten(tracer, mixed, 2, 3), held.at("out_proj.weight"),
                                held["out_proj.bias"]);
  tracer.row().in_features.reset();
  if (!call.inputs.flag("need_weights")) return Value::of({y, {}});
  if (call.inputs.flag("average_attn_weights"))
    weights = emit::reduce(tracer, emit::Reduction::mean, weights, {1}, false);
  return Value::of({y, weights});
}

using Parts = std::vector<std::pair<std::string, BoundLayer>>;

std::vector<Slot> slots_of(const Parts& parts) {
  std::vector<Slot> slots;
  for (const auto& [name, layer] : parts) {
    for (Slot& slot : layer.slots())
      slots.push_back({name + "." + slot.name, std::move(slot.shape), slot.trained});
  }
  return slots;
}

Parts encoder_layer_parts(const Arguments& args, const Size& width) {
  const auto part = [&](const char* name, const char* type, std::vector<Argument> given) {
    given.push_back({"bias", args["bias"]});
    return std::pair<std::string, BoundLayer>(name, BoundLayer({type}, std::move(given), Dialect::torch));
  };
  const Value& hidden = args["dim_feedforward"];
  return {part("self_attn", "MultiheadAttention",
               {{"", width}, {"", args["nhead"]}, {"batch_first", args["batch_first"]}}),
          part("linear1", "Linear", by_position({width, hidden})),
          part("linear2", "Linear", by_position({hidden, width})),
          part("norm1", "LayerNorm", by_position({width, args["layer_norm_eps"]})),
          part("norm2", "LayerNorm", by_position({width, args["layer_norm_eps"]}))};
}

Traced encoder_layer(const Call& call) {
  Tracer& tracer = call.tracer;
  const Parts parts = encoder_layer_parts(call.args, incoming(call, "d_model", -1, "nhead"));
  const auto through = [&](int part, const std::vector<Value>& x) {
    return call.tensor(call.inner(parts[part].second, parts[part].first, by_position(x)).spread()[0]);
  };
  const auto with_residual = [&](const Traced& x, int norm,
                                 const std::function<Traced(const Traced&)>& block) {
    const bool norm_first = call.args.flag("norm_first");
    const Traced y =
        emit::map(tracer, operand(0) + operand(1), {x, block(norm_first ? through(norm, {x}) : x)});
    return norm_first ? y : through(norm, {y});
  };
  const Traced attended = with_residual(call.x, 3, [&](const Traced& x) {
    return masked_if(call, through(0, {x, x, x}), {"src_mask", "src_key_padding_mask"});
  });
  const bool is_relu = call.args.choice("activation", {"relu", "gelu"}) == "relu";
  Traced y = with_residual(attended, 4, [&](const Traced& x) {
    return through(2, {emit::map(tracer, (is_relu ? activation::relu : activation::gelu)(operand(0)),
                                 {through(1, {x})})});
  });
  tracer.row().in_features.reset();
  return y;
}

Parts encoder_parts(const Arguments& args) {
  constexpr std::int64_t most_layers = 256;
  const std::int64_t count = args.integer("num_layers");
  const auto is_layer = [&](const char* name, std::string_view types) {
    return args[name].is(Value::Kind::layer) && is_among(args[name].layer().type(), types);
  };
  if (!is_layer("encoder_layer", "TransformerEncoderLayer") ||
      (args.has("norm") && !is_layer("norm", "LayerNorm RMSNorm")) || count > most_layers)
    throw Unsupported(
        fmt::format("only up to {} of PyTorch's own encoder layers are supported", most_layers));
  Parts parts;
  for (std::int64_t i = 0; i < count; ++i)
    parts.emplace_back(fmt::format("layers.{}", i), args["encoder_layer"].layer());
  if (args.has("norm")) parts.emplace_back("norm", args["norm"].layer());
  return parts;
}

Traced encoder(const Call& call) {
  Traced x = call.x;
  for (const auto& [name, layer] : encoder_parts(call.args))
    x = call.tensor(call.inner(layer, name, {{"", x}}));
  return masked_if(call, x, {"mask", "src_key_padding_mask"});
}

}  // namespace

std::vector<Entry> torch_products() {
  return {
      {.names = "Linear LazyLinear",
       .parameters = "in_features, out_features, bias=True, device=None, dtype=None",
       .rule = linear,
       .slots = linear_slots},
      {"linear", "weight, bias=None", linear},
      {"matmul mm bmm", "other", matrix_product},
      {"addmm baddbmm", "mat1, other", add_product, "beta=1, alpha=1"},
      {.names = "einsum", .parameters = "equation, *operands", .rule = einsum, .inputs = ""},
      {.names = "Embedding",
       .parameters = "num_embeddings, embedding_dim, padding_idx=None, max_norm=None, norm_type=2.0, "
                     "scale_grad_by_freq=False, sparse=False, device=None, dtype=None",
       .rule = embedding,
       .slots = embedding_slots},
      {"embedding",
       "weight, padding_idx=None, max_norm=None, norm_type=2.0, scale_grad_by_freq=False, sparse=False",
       embedding},
      {.names = "scaled_dot_product_attention",
       .parameters = "key, value, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None",
       .rule = dot_product_attention,
       .inputs = "query"},
      {.names = "MultiheadAttention",
       .parameters =
           "embed_dim, num_heads, dropout=0.0, bias=True, add_bias_kv=False, add_zero_attn=False, kdim=None, "
           "vdim=None, batch_first=False, device=None, dtype=None",
       .rule = multihead_attention,
       .slots = attention_slots,
       .inputs = "query, key, value, key_padding_mask=None, need_weights=True, attn_mask=None, "
                 "average_attn_weights=True, is_causal=False"},
      {.names = "TransformerEncoderLayer",
       .parameters =
           "d_model, nhead, dim_feedforward=2048, dropout=0.1, activation='relu', layer_norm_eps=1e-5, "
           "batch_first=False, norm_first=False, bias=True, device=None, dtype=None",
       .rule = encoder_layer,
       .slots = [](const Arguments& args, const Size& in,
                   int) { return slots_of(encoder_layer_parts(args, in)); },
       .inputs = "src, src_mask=None, src_key_padding_mask=None, is_causal=False"},
      {.names = "TransformerEncoder",
       .parameters = "encoder_layer, num_layers, norm=None, enable_nested_tensor=True, mask_check=True",
       .rule = encoder,
       .slots = [](const Arguments& args, const Size&, int) { return slots_of(encoder_parts(args)); },
       .inputs = "src, mask=None, src_key_padding_mask=None, is_causal=False"},
  };
}

}  // namespace convolt::layers
