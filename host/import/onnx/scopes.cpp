#include "host/import/onnx/scopes.hpp"

#include <algorithm>
#include <queue>
#include <unordered_set>

#include "host/base/error.hpp"

namespace convolt::onnx {
namespace {

/// Calls `visit(name)` for all that a node reads, in its subgraphs too.
void for_each_read(const NodeProto& node, const auto& visit) {
  for (const std::string_view name : node.inputs) visit(name);
  for (const Subgraph* body : node.bodies()) {
    for (const NodeProto& inner : body->nodes) for_each_read(inner, visit);
    for (const Port& output : body->outputs) visit(output.name);
  }
}

/// A cycle is left as it is, for the schedule to refuse.
void sort_nodes(std::vector<NodeProto>& nodes) {
  std::unordered_map<std::string_view, std::size_t> makers;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string_view name : nodes[i].outputs) makers.emplace(name, i);
  }
  makers.erase("");
  std::vector<std::vector<std::size_t>> readers(nodes.size());
  std::vector<int> awaited(nodes.size());
  std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>> ready;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for_each_read(nodes[i], [&](std::string_view name) {
      const auto maker = makers.find(name);
      if (maker == makers.end()) return;
      readers[maker->second].push_back(i);
      ++awaited[i];
    });
    if (awaited[i] == 0) ready.push(i);
  }
  std::vector<NodeProto> sorted;
  while (!ready.empty()) {
    const std::size_t next = ready.top();
    ready.pop();
    sorted.push_back(std::move(nodes[next]));
    for (const std::size_t reader : readers[next]) {
      if (--awaited[reader] == 0) ready.push(reader);
    }
  }
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (awaited[i] > 0) sorted.push_back(std::move(nodes[i]));
  }
  nodes = std::move(sorted);
}

class Flattener {
 public:
  explicit Flattener(Model& model) : model_(model) {
    model.made_names = std::make_shared<std::deque<std::string>>();
  }

  void flatten(Subgraph& graph) {
    scopes_.emplace_back();
    for (const auto& [name, tensor] : graph.tensors) define(name);
    for (const Port& input : graph.inputs) define(input.name);
    for (const NodeProto& node : graph.nodes) {
      for (const std::string_view name : node.outputs) define(name);
    }
    if (&graph != &model_) rename(graph);
    for (const NodeProto& node : graph.nodes) {
      for (Subgraph* body : node.bodies()) flatten(*body);
    }
    sort_nodes(graph.nodes);
    scopes_.pop_back();
  }

 private:
  void define(std::string_view name) {
    if (name.empty() || scopes_.back().contains(name)) return;
    std::string_view unique = name;
    while (!taken_.insert(unique).second)
      unique = model_.made_names->emplace_back(fmt::format("{}#{}", name, model_.made_names->size()));
    scopes_.back().emplace(name, unique);
  }

  void resolve(std::string_view& name) const {
    const auto scope =
        std::find_if(scopes_.rbegin(), scopes_.rend(), [&](const auto& each) { return each.contains(name); });
    if (scope != scopes_.rend()) name = scope->at(name);
  }

  void rename(Subgraph& graph) {
    for (auto& [name, tensor] : std::exchange(graph.tensors, {})) {
      resolve(tensor.name);
      const std::string_view unique = tensor.name;
      model_.tensors.emplace(unique, std::move(tensor));
    }
    for (auto* ports : {&graph.inputs, &graph.outputs}) {
      for (Port& port : *ports) resolve(port.name);
    }
    for (NodeProto& node : graph.nodes) {
      for (auto* names : {&node.inputs, &node.outputs}) {
        for (std::string_view& name : *names) resolve(name);
      }
    }
  }

  Model& model_;
  std::vector<std::unordered_map<std::string_view, std::string_view>> scopes_;
  std::unordered_set<std::string_view> taken_;
};

std::string_view value_named(const Model& model, std::string_view name) {
  for (const NodeProto& node : model.nodes) {
    const auto found = std::ranges::find(node.outputs, name);
    if (found != node.outputs.end() && !name.empty()) return *found;
  }
  const auto node = std::ranges::find(model.nodes, name, &NodeProto::name);
  if (node == model.nodes.end() || node->outputs.empty())
    throw input_error("'{}' is asked for as an output, but no node or result of a node has that name", name);
  return node->outputs[0];
}

}  // namespace

void flatten_scopes(Model& model) { Flattener(model).flatten(model); }

void cut_at(Model& model, std::span<const std::string> outputs) {
  if (outputs.empty()) return;
  model.outputs.clear();
  std::unordered_set<std::string_view> needed;
  for (const std::string& name : outputs) {
    model.outputs.push_back({value_named(model, name)});
    if (!needed.insert(model.outputs.back().name).second)
      throw input_error("'{}' is asked for twice as an output", name);
  }
  const auto is_spare = [&](const NodeProto& node) {
    return std::ranges::none_of(node.outputs,
                                [&](auto name) { return !name.empty() && needed.contains(name); });
  };
  for (auto node = model.nodes.rbegin(); node != model.nodes.rend(); ++node) {
    if (!is_spare(*node)) for_each_read(*node, [&](std::string_view name) { needed.insert(name); });
  }
  std::erase_if(model.nodes, is_spare);
  std::erase_if(model.inputs, [&](const Port& input) { return !needed.contains(input.name); });
}

}  // namespace convolt::onnx
