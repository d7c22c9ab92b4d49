#include <algorithm>

#include "host/families/view.hpp"
#include "host/io/strided.hpp"
#include "host/plan/rewriter.hpp"
#include "host/plan/rewrites.hpp"

namespace convolt {
namespace {

bool is_view(const Node& node) { return node.as<op::Permute>() || node.as<op::Reshape>(); }

NodeId below_views(const Rewriter& graph, NodeId id) {
  while (is_view(graph[id])) id = graph[id].inputs[0];
  return id;
}

/// The full-sized operand that is computed last, if it is a view of something that a Map can be fused with.
NodeId view_to_pass(const Rewriter& graph, const Node& map) {
  NodeId latest = no_node;
  for (const NodeId id : map.inputs) {
    if (graph.is_constant(id) || graph[id].shape != map.shape) continue;
    if (latest == no_node || below_views(graph, id) > below_views(graph, latest)) latest = id;
  }
  if (latest == no_node || !is_view(graph[latest]) || element_count(map.shape) == 0) return no_node;
  const Node& source = graph[below_views(graph, latest)];
  return is_window_op(source) || source.as<op::Map>() ? latest : no_node;
}

/// The shape in which an operand that broadcasts to `full` does so to `target`, a reshape of that.
std::optional<Shape> operand_shape(const Shape& operand, const Shape& full, Shape target) {
  const std::optional<Shape> strides =
      reshaped_strides(View{operand, strides_of(operand)}.broadcast_to(full), target);
  if (!strides) return std::nullopt;
  for (std::size_t axis = 0; axis < target.size(); ++axis) {
    if ((*strides)[axis] == 0) target[axis] = 1;
  }
  return target;
}

NodeId add_hoisted(Rewriter& out, Node map) {
  const NodeId id = view_to_pass(out, map);
  if (id == no_node) return out.add(std::move(map));
  const Node view = out[id];
  Node inner{map.op, {}, out[view.inputs[0]].shape, map.layer, map.type};

  if (const auto* permute = view.as<op::Permute>()) {
    for (const NodeId input : map.inputs) {
      Shape shape = out[input].shape;
      shape.insert(shape.begin(), map.shape.size() - shape.size(), 1);
      inner.inputs.push_back(out.permute(out.reshape(input, shape), inverse_order(permute->order)));
    }
    return out.permute(add_hoisted(out, std::move(inner)), permute->order);
  }
  for (const NodeId input : map.inputs) {
    const std::optional<Shape> shape = operand_shape(out[input].shape, map.shape, inner.shape);
    if (!shape) return out.add(std::move(map));
    inner.inputs.push_back(out.reshape(input, *shape));
  }
  return out.reshape(add_hoisted(out, std::move(inner)), map.shape);
}

}  // namespace

Graph hoist_maps(const Graph& graph) {
  return Rewriter::run(graph, [](Rewriter& out, Node node) {
    if (const auto* permute = node.as<op::Permute>()) return out.permute(node.inputs[0], permute->order);
    if (node.as<op::Reshape>()) return out.reshape(node.inputs[0], node.shape);
    return as_elementwise(node) ? add_hoisted(out, std::move(node)) : out.add(std::move(node));
  });
}

}  // namespace convolt
