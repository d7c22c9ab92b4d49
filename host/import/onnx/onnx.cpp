#include "host/import/onnx/onnx.hpp"

#include <algorithm>
#include <unordered_set>

#include "host/base/error.hpp"
#include "host/graph/definition.hpp"
#include "host/import/onnx/casts.hpp"
#include "host/import/onnx/frozen.hpp"
#include "host/import/onnx/scopes.hpp"
#include "host/import/onnx/walk.hpp"
#include "host/io/extension.hpp"

namespace convolt {
namespace onnx {
namespace {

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

/// Even bf16 holds every integer of 8 bits.
void mark_integers(std::vector<Graph::Port>& ports, const std::vector<Port>& declared) {
  for (std::size_t i = 0; i < ports.size(); ++i) {
    const std::int64_t type = declared.at(i).data_type;
    ports[i].in_f32 = is_integer_type(type) && scalar_bytes(*scalar_of(type)) > 1;
  }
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
    return walk(model_, schedule_, tracer, inputs);
  }

  Trace trace_at(const std::vector<Sizes>& shapes, DType dtype, Tracer::Goal goal) const override {
    const Traversal traverse = [&](const std::vector<Sizes>& at, Tracer::Goal aim, const Observer& observe) {
      Tracer tracer(dtype, aim);
      const auto outputs = walk(model_, schedule_, tracer, add_inputs(tracer, at), observe);
      Trace traced = std::move(tracer).finish(outputs, axis_order_);
      mark_integers(traced.graph.inputs, model_.inputs);
      mark_integers(traced.graph.outputs, model_.outputs);
      return traced;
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

Network import_onnx(onnx::Model model, std::span<const std::string> outputs) {
  onnx::cut_at(model, outputs);
  onnx::resolve_types(model);
  return Network(std::make_shared<onnx::OnnxDefinition>(std::move(model)));
}

Network import_onnx(const std::filesystem::path& path, std::span<const std::string> outputs) {
  onnx::Model model = onnx::load_model(path);
  return naming_file(path, [&] { return import_onnx(std::move(model), outputs); });
}

void require_no_cut(std::span<const std::string> outputs) {
  if (!outputs.empty()) throw input_error("outputs can be chosen only in an ONNX model");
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
