// Stand-in data, for checking and timing a network whose weights nobody has.
#include <algorithm>
#include <cmath>

#include "host/reference/evaluate.hpp"
#include "host/reference/parallel.hpp"

namespace convolt {
namespace {

/// SplitMix64's output for a position, so that any part of a tensor can be drawn without the rest.
std::uint64_t random_bits(std::uint64_t seed, std::uint64_t position) {
  std::uint64_t bits = seed + (position + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

/// What a value is used as. Where it has several uses, the last in this list decides.
enum class Role { offset, factor, positive, filter };

struct Use {
  Role role = Role::offset;
  double variance = 0;  ///< What a filter needs to keep the signal's size.

  auto operator<=>(const Use&) const = default;
};

void add_use(Use& use, const Use& another) { use = std::max(use, another); }

bool has_step(const op::Map& map, Fn fn) {
  return std::ranges::count(map.expression.steps(), fn, &Expression::Step::fn) > 0;
}

bool is_rectified(const Graph& graph, NodeId id) {
  while (!graph[id].inputs.empty() && !graph[id].as<op::Map>() && !graph[id].as<op::Conv>()) {
    id = graph[id].inputs[0];
  }
  const auto* map = graph[id].as<op::Map>();
  return map && has_step(*map, Fn::max);
}

Use filter_use(const Graph& graph, const Node& node, const op::Conv& conv, bool residual) {
  const std::int64_t channels = graph[node.inputs[0]].shape[1] / conv.groups;
  auto terms = static_cast<double>(channels);
  for (const Axis& axis : conv.window) {
    terms *= std::max(
        1.0, static_cast<double>(axis.kernel) / static_cast<double>(conv.transposed ? axis.stride : 1));
  }
  // A ReLU halves the mean square, and a residual branch at full size would double it in every block.
  return {Role::filter, (is_rectified(graph, node.inputs[0]) ? 2 : 1) * (residual ? 0.125 : 1) / terms};
}

/// The use of argument `which` of a step whose own result has `use`.
Use argument_use(Fn fn, int which, const Use& use) {
  if (fn == Fn::sqrt || fn == Fn::log || fn == (which == 0 ? Fn::pow : Fn::div)) return {Role::positive};
  if (fn == Fn::mul || fn == Fn::div) return std::max(use, Use{Role::factor});
  return use.role == Role::factor ? Use{} : use;
}

void pass_through_map(const Node& node, const op::Map& map, const Use& use, std::vector<Use>& uses) {
  const auto& steps = map.expression.steps();
  std::vector<Use> step_uses(steps.size());
  step_uses.back() = use;
  for (auto i = std::ssize(steps) - 1; i >= 0; --i) {
    const Expression::Step& step = steps[i];
    if (step.fn == Fn::operand) add_use(uses[node.inputs[step.a]], step_uses[i]);
    const std::array arguments{step.a, step.b, step.c};
    for (int which = 0; which < arity(step.fn); ++which) {
      add_use(step_uses[arguments[which]], argument_use(step.fn, which, step_uses[i]));
    }
  }
}

std::vector<Use> find_uses(const Graph& graph) {
  std::vector<bool> varies;
  varies.reserve(graph.size());
  for (const Node& node : graph.nodes) {
    varies.push_back(node.as<op::Input>() ||
                     std::ranges::any_of(node.inputs, [&](NodeId id) { return varies[id]; }));
  }
  std::vector<Use> uses(graph.size());
  std::vector<bool> merges(graph.size());  // Its result, perhaps scaled or shifted, meets another branch.
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const Node& node = graph[id];
    const Use use = varies[id] ? Use{} : uses[id];
    if (const auto* conv = node.as<op::Conv>()) {
      add_use(uses[node.inputs[1]], filter_use(graph, node, *conv, merges[id]));
    } else if (const auto* map = node.as<op::Map>()) {
      pass_through_map(node, *map, use, uses);
      const bool joins = std::ranges::count_if(node.inputs, [&](NodeId input) { return varies[input]; }) > 1;
      const bool adds = has_step(*map, Fn::add) && !has_step(*map, Fn::max);
      for (const NodeId input : node.inputs) merges[input] = merges[input] || (adds && (joins || merges[id]));
    } else {
      for (const NodeId input : node.inputs) add_use(uses[input], use);
    }
  }
  return uses;
}

void rescale(std::vector<float>& uniform, const Use& use) {
  const auto bound = static_cast<float>(use.role == Role::filter ? std::sqrt(3 * use.variance) : 0.1);
  for (float& value : uniform) {
    value = use.role == Role::positive ? 1 + value / 2
            : use.role == Role::factor ? (value + std::copysign(1.F, value)) / 2
                                       : value * bound;
  }
}

}  // namespace

HostTensor seeded_tensor(const Shape& shape, std::uint64_t seed) {
  HostTensor tensor{shape, std::vector<float>(element_count(shape))};
  const std::uint64_t stream = random_bits(seed, 0);
  parallel_ranges(std::ssize(tensor.values), 4, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      tensor.values[i] =
          static_cast<float>(static_cast<std::int32_t>(random_bits(stream, i) >> 32)) * 0x1p-31F;
    }
  });
  return tensor;
}

Weights seeded_weights(const Graph& graph, std::uint64_t seed) {
  const std::vector<Use> uses = find_uses(graph);
  Weights weights;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto* weight = graph[id].as<op::Weight>();
    if (!weight || weights.contains(weight->name)) continue;
    HostTensor tensor = seeded_tensor(graph[id].shape, random_bits(seed, weights.size()));
    rescale(tensor.values, uses[id]);
    weights.emplace(weight->name, std::move(tensor));
  }
  return weights;
}

}  // namespace convolt
