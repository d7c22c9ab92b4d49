#include "host/plan/placement.hpp"

#include <algorithm>
#include <ranges>

#include "host/io/strided.hpp"

namespace convolt {
namespace {

Placement permuted(const Placement& from, const std::vector<int>& order) {
  return from.part(0, reordered(from.view.shape, order), reordered(from.view.strides, order));
}

/// The node as a view of its input, if it is one.
std::optional<Placement> view_of(const Node& node, const std::vector<Placement>& placed) {
  if (node.inputs.empty()) return std::nullopt;
  const Placement& from = placed[node.inputs[0]];
  if (const auto* permute = node.as<op::Permute>()) return permuted(from, permute->order);
  if (node.as<op::Reshape>()) return from.reshaped(node.shape);
  const auto* slice = node.as<op::Slice>();
  if (!slice) return std::nullopt;
  Offset distance = 0;
  Shape strides = from.view.strides;
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    distance += slice->start[axis] * strides[axis];
    if (node.shape[axis] > 1) strides[axis] *= slice->step[axis];
  }
  return from.part(distance, node.shape, std::move(strides));
}

/// The innermost axis that is longer than 1, or -1.
int contiguous_axis(const View& view) {
  std::vector<int> order = axis_order(view);
  std::erase_if(order, [&](int axis) { return view.shape[axis] == 1; });
  return order.empty() ? -1 : order.back();
}

class Placer {
 public:
  Placer(const Graph& graph, Placements& result)
      : graph_(graph),
        result_(result),
        placed_(result.of_node),
        wanted_(graph.size()),
        convolved_(graph.size()) {
    for (const Node& node : graph.nodes) {
      if (node.as<op::Conv>()) convolved_[node.inputs[0]] = true;
    }
  }

  void place_forwards() {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (graph_[id].as<op::Input>()) continue;
      std::optional<Placement> view = view_of(graph_[id], placed_);
      placed_[id] = view ? std::move(*view) : wanted_[id] ? *wanted_[id] : own_buffer(id);
    }
  }

  /// Passes the places of outputs and of concatenations' parts up to the nodes that can write there. A node
  /// that is both goes to the concatenation, since a copy changes the layout faster than a norm or a layer.
  void pass_wishes_backwards() {
    const std::multimap<NodeId, std::size_t> outputs = outputs_by_node(graph_);
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      const Node& node = graph_[id];
      for (auto [at, end] = outputs.equal_range(id); at != end; ++at) wish(id, result_.of_output[at->second]);
      if (node.as<op::Concat>() && !result_.constant[id]) {
        wish(id, placed_[id]);
        const std::vector<Placement> parts = Placements::parts_of(graph_, id, *wanted_[id]);
        for (std::size_t i = 0; i < parts.size(); ++i) wish(node.inputs[i], parts[i]);
      } else if (wanted_[id] && rearranges(node)) {
        wish(node.inputs[0], input_place(node, *wanted_[id]));
      } else if (node.as<op::Reshape>() && placed_[id].buffer == id) {
        spare_copy(id, placed_[id]);
        spare_copy(id, dense(id, axis_order(static_cast<int>(node.shape.size()), nchw)));
      } else if (wanted_[id] && would_transpose_slowly(id)) {
        spare_copy(node.inputs[0], dense(node.inputs[0], axis_order(wanted_[id]->view)));
      } else if (is_window_op(node) && needs_channels_last(node.inputs[0])) {
        if (result_.readers[node.inputs[0]] == 1) spare_copy(node.inputs[0], channels_last(node.inputs[0]));
      }
    }
  }

 private:
  /// The first wish that a node can meet stands.
  void wish(NodeId id, std::optional<Placement> place) {
    if (wanted_[id] || result_.constant[id]) return;
    if (place && place->view.type == stored_as(graph_[id].type) && can_write(id, *place))
      wanted_[id] = std::move(place);
  }

  /// Where the input of a transpose or reshape must lie for its result to be at `place`.
  std::optional<Placement> input_place(const Node& view, const Placement& place) const {
    if (const auto* permute = view.as<op::Permute>()) return permuted(place, inverse_order(permute->order));
    return place.reshaped(graph_[view.inputs[0]].shape);
  }

  /// In place of a copy to `place`, has the launch that computes the node write there, if no other reads it.
  void spare_copy(NodeId id, std::optional<Placement> place) {
    for (; rearranges(graph_[id]); id = graph_[id].inputs[0]) {
      place = input_place(graph_[id], *place);
      if (!place || result_.readers[graph_[id].inputs[0]] != 1) return;
    }
    const Node& node = graph_[id];
    // Only element-wise kernels and layers keep their speed where they transpose.
    const bool computes = node.as<op::Map>() || node.as<op::Resample>();
    const bool transposes = contiguous_axis(place->view) != contiguous_axis(placed_[id].view);
    if (is_window_op(node) || as_elementwise(node) || (computes && !transposes)) wish(id, std::move(place));
  }

  /// A resize or a reduction whose place runs along another axis than its input does is faster if the launch
  /// before it changes the layout.
  bool would_transpose_slowly(NodeId id) const {
    const Node& node = graph_[id];
    const auto* map = node.as<op::Map>();
    if (!map && !node.as<op::Resample>()) return false;
    const NodeId x = node.inputs[0];
    const int from = contiguous_axis(placed_[x].view);
    const int to = contiguous_axis(wanted_[id]->view);
    if (result_.readers[x] != 1 || graph_[x].shape.size() != node.shape.size() || from == to) return false;
    return !map || (graph_[x].shape == node.shape &&
                    std::ranges::count(map->axes, from) > std::ranges::count(map->axes, to));
  }

  /// The fastest convolutions load whole chunks of channels.
  bool prefers_channels_last(NodeId id) const {
    return convolved_[id] && graph_[id].shape[1] % chunk_elements(stored_as(graph_[id].type)) == 0;
  }

  bool needs_channels_last(NodeId id) const {
    const std::optional<Layout> layout = layer_layout(placed_[id].view);
    return !layout || (layout != nhwc && prefers_channels_last(id));
  }

  bool can_write(NodeId id, const Placement& place) const {
    const Node& node = graph_[id];
    if (is_window_op(node) || result_.head[id] != no_node) return layer_layout(place.view).has_value();
    return !node.as<op::Reshape>() || place.reshaped(graph_[node.inputs[0]].shape);
  }

  Placement dense(NodeId id, const std::vector<int>& order) const {
    const Shape& shape = graph_[id].shape;
    return {id, 0, {shape, dense_strides(shape, order), stored_as(graph_[id].type)}};
  }

  Placement channels_last(NodeId id) const {
    return dense(id, axis_order(static_cast<int>(graph_[id].shape.size()), nhwc));
  }

  Placement own_buffer(NodeId id) const {
    const Node& node = graph_[result_.head_or_self(id)];
    const int rank = static_cast<int>(node.shape.size());
    if (result_.constant[id]) return dense(id, axis_order(rank, nchw));
    const View& first = placed_[node.inputs[0]].view;
    if (node.as<op::Conv>() || (node.as<op::Concat>() && prefers_channels_last(id))) return channels_last(id);
    if (node.as<op::Pool>()) return dense(id, axis_order(rank, layer_layout(first).value_or(nhwc)));
    if (node.as<op::Reshape>()) {
      // It has to copy. A shuffle of channels or pixels should stay channels-last.
      const Placement last = channels_last(id);
      const bool keeps_pixels =
          rank > 2 && node.shape.back() == first.shape.back() && first.strides.back() != 1;
      return (keeps_pixels || prefers_channels_last(id)) && can_write(id, last)
                 ? last
                 : dense(id, axis_order(rank, nchw));
    }
    const View& largest = placed_[std::ranges::max(node.inputs, {}, [&](NodeId input) {
                            return std::pair(!result_.constant[input], element_count(graph_[input].shape));
                          })].view;
    return dense(id, largest.rank() == rank ? axis_order(largest) : axis_order(rank, nchw));
  }

  const Graph& graph_;
  const Placements& result_;
  std::vector<Placement>& placed_;
  std::vector<std::optional<Placement>> wanted_;
  std::vector<bool> convolved_;  ///< It is the input of a convolution.
};

}  // namespace

Placement Placement::part(Offset distance, Shape shape, Shape strides) const {
  const int alignment = power_of_two_in(distance * bytes_of(view.type), view.alignment);
  return {buffer, offset + distance, {std::move(shape), std::move(strides), view.type, alignment}};
}

std::optional<Placement> Placement::reshaped(const Shape& shape) const {
  std::optional<Shape> strides = reshaped_strides(view, shape);
  return strides ? std::optional(part(0, shape, std::move(*strides))) : std::nullopt;
}

bool Placement::coincides(const Placement& other) const {
  if (buffer != other.buffer || offset != other.offset || view.rank() != other.view.rank()) return false;
  const auto stride = [](const View& of, int axis) { return of.shape[axis] == 1 ? 0 : of.strides[axis]; };
  return std::ranges::all_of(std::views::iota(0, view.rank()),
                             [&](int axis) { return stride(view, axis) == stride(other.view, axis); });
}

void Placements::spread(const Graph& graph, std::vector<Spreads> spreads) {
  for (std::size_t i = 0; i < of_output.size(); ++i)
    of_output[i].view.spreads = spreads[graph.outputs[i].node];
  for (NodeId id = 0; id < graph.size(); ++id) of_node[id].view.spreads = std::move(spreads[id]);
}

std::vector<Placement> Placements::parts_of(const Graph& graph, NodeId concat, const Placement& whole) {
  const int axis = graph[concat].as<op::Concat>()->axis;
  std::vector<Placement> parts;
  Offset start = 0;
  for (const NodeId input : graph[concat].inputs) {
    parts.push_back(whole.part(start * whole.view.strides[axis], graph[input].shape, whole.view.strides));
    start += graph[input].shape[axis];
  }
  return parts;
}

Placements place(const Graph& graph, std::span<const View> inputs, std::span<const View> outputs) {
  Placements result{.of_node = std::vector<Placement>(graph.size()),
                    .constant = constant_nodes(graph),
                    .readers = reader_counts(graph)};
  for (const Node& node : graph.nodes)
    result.head.push_back(epilogue_head(graph, node, result.readers, result.constant));
  for (std::size_t i = 0; i < inputs.size(); ++i)
    result.of_node[graph.inputs[i].node] = {graph.inputs[i].node, 0, inputs[i]};
  for (const View& view : outputs)
    result.of_output.push_back({graph.size() + static_cast<int>(result.of_output.size()), 0, view});

  // The first pass finds the order that each concatenation should have.
  Placer placer(graph, result);
  placer.place_forwards();
  placer.pass_wishes_backwards();
  placer.place_forwards();
  return result;
}

}  // namespace convolt
