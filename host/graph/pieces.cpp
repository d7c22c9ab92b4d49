#include "host/graph/pieces.hpp"

#include <algorithm>

#include "host/base/error.hpp"
#include "host/graph/tracer.hpp"

namespace convolt {
namespace {

/// A tensor [a, b, c] that holds samples becomes [pieces * a, b, c]. A node that works along the first axis
/// sees it stacked, as [pieces, a, b, c].
class Widener {
 public:
  Widener(const Graph& piece, const std::vector<bool>& held, std::int64_t batch, std::int64_t samples)
      : piece_(piece), held_(held), batch_(batch), samples_(samples), pieces_((samples + batch - 1) / batch) {
    whole_.axis_order = piece.axis_order;
  }

  Graph run(const std::vector<Shape>& outputs) && {
    for (NodeId id = 0; id < piece_.size(); ++id) moved_.push_back(widen(id));
    for (const auto& [name, node, integers] : piece_.outputs) {
      const NodeId kept = held_[node] ? without_padding(node) : moved_[node];
      whole_.outputs.push_back(
          {name, derive(kept, op::Reshape{}, outputs.at(whole_.outputs.size())), integers});
    }
    return std::move(whole_);
  }

 private:
  NodeId widen(NodeId id) {
    Node node = piece_[id];
    if (node.as<op::Input>()) return add_input(id);
    if (node.as<op::Conv>() && held_[node.inputs[1]]) return add_grouped(std::move(node));
    if (held_[id] && works_along_first_axis(node)) return add_stacked(std::move(node));
    for (NodeId& input : node.inputs) input = moved_[input];
    if (held_[id]) node.shape = merged(node.shape);
    return add(std::move(node));
  }

  NodeId add_input(NodeId id) {
    Node node = piece_[id];
    if (held_[id]) node.shape[0] = samples_;
    const NodeId input = add(node);
    whole_.inputs.emplace_back(*std::ranges::find(piece_.inputs, id, &Graph::Port::node)).node = input;
    if (!held_[id] || samples_ % batch_ == 0) return input;
    return derive(input, op::Resample{std::vector<AxisMap>(node.shape.size())}, merged(piece_[id].shape));
  }

  NodeId without_padding(NodeId id) {
    if (samples_ % batch_ == 0) return moved_[id];
    Shape shape = piece_[id].shape;
    shape[0] = shape[0] / batch_ * samples_;
    return derive(moved_[id], op::Slice{Shape(shape.size(), 0), Shape(shape.size(), 1)}, shape);
  }

  bool works_along_first_axis(const Node& node) const {
    if (node.as<op::Reshape>() || node.as<op::Conv>() || node.as<op::Pool>() || node.as<op::Upcast>())
      return false;
    const auto lines_up = [&](NodeId id) {
      const Shape& shape = piece_[id].shape;
      if (shape.size() < node.shape.size()) return !held_[id];
      return !shape.empty() && (held_[id] ? shape[0] == node.shape[0] : shape[0] == 1 && node.as<op::Map>());
    };
    if (!std::ranges::all_of(node.inputs, lines_up)) return true;
    if (const auto* map = node.as<op::Map>()) return std::ranges::count(map->axes, 0) > 0;
    if (const auto* permute = node.as<op::Permute>()) return permute->order[0] != 0;
    if (const auto* slice = node.as<op::Slice>()) return slice->step[0] != 1;
    if (const auto* concat = node.as<op::Concat>()) return concat->axis == 0;
    if (const auto* gather = node.as<op::Gather>()) return gather->moves(0);
    if (node.as<op::TopK>()) return false;
    const AxisMap& first = node.as<op::Resample>()->axes[0];
    return first != AxisMap{.border = first.border};
  }

  /// Each piece has filters of its own, so the pieces become groups.
  NodeId add_grouped(Node conv) {
    const Shape result = conv.shape;
    Shape x = piece_[conv.inputs[0]].shape;
    const NodeId source = moved_[conv.inputs[0]];
    const NodeId beside =
        swap_outer_axes(held_[conv.inputs[0]] ? source : repeated(source, x.size()), pieces_, x[0]);
    x[1] *= pieces_;
    conv.inputs = {derive(beside, op::Reshape{}, x), moved_[conv.inputs[1]]};
    conv.shape[1] *= pieces_;
    std::get<op::Conv>(conv.op).groups *= pieces_;
    return derive(swap_outer_axes(add(std::move(conv)), result[0], pieces_), op::Reshape{}, merged(result));
  }

  /// Of a tensor seen as [outer, inner, the rest].
  NodeId swap_outer_axes(NodeId id, std::int64_t outer, std::int64_t inner) {
    if (outer == 1 || inner == 1) return id;
    const std::int64_t rest = element_count(whole_[id].shape) / std::max<std::int64_t>(outer * inner, 1);
    return derive(derive(id, op::Reshape{}, {outer, inner, rest}), op::Permute{{1, 0, 2}},
                  {inner, outer, rest});
  }

  /// A tensor that holds no samples, once for each piece.
  NodeId repeated(NodeId id, std::size_t rank) {
    return derive(id, op::Map{operand(0)}, stacked(whole_[id].shape, rank));
  }

  NodeId add_stacked(Node node) {
    const Shape shape = node.shape;
    if (shape.size() == Tracer::max_rank) {
      throw input_error("layer {}: its {} axes leave none for a batch that the model was not exported for",
                        node.layer, shape.size());
    }
    for (NodeId& input : node.inputs) {
      if (held_[input]) {
        input = derive(moved_[input], op::Reshape{}, stacked(piece_[input].shape, shape.size()));
      } else {
        input = node.as<op::Map>() ? moved_[input] : repeated(moved_[input], shape.size());
      }
    }
    std::visit([](auto& op) { add_first_axis(op); }, node.op);
    node.shape = stacked(shape, shape.size());
    return derive(add(std::move(node)), op::Reshape{}, merged(shape));
  }

  static void add_first_axis(op::Map& map) {
    for (int& axis : map.axes) ++axis;
  }
  static void add_first_axis(op::Permute& permute) {
    for (int& axis : permute.order) ++axis;
    permute.order.insert(permute.order.begin(), 0);
  }
  static void add_first_axis(op::Slice& slice) {
    slice.start.insert(slice.start.begin(), 0);
    slice.step.insert(slice.step.begin(), 1);
  }
  static void add_first_axis(op::Concat& concat) { ++concat.axis; }
  static void add_first_axis(op::Resample& resample) { resample.axes.emplace(resample.axes.begin()); }
  static void add_first_axis(op::Gather& gather) {
    for (op::Gather::Axis& each : gather.axes) ++each.axis;
  }
  static void add_first_axis(auto& /*names_no_axis*/) {}

  Shape merged(Shape shape) const {
    if (shape.empty()) return {pieces_};
    shape[0] = element_count({pieces_, shape[0]});
    return shape;
  }

  Shape stacked(Shape shape, std::size_t rank) const {
    shape.insert(shape.begin(), rank + 1 - shape.size(), 1);
    shape[0] = pieces_;
    return shape;
  }

  /// `op` of one node, unless it would change nothing.
  NodeId derive(NodeId source, Op op, const Shape& shape) {
    Node node = whole_[source];
    if (node.shape == shape && !std::holds_alternative<op::Permute>(op)) return source;
    node.op = std::move(op);
    node.inputs = {source};
    node.shape = shape;
    return add(std::move(node));
  }

  NodeId add(Node node) {
    element_count(node.shape);
    return whole_.add(std::move(node));
  }

  const Graph& piece_;
  const std::vector<bool>& held_;
  std::int64_t batch_;
  std::int64_t samples_;
  std::int64_t pieces_;
  Graph whole_;
  std::vector<NodeId> moved_;
};

}  // namespace

Graph in_pieces(const Graph& piece, const std::vector<bool>& held, std::int64_t batch, std::int64_t samples,
                const std::vector<Shape>& outputs) {
  return Widener(piece, held, batch, samples).run(outputs);
}

}  // namespace convolt
