#include "host/import/onnx/onnx.hpp"

#include <algorithm>
#include <unordered_set>

#include "host/base/error.hpp"
#include "host/graph/definition.hpp"
#include "host/import/onnx/casts.hpp"
#include "host/import/onnx/frozen.hpp"
#include "host/io/extension.hpp"

namespace convolt {
namespace onnx {
namespace {

/// One trace of a model.
class Walker {
 public:
  Walker(const Model& model, const Schedule& schedule, Tracer& tracer, Observer observe = {})
      : model_(model), schedule_(schedule), tracer_(tracer), observe_(std::move(observe)) {}

  std::vector<TracedOutput> trace(const std::vector<Traced>& inputs) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Port& port = model_.inputs[i];
      if (port.shape && port.shape->size() != inputs[i].shape.size()) {
        throw input_error("the input '{}' has {} axes in the model, but the shape given is {}", port.name,
                          port.shape->size(), to_string(inputs[i].shape));
      }
      values_.emplace(port.name, inputs[i]);
    }
    for (const Step& step : schedule_.steps) {
      const LayerLabel label{step.node->name, std::string(step.node->type)};
      if (step.varies) {
        tracer_.layer(label, [&] { return to_node(tracer_, budget_, run_step(step)); });
      } else {
        tracer_.within(label, [&] { run_step(step); });
      }
    }
    std::vector<TracedOutput> outputs;
    outputs.reserve(model_.outputs.size());
    for (const Port& port : model_.outputs)
      outputs.push_back({std::string(port.name), to_node(tracer_, budget_, value(port.name))});
    return outputs;
  }

 private:
  Value stored(const Tensor& tensor) {
    if (!is_integer(tensor.scalar())) return tensor.is_literal() ? known(tensor.floats()) : &tensor;
    budget_.spend(tensor.shape);
    return known(Integers{tensor.shape, to_sizes(tensor.integers())});
  }

  const Value& value(std::string_view name) {
    if (const auto found = values_.find(name); found != values_.end()) return found->second;
    const auto tensor = model_.tensors.find(name);
    if (tensor == model_.tensors.end())
      throw input_error("'{}' is an output that its operator does not have", name);
    return values_.emplace(name, stored(tensor->second)).first->second;
  }

  /// ConstantOfShape is an Expand whose first input is written as an attribute.
  Value fill_value(const NodeProto& node) {
    const Attribute* given = node.find("value");
    if (!given || !given->tensor) return known(HostTensor{{}, {0}});
    const Tensor& tensor = *given->tensor;
    if (element_count(tensor.shape) != 1)
      throw input_error("the value is {}, not one number", to_string(tensor.shape));
    if (is_integer(tensor.scalar())) return known(Integers{{}, to_sizes(tensor.integers())});
    return known(HostTensor{{}, tensor.floats().values});
  }

  /// The first result.
  Value run_step(const Step& step) {
    const NodeProto& node = *step.node;
    Call call{node, model_.opset, tracer_, budget_, std::vector<Argument>(node.inputs.size())};
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const std::string_view name = node.inputs[i];
      if (!name.empty()) call.inputs[i] = {value(name), schedule_.values.at(name).origin == Origin::elements};
    }
    if (node.type == "ConstantOfShape") call.inputs.insert(call.inputs.begin(), {fill_value(node)});
    // No float holds a formula, but a summary needs only the shape of one that is used as data.
    const bool casts_formula = node.type == "Cast" && step.op->trace && !step.wanted && call.is_integer(0) &&
                               !known(call.integers(0).values);
    const std::vector<Value> results =
        casts_formula ? std::vector<Value>{call.tensor(0)} : run(*step.op, call, step.wanted);
    if (observe_) observe_(step, call, results[0]);
    if (step.varies) count_parameters(step, call);
    for (std::size_t i = 0; i < std::min(results.size(), node.outputs.size()); ++i) {
      values_.emplace(node.outputs[i], results[i]);
    }
    return results[0];
  }

  /// As PyTorch counts them: neither batch norm's statistics nor the plain numbers of a formula.
  void count_parameters(const Step& step, const Call& call) {
    const NodeProto& node = *step.node;
    const std::size_t count =
        std::min<std::size_t>(node.inputs.size(), node.type == "BatchNormalization" ? 3 : SIZE_MAX);
    for (std::size_t i = 0; i < count; ++i) {
      if (!call.has(i) || step.op->must_know(i) || call.is_integer(i) || call.shape(i).empty()) continue;
      if (schedule_.values.at(node.inputs[i]).origin == Origin::file &&
          counted_.insert(node.inputs[i]).second) {
        tracer_.count_params(product(call.shape(i)));
      }
    }
  }

  const Model& model_;
  const Schedule& schedule_;
  Tracer& tracer_;
  Observer observe_;
  Budget budget_;
  std::unordered_map<std::string_view, Value> values_;
  std::unordered_set<std::string_view> counted_;
};

/// The model's name for a dynamic size if that can be a letter, else one made from its place.
Size dynamic_size(std::string_view name, std::size_t input, std::size_t axis) {
  try {
    return letter(name);
  } catch (const InputError&) {
    return letter(axis == 0 ? "batch" : fmt::format("input{}_{}", input, axis));
  }
}

/// A model from Keras starts, after any scaling and padding, by moving its channels to the front.
bool takes_channels_last(const Model& model) {
  if (model.inputs.empty()) return false;
  std::unordered_set<std::string_view> like_input{model.inputs[0].name};
  for (const NodeProto& node : model.nodes) {
    if (node.inputs.empty() || node.outputs.empty() || !like_input.contains(node.inputs[0])) continue;
    if (node.type == "Transpose") {
      const Shape order = node.list("perm");
      return order == Shape{0, 2, 1} || order == Shape{0, 3, 1, 2} || order == Shape{0, 4, 1, 2, 3};
    }
    for (const std::string_view type : {"Identity", "Cast", "Add", "Sub", "Mul", "Div", "Pad"}) {
      if (node.type == type) like_input.insert(node.outputs[0]);
    }
  }
  return false;
}

class OnnxDefinition : public Definition {
 public:
  explicit OnnxDefinition(Model model)
      : model_(std::move(model)),
        schedule_(schedule(model_)),
        axis_order_(takes_channels_last(model_) ? nhwc : nchw) {}

  std::vector<Network::Input> inputs() const override {
    std::vector<Network::Input> inputs;
    for (const Port& port : model_.inputs) {
      std::optional<Sizes> shape;
      if (port.shape) {
        shape.emplace();
        for (const auto& [size, name] : *port.shape) {
          shape->push_back(size > 0 ? size : dynamic_size(name, inputs.size(), shape->size()));
        }
      }
      inputs.push_back({std::string(port.name), std::move(shape)});
    }
    return inputs;
  }

  Layout axis_order() const override { return axis_order_; }

  /// An initialiser is unused, or was read while planning. Other values for the latter would have no effect.
  bool has_own_weight(std::string_view name, const HostTensor& given) const override {
    const auto tensor = model_.tensors.find(name);
    if (tensor == model_.tensors.end()) return false;
    if (!schedule_.values.at(name).used) return true;
    const HostTensor own = tensor->second.floats();
    return own.shape == given.shape &&
           std::ranges::equal(std::as_bytes(std::span(own.values)), std::as_bytes(std::span(given.values)));
  }

  std::vector<TracedOutput> trace(Tracer& tracer, const std::vector<Traced>& inputs) const override {
    return Walker(model_, schedule_, tracer).trace(inputs);
  }

  Trace trace_at(const std::vector<Sizes>& shapes, DType dtype, Tracer::Goal goal) const override {
    const Traversal traverse = [&](const std::vector<Sizes>& at, Tracer::Goal aim, const Observer& observe) {
      Tracer tracer(dtype, aim);
      const auto outputs = Walker(model_, schedule_, tracer, observe).trace(add_inputs(tracer, at));
      return std::move(tracer).finish(outputs, axis_order_);
    };
    return trace_resized(model_, traverse, shapes, goal);
  }

 private:
  Model model_;
  Schedule schedule_;
  Layout axis_order_;
};

}  // namespace
}  // namespace onnx

bool is_onnx_path(const std::filesystem::path& path) { return has_extension(path, {".onnx"}); }

Network import_onnx(onnx::Model model) {
  onnx::resolve_casts(model);
  return Network(std::make_shared<onnx::OnnxDefinition>(std::move(model)));
}

Network import_onnx(const std::filesystem::path& path) {
  onnx::Model model = onnx::load_model(path);
  return naming_file(path, [&] { return import_onnx(std::move(model)); });
}

Weights onnx_weights(const onnx::Model& model) {
  Weights weights;
  for (const auto& [name, tensor] : model.tensors) {
    const std::optional<Scalar> scalar = onnx::scalar_of(tensor.data_type);
    if (scalar && !is_integer(*scalar) && !tensor.is_literal()) weights.emplace(name, tensor.floats());
  }
  return weights;
}

}  // namespace convolt
