#include "host/plan/upsampling.hpp"

#include <algorithm>
#include <numeric>

#include "host/io/strided.hpp"

namespace convolt {
namespace {

/// Exporters put a handful of nodes between a resize and its reader. The limit keeps the search short in a
/// long chain of other nodes.
constexpr int deepest_spelling = 8;

/// How often an axis repeats each element, if that is all it does.
std::optional<std::int64_t> repeats_of(const AxisMap& map, std::int64_t from, std::int64_t to) {
  if (from == to && map == AxisMap{}) return 1;
  if (from == 0 || to % from != 0) return std::nullopt;
  const std::int64_t factor = to / from;
  // A ratio repeats its pattern, so the first and last elements settle it.
  const bool is_ratio = map.indices.empty() && map.in_float32.scale == 0 && map.scale * factor == map.divisor;
  for (std::int64_t i = 0; i < to; ++i) {
    if (is_ratio && i == 2 * factor) i = std::max(i, to - 2 * factor);
    const Tap tap = source_tap(map, i, from);
    if (tap.low != i / factor || tap.weight != 0) return std::nullopt;
  }
  return factor;
}

/// The factors with which `shape` shows the same elements, if there are any.
std::optional<Shape> reshaped_factors(const Shape& source, const Shape& factors, const Shape& shape) {
  // Row-major order counts through these digits, the innermost last. They take turns to repeat and to step.
  struct Digit {
    std::int64_t size;
    bool repeats;
  };
  std::vector<Digit> digits;
  for (std::size_t axis = 0; axis < source.size(); ++axis) {
    for (const Digit digit : {Digit{source[axis], false}, Digit{factors[axis], true}}) {
      if (digit.size == 1) continue;
      if (digits.empty() || digits.back().repeats != digit.repeats) digits.push_back({1, digit.repeats});
      digits.back().size *= digit.size;
    }
  }
  Shape result(shape.size(), 1);
  for (auto axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    std::int64_t left = shape[axis];
    for (const bool repeats : {true, false}) {
      if (digits.empty() || digits.back().repeats != repeats) continue;
      const std::int64_t taken = std::gcd(left, digits.back().size);
      left /= taken;
      if (repeats) result[axis] = taken;
      digits.back().size /= taken;
      if (digits.back().size == 1) digits.pop_back();
    }
    if (left != 1) return std::nullopt;
  }
  return result;
}

Shape divided(Shape shape, const Shape& factors) {
  std::ranges::transform(shape, factors, shape.begin(), std::divides{});
  return shape;
}

Shape with_rank(Shape shape, std::size_t rank) {
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

class UpsamplingFinder {
 public:
  explicit UpsamplingFinder(Rewriter& graph) : graph_(graph) {}

  std::optional<Upsampling> find(NodeId id, int depth) {
    if (depth > deepest_spelling || graph_.is_constant(id) || element_count(graph_[id].shape) == 0)
      return std::nullopt;
    const Node node = graph_[id];
    if (node.as<op::Resample>()) return through_resample(node, depth);
    if (as_elementwise(node)) return through_map(node, depth);
    const std::optional<Upsampling> below = rearranges(node) ? find(node.inputs[0], depth + 1) : std::nullopt;
    if (!below) return std::nullopt;
    if (const auto* permute = node.as<op::Permute>())
      return Upsampling{graph_.permute(below->source, permute->order),
                        reordered(below->factors, permute->order)};
    const std::optional<Shape> factors =
        reshaped_factors(graph_[below->source].shape, below->factors, node.shape);
    if (!factors) return std::nullopt;
    return Upsampling{graph_.reshape(below->source, divided(node.shape, *factors)), *factors};
  }

 private:
  Upsampling find_or_itself(NodeId id, int depth) {
    return find(id, depth).value_or(Upsampling{id, Shape(graph_[id].shape.size(), 1)});
  }

  std::optional<Upsampling> through_resample(const Node& node, int depth) {
    Upsampling result = find_or_itself(node.inputs[0], depth + 1);
    for (std::size_t axis = 0; axis < node.shape.size(); ++axis) {
      const std::optional<std::int64_t> factor = repeats_of(
          node.as<op::Resample>()->axes[axis], graph_[node.inputs[0]].shape[axis], node.shape[axis]);
      if (!factor) return std::nullopt;
      result.factors[axis] *= *factor;
    }
    return result;
  }

  /// The step moves to the small tensor. An axis that it only broadcasts along is upsampled too.
  std::optional<Upsampling> through_map(Node node, int depth) {
    const auto varies = [&](NodeId id) { return !graph_.is_constant(id); };
    if (std::ranges::count_if(node.inputs, varies) != 1) return std::nullopt;
    NodeId& x = *std::ranges::find_if(node.inputs, varies);
    const std::size_t rank = node.shape.size();
    const Upsampling below = find_or_itself(x, depth + 1);
    const Shape small = with_rank(graph_[below.source].shape, rank);
    Shape factors = divided(node.shape, small);
    if (small == node.shape) return std::nullopt;
    for (const NodeId input : node.inputs) {
      const Shape shape = with_rank(graph_[input].shape, rank);
      for (std::size_t axis = 0; axis < rank && input != x; ++axis) {
        if (factors[axis] > 1 && shape[axis] > 1) return std::nullopt;
      }
    }
    x = graph_.reshape(below.source, small);
    node.shape = small;
    const bool copies = node.inputs.size() == 1 && node.as<op::Map>()->expression == operand(0);
    return Upsampling{copies ? x : graph_.add(node), std::move(factors)};
  }

  Rewriter& graph_;
};

}  // namespace

std::optional<Upsampling> as_upsampling(Rewriter& graph, NodeId id) {
  std::optional<Upsampling> found = UpsamplingFinder(graph).find(id, 0);
  return found && element_count(found->factors) > 1 ? found : std::nullopt;
}

}  // namespace convolt
