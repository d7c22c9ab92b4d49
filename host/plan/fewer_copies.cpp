// Rewrites that let a result be written where its reader needs it.
#include <algorithm>
#include <utility>

#include "host/families/view.hpp"
#include "host/plan/readers.hpp"
#include "host/plan/rewriter.hpp"
#include "host/plan/rewrites.hpp"

namespace convolt {
namespace {

/// Whether `second` goes on where `first` ends on an axis, as the halves of a split do.
bool adjoins(const Node& first, const Node& second, int axis) {
  const auto* a = first.as<op::Slice>();
  const auto* b = second.as<op::Slice>();
  if (!a || !b || first.inputs != second.inputs || a->step != b->step) return false;
  Shape next = a->start;
  next[axis] += first.shape[axis] * a->step[axis];
  return next == b->start;
}

NodeId add_slice(Rewriter& out, Node slice) {
  const Shape& step = slice.as<op::Slice>()->step;
  const bool is_whole =
      slice.shape == out[slice.inputs[0]].shape && std::ranges::count(step, 1) == std::ssize(step);
  return is_whole ? slice.inputs[0] : out.add(std::move(slice));
}

/// What an operand holds for the part that starts at `start` on an axis of `part`.
NodeId operand_for_part(Rewriter& out, NodeId id, const Shape& part, int axis, std::int64_t start) {
  Node slice = out[id];
  const std::size_t rank = slice.shape.size();
  const auto own = axis + std::ssize(slice.shape) - std::ssize(part);
  if (own < 0 || slice.shape[own] == 1) return id;
  op::Slice range{Shape(rank, 0), Shape(rank, 1)};
  range.start[own] = start;
  slice.shape[own] = part[axis];
  return add_slice(out, {std::move(range), {id}, slice.shape, slice.layer, slice.type});
}

/// Whether the launch that computes `x` can write the inside of its padded form, and others read it there.
bool can_write_inside(const Graph& graph, const Readers& readers, NodeId pad, NodeId x) {
  // Convolutions and pools need one stride for all pixels, which padding keeps only on the outermost axis.
  const Shape& from = graph[graph[pad].inputs[0]].shape;
  const bool merges =
      from.size() <= 3 || std::equal(from.begin() + 3, from.end(), graph[pad].shape.begin() + 3);
  const auto suits = [&](NodeId id) {
    return readers.is_computed(id) && (merges || readers.layer_of(id) == no_node);
  };
  for (NodeId reader = pad;; reader = std::exchange(x, graph[x].inputs[0])) {
    if (!readers.all(x, [&](NodeId id) { return id == reader || suits(id); })) return false;
    if (!graph[x].as<op::Reshape>()) return suits(x) && graph[x].type == graph[pad].type;
  }
}

/// The elements that an axis gains at its start and end, if it is only padded.
std::optional<std::array<std::int64_t, 2>> margins_of(const AxisMap& map, std::int64_t from,
                                                      std::int64_t to) {
  const std::array margins{-map.shift, to - from + map.shift};
  const bool pads =
      map == AxisMap{.shift = map.shift, .border = map.border} && std::ranges::min(margins) >= 0;
  return pads ? std::optional(margins) : std::nullopt;
}

/// A constant's axis of channels, seen as `factors`, with the first of those moved behind the others.
NodeId with_first_factor_last(Rewriter& out, NodeId id, std::ptrdiff_t axis, const Shape& factors) {
  const Shape shape = out[id].shape;
  if (axis < 0 || shape[axis] == 1) return id;
  const Shape split{element_count({shape.begin(), shape.begin() + axis}), factors[0], factors[1],
                    element_count({shape.begin() + axis + 1, shape.end()})};
  return out.reshape(out.permute(out.reshape(id, split), {0, 2, 1, 3}), shape);
}

}  // namespace

Graph order_for_shuffles(const Graph& graph) {
  const Readers readers(graph);
  return Rewriter::run(graph, [&](Rewriter& out, Node node) {
    // [batch, channels * phases, pixels...] is reshaped to [batch, channels, phases..., pixels...] and
    // transposed.
    const NodeId old = out.original();
    const auto keeps_channels = [&](NodeId id) {
      return graph[id].as<op::Permute>() && graph[id].as<op::Permute>()->order[1] == 1;
    };
    if (!node.as<op::Reshape>() || node.shape.size() < 4 || !readers.all(old, keeps_channels))
      return out.add(std::move(node));
    const NodeId y = graph[old].inputs[0];
    const NodeId layer = readers.layer_of(y);
    const auto* conv = layer == no_node ? nullptr : graph[layer].as<op::Conv>();
    const Shape& shape = graph[y].shape;
    if (!conv || conv->transposed || conv->groups != 1 || readers.count(y) != 1 || shape.size() < 3 ||
        node.shape.size() <= shape.size() || node.shape[0] != shape[0] || element_count(shape) == 0 ||
        !std::equal(shape.rbegin(), shape.rend() - 2, node.shape.rbegin()) ||
        node.shape[1] % chunk_elements(stored_as(node.type)) != 0)
      return out.add(std::move(node));

    const Shape factors{node.shape[1], shape[1] / node.shape[1]};
    Node result = out[node.inputs[0]];
    const auto head =
        layer == y ? node.inputs[0]
                   : result.inputs[std::ranges::find(graph[y].inputs, layer) - graph[y].inputs.begin()];
    Node reordered = out[head];
    const auto is_fixed = [&](NodeId id) { return id == head || out.is_constant(id); };
    if (!is_fixed(reordered.inputs[1]) || (layer != y && !std::ranges::all_of(result.inputs, is_fixed)))
      return out.add(std::move(node));
    reordered.inputs[1] = with_first_factor_last(out, reordered.inputs[1], 0, factors);
    NodeId id = out.add(std::move(reordered));
    if (layer != y) {
      for (NodeId& input : result.inputs) {
        const auto axis = 1 + std::ssize(out[input].shape) - std::ssize(shape);
        input = input == head ? id : with_first_factor_last(out, input, axis, factors);
      }
      id = out.add(std::move(result));
    }

    const auto phases_end = 2 + std::ssize(node.shape) - std::ssize(shape);
    std::vector<int> order = axis_order(static_cast<int>(node.shape.size()), nchw);
    std::rotate(node.shape.begin() + 1, node.shape.begin() + 2, node.shape.begin() + phases_end);
    std::rotate(order.begin() + 1, order.begin() + phases_end - 1, order.begin() + phases_end);
    return out.permute(out.reshape(id, node.shape), order);
  });
}

Graph join_slices(const Graph& graph) {
  return Rewriter::run(graph, [](Rewriter& out, Node node) {
    if (!node.as<op::Concat>()) return out.add(std::move(node));
    const int axis = node.as<op::Concat>()->axis;
    std::vector<NodeId> parts;
    for (const NodeId input : node.inputs) {
      if (parts.empty() || !adjoins(out[parts.back()], out[input], axis)) {
        parts.push_back(input);
        continue;
      }
      Node both = out[parts.back()];
      both.shape[axis] += out[input].shape[axis];
      parts.back() = add_slice(out, std::move(both));
    }
    if (parts.size() == 1 && out[parts[0]].type == node.type) return parts[0];
    node.inputs = std::move(parts);
    return out.add(std::move(node));
  });
}

Graph distribute_maps(const Graph& graph) {
  const Readers readers(graph);
  return Rewriter::run(graph, [&](Rewriter& out, Node node) {
    const auto varies = [&](NodeId id) { return !out.is_constant(id); };
    if (!as_elementwise(node) || std::ranges::count_if(node.inputs, varies) != 1)
      return out.add(std::move(node));
    const auto which = std::ranges::find_if(node.inputs, varies) - node.inputs.begin();
    const NodeId old = graph[out.original()].inputs[which];
    Node concat = out[node.inputs[which]];
    if (!graph[old].as<op::Concat>() || readers.count(old) != 1 || concat.shape != node.shape ||
        !std::ranges::all_of(graph[old].inputs, [&](NodeId id) { return readers.can_be_continued(id); }))
      return out.add(std::move(node));

    const int axis = concat.as<op::Concat>()->axis;
    std::int64_t start = 0;
    for (NodeId& part : concat.inputs) {
      Node map{node.op, node.inputs, out[part].shape, node.layer, node.type};
      for (NodeId& input : map.inputs)
        input = varies(input) ? part : operand_for_part(out, input, map.shape, axis, start);
      start += map.shape[axis];
      part = out.add(std::move(map));
    }
    concat.type = node.type;
    return out.add(std::move(concat));
  });
}

Graph pad_in_place(const Graph& graph, Costs& costs) {
  const Readers readers(graph);
  return Rewriter::run(graph, [&](Rewriter& out, Node node) {
    const auto* pad = node.as<op::Resample>();
    if (!pad || !can_write_inside(graph, readers, out.original(), graph[out.original()].inputs[0]))
      return out.add(std::move(node));
    NodeId inside = node.inputs[0];
    const double whole = costs.of_pass(bytes_in_memory(out[inside]) + bytes_in_memory(node));
    double borders = 0;
    for (auto axis = static_cast<int>(node.shape.size()) - 1; axis >= 0; --axis) {
      Node joined{op::Concat{axis}, {}, out[inside].shape, node.layer, node.type};
      const auto margins = margins_of(pad->axes[axis], joined.shape[axis], node.shape[axis]);
      if (!margins) return out.add(std::move(node));
      const auto add_border = [&](std::int64_t first, std::int64_t length) {
        if (length == 0) return;
        op::Resample border{std::vector<AxisMap>(node.shape.size()), pad->fill};
        border.axes[axis] = {.shift = first, .border = pad->axes[axis].border};
        Node strip{std::move(border), {inside}, joined.shape, node.layer, node.type};
        strip.shape[axis] = length;
        borders += costs.of_pass(2 * bytes_in_memory(strip));
        joined.inputs.push_back(out.add(std::move(strip)));
      };
      add_border(-(*margins)[0], (*margins)[0]);
      joined.inputs.push_back(inside);
      add_border(joined.shape[axis], (*margins)[1]);
      joined.shape[axis] = node.shape[axis];
      if (joined.inputs.size() > 1) inside = out.add(std::move(joined));
    }
    return costs.decide(node.layer + " pads in place", [&] { return borders < whole; })
               ? inside
               : out.add(std::move(node));
  });
}

Graph weigh_in_reduction(const Graph& graph) {
  const Readers readers(graph);
  return Rewriter::run(graph, [&](Rewriter& out, Node node) {
    const auto* conv = node.as<op::Conv>();
    if (!conv || *conv != op::Conv{} || node.shape[1] != 1 || !out.is_constant(node.inputs[1]))
      return out.add(std::move(node));
    const Node& x = out[node.inputs[0]];
    if (x.as<op::Map>() && !as_elementwise(x) && x.as<op::Map>()->axes == std::vector{1} && x.shape[1] > 1 &&
        node.multiplied_as != tf32 && readers.can_be_continued(graph[out.original()].inputs[0])) {
      const Expression weight =
          node.multiplied_as == f32
              ? operand(1)
              : apply(node.multiplied_as == f16 ? Fn::round_f16 : Fn::round_bf16, operand(1));
      node.op = op::Map{apply(Fn::sum_over, operand(0) * weight), {1}};
    }
    return out.add(std::move(node));
  });
}

}  // namespace convolt
