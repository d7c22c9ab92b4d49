#include "host/graph/typing.hpp"

#include <algorithm>

#include "host/graph/growth.hpp"

namespace convolt {
namespace {

using Step = Expression::Step;

/// What later steps make of a value, a bit for each. A root here is also a logarithm, or a division by it.
enum Use : unsigned {
  /// A root follows with no constant added on the way, so any epsilon is in the value already.
  guarded = 1,
  /// A root or a difference of squares follows with no power on the way, so a convolution that gives the
  /// value from squares is a reduction of them.
  lowered = 2,
  subtracted = 4,   ///< It is a power that is taken from another value, as in E[x²] - E[x]².
  cancelled = 8,    ///< Its square is, which magnifies its rounding.
  coordinate = 16,  ///< It becomes a position, of which 16 bits would lose the fraction.
};

/// The uses of argument `which` of a step whose own result has `uses`.
unsigned argument_uses(const Node& map, const Step& step, int which, unsigned uses,
                       const std::vector<Growth>& steps) {
  const Growth& a = steps[step.a];
  const Growth& b = steps[step.b];
  const unsigned passed = uses & (guarded | lowered);
  const unsigned of_power = (uses & subtracted) != 0 ? cancelled : 0U;
  switch (step.fn) {
    case Fn::sqrt:
    case Fn::log:
      return guarded | lowered;
    case Fn::div:
      return which == 1 ? guarded | lowered : passed;
    case Fn::pow: {
      const Step& exponent = map.as<op::Map>()->expression.steps()[step.b];
      if (which == 1) return 0;
      return exponent.fn == Fn::constant && exponent.value > 1 ? of_power : guarded | lowered;
    }
    case Fn::mul:
      if (is_square(map, step)) return of_power;
      return a.varies && b.varies && (a.is_raised() || b.is_raised()) ? 0 : passed;
    case Fn::sub:
      if (a.varies && b.varies && b.is_raised()) return passed | (which == 0 ? lowered : subtracted);
      [[fallthrough]];
    case Fn::add:
    case Fn::max:
    case Fn::min:
      return a.varies && b.varies ? passed : passed & ~guarded;
    case Fn::exp:
    case Fn::tanh:
    case Fn::erf:
    case Fn::sigmoid:
      return 0;
    default:
      return is_rounding(step.fn) ? 0 : passed;
  }
}

bool is_view(const Node& node) {
  return node.as<op::Reshape>() || node.as<op::Permute>() || node.as<op::Slice>() || node.as<op::Upcast>();
}

/// Whether its result is a sum or the like, as against elements of its inputs.
bool computes(const Node& node) {
  const auto* pool = node.as<op::Pool>();
  return node.as<op::Map>() || node.as<op::Conv>() || (pool && pool->mode != op::Pool::Mode::max);
}

class Typer {
 public:
  Typer(Graph& graph, DType dtype)
      : graph_(graph),
        dtype_(dtype),
        readers_(reader_counts(graph)),
        uses_(graph.size()),
        read_in_f32_(graph.size()),
        passed_on_(graph.size()),
        f32_input_(graph.size()) {
    for (const Graph::Port& port : graph.inputs) f32_input_[port.node] = port.in_f32;
    for (const Graph::Port& port : graph.outputs) {
      if (port.in_f32) read_in_f32_[port.node] = true;
    }
  }

  void run() {
    // Uses follow from growth, and decide which convolutions keep it.
    follow_growth();
    follow_uses();
    follow_growth();
    follow_readers();
    for (NodeId id = 0; id < graph_.size(); ++id) {
      Node& node = graph_.nodes[id];
      if (is_idle_cast(node)) node.op = op::Reshape{};
      node.type = type_of(id);
    }
  }

 private:
  void follow_growth() {
    growth_.clear();
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      growth_.push_back(node.as<op::Conv>() ? type_convolution(id) : growth_of(node, growth_));
      if (f32_input_[id]) growth_.back().fragile = true;
    }
  }

  Growth type_convolution(NodeId id) {
    Node& conv = graph_.nodes[id];
    const Growth& x = growth_[conv.inputs[0]];
    const Growth& w = growth_[conv.inputs[1]];
    if (!x.varies && !w.varies) return x;
    const bool asked = std::max(x.upcast, w.upcast) == Growth::Upcast::until_rounded;
    // A product of two activations rounds only what is an ordinary activation, and grows as any product does.
    const bool is_product = x.varies && w.varies && conv.shape.size() == 2;
    const auto outgrows = [](const Growth& factor) {
      return factor.is_raised() || factor.degree < 0 || factor.fragile;
    };
    const bool sums_powers = (x.varies ? x : w).is_raised() && (uses_[id] & lowered) != 0;
    const bool wide =
        asked || sums_powers || (uses_[id] & cancelled) != 0 || (is_product && (outgrows(x) || outgrows(w)));
    conv.multiplied_as = wide ? f32 : dtype_;
    return {.degree = std::max(is_product ? degree_of_product(x.degree, w.degree)
                               : wide     ? (x.varies ? x : w).degree
                                          : 1,
                               1.0),
            .fragile = wide || is_product,
            .upcast = asked ? Growth::Upcast::until_rounded : Growth::Upcast::none};
  }

  void follow_uses() {
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      const Node& node = graph_[id];
      if (node.as<op::Map>()) {
        pass_through_map(node, uses_[id]);
        continue;
      }
      if (node.as<op::TopK>()) continue;
      if (node.as<op::Gather>()) {
        uses_[node.inputs[0]] |= uses_[id];
        for (const NodeId input : std::span(node.inputs).subspan(1)) uses_[input] |= coordinate;
        continue;
      }
      const unsigned passed = node.as<op::Conv>() ? lowered : computes(node) ? guarded | lowered : ~0U;
      for (const NodeId input : node.inputs) uses_[input] |= uses_[id] & passed;
    }
  }

  void pass_through_map(const Node& map, unsigned of_result) {
    const std::vector<Step>& steps = map.as<op::Map>()->expression.steps();
    const std::vector<Growth> growth = growth_of_steps(map, growth_);
    std::vector<unsigned> uses(steps.size());
    uses.back() = of_result;
    for (auto i = std::ssize(steps) - 1; i >= 0; --i) {
      const Step& step = steps[i];
      if (step.fn == Fn::operand) uses_[map.inputs[step.a]] |= uses[i];
      const std::array arguments{step.a, step.b, step.c};
      for (int which = 0; which < arity(step.fn); ++which)
        uses[arguments[which]] |= argument_uses(map, step, which, uses[i], growth) |
                                  (is_discontinuous(step.fn) ? 0 : uses[i] & coordinate);
    }
  }

  /// A value that every reader rounds at once, as most convolutions and all outputs do, gains nothing by f32.
  void follow_readers() {
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      const Node& node = graph_[id];
      const bool in_f32 = node.as<op::Conv>() ? node.multiplied_as == f32
                          : computes(node)    ? !only_rounds(node)
                                              : read_in_f32_[id];
      for (const NodeId input : node.inputs) {
        if (in_f32 || (uses_[input] & coordinate) != 0) read_in_f32_[input] = true;
        if (readers_[input] == 1) passed_on_[input] = continues(id, input);
      }
    }
  }

  /// Whether a node only takes `input` further, element by element, as a bias or an activation does.
  bool continues(NodeId id, NodeId input) const {
    const Node& node = graph_[id];
    if (node.as<op::Permute>() || node.as<op::Upcast>()) return passed_on_[id];
    const auto is_alone = [&](NodeId other) { return other == input || !growth_[other].varies; };
    return as_elementwise(node) && node.shape == graph_[input].shape &&
           std::ranges::all_of(node.inputs, is_alone);
  }

  bool only_rounds(const Node& node) const {
    const auto* map = node.as<op::Map>();
    return map && map->expression == apply(dtype_ == f16 ? Fn::round_f16 : Fn::round_bf16, operand(0));
  }

  /// A cast to the type of a tensor that lies in memory. One that could be fused away must still round.
  bool is_idle_cast(const Node& node) const {
    if (!only_rounds(node) || graph_[node.inputs[0]].type != dtype_) return false;
    NodeId id = node.inputs[0];
    while (readers_[id] == 1 && is_view(graph_[id])) id = graph_[id].inputs[0];
    return readers_[id] > 1 || !computes(graph_[id]);
  }

  DType type_of(NodeId id) const {
    const Node& node = graph_[id];
    if (is_view(node)) return graph_[node.inputs[0]].type;
    if (node.as<op::Input>()) return f32_input_[id] ? f32 : dtype_;
    if (node.as<op::TopK>() || (uses_[id] & coordinate) != 0) return f32;
    if (!growth_[id].varies || (computes(node) && passed_on_[id])) return f32;
    const bool is_delicate = computes(node) && (uses_[id] & (guarded | cancelled)) != 0;
    return read_in_f32_[id] && (growth_[id].needs_f32() || is_delicate) ? f32 : dtype_;
  }

  Graph& graph_;
  DType dtype_;
  std::vector<int> readers_;
  std::vector<Growth> growth_;
  std::vector<unsigned> uses_;
  std::vector<bool> read_in_f32_;
  std::vector<bool> passed_on_;  ///< Its one reader `continues` it.
  std::vector<bool> f32_input_;
};

}  // namespace

Graph assign_types(Graph graph, DType dtype) {
  const std::vector<bool> constant = constant_nodes(graph);
  for (NodeId id = 0; id < graph.size(); ++id)
    graph.nodes[id].type = graph.nodes[id].multiplied_as = constant[id] ? f32 : dtype;
  if (element_bytes(dtype) == 2) Typer(graph, dtype).run();
  for (Node& node : graph.nodes) {
    if (node.as<op::Upcast>()) node.op = op::Reshape{};
  }
  return graph;
}

}  // namespace convolt
