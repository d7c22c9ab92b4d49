#include <algorithm>

#include "host/base/error.hpp"
#include "host/import/layers/layer_graph.hpp"
#include "host/import/layers/listing.hpp"

namespace convolt {
namespace {

using layers::Arguments;
using layers::Syntax;

bool is_input(const Arguments& args) { return args.type() == "Input" || args.type() == "InputLayer"; }

/// An open batch is 1, and any other open size is a letter.
Sizes keras_shape(std::span<const Syntax> axes, Sizes shape = {}) {
  for (const Syntax& axis : axes) {
    if (axis.kind != Syntax::Kind::none) {
      shape.push_back(axis.as_size());
    } else {
      shape.push_back(shape.empty() ? 1 : letter(fmt::format("n{}", shape.size())));
    }
  }
  return shape;
}

std::optional<Sizes> declared_shape(const Arguments& args) try {
  // A bare name is a tuple that is defined elsewhere, so not even its length is known.
  const auto gives = [&](std::string_view name) {
    return args.has(name) && (args[name].kind != Syntax::Kind::name || name == "input_dim");
  };
  for (const auto* name : {"batch_shape", "batch_input_shape"}) {
    if (gives(name)) return keras_shape(args.tuple(name));
  }
  for (const auto* name : {"shape", "input_shape", "input_dim"}) {
    if (gives(name)) return keras_shape(args.tuple(name), keras_shape(args.tuple("batch_size")));
  }
  return {};
} catch (const InputError& error) {
  throw input_error("line {}: in the input's shape, {}", args.line(), error.what());
}

}  // namespace

Dialect parse_dialect(std::string_view name) {
  if (name != "torch" && name != "keras")
    throw input_error("unknown dialect '{}'; choose from torch, keras", name);
  return name == "torch" ? Dialect::torch : Dialect::keras;
}

Sizes parse_shape(std::string_view text) try {
  // "1x3x224x224" is how shapes are printed.
  std::string listed(text);
  if (text.find_first_not_of("0123456789x") == std::string_view::npos && !text.starts_with('x')) {
    std::ranges::replace(listed, 'x', ',');
  }
  const Syntax list = layers::parse_expression("[" + listed + "]");
  const bool bracketed = list.items.size() == 1 && list.items[0].kind == Syntax::Kind::list;
  Sizes shape;
  for (const Syntax& size : (bracketed ? list.items[0] : list).items) {
    shape.push_back(size.as_size());
    if (!size.key.empty() || (shape.back().known() && shape.back().number() < 0))
      throw input_error("a size is 0 or more");
  }
  if (shape.empty()) throw input_error("it is empty");
  return shape;
} catch (const InputError&) {
  throw input_error(
      "'{:.80}' is not a shape; write sizes or letters with commas between, batch included, as in "
      "1,3,224,224 or N,3,H,W",
      text);
}

Network parse_layers(std::string_view text, std::optional<Dialect> dialect) {
  layers::Listing listing = layers::read_listing(text);
  if (!dialect) dialect = layers::infer_dialect(listing.layers, listing.hint);
  const bool keras = dialect == Dialect::keras;

  auto graph = std::make_shared<layers::LayerGraph>();
  graph->set_axis_order(keras ? nhwc : nchw);
  std::optional<int> value;
  for (Syntax& call : listing.layers) {
    // Keras numbers its layers without the input.
    std::string name = keras ? std::to_string(graph->step_count()) : call.key;
    auto layer = std::make_shared<const layers::BoundLayer>(std::move(call), *dialect);
    const Arguments& args = layer->arguments();
    if (value && is_input(args)) throw input_error("line {}: {} must come first", args.line(), args.type());
    if (!value) {
      const auto& built = listing.built_shape;
      value = graph->add_input({"input", built ? keras_shape(built->items) : declared_shape(args)});
    }
    if (args["data_format"].text == "channels_first") graph->set_axis_order(nchw);
    if (!is_input(args)) value = graph->add_layer(std::move(name), layer, *value, args.line());
  }
  if (graph->step_count() == 0)
    throw input_error("there are no layers; a layer list reads like: Conv2d(1, 32, 3) ReLU()");
  graph->add_output("output", *value);
  return Network(std::move(graph));
}

}  // namespace convolt
