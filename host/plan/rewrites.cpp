#include "host/plan/rewrites.hpp"

#include <algorithm>
#include <map>

#include "host/families/view.hpp"
#include "host/graph/activations.hpp"
#include "host/plan/rewriter.hpp"

namespace convolt {
namespace {

/// The window with the padding added, if that is all the Resample does.
std::optional<Window> with_padding(Window window, const op::Resample& pad, const Shape& from,
                                   const Shape& to) {
  if (pad.fill != 0) return std::nullopt;
  for (std::size_t axis = 0; axis < to.size(); ++axis) {
    const std::int64_t begin = -pad.axes[axis].shift;
    const std::int64_t end = to[axis] - from[axis] - begin;
    if (pad.axes[axis] != AxisMap{.shift = -begin} || begin < 0 || end < 0) return std::nullopt;
    if (begin + end == 0) continue;
    if (axis < 2) return std::nullopt;
    window[axis + 3 - to.size()].pad_begin += begin;
    window[axis + 3 - to.size()].pad_end += end;
  }
  return window;
}

bool computes(const Node& node, const Expression& expression) {
  return node.as<op::Map>() && node.as<op::Map>()->expression == expression;
}

/// Whether placement will leave the node channels-last. A wrong guess costs a copy, nothing more.
bool will_be_channels_last(const Rewriter& graph, NodeId id, Layout input_layout) {
  for (;; id = graph[id].inputs[0]) {
    const Node& node = graph[id];
    if (node.as<op::Conv>()) return true;
    if (node.as<op::Input>()) return input_layout == nhwc;
    if (node.inputs.empty() || node.as<op::Permute>() || node.as<op::Reshape>()) return false;
  }
}

/// Such a graph keeps its window, since kernels are listed, named and timed for the layer as it is stated.
bool is_one_layer(const Graph& graph) {
  const auto is_structural = [](const Node& node) { return !node.inputs.empty() && !node.as<op::Map>(); };
  return std::ranges::count_if(graph.nodes, is_structural) <= 1;
}

}  // namespace

Graph fold_zero_padding(const Graph& graph) {
  return Rewriter::run(graph, [](Rewriter& out, Node node) {
    auto* conv = std::get_if<op::Conv>(&node.op);
    if (!conv || conv->transposed) return out.add(std::move(node));
    // A channels-last model pads before it transposes.
    const Node& x = out[node.inputs[0]];
    const std::vector<int> order =
        x.as<op::Permute>() ? x.as<op::Permute>()->order : axis_order(static_cast<int>(x.shape.size()), nchw);
    const Node& padded = x.as<op::Permute>() ? out[x.inputs[0]] : x;
    if (const auto* resample = padded.as<op::Resample>()) {
      op::Resample pad{.fill = resample->fill};
      for (const int axis : order) pad.axes.push_back(resample->axes[axis]);
      const Shape padded_shape = x.shape;
      const NodeId source = out.permute(padded.inputs[0], order);
      if (const std::optional<Window> window =
              with_padding(conv->window, pad, out[source].shape, padded_shape)) {
        conv->window = *window;
        node.inputs[0] = source;
      }
    }
    return out.add(std::move(node));
  });
}

Graph fold_batch_norm(const Graph& graph) {
  const Expression biased = operand(0) + operand(1);
  const Expression affine = operand(0) * operand(1) + operand(2);
  return Rewriter::run(graph, [&](Rewriter& out, Node node) {
    if (!computes(node, affine) || !computes(out[node.inputs[0]], biased)) return out.add(std::move(node));
    const NodeId sum = out[node.inputs[0]].inputs[0];
    const std::vector parts{out[node.inputs[0]].inputs[1], node.inputs[1], node.inputs[2]};
    const Shape shape = out[parts[0]].shape;
    const auto is_alike_constant = [&](NodeId id) { return out.is_constant(id) && out[id].shape == shape; };
    if (out[sum].as<op::Conv>() && std::ranges::all_of(parts, is_alike_constant)) {
      node.inputs = {sum, parts[1], out.add({op::Map{affine}, parts, shape, node.layer})};
    }
    return out.add(std::move(node));
  });
}

Graph relu_before_max_pool(Graph graph) {
  const Expression relu = activation::relu(operand(0));
  const std::vector<int> readers = reader_counts(graph);
  const auto has_one_reader = [&](NodeId id) { return readers[id] == 1; };
  for (Node& node : graph.nodes) {
    if (!computes(node, relu) || !has_one_reader(node.inputs[0])) continue;
    Node& pool = graph.nodes[node.inputs[0]];
    // With padding, a window could hold nothing, and give minus infinity.
    const auto is_unpadded = [](const Axis& axis) { return axis.pad_begin == 0 && axis.pad_end == 0; };
    const auto* kind = pool.as<op::Pool>();
    if (!kind || kind->mode != op::Pool::Mode::max || !std::ranges::all_of(kind->window, is_unpadded))
      continue;
    const Node& source = graph[pool.inputs[0]];
    const Node& sum = as_elementwise(source) ? graph[source.inputs[0]] : source;
    if (!has_one_reader(pool.inputs[0]) || !sum.as<op::Conv>()) continue;
    std::swap(node.op, pool.op);
    std::swap(node.layer, pool.layer);
    pool.shape = source.shape;
    // Neither rounds, so each result fits the type that it is made from.
    if (element_bytes(pool.type) < element_bytes(node.type)) node.type = pool.type;
    pool.type = source.type;
  }
  return graph;
}

Graph nest_concats(const Graph& graph) {
  struct Earlier {
    NodeId id;
    std::vector<NodeId> inputs;
  };
  std::map<std::pair<int, NodeId>, Earlier> by_first_input;
  return Rewriter::run(graph, [&](Rewriter& out, Node node) {
    if (!node.as<op::Concat>()) return out.add(std::move(node));
    const std::vector<NodeId> inputs = node.inputs;
    Earlier& earlier = by_first_input[{node.as<op::Concat>()->axis, inputs[0]}];
    if (!earlier.inputs.empty() &&
        std::ranges::mismatch(earlier.inputs, inputs).in1 == earlier.inputs.end()) {
      node.inputs.erase(node.inputs.begin() + 1, node.inputs.begin() + std::ssize(earlier.inputs));
      node.inputs[0] = earlier.id;
    }
    earlier = {out.add(std::move(node)), inputs};
    return earlier.id;
  });
}

Graph flatten_in_place(const Graph& graph, Layout input_layout) {
  return Rewriter::run(graph, [&](Rewriter& out, Node node) {
    const bool linear = node.as<op::Conv>() && node.shape.size() == 2 && node.as<op::Conv>()->groups == 1;
    if (!linear || !out[node.inputs[0]].as<op::Reshape>() || !out.is_constant(node.inputs[1]))
      return out.add(std::move(node));
    const Shape flat = out[node.inputs[0]].shape;
    const NodeId x = out[node.inputs[0]].inputs[0];
    Shape shape = out[x].shape;
    if (shape.size() > 2 && shape[0] == flat[0] && shape[1] != flat[1] &&
        will_be_channels_last(out, x, input_layout)) {
      const std::vector<int> order = axis_order(static_cast<int>(shape.size()), nhwc);
      shape[0] = node.shape[1];
      node.inputs = {
          out.reshape(out.permute(x, order), flat),
          out.reshape(out.permute(out.reshape(node.inputs[1], shape), order), {shape[0], flat[1]})};
    }
    return out.add(std::move(node));
  });
}

Graph pad_products(const Graph& graph) {
  return Rewriter::run(graph, [](Rewriter& out, Node node) {
    if (!node.as<op::Conv>() || node.shape.size() != 2 || out.is_constant(node.inputs[1]))
      return out.add(std::move(node));
    const std::int64_t groups = node.as<op::Conv>()->groups;
    const std::int64_t k = out[node.inputs[1]].shape[1];
    const std::int64_t padded = round_up(k, chunk_elements(stored_as(node.multiplied_as)));
    // A Map writes straight into the padded tensor. Anything else would need a copy.
    const NodeId source = out.below_views(node.inputs[0]);
    if (padded == k || !out[source].as<op::Map>() || out.is_constant(source)) return out.add(std::move(node));
    const auto with_zeros = [&](NodeId id, Shape shape) {
      const NodeId matrices = out.reshape(id, shape);
      shape.back() = padded - k;
      const NodeId zeros = out.filled(shape, 0, node.layer);
      shape.back() = padded;
      return out.add({op::Concat{static_cast<int>(shape.size()) - 1},
                      {matrices, zeros},
                      shape,
                      node.layer,
                      out[id].type});
    };
    const std::int64_t m = node.shape[0];
    node.inputs = {out.reshape(with_zeros(node.inputs[0], {m, groups, k}), {m, groups * padded}),
                   with_zeros(node.inputs[1], {node.shape[1], k})};
    return out.add(std::move(node));
  });
}

Graph rewrite(const Graph& graph, Layout input_layout, Costs& costs) {
  Graph result = hoist_maps(fuse_norms(graph));
  result = fold_zero_padding(result);
  result = fold_upsampling(result, costs);
  if (!is_one_layer(graph)) result = trim_filters(result, costs);
  result = fold_batch_norm(result);
  result = relu_before_max_pool(std::move(result));
  result = fuse_maps(std::move(result));
  result = store_activated(weigh_in_reduction(result));
  result = fuse_maps(hoist_maps(distribute_maps(join_slices(result))));
  result = order_for_shuffles(result);
  result = pad_in_place(result, costs);
  result = nest_concats(result);
  result = pad_products(result);
  return flatten_in_place(result, input_layout);
}

}  // namespace convolt
