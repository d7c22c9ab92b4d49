#include "host/graph/samples.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

namespace convolt {
namespace {

using Axes = std::vector<SampleAxis>;

constexpr SampleAxis squeezed{.axis = -1};

class Follower {
 public:
  Follower(const Graph& graph, const Batch& batch) : graph_(graph), batch_(batch) {}

  Samples run() && {
    std::multimap<NodeId, const Batch::Pick*> picks;
    for (const Batch::Pick& pick : batch_.picks) picks.emplace(pick.node, &pick);
    for (NodeId id = 0; id < graph_.size(); ++id) {
      follow(id);
      for (auto [pick, end] = picks.equal_range(id); pick != end; ++pick) {
        const auto is_picked = [axis = pick->second->axis](SampleAxis at) { return at.axis == axis; };
        if (std::erase_if(found_.axes[id], is_picked) > 0 && found_.axes[id].empty())
          mixers_[id] = &pick->second->layer;
      }
    }
    for (const Graph::Port& output : graph_.outputs) check_output(output);
    return std::move(found_);
  }

 private:
  void follow(NodeId id) {
    const Node& node = graph_[id];
    const auto first = std::ranges::find_if(node.inputs, [&](NodeId input) { return found_.held[input]; });
    const auto mixed = std::ranges::find_if(node.inputs, [&](NodeId input) { return mixers_[input]; });
    const bool is_source = std::ranges::count(batch_.inputs, id) > 0;
    Axes axes = is_source ? Axes(1) : Axes();
    if (first != node.inputs.end() && mixed == node.inputs.end() && element_count(node.shape) > 0)
      axes = through(node, *first);
    if (first != node.inputs.end() && mixed == node.inputs.end() && loses_its_axis(id))
      axes.push_back(squeezed);
    found_.held.push_back(is_source || first != node.inputs.end());
    const std::string* own = found_.held.back() && axes.empty() ? &node.layer : nullptr;
    mixers_.push_back(mixed == node.inputs.end() ? own : mixers_[*mixed]);
    found_.axes.push_back(std::move(axes));
  }

  /// Whether the node's sample is alone and without an axis, as its inputs' was or as a squeeze leaves it.
  bool loses_its_axis(NodeId id) const {
    const Node& node = graph_[id];
    if (const auto squeeze = batch_.squeezes.find(id); squeeze != batch_.squeezes.end()) {
      const bool had = has(squeeze->second, {}) && graph_[squeeze->second].shape[0] == 1;
      if (had && (node.shape.empty() || node.shape[0] != 1)) return true;
    }
    return std::ranges::all_of(node.inputs,
                               [&](NodeId input) { return !found_.held[input] || has(input, squeezed); });
  }

  /// `source` is the node's first input that holds samples.
  Axes through(const Node& node, NodeId source) const {
    if (node.as<op::Reshape>()) return after_reshape(source, node.shape);
    if (node.as<op::Conv>() && found_.held[node.inputs[1]]) return after_own_filters(node);
    Axes axes = found_.axes[source];
    std::erase(axes, squeezed);
    const auto* permute = node.as<op::Permute>();
    for (auto& [axis, step] : axes) {
      axis = permute ? static_cast<int>(std::ranges::find(permute->order, axis) - permute->order.begin())
                     : axis + missing_axes(node, source);
    }
    std::erase_if(axes, [&](SampleAxis at) { return !permute && !keeps(node, at); });
    return axes;
  }

  int missing_axes(const Node& node, NodeId operand) const {
    return static_cast<int>(node.shape.size() - graph_[operand].shape.size());
  }

  Axes after_reshape(NodeId source, const Shape& to) const {
    const Shape& from = graph_[source].shape;
    Axes axes;
    for (const SampleAxis& old : found_.axes[source]) {
      std::int64_t step = old.step * element_count({from.begin() + old.axis + 1, from.end()});
      for (int axis = static_cast<int>(to.size()) - 1; axis >= 0; step /= to[axis--]) {
        if (to[axis] % (step * batch_.samples) == 0 && std::ranges::count(axes, SampleAxis{axis, step}) == 0)
          axes.insert(axes.begin(), {axis, step});
        if (step % to[axis] != 0) break;
      }
    }
    // A single sample lies on an axis of its own if there is one, and not at the edge of a neighbour.
    const auto is_shared = [&](SampleAxis at) { return to[at.axis] > 1; };
    if (!std::ranges::all_of(axes, is_shared)) std::erase_if(axes, is_shared);
    return axes;
  }

  /// Each sample has filters of its own, and is alone or has groups of its own.
  Axes after_own_filters(const Node& conv) const {
    const NodeId x = conv.inputs[0];
    const NodeId w = conv.inputs[1];
    const auto outermost = [&](const Shape& shape, int axis) {
      return SampleAxis{axis, shape[axis] / batch_.samples};
    };
    if (!has(w, outermost(graph_[w].shape, 0)) || conv.as<op::Conv>()->groups % batch_.samples != 0)
      return {};
    if (has(x, outermost(graph_[x].shape, 1))) return {outermost(conv.shape, 1)};
    if (batch_.samples == 1 && has(x, outermost(graph_[x].shape, 0))) return {outermost(conv.shape, 0)};
    return {};
  }

  bool has(NodeId id, SampleAxis at) const { return std::ranges::count(found_.axes[id], at) > 0; }

  bool keeps(const Node& node, SampleAxis at) const {
    if (node.as<op::Upcast>()) return true;
    if (node.as<op::Conv>() || node.as<op::TopK>()) return at.axis == 0;
    if (node.as<op::Pool>()) return at.axis < 2;
    if (const auto* map = node.as<op::Map>()) {
      return std::ranges::count(map->axes, at.axis) == 0 &&
             std::ranges::all_of(node.inputs, [&](NodeId id) { return broadcasts(id, node, at); });
    }
    if (const auto* gather = node.as<op::Gather>()) {
      return !gather->moves(at.axis) &&
             std::ranges::all_of(node.inputs, [&](NodeId id) { return broadcasts(id, node, at); });
    }
    if (const auto* concat = node.as<op::Concat>()) {
      return std::ranges::all_of(node.inputs, [&](NodeId id) {
        return found_.held[id] ? has(id, at) : concat->axis != at.axis && batch_.repeats(id, at);
      });
    }
    if (const auto* slice = node.as<op::Slice>()) {
      // Whole batches may be cut from several that were joined.
      const std::int64_t period = at.step * batch_.samples;
      return slice->step[at.axis] == 1 && slice->start[at.axis] % period == 0 &&
             node.shape[at.axis] % period == 0;
    }
    const auto* resample = node.as<op::Resample>();
    return resample && resample->axes[at.axis] == AxisMap{.border = resample->axes[at.axis].border} &&
           node.shape[at.axis] == graph_[node.inputs[0]].shape[at.axis];
  }

  bool broadcasts(NodeId operand, const Node& map, SampleAxis at) const {
    const SampleAxis own{at.axis - missing_axes(map, operand), at.step};
    const std::int64_t size = own.axis < 0 ? 1 : graph_[operand].shape[own.axis];
    if (found_.held[operand]) return has(operand, own) && size == map.shape[at.axis];
    return size == 1 || batch_.repeats(operand, own);
  }

  void check_output(const Graph::Port& output) {
    const Shape& shape = graph_[output.node].shape;
    const bool may_be_batch = !shape.empty() && shape[0] % batch_.samples == 0;
    const bool leads =
        has(output.node, squeezed) || (may_be_batch && has(output.node, {0, shape[0] / batch_.samples}));
    const bool is_apart = found_.held[output.node] ? leads : shape.empty() || shape[0] != batch_.samples;
    if (is_apart || found_.mixed_by) return;
    const std::string* layer = mixers_[output.node];
    found_.mixed_by = layer ? "layer " + *layer : fmt::format("the output '{}'", output.name);
  }

  const Graph& graph_;
  const Batch& batch_;
  Samples found_;
  std::vector<const std::string*> mixers_;  ///< For each node, the layer that mixed its samples, if any did.
};

}  // namespace

Samples follow_samples(const Graph& graph, const Batch& batch) { return Follower(graph, batch).run(); }

}  // namespace convolt
