#include <algorithm>
#include <utility>

#include "host/families/view.hpp"
#include "host/graph/tracer.hpp"
#include "host/io/strided.hpp"
#include "host/plan/rewriter.hpp"
#include "host/plan/rewrites.hpp"

namespace convolt {
namespace {

/// The full-sized operand that is computed last, if it is a view of something that a Map can be fused with.
NodeId view_to_pass(const Rewriter& graph, const Node& map) {
  NodeId latest = no_node;
  for (const NodeId id : map.inputs) {
    if (graph.is_constant(id) || graph[id].shape != map.shape) continue;
    if (latest == no_node || graph.below_views(id) > graph.below_views(latest)) latest = id;
  }
  if (latest == no_node || !rearranges(graph[latest]) || element_count(map.shape) == 0) return no_node;
  const Node& source = graph[graph.below_views(latest)];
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

/// The sizes into which each axis of `shape` falls, where it merges axes of `source`, which it reshapes.
std::vector<Shape> merged_sizes(const Shape& shape, const Shape& source) {
  std::vector<Shape> parts(shape.size());
  auto next = source.rbegin();
  std::int64_t boundary = 1;  // Elements in the source's axes so far, and in the parts so far.
  std::int64_t inner = 1;
  for (auto axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    const std::int64_t end = inner * shape[axis];
    for (; boundary < end; boundary *= *next++) {
      if (boundary <= inner || boundary % inner != 0 || end % boundary != 0) continue;
      parts[axis].insert(parts[axis].begin(), boundary / inner);
      inner = boundary;
    }
    parts[axis].insert(parts[axis].begin(), end / inner);
    inner = end;
  }
  return parts;
}

/// A reduction of a reshaped tensor keeps apart the axes that the reshape merged, since no strides may show
/// them as one. Exporters write a group norm so, as an instance norm of [batch, groups, channels * pixels].
NodeId add_unmerged(Rewriter& out, Node map) {
  const NodeId x = std::ranges::max(map.inputs, {}, [&](NodeId id) { return element_count(out[id].shape); });
  const Shape full = out[x].shape;
  const auto fits_inside = [&](NodeId id) { return common_shape(full, {&out[id].shape, 1}) == full; };
  if (!out[x].as<op::Reshape>() || full.size() != map.shape.size() || element_count(full) == 0 ||
      common_shape(full, {&map.shape, 1}) != full || !std::ranges::all_of(map.inputs, fits_inside)) {
    return out.add(std::move(map));
  }
  const std::vector<Shape> parts = merged_sizes(full, out[out[x].inputs[0]].shape);
  const auto unmerged = [&](Shape shape) {
    shape.insert(shape.begin(), full.size() - shape.size(), 1);
    Shape result;
    for (std::size_t axis = 0; axis < full.size(); ++axis) {
      for (const std::int64_t size : parts[axis]) result.push_back(shape[axis] == 1 ? 1 : size);
    }
    return result;
  };
  const std::size_t rank = unmerged(full).size();
  if (rank == full.size() || rank > Tracer::max_rank) return out.add(std::move(map));

  std::vector<int>& axes = std::get<op::Map>(map.op).axes;
  const std::vector<int> old_axes = std::exchange(axes, {});
  for (int axis = 0, first = 0; axis < std::ssize(full); first += static_cast<int>(parts[axis++].size())) {
    for (int i = 0; i < std::ssize(parts[axis]) && std::ranges::count(old_axes, axis) > 0; ++i)
      axes.push_back(first + i);
  }
  for (NodeId& input : map.inputs) input = out.reshape(input, unmerged(out[input].shape));
  const Shape shape = std::exchange(map.shape, unmerged(map.shape));
  return out.reshape(out.add(std::move(map)), shape);
}

}  // namespace

Graph hoist_maps(const Graph& graph) {
  return Rewriter::run(graph, [](Rewriter& out, Node node) {
    if (const auto* permute = node.as<op::Permute>()) return out.permute(node.inputs[0], permute->order);
    if (node.as<op::Reshape>()) return out.reshape(node.inputs[0], node.shape);
    if (as_elementwise(node)) return add_hoisted(out, std::move(node));
    return node.as<op::Map>() ? add_unmerged(out, std::move(node)) : out.add(std::move(node));
  });
}

}  // namespace convolt
