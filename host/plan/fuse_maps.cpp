#include <algorithm>
#include <optional>

#include "cuda/core/expression.hpp"
#include "cuda/core/launch.hpp"
#include "host/plan/rewriter.hpp"
#include "host/plan/rewrites.hpp"

namespace convolt {
namespace {

/// `reader` with the Map `source`, which is node `id`, computed in place.
Node with_inlined(const Node& reader, NodeId id, const Node& source) {
  Node fused{{}, {}, reader.shape, reader.layer, reader.type};
  const auto operand_for = [&](NodeId input) {
    const auto index = std::ranges::find(fused.inputs, input) - fused.inputs.begin();
    if (index == std::ssize(fused.inputs)) fused.inputs.push_back(input);
    return operand(static_cast<int>(index));
  };
  const auto& inner = std::get<op::Map>(source.op);
  const auto& outer = std::get<op::Map>(reader.op);
  std::vector<Expression> operands;
  operands.reserve(max_operands);
  for (const NodeId input : source.inputs) operands.push_back(operand_for(input));
  const Expression inlined = inner.expression.substitute(operands);
  operands.clear();
  for (const NodeId input : reader.inputs) operands.push_back(input == id ? inlined : operand_for(input));
  fused.op =
      op::Map{outer.expression.substitute(operands), inner.expression.reduces() ? inner.axes : outer.axes};
  return fused;
}

class Fuser {
 public:
  explicit Fuser(Graph& graph)
      : graph_(graph), readers_(reader_counts(graph)), constant_(constant_nodes(graph)) {}

  /// Inlines one more of a Map's inputs, the latest that can be.
  bool grow(Node& reader) {
    std::vector<NodeId> inputs = reader.inputs;
    std::ranges::sort(inputs, std::greater{});
    for (const NodeId id : inputs) {
      std::optional<Node> fused = fuse(reader, id);
      if (!fused) continue;
      for (const NodeId shared : fused->inputs) {
        if (std::ranges::count(reader.inputs, shared) != 0 &&
            std::ranges::count(graph_[id].inputs, shared) != 0)
          --readers_[shared];
      }
      reader = std::move(*fused);
      return true;
    }
    return false;
  }

  bool is_constant(NodeId id) const { return constant_[id]; }

 private:
  NodeId head(const Node& node) const { return epilogue_head(graph_, node, readers_, constant_); }

  Shape worked_over(const Node& map) const {
    std::vector<Shape> shapes(map.inputs.size());
    std::ranges::transform(map.inputs, shapes.begin(), [&](NodeId id) { return graph_[id].shape; });
    return common_shape(map.shape, shapes);
  }

  std::optional<Node> fuse(const Node& reader, NodeId id) const {
    const Node& source = graph_[id];
    if (!source.as<op::Map>() || constant_[id] || readers_[id] != 1) return std::nullopt;
    // Nothing is computed more often than it was, and a Map reduces over one set of axes.
    const bool covers_reader = std::ranges::all_of(reader.inputs, [&](NodeId other) {
      return element_count(graph_[other].shape) <= element_count(source.shape);
    });
    const bool fits =
        as_elementwise(reader) ? source.shape == reader.shape : as_elementwise(source) && covers_reader;
    if (!fits) return std::nullopt;

    Node fused = with_inlined(reader, id, source);
    if (fused.inputs.size() > max_operands || fused.as<op::Map>()->expression.steps().size() > max_steps)
      return std::nullopt;
    // Only the operands tell how long a reduced axis is, so one that an expansion made would be lost.
    if (!as_elementwise(reader) && worked_over(fused) != worked_over(reader)) return std::nullopt;
    // Neither may lose its place in an epilogue, where it costs nothing.
    const bool keeps_heads = std::ranges::all_of(std::array{head(source), head(reader)}, [&](NodeId old) {
      return old == no_node || old == head(fused);
    });
    return keeps_heads ? std::optional(std::move(fused)) : std::nullopt;
  }

  Graph& graph_;
  std::vector<int> readers_;
  std::vector<bool> constant_;
};

}  // namespace

Graph fuse_maps(Graph graph) {
  Fuser fuser(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!graph[id].as<op::Map>() || fuser.is_constant(id)) continue;
    while (fuser.grow(graph.nodes[id])) continue;
  }
  return prune(std::move(graph));
}

}  // namespace convolt
