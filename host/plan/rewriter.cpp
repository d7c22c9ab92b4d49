#include "host/plan/rewriter.hpp"

#include <algorithm>

#include "host/io/strided.hpp"

namespace convolt {
namespace {

void renumber_ports(Graph& graph, const std::vector<NodeId>& moved) {
  for (Graph::Port& port : graph.inputs) port.node = moved[port.node];
  for (Graph::Port& port : graph.outputs) port.node = moved[port.node];
}

}  // namespace

Graph Rewriter::run(const Graph& graph, const std::function<NodeId(Rewriter&, Node)>& replace) {
  Rewriter rewriter;
  rewriter.graph_ = {{}, graph.inputs, graph.outputs, graph.axis_order};
  std::vector<NodeId> moved;
  for (Node node : graph.nodes) {
    for (NodeId& input : node.inputs) input = moved[input];
    moved.push_back(replace(rewriter, std::move(node)));
    ++rewriter.original_;
  }
  renumber_ports(rewriter.graph_, moved);
  return prune(std::move(rewriter.graph_));
}

NodeId Rewriter::add(Node node) {
  constant_.push_back(!node.as<op::Input>() &&
                      std::ranges::all_of(node.inputs, [&](NodeId id) { return constant_[id]; }));
  return graph_.add(std::move(node));
}

NodeId Rewriter::filled(Shape shape, float value, const std::string& layer) {
  const NodeId scalar = add({op::Constant{std::make_shared<HostTensor>(HostTensor{{}, {value}})}});
  return add({op::Map{operand(0)}, {scalar}, std::move(shape), layer});
}

NodeId Rewriter::permute(NodeId id, std::vector<int> order) {
  const std::string layer = graph_[id].layer;
  if (const auto* below = graph_[id].as<op::Permute>()) {
    for (int& axis : order) axis = below->order[axis];
    id = graph_[id].inputs[0];
  }
  if (std::ranges::is_sorted(order)) return id;
  Shape shape = reordered(graph_[id].shape, order);
  return add({op::Permute{std::move(order)}, {id}, std::move(shape), layer, graph_[id].type});
}

NodeId Rewriter::reshape(NodeId id, Shape shape) {
  const std::string layer = graph_[id].layer;
  if (graph_[id].shape != shape && graph_[id].as<op::Reshape>()) id = graph_[id].inputs[0];
  return graph_[id].shape == shape ? id
                                   : add({op::Reshape{}, {id}, std::move(shape), layer, graph_[id].type});
}

Graph prune(Graph graph) {
  std::vector<bool> needed(graph.size());
  for (const Graph::Port& port : graph.inputs) needed[port.node] = true;
  for (const Graph::Port& port : graph.outputs) needed[port.node] = true;
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    for (const NodeId input : graph[id].inputs) needed[input] = needed[input] || needed[id];
  }
  std::vector<NodeId> moved(graph.size());
  NodeId count = 0;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!needed[id]) continue;
    for (NodeId& input : graph.nodes[id].inputs) input = moved[input];
    if (count != id) graph.nodes[count] = std::move(graph.nodes[id]);
    moved[id] = count++;
  }
  graph.nodes.erase(graph.nodes.begin() + count, graph.nodes.end());
  renumber_ports(graph, moved);
  return graph;
}

}  // namespace convolt
