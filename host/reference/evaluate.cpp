#include "host/reference/evaluate.hpp"

#include <algorithm>
#include <map>

#include "host/base/error.hpp"
#include "host/graph/typing.hpp"
#include "host/io/half.hpp"
#include "host/reference/operators.hpp"

namespace convolt {
namespace {

void require_shape(std::string_view kind, std::string_view name, const HostTensor& given,
                   const Shape& shape) {
  if (given.shape != shape) {
    throw input_error("{} '{}' has shape {}, but the network needs {}", kind, name, to_string(given.shape),
                      to_string(shape));
  }
  if (std::ssize(given.values) != element_count(shape)) {
    throw input_error("{} '{}' has {} values, but its shape {} needs {}", kind, name, given.values.size(),
                      to_string(shape), element_count(shape));
  }
}

/// Elements that are either the caller's, or shared between a node and the Reshapes of it.
struct Buffer {
  std::span<const float> values;
  std::shared_ptr<std::vector<float>> owner;
};

/// tf32 is only multiplied.
DType stored(DType dtype) { return dtype == tf32 ? f32 : dtype; }

Buffer owning(std::vector<float> values, DType dtype) {
  round_to(values, dtype);
  const auto owner = std::make_shared<std::vector<float>>(std::move(values));
  return {*owner, owner};
}

Buffer rounded(const Buffer& buffer, DType dtype) {
  return dtype == f32 ? buffer : owning({buffer.values.begin(), buffer.values.end()}, dtype);
}

class Evaluator {
 public:
  Evaluator(const Graph& graph, const Weights& weights) : graph_(graph), weights_(weights) {}

  void bind(NodeId input, const HostTensor& tensor) {
    slots_[input] = {.buffer = rounded({tensor.values}, stored(graph_[input].type)), .is_bound = true};
  }

  std::vector<HostTensor> run(const std::vector<NodeId>& wanted) {
    count_uses(wanted);
    for (auto& [id, slot] : slots_) {
      const Node& node = graph_[id];
      std::visit([&, &slot = slot](const auto& op) { fill(slot, op, node); }, node.op);
      for (const NodeId input : node.inputs) release(input);
    }
    std::vector<HostTensor> results;
    results.reserve(wanted.size());
    for (const NodeId id : wanted) results.push_back({graph_[id].shape, take(id)});
    return results;
  }

 private:
  struct Slot {
    Buffer buffer;
    int uses = 0;
    bool is_bound = false;
  };

  /// Also finds a wrong weight before any time is spent.
  void count_uses(std::vector<NodeId> pending) {
    while (!pending.empty()) {
      const NodeId id = pending.back();
      pending.pop_back();
      if (slots_[id].uses++ > 0) continue;
      if (graph_[id].as<op::Weight>()) weight_of(graph_[id], weights_);
      pending.insert(pending.end(), graph_[id].inputs.begin(), graph_[id].inputs.end());
    }
  }

  Buffer release(NodeId id) {
    Slot& slot = slots_.at(id);
    return --slot.uses == 0 ? std::move(slot.buffer) : slot.buffer;
  }

  std::vector<float> take(NodeId id) {
    const Buffer buffer = release(id);
    if (buffer.owner.use_count() == 1) return std::move(*buffer.owner);
    return {buffer.values.begin(), buffer.values.end()};
  }

  static void fill(Slot& slot, const op::Input& /*input*/, const Node& node) {
    if (!slot.is_bound) throw Error(fmt::format("the input '{}' has no value", node.layer));
  }
  void fill(Slot& slot, const op::Weight& /*weight*/, const Node& node) const {
    slot.buffer = {weight_of(node, weights_).values};
  }
  static void fill(Slot& slot, const op::Constant& constant, const Node& /*node*/) {
    slot.buffer = {constant.value->values};
  }
  void fill(Slot& slot, const op::Reshape& /*reshape*/, const Node& node) const {
    slot.buffer = slots_.at(node.inputs[0]).buffer;
  }
  void fill(Slot& slot, const op::Upcast& /*upcast*/, const Node& node) const {
    fill(slot, op::Reshape{}, node);
  }

  template <class Kind>
  void fill(Slot& slot, const Kind& op, const Node& node) const {
    std::vector<Buffer> buffers;
    std::vector<reference::Source> inputs;
    for (const NodeId id : node.inputs) {
      const bool converts = std::is_same_v<Kind, op::Conv> && stored(graph_[id].type) != node.multiplied_as;
      buffers.push_back(rounded(slots_.at(id).buffer, converts ? node.multiplied_as : f32));
      inputs.push_back({graph_[id].shape, buffers.back().values.data()});
    }
    std::vector<float> values(element_count(node.shape));
    if (!values.empty()) reference::compute(op, inputs, {node.shape, values.data()});
    slot.buffer = owning(std::move(values), stored(node.type));
  }

  const Graph& graph_;
  const Weights& weights_;
  std::map<NodeId, Slot> slots_;  ///< In the graph's order, which puts inputs first.
};

}  // namespace

const HostTensor& weight_of(const Node& node, const Weights& weights) {
  const std::string& name = std::get<op::Weight>(node.op).name;
  const auto found = weights.find(name);
  if (found != weights.end()) {
    require_shape("weight", name, found->second, node.shape);
    return found->second;
  }
  constexpr int most_shown = 8;
  std::string given;
  int count = 0;
  for (auto at = weights.begin(); at != weights.end() && count <= most_shown; ++at, ++count) {
    given += (count == 0 ? "" : ", ") + (count == most_shown ? "..." : at->first);
  }
  throw input_error("weight '{}' of shape {} is missing; {}", name, to_string(node.shape),
                    weights.empty() ? "no weights were given" : "the weights given are " + given);
}

std::vector<HostTensor> evaluate(const Graph& graph, std::span<const HostTensor> inputs,
                                 const Weights& weights, DType dtype) {
  if (inputs.size() != graph.inputs.size()) {
    throw input_error("the network takes {} inputs, but {} were given", graph.inputs.size(), inputs.size());
  }
  const Graph typed = assign_types(graph, dtype);
  Evaluator evaluator(typed, weights);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Graph::Port& port = graph.inputs[i];
    require_shape("input", port.name, inputs[i], graph[port.node].shape);
    evaluator.bind(port.node, inputs[i]);
  }
  std::vector<NodeId> wanted;
  wanted.reserve(graph.outputs.size());
  for (const Graph::Port& port : graph.outputs) wanted.push_back(port.node);
  std::vector<HostTensor> outputs = evaluator.run(wanted);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const DType type = graph.outputs[i].type_under(dtype);
    if (typed[wanted[i]].type != type) round_to(outputs[i].values, stored(type));
  }
  return outputs;
}

HostTensor evaluate_node(const Graph& graph, NodeId node, const Weights& weights) {
  return std::move(Evaluator(graph, weights).run({node})[0]);
}

}  // namespace convolt
