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
  enum class Scope { norms, all };

  Fuser(Graph& graph, Scope scope)
      : graph_(graph),
        scope_(scope),
        readers_(reader_counts(graph)),
        constant_(constant_nodes(graph)),
        only_mapped_(graph.size(), true) {
    for (const Node& node : graph.nodes) {
      const auto leads_on = [&](NodeId id) { return readers_[id] == 1 && follows_layer_[id]; };
      statistic_of_.push_back(rows_behind(node));
      follows_layer_.push_back(is_window_op(node) || ((rearranges(node) || as_elementwise(node)) &&
                                                      std::ranges::any_of(node.inputs, leads_on)));
      for (const NodeId input : node.inputs) {
        if (!as_elementwise(node) || node.shape != graph[input].shape) only_mapped_[input] = false;
      }
    }
    for (const Graph::Port& output : graph.outputs) only_mapped_[output.node] = false;
  }

  Graph run() && {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!graph_[id].as<op::Map>() || constant_[id] || (scope_ == Scope::norms && follows_layer_[id]))
        continue;
      while (grow(graph_.nodes[id])) continue;
    }
    return prune(std::move(graph_));
  }

 private:
  /// Inlines one more of a Map's inputs, the latest that can be.
  bool grow(Node& reader) {
    std::vector<NodeId> inputs = reader.inputs;
    std::ranges::sort(inputs, std::greater{});
    for (const NodeId id : inputs) {
      std::optional<Node> fused = fuse(reader, id);
      if (!fused) continue;
      const bool source_stays = --readers_[id] > 0;
      for (const NodeId input : fused->inputs) {
        if (std::ranges::count(graph_[id].inputs, input) == 0) continue;
        if (source_stays) ++readers_[input];
        if (std::ranges::count(reader.inputs, input) != 0) --readers_[input];
      }
      reader = std::move(*fused);
      return true;
    }
    return false;
  }

  NodeId head(const Node& node) const { return epilogue_head(graph_, node, readers_, constant_); }

  Shape worked_over(const Node& map) const {
    std::vector<Shape> shapes(map.inputs.size());
    std::ranges::transform(map.inputs, shapes.begin(), [&](NodeId id) { return graph_[id].shape; });
    return common_shape(map.shape, shapes);
  }

  /// The shape whose rows a Map has a value for, if it is made of their reductions and of constants. Else
  /// empty.
  Shape rows_behind(const Node& node) const {
    if (!node.as<op::Map>()) return {};
    if (!as_elementwise(node)) return worked_over(node) == node.shape ? Shape{} : worked_over(node);
    std::optional<Shape> rows;
    for (const NodeId id : node.inputs) {
      if (constant_[id]) continue;
      if (rows && *rows != statistic_of_[id]) return {};
      rows = statistic_of_[id];
    }
    return rows.value_or(Shape{});
  }

  /// Arithmetic on a norm's statistics, which the kernel does once for each row.
  bool is_statistic_for(const Node& reader, NodeId id) const {
    return as_elementwise(graph_[id]) && !statistic_of_[id].empty() &&
           statistic_of_[id] == worked_over(reader);
  }

  /// No reader computes an element more than once, and a Map reduces over one set of axes.
  bool fits(const Node& reader, const Node& source) const {
    if (as_elementwise(reader))
      return source.shape == reader.shape || (!as_elementwise(source) && worked_over(source) == reader.shape);
    if (!as_elementwise(source))
      return source.as<op::Map>()->axes == reader.as<op::Map>()->axes &&
             worked_over(source) == worked_over(reader);
    // An ArgMax looks for its own maximum, so both passes must see the very same bits.
    if (std::ranges::count(reader.as<op::Map>()->expression.steps(), Fn::equal, &Expression::Step::fn) > 0)
      return false;
    return std::ranges::all_of(reader.inputs, [&](NodeId other) {
      return element_count(graph_[other].shape) <= element_count(source.shape);
    });
  }

  /// An addition or two on one tensor costs each reader less than a launch and a pass of its own would.
  bool is_worth_repeating(NodeId id) const {
    const Node& source = graph_[id];
    if (scope_ != Scope::all || follows_layer_[id] || !only_mapped_[id]) return false;
    int steps = 0;
    for (const Expression::Step& step : source.as<op::Map>()->expression.steps()) {
      if (step.fn == Fn::operand || step.fn == Fn::constant) continue;
      if (++steps > 2 || (step.fn != Fn::add && step.fn != Fn::sub && step.fn != Fn::mul)) return false;
    }
    return std::ranges::count_if(source.inputs, [&](NodeId input) { return !constant_[input]; }) == 1;
  }

  std::optional<Node> fuse(const Node& reader, NodeId id) const {
    const Node& source = graph_[id];
    if (!source.as<op::Map>() || constant_[id] || (readers_[id] != 1 && !is_worth_repeating(id)))
      return std::nullopt;
    const bool reduces = !as_elementwise(source) || !as_elementwise(reader);
    const bool is_of_norm = reduces || std::ranges::any_of(source.inputs, [&](NodeId input) {
                              return statistic_of_[input] == source.shape && !source.shape.empty();
                            });
    if (!is_statistic_for(reader, id) &&
        (!fits(reader, source) || (scope_ == Scope::norms && (!is_of_norm || follows_layer_[id]))))
      return std::nullopt;

    Node fused = with_inlined(reader, id, source);
    const std::size_t steps = fused.as<op::Map>()->expression.steps().size();
    if (fused.inputs.size() > max_operands || steps > max_steps) return std::nullopt;
    // A reduction that runs in chunks needs room for its statistics.
    const auto varying = std::ranges::count_if(fused.inputs, [&](NodeId input) { return !constant_[input]; });
    if (reduces && (varying > max_operands / 2 || steps > max_steps - 6)) return std::nullopt;
    // Only the operands tell how long a reduced axis is, so one that an expansion made would be lost.
    if (reduces && worked_over(fused) != worked_over(as_elementwise(reader) ? source : reader))
      return std::nullopt;
    // Neither may lose its place in an epilogue, where it costs nothing.
    const bool keeps_heads = std::ranges::all_of(std::array{head(source), head(reader)}, [&](NodeId old) {
      return old == no_node || old == head(fused);
    });
    return keeps_heads ? std::optional(std::move(fused)) : std::nullopt;
  }

  Graph& graph_;
  Scope scope_;
  std::vector<int> readers_;
  std::vector<bool> constant_;
  std::vector<Shape> statistic_of_;
  std::vector<bool> only_mapped_;    ///< All its readers are element-wise, and of its shape.
  std::vector<bool> follows_layer_;  ///< It may yet become part of an epilogue.
};

}  // namespace

Graph fuse_norms(const Graph& traced) {
  // A reduction that drops its axes gets them back from a reshape.
  Graph graph = Rewriter::run(traced, [](Rewriter& out, Node node) {
    return node.as<op::Reshape>() ? out.reshape(node.inputs[0], node.shape) : out.add(std::move(node));
  });
  // A global pool whose result is broadcast again is a norm's statistic.
  std::vector<bool> spreads(graph.size());
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    Node& node = graph.nodes[id];
    if (spreads[id] && node.as<op::Pool>()) {
      if (std::optional<op::Map> map = as_reduction(node, graph[node.inputs[0]].shape))
        node.op = std::move(*map);
    }
    for (const NodeId input : node.inputs) {
      if (as_elementwise(node) && (spreads[id] || graph[input].shape != node.shape)) spreads[input] = true;
    }
  }
  return Fuser(graph, Fuser::Scope::norms).run();
}

Graph fuse_maps(Graph graph) { return Fuser(graph, Fuser::Scope::all).run(); }

}  // namespace convolt
