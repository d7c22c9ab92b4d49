// Rewrites that leave a convolution less to multiply.
#include <algorithm>

#include "cuda/core/arithmetic.hpp"
#include "host/plan/rewrites.hpp"
#include "host/plan/upsampling.hpp"

namespace convolt {
namespace {

/// Each phase has weights of its own.
constexpr int most_phases = 256;

/// A convolution of an upsampled tensor is a transposed one of the small tensor, whose stride is the factor.
/// Taps that read the same element become one:
///
///   factor 2, filter (a, b, c)  ->  stride 2, filter (c, b + c, a + b, a)
class UpsamplingFolder {
 public:
  UpsamplingFolder(Rewriter& out, Costs& costs) : out_(out), costs_(costs) {}

  NodeId add(const Node& conv) {
    const Node x = out_[conv.inputs[0]];
    if (const std::optional<Node> folded = as_phases(conv)) {
      const double resize = costs_.of_pass(bytes_in_memory(x) + bytes_in_memory(out_[folded->inputs[0]]));
      const auto is_cheaper = [&] { return cost_of(*folded) < resize + cost_of(conv); };
      return out_.add(costs_.decide(conv.layer + " in phases", is_cheaper) ? *folded : conv);
    }
    const bool joins_channels = x.as<op::Concat>() && x.as<op::Concat>()->axis == 1 && x.inputs.size() > 1;
    if (joins_channels && conv.as<op::Conv>()->groups == 1) {
      for (const bool first : {true, false}) {
        if (const NodeId sum = add_as_sum(conv, x, first); sum != no_node) return sum;
      }
    }
    return out_.add(conv);
  }

 private:
  double cost_of(const Node& conv) {
    return costs_.of_layer(conv, out_[conv.inputs[0]].shape, out_[conv.inputs[1]].shape);
  }

  std::optional<Node> as_phases(Node node) {
    const std::optional<Upsampling> upsampling = as_upsampling(out_, node.inputs[0]);
    if (!upsampling || upsampling->factors[0] * upsampling->factors[1] != 1) return std::nullopt;
    if (element_count(upsampling->factors) > most_phases) return std::nullopt;
    auto& conv = std::get<op::Conv>(node.op);
    const op::Conv plain = conv;
    const Extents factors = spatial_extents(upsampling->factors);
    for (int a = 0; a < 3; ++a) {
      const Axis axis = plain.window[a];
      const std::int64_t reach = axis.extent() - 1;
      // A dilation beyond the factor would leave zeros among the taps, which pass a NaN on.
      const bool has_gaps = factors[a] > 1 && axis.kernel > 1 && axis.dilation > factors[a];
      if (axis.stride != 1 || has_gaps || axis.pad_begin > reach || axis.pad_end > reach) return std::nullopt;
      conv.window[a] = {.kernel = factors[a] > 1 ? reach + factors[a] : axis.kernel,
                        .stride = factors[a],
                        .dilation = factors[a] > 1 ? 1 : axis.dilation,
                        .pad_begin = reach - axis.pad_begin,
                        .pad_end = reach - axis.pad_end};
    }
    conv.transposed = true;
    node.inputs = {upsampling->source, summed_weights(node, plain, upsampling->factors)};
    return node;
  }

  /// Each filter is reversed, and spread over a box of ones. That sums each weight once, in double.
  NodeId summed_weights(const Node& folded, const op::Conv& plain, Shape box) {
    const Shape w = out_[folded.inputs[1]].shape;
    const std::int64_t filters = w[0] * w[1];
    const std::int64_t taps = element_count(w) / filters;
    const NodeId by_input = out_.permute(
        out_.reshape(folded.inputs[1], {plain.groups, w[0] / plain.groups, w[1], taps}), {0, 2, 1, 3});
    const NodeId reversed = out_.add(
        {op::Slice{{0, 0, 0, taps - 1}, {1, 1, 1, -1}}, {by_input}, out_[by_input].shape, folded.layer});

    Shape shape = w;
    shape[0] = filters;
    shape[1] = 1;
    const NodeId images = out_.reshape(reversed, shape);
    op::Conv spread{.transposed = true};
    for (std::size_t axis = 2; axis < w.size(); ++axis) {
      const std::size_t a = axis + 3 - w.size();
      spread.window[a] = {.kernel = box[axis], .stride = box[axis] > 1 ? plain.window[a].dilation : 1};
      shape[axis] = folded.as<op::Conv>()->window[a].kernel;
    }
    const NodeId sums = out_.add({spread, {images, out_.filled(box, 1, folded.layer)}, shape, folded.layer});
    shape[0] = w[1] * plain.groups;
    shape[1] = w[0] / plain.groups;
    return out_.reshape(sums, shape);
  }

  /// The convolution's share of some of its input's channels, summed in f32.
  Node share_of(Node conv, NodeId x, std::int64_t first_channel) {
    Shape shape = out_[conv.inputs[1]].shape;
    shape[1] = out_[x].shape[1];
    op::Slice slice{Shape(shape.size(), 0), Shape(shape.size(), 1)};
    slice.start[1] = first_channel;
    conv.inputs = {x, out_.add({std::move(slice), {conv.inputs[1]}, shape, conv.layer})};
    conv.type = f32;
    return conv;
  }

  /// Where the first or last part of a concatenation is upsampled, as in a U-Net: a convolution of that part,
  /// plus one of the others.
  NodeId add_as_sum(const Node& conv, Node others, bool first) {
    const NodeId part = first ? others.inputs.front() : others.inputs.back();
    if (!as_upsampling(out_, part)) return no_node;
    const std::int64_t channels = out_[part].shape[1];
    others.inputs.erase(first ? others.inputs.begin() : others.inputs.end() - 1);
    others.shape[1] -= channels;
    if (others.shape[1] == 0) return no_node;
    const std::optional<Node> phases = as_phases(share_of(conv, part, first ? 0 : others.shape[1]));
    if (!phases) return no_node;
    const Node rest =
        share_of(conv, others.inputs.size() == 1 ? others.inputs[0] : out_.add(others), first ? channels : 0);

    const double resize =
        costs_.of_pass(bytes_in_memory(out_[part]) + bytes_in_memory(out_[phases->inputs[0]]));
    // A layer's cost counts one store in its own type.
    const double stored = static_cast<double>(element_count(conv.shape)) * element_bytes(conv.multiplied_as);
    const double partial_sums = costs_.of_traffic(2 * bytes_in_memory(rest) - stored);
    const auto is_cheaper = [&] {
      return cost_of(*phases) + cost_of(rest) + partial_sums < resize + cost_of(conv);
    };
    if (!costs_.decide(
            conv.layer + (first ? " with its first part in phases" : " with its last part in phases"),
            is_cheaper))
      return no_node;
    const std::vector terms{out_.add(*phases), out_.add(rest)};
    return out_.add({op::Map{operand(0) + operand(1)}, terms, conv.shape, conv.layer, conv.type});
  }

  Rewriter& out_;
  Costs& costs_;
};

/// A plain convolution with constant weights, of something and to something.
bool has_fixed_taps(const Rewriter& graph, const Node& node) {
  return node.as<op::Conv>() && !node.as<op::Conv>()->transposed && node.shape.size() > 2 &&
         !graph.is_constant(node.inputs[0]) && graph.is_constant(node.inputs[1]) &&
         element_count(graph[node.inputs[0]].shape) > 0 && element_count(node.shape) > 0;
}

}  // namespace

Graph fold_upsampling(const Graph& graph, Costs& costs) {
  return Rewriter::run(graph, [&](Rewriter& out, Node node) {
    return has_fixed_taps(out, node) ? UpsamplingFolder(out, costs).add(node) : out.add(std::move(node));
  });
}

Graph trim_filters(const Graph& graph, Costs& costs) {
  return Rewriter::run(graph, [&](Rewriter& out, Node node) {
    if (!has_fixed_taps(out, node)) return out.add(std::move(node));
    Shape shape = out[node.inputs[1]].shape;
    op::Slice kept{Shape(shape.size(), 0), Shape(shape.size(), 1)};
    for (std::size_t axis = 2; axis < shape.size(); ++axis) {
      if (!costs.is_fixed(node.layer + " reads", out[node.inputs[0]].shape[axis])) continue;
      Axis& window = std::get<op::Conv>(node.op).window[axis + 3 - shape.size()];
      // The taps that even the last output has in the leading padding, and even the first in the trailing.
      const std::int64_t last_start = (node.shape[axis] - 1) * window.stride - window.pad_begin;
      const std::int64_t first = ceil_div(greater(-last_start, 0), window.dilation);
      const std::int64_t end = lesser(
          ceil_div(out[node.inputs[0]].shape[axis] + window.pad_begin, window.dilation), window.kernel);
      const std::int64_t pad_begin = window.pad_begin - first * window.dilation;
      const std::int64_t pad_end = window.pad_end - (window.kernel - end) * window.dilation;
      if (first >= end || pad_begin < 0 || pad_end < 0) continue;
      window = {end - first, window.stride, window.dilation, pad_begin, pad_end};
      kept.start[axis] = first;
      shape[axis] = window.kernel;
    }
    if (shape != out[node.inputs[1]].shape)
      node.inputs[1] = out.add({std::move(kept), {node.inputs[1]}, std::move(shape), node.layer});
    return out.add(std::move(node));
  });
}

}  // namespace convolt
