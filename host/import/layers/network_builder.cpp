// The public C++ builder. Its structs and steps are bound to the catalogue's layers and functions.
#include <algorithm>

#include "convolt/layers.hpp"
#include "host/base/error.hpp"
#include "host/graph/definition.hpp"
#include "host/graph/rules.hpp"
#include "host/import/layers/builder.hpp"

namespace convolt {
namespace {

using layers::BoundLayer;
using layers::Builder;
using layers::Place;
using Typed = layers::Value;

Typed typed(const PerAxis& sizes) {
  return sizes.values.empty() ? Typed() : Typed::of_sizes(to_sizes(sizes.values));
}
Typed typed(const std::vector<int>& axes) { return Typed::of({axes.begin(), axes.end()}); }
Typed unless_zero(std::int64_t size) { return size == 0 ? Typed() : Typed(size); }

std::shared_ptr<const BoundLayer> torch_layer(const char* type, const std::vector<Typed>& values = {}) {
  return std::make_shared<BoundLayer>(layers::Callee{type}, layers::by_position(values), Dialect::torch);
}

/// Steps in the order in which they were added. A step's number is that of its value.
struct StepList : Definition {
  using Rule = std::function<Typed(Builder&, const Place&, std::vector<Typed>)>;

  struct Step {
    Place place;
    std::vector<int> operands;
    Rule rule;  ///< Empty for an input.
  };

  std::vector<Network::Input> inputs() const override { return ports; }
  Layout axis_order() const override { return order; }

  std::vector<TracedOutput> trace(Tracer& tracer, const std::vector<Traced>& given) const override {
    Builder builder(tracer);
    std::vector<Typed> values;
    auto input = given.begin();
    for (const Step& step : steps) {
      std::vector<Typed> operands;
      operands.reserve(step.operands.size());
      for (const int operand : step.operands) operands.push_back(values[operand]);
      values.push_back(step.rule ? step.rule(builder, step.place, std::move(operands)) : *input++);
    }
    std::vector<TracedOutput> results;
    results.reserve(outputs.size());
    for (const auto& [name, value] : outputs) results.push_back({name, builder.traced(values[value])});
    return results;
  }

  std::vector<Network::Input> ports;
  std::vector<Step> steps;
  std::vector<std::pair<std::string, int>> outputs;
  Layout order = nchw;
};

/// The catalogue's function, of the step's operands and then `rest`.
StepList::Rule function_of(const char* name, const std::vector<Typed>& rest = {}) {
  return [=](Builder& builder, const Place& place, std::vector<Typed> values) {
    values.insert(values.end(), rest.begin(), rest.end());
    return builder.call(name, place, layers::by_position(values));
  };
}

StepList::Rule layer_of(std::shared_ptr<const BoundLayer> layer) {
  return [layer = std::move(layer)](Builder& builder, const Place& place, const std::vector<Typed>& values) {
    return layer->passed_on(builder.apply(*layer, place, layers::by_position(values)));
  };
}

}  // namespace

Layer::Layer(const Conv& l)
    : bound_(torch_layer(
          "ConvNd", {unless_zero(l.in), l.out, typed(l.kernel), typed(l.stride),
                     l.same_padding ? "same" : typed(l.padding), typed(l.dilation), l.groups, l.bias})) {}

Layer::Layer(const ConvTranspose& l)
    : bound_(torch_layer("ConvTransposeNd",
                         {unless_zero(l.in), l.out, typed(l.kernel), typed(l.stride), typed(l.padding),
                          typed(l.output_padding), l.groups, l.bias, typed(l.dilation)})) {}

Layer::Layer(const MaxPool& l)
    : bound_(torch_layer("MaxPoolNd", {typed(l.kernel), typed(l.stride), typed(l.padding), typed(l.dilation),
                                       false, l.ceil_mode})) {}

Layer::Layer(const AvgPool& l)
    : bound_(torch_layer("AvgPoolNd", {typed(l.kernel), typed(l.stride), typed(l.padding), l.ceil_mode,
                                       l.count_include_pad, unless_zero(l.divisor_override)})) {}

Layer::Layer(const AdaptiveMaxPool& l) : bound_(torch_layer("AdaptiveMaxPoolNd", {typed(l.output_size)})) {}
Layer::Layer(const AdaptiveAvgPool& l) : bound_(torch_layer("AdaptiveAvgPoolNd", {typed(l.output_size)})) {}
Layer::Layer(const Linear& l) : bound_(torch_layer("Linear", {unless_zero(l.in), l.out, l.bias})) {}
Layer::Layer(const Flatten& l) : bound_(torch_layer("Flatten", {l.start, l.end})) {}
Layer::Layer(const BatchNorm& l) : bound_(torch_layer("BatchNormNd", {Typed(), l.epsilon})) {}
Layer::Layer(const ReLU&) : bound_(torch_layer("ReLU")) {}
Layer::Layer(const LeakyReLU& l) : bound_(torch_layer("LeakyReLU", {l.slope})) {}
Layer::Layer(const GELU&) : bound_(torch_layer("GELU")) {}
Layer::Layer(const SiLU&) : bound_(torch_layer("SiLU")) {}
Layer::Layer(const Sigmoid&) : bound_(torch_layer("Sigmoid")) {}
Layer::Layer(const Tanh&) : bound_(torch_layer("Tanh")) {}
Layer::Layer(const Softmax& l) : bound_(torch_layer("Softmax", {l.axis})) {}
Layer::Layer(const Upsample& l) : bound_(torch_layer("Upsample", {Typed(), typed(l.scale)})) {}

Network sequential(const std::vector<Layer>& layers) {
  NetworkBuilder builder;
  NetworkBuilder::Value value = builder.input("input");
  for (const Layer& layer : layers) value = builder.apply(layer, value);
  builder.output("output", value);
  return builder.build();
}

struct NetworkBuilder::State {
  StepList list;

  int index_of(Value value) const {
    if (value.index < 0 || value.index >= std::ssize(list.steps))
      throw input_error("a value does not come from this builder");
    return value.index;
  }

  Value step(const std::string& type, std::string name, const std::vector<Value>& values,
             StepList::Rule rule) {
    std::vector<int> operands;
    operands.reserve(values.size());
    for (const Value value : values) operands.push_back(index_of(value));
    if (name.empty()) name = std::to_string(list.steps.size() - list.ports.size());
    list.steps.push_back({{.label = {name, type}, .owner = name}, std::move(operands), std::move(rule)});
    return {static_cast<int>(list.steps.size()) - 1};
  }
};

NetworkBuilder::NetworkBuilder() : state_(std::make_unique<State>()) {}
NetworkBuilder::NetworkBuilder(NetworkBuilder&&) noexcept = default;
NetworkBuilder& NetworkBuilder::operator=(NetworkBuilder&&) noexcept = default;
NetworkBuilder::~NetworkBuilder() = default;

auto NetworkBuilder::input(const std::string& name, std::optional<Sizes> shape) -> Value {
  if (std::ranges::count(state_->list.ports, name, &Network::Input::name) > 0)
    throw input_error("two inputs are named '{}'", name);
  const Value value = state_->step("Input", name, {}, {});
  state_->list.ports.push_back({name, std::move(shape)});
  return value;
}

auto NetworkBuilder::apply(const Layer& layer, Value x, const std::string& name) -> Value {
  return state_->step(layer.bound_->type(), name, {x}, layer_of(layer.bound_));
}

auto NetworkBuilder::add(Value a, Value b, const std::string& name) -> Value {
  return state_->step("Add", name, {a, b}, function_of("add"));
}

auto NetworkBuilder::subtract(Value a, Value b, const std::string& name) -> Value {
  return state_->step("Subtract", name, {a, b}, function_of("sub"));
}

auto NetworkBuilder::multiply(Value a, Value b, const std::string& name) -> Value {
  return state_->step("Multiply", name, {a, b}, function_of("mul"));
}

auto NetworkBuilder::rescale(Value x, double scale, double offset, const std::string& name) -> Value {
  const auto layer = std::make_shared<BoundLayer>(layers::Callee{"Rescaling"},
                                                  layers::by_position({scale, offset}), Dialect::keras);
  return state_->step("Rescale", name, {x}, layer_of(layer));
}

auto NetworkBuilder::concatenate(const std::vector<Value>& parts, int axis, const std::string& name)
    -> Value {
  if (parts.empty()) throw input_error("there is nothing to concatenate");
  return state_->step(
      "Concatenate", name, parts, [axis](Builder& builder, const Place& place, std::vector<Typed> x) {
        return builder.call("cat", place, layers::by_position({Typed::of(std::move(x)), axis}));
      });
}

auto NetworkBuilder::reshape(Value x, const Sizes& shape, const std::string& name) -> Value {
  return state_->step(
      "Reshape", name, {x}, [shape](Builder& builder, const Place& place, const std::vector<Typed>& in) {
        const Traced from = builder.traced(in[0]);
        Sizes filled = shape;
        for (int axis = 0; axis < std::ssize(shape); ++axis) {
          if (shape[axis] == 0) filled[axis] = from.shape[emit::resolve_axis(axis, from.rank())];
        }
        return builder.call("reshape", place, layers::by_position({in[0], Typed::of_sizes(filled)}));
      });
}

auto NetworkBuilder::permute(Value x, const std::vector<int>& order, const std::string& name) -> Value {
  return state_->step("Permute", name, {x}, function_of("permute", {typed(order)}));
}

auto NetworkBuilder::mean(Value x, const std::vector<int>& axes, bool keep_axes, const std::string& name)
    -> Value {
  if (axes.empty()) throw input_error("a mean needs at least one axis");
  return state_->step("Mean", name, {x}, function_of("mean", {typed(axes), keep_axes}));
}

void NetworkBuilder::output(const std::string& name, Value value) {
  if (std::ranges::count(state_->list.outputs, name, &std::pair<std::string, int>::first) > 0)
    throw input_error("two outputs are named '{}'", name);
  state_->list.outputs.emplace_back(name, state_->index_of(value));
}

Network NetworkBuilder::build(Layout axis_order) const {
  if (state_->list.outputs.empty())
    throw input_error("the network has no output; call output() before build()");
  auto list = std::make_shared<StepList>(state_->list);
  list->order = axis_order;
  return Network(std::move(list));
}

}  // namespace convolt
