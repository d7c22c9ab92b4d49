#include "tests/support/random_graphs.hpp"

#include <algorithm>
#include <numeric>

#include "host/graph/activations.hpp"
#include "host/io/strided.hpp"

namespace convolt::test {
namespace {

class Grower {
 public:
  explicit Grower(Dice& dice) : dice_(dice) {
    live_.push_back(
        add(op::Input{}, {},
            {dice.between(1, 2), dice.pick({2, 4, 8}), dice.between(2, 6), dice.pick({3, 4, 8})}));
    graph_.inputs = {{"x", 0}};
  }

  void grow() {
    using Step = NodeId (Grower::*)(NodeId, Shape);
    const Step step = dice_.pick<Step>({&Grower::conv, &Grower::conv, &Grower::pool, &Grower::map,
                                        &Grower::map, &Grower::reduce, &Grower::permute, &Grower::reshape,
                                        &Grower::slice, &Grower::concat, &Grower::pad});
    const NodeId from = dice_.chance(0.75) ? live_.back() : any_live();
    live_.push_back((this->*step)(from, graph_[from].shape));
  }

  Graph finish() {
    graph_.outputs = {{"y", live_.back()}};
    if (dice_.chance(0.4)) graph_.outputs.push_back({"z", any_live()});
    return std::move(graph_);
  }

 private:
  NodeId add(Op op, std::vector<NodeId> inputs, Shape shape) {
    return graph_.add({std::move(op), std::move(inputs), std::move(shape), std::to_string(graph_.size())});
  }
  NodeId weight(Shape shape) { return add(op::Weight{std::to_string(graph_.size())}, {}, std::move(shape)); }
  NodeId any_live() { return live_[dice_.between(0, std::ssize(live_) - 1)]; }
  int any_axis(const Shape& shape) { return static_cast<int>(dice_.between(0, std::ssize(shape) - 1)); }

  /// Another node whose shape is `shape`, apart from on `free_axis`.
  NodeId partner(NodeId of, const Shape& shape, int free_axis = -1) {
    const auto found = std::ranges::find_if(live_, [&](NodeId id) {
      Shape other = graph_[id].shape;
      if (free_axis >= 0 && other.size() == shape.size()) other[free_axis] = shape[free_axis];
      return id != of && other == shape;
    });
    return found == live_.end() ? of : *found;
  }

  // Clipping keeps sums exact however deep the graph is.
  NodeId conv(NodeId x, Shape shape) {
    op::Conv conv;
    Shape filter(shape.size(), 1);
    if (shape.size() > 2 && dice_.chance(0.5)) {
      conv.window[2] = {.kernel = 3, .pad_begin = 1, .pad_end = 1};
      filter.back() = 3;
    }
    filter[1] = shape[1];
    filter[0] = shape[1] = dice_.chance(0.5) ? shape[1] : dice_.pick({3, 8});
    const NodeId sum = add(conv, {x, weight(filter)}, shape);
    return dice_.chance(0.5) ? sum : add(op::Map{activation::clip(operand(0), -9.0, 9.0)}, {sum}, shape);
  }

  NodeId pool(NodeId x, Shape shape) {
    if (shape.size() < 3 || shape.back() < 2) return x;
    op::Pool pool;
    pool.window[2] = {.kernel = 2, .stride = 2};
    shape.back() /= 2;
    return add(pool, {x}, shape);
  }

  NodeId map(NodeId x, Shape shape) {
    Shape spread(shape.begin() + any_axis(shape), shape.end());
    for (std::int64_t& size : spread) size = dice_.chance(0.5) ? size : 1;
    const NodeId other = dice_.chance(0.5) ? partner(x, shape) : weight(spread);
    const Expression expression =
        dice_.pick({operand(0) + operand(1), activation::relu(operand(1) - operand(0))});
    return add(op::Map{expression}, {x, other}, std::move(shape));
  }

  NodeId reduce(NodeId x, Shape shape) {
    std::vector<int> axes{any_axis(shape), any_axis(shape)};
    std::ranges::sort(axes);
    if (axes[0] == axes[1]) axes.pop_back();
    if (dice_.chance(0.5))
      return add(op::Map{operand(0) - apply(Fn::max_over, operand(0)), axes}, {x}, shape);
    for (const int axis : axes) shape[axis] = 1;
    return add(op::Map{apply(dice_.pick({Fn::sum_over, Fn::min_over}), operand(0)), axes}, {x}, shape);
  }

  NodeId permute(NodeId x, Shape shape) {
    std::vector<int> order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    for (int swaps = 0; swaps < 2; ++swaps) std::swap(order[any_axis(shape)], order[any_axis(shape)]);
    shape = reordered(shape, order);
    return add(op::Permute{order}, {x}, std::move(shape));
  }

  NodeId reshape(NodeId x, Shape shape) {
    const int axis = any_axis(shape);
    if (shape.size() < 5 && shape[axis] % 2 == 0 && dice_.chance(0.5)) {
      shape[axis] /= 2;
      shape.insert(shape.begin() + axis, 2);
    } else if (shape.size() > 2 && axis > 0) {
      shape[axis - 1] *= shape[axis];
      shape.erase(shape.begin() + axis);
    }
    return add(op::Reshape{}, {x}, std::move(shape));
  }

  NodeId slice(NodeId x, Shape shape) {
    op::Slice slice{Shape(shape.size(), 0), Shape(shape.size(), 1)};
    const int axis = any_axis(shape);
    const std::int64_t step = slice.step[axis] = dice_.pick({1, 1, 2, -1});
    const std::int64_t skipped = dice_.between(0, (shape[axis] - 1) / 2);
    slice.start[axis] = step > 0 ? skipped : shape[axis] - 1 - skipped;
    shape[axis] = ceil_div(shape[axis] - skipped, std::abs(step));
    return add(slice, {x}, std::move(shape));
  }

  NodeId concat(NodeId x, Shape shape) {
    const int axis = dice_.chance(0.5) ? 1 : any_axis(shape);
    const NodeId other = partner(x, shape, axis);
    shape[axis] += graph_[other].shape[axis];
    return add(op::Concat{axis}, {other, x}, std::move(shape));
  }

  NodeId pad(NodeId x, Shape shape) {
    op::Resample pad{std::vector<AxisMap>(shape.size()), dice_.pick({0.0F, 0.0F, 3.0F})};
    const int axis = dice_.chance(0.5) ? static_cast<int>(shape.size()) - 1 : any_axis(shape);
    pad.axes[axis] = {
        .shift = -1,
        .border = dice_.pick({AxisMap::Border::fill, AxisMap::Border::fill, AxisMap::Border::edge})};
    shape[axis] += dice_.between(1, 3);
    return add(pad, {x}, std::move(shape));
  }

  Dice& dice_;
  Graph graph_;
  std::vector<NodeId> live_;
};

}  // namespace

Graph random_graph(Dice& dice, int steps) {
  Grower grower(dice);
  for (int step = 0; step < steps; ++step) grower.grow();
  return grower.finish();
}

}  // namespace convolt::test
