#include <fmt/format.h>

#include <algorithm>

#include "convolt/layers.hpp"
#include "host/base/error.hpp"
#include "host/graph/lowerings.hpp"
#include "host/import/layers/layer_graph.hpp"

namespace convolt {
namespace {

using Operands = std::vector<Traced>;

std::string python(bool flag) { return flag ? "True" : "False"; }
std::string python(const PerAxis& sizes) {
  return sizes.values.empty() ? "None" : fmt::format("[{}]", fmt::join(sizes.values, ", "));
}

std::string python_or_none(std::int64_t size) { return size == 0 ? "None" : std::to_string(size); }

std::vector<int> resolve_axes(const std::vector<int>& axes, int rank) {
  std::vector<int> resolved;
  resolved.reserve(axes.size());
  for (const int axis : axes) resolved.push_back(emit::resolve_axis(axis, rank));
  return resolved;
}

layers::LayerGraph::Rule element_wise(const Expression& expression) {
  return [expression](Tracer& tracer, const Operands& x) { return emit::map(tracer, expression, x); };
}

}  // namespace

// Each struct becomes the text of its PyTorch layer, so that there is one set of defaults, checks and names.

Layer::Layer(std::string_view text, std::optional<Dialect> dialect) {
  layers::Syntax call = layers::parse_expression(text);
  if (call.kind != layers::Syntax::Kind::call)
    throw input_error("a layer such as ReLU() is needed, not {}", call.describe());
  if (!dialect) dialect = layers::infer_dialect({&call, 1}, {});
  bound_ = std::make_shared<const layers::BoundLayer>(std::move(call), *dialect);
}

Layer::Layer(const Conv& l)
    : Layer(fmt::format("ConvNd({}, {}, {}, {}, {}, {}, {}, {})", python_or_none(l.in), l.out,
                        python(l.kernel), python(l.stride), l.same_padding ? "'same'" : python(l.padding),
                        python(l.dilation), l.groups, python(l.bias))) {}

Layer::Layer(const ConvTranspose& l)
    : Layer(fmt::format("ConvTransposeNd({}, {}, {}, {}, {}, {}, {}, {}, {})", python_or_none(l.in), l.out,
                        python(l.kernel), python(l.stride), python(l.padding), python(l.output_padding),
                        l.groups, python(l.bias), python(l.dilation))) {}

Layer::Layer(const MaxPool& l)
    : Layer(fmt::format("MaxPoolNd({}, {}, {}, {}, False, {})", python(l.kernel), python(l.stride),
                        python(l.padding), python(l.dilation), python(l.ceil_mode))) {}

Layer::Layer(const AvgPool& l)
    : Layer(fmt::format("AvgPoolNd({}, {}, {}, {}, {}, {})", python(l.kernel), python(l.stride),
                        python(l.padding), python(l.ceil_mode), python(l.count_include_pad),
                        python_or_none(l.divisor_override))) {}

Layer::Layer(const AdaptiveMaxPool& l) : Layer(fmt::format("AdaptiveMaxPoolNd({})", python(l.output_size))) {}
Layer::Layer(const AdaptiveAvgPool& l) : Layer(fmt::format("AdaptiveAvgPoolNd({})", python(l.output_size))) {}

Layer::Layer(const Linear& l)
    : Layer(fmt::format("Linear({}, {}, {})", python_or_none(l.in), l.out, python(l.bias))) {}

Layer::Layer(const Flatten& l) : Layer(fmt::format("Flatten({}, {})", l.start, l.end)) {}
Layer::Layer(const BatchNorm& l) : Layer(fmt::format("BatchNormNd(None, {})", l.epsilon)) {}
Layer::Layer(const ReLU&) : Layer("ReLU()") {}
Layer::Layer(const LeakyReLU& l) : Layer(fmt::format("LeakyReLU({})", l.slope)) {}
Layer::Layer(const GELU&) : Layer("GELU()") {}
Layer::Layer(const SiLU&) : Layer("SiLU()") {}
Layer::Layer(const Sigmoid&) : Layer("Sigmoid()") {}
Layer::Layer(const Tanh&) : Layer("Tanh()") {}
Layer::Layer(const Softmax& l) : Layer(fmt::format("Softmax({})", l.axis)) {}

Layer::Layer(const Upsample& l) : Layer(fmt::format("Upsample(scale_factor={})", python(l.scale))) {}

Network sequential(const std::vector<Layer>& layers) {
  NetworkBuilder builder;
  NetworkBuilder::Value value = builder.input("input");
  for (const Layer& layer : layers) value = builder.apply(layer, value);
  builder.output("output", value);
  return builder.build();
}

struct NetworkBuilder::State {
  layers::LayerGraph graph;

  std::string named(const std::string& name) const {
    return name.empty() ? std::to_string(graph.step_count()) : name;
  }

  Value step(const char* type, const std::string& name, const std::vector<Value>& values,
             layers::LayerGraph::Rule rule) {
    std::vector<int> operands;
    operands.reserve(values.size());
    for (const Value value : values) operands.push_back(value.index);
    return {graph.add_step({named(name), type}, std::move(operands), std::move(rule))};
  }
};

NetworkBuilder::NetworkBuilder() : state_(std::make_unique<State>()) {}
NetworkBuilder::NetworkBuilder(NetworkBuilder&&) noexcept = default;
NetworkBuilder& NetworkBuilder::operator=(NetworkBuilder&&) noexcept = default;
NetworkBuilder::~NetworkBuilder() = default;

auto NetworkBuilder::input(const std::string& name, std::optional<Sizes> shape) -> Value {
  return {state_->graph.add_input({name, std::move(shape)})};
}

auto NetworkBuilder::apply(const Layer& layer, Value x, const std::string& name) -> Value {
  return {state_->graph.add_layer(state_->named(name), layer.bound_, x.index)};
}

auto NetworkBuilder::add(Value a, Value b, const std::string& name) -> Value {
  return state_->step("Add", name, {a, b}, element_wise(operand(0) + operand(1)));
}

auto NetworkBuilder::subtract(Value a, Value b, const std::string& name) -> Value {
  return state_->step("Subtract", name, {a, b}, element_wise(operand(0) - operand(1)));
}

auto NetworkBuilder::multiply(Value a, Value b, const std::string& name) -> Value {
  return state_->step("Multiply", name, {a, b}, element_wise(operand(0) * operand(1)));
}

auto NetworkBuilder::rescale(Value x, double scale, double offset, const std::string& name) -> Value {
  return state_->step("Rescale", name, {x}, element_wise(operand(0) * scale + offset));
}

auto NetworkBuilder::concatenate(const std::vector<Value>& parts, int axis, const std::string& name)
    -> Value {
  if (parts.empty()) throw input_error("there is nothing to concatenate");
  return state_->step("Concatenate", name, parts, [axis](Tracer& tracer, const Operands& x) {
    return emit::concat(tracer, x, emit::resolve_axis(axis, x[0].rank()));
  });
}

auto NetworkBuilder::reshape(Value x, const Sizes& shape, const std::string& name) -> Value {
  return state_->step("Reshape", name, {x}, [shape](Tracer& tracer, const Operands& in) {
    Sizes filled = shape;
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (shape[axis] == 0) filled[axis] = in[0].shape[emit::resolve_axis(axis, in[0].rank())];
    }
    return emit::reshape(tracer, in[0], std::move(filled));
  });
}

auto NetworkBuilder::permute(Value x, const std::vector<int>& order, const std::string& name) -> Value {
  return state_->step("Permute", name, {x}, [order](Tracer& tracer, const Operands& in) {
    return emit::permute(tracer, in[0], resolve_axes(order, in[0].rank()));
  });
}

auto NetworkBuilder::mean(Value x, const std::vector<int>& axes, bool keep_axes, const std::string& name)
    -> Value {
  if (axes.empty()) throw input_error("a mean needs at least one axis");
  return state_->step("Mean", name, {x}, [axes, keep_axes](Tracer& tracer, const Operands& in) {
    const std::vector<int> reduced = resolve_axes(axes, in[0].rank());
    Size count = 1;
    Sizes kept;
    for (int axis = 0; axis < in[0].rank(); ++axis) {
      if (std::ranges::count(reduced, axis) > 0) {
        count = count * in[0].shape[axis];
      } else {
        kept.push_back(in[0].shape[axis]);
      }
    }
    const Traced y = emit::map(
        tracer, activation::mean(operand(0), static_cast<double>(tracer.attribute(count))), in, reduced);
    return keep_axes ? y : emit::reshape(tracer, y, std::move(kept));
  });
}

void NetworkBuilder::output(const std::string& name, Value value) {
  state_->graph.add_output(name, value.index);
}

Network NetworkBuilder::build(Layout axis_order) const {
  if (!state_->graph.has_outputs())
    throw input_error("the network has no output; call output() before build()");
  auto graph = std::make_shared<layers::LayerGraph>(state_->graph);
  graph->set_axis_order(axis_order);
  return Network(std::move(graph));
}

}  // namespace convolt
