#include "host/graph/growth.hpp"

#include <algorithm>
#include <cmath>

namespace convolt {
namespace {

using Step = Expression::Step;

/// The degree of an exponential, and of a power whose exponent is not known when planning.
constexpr double unbounded = 64;

constexpr Growth constant{.degree = 0, .varies = false};

/// A number that f16 holds badly or not at all is fragile, and makes so what it meets.
Growth of_literal(double value) {
  constexpr FloatFormat half = format_of(Fn::round_f16);
  const bool huge = std::isfinite(value) && std::abs(value) > half.largest;
  const bool tiny = value != 0 && std::ilogb(value) < half.least_exponent && !std::isnan(value);
  return {.degree = huge ? 2.0 : 0.0, .varies = false, .fragile = huge || tiny};
}

/// What is made from several values is as large as the largest. It stops being fragile when it meets an
/// ordinary activation, as a mean does when it is subtracted.
Growth joined(std::span<const Growth> parts) {
  Growth result = constant;
  bool all_fragile = true;
  for (const Growth& part : parts) {
    result.degree = std::max(result.degree, part.degree < 0 ? 1 : part.degree);
    result.varies |= part.varies;
    result.upcast = std::max(result.upcast, part.upcast);
    if (part.varies) all_fragile &= part.needs_f32();
    if (!part.varies) result.fragile |= part.fragile;
  }
  result.fragile |= result.varies && all_fragile;
  return result;
}

double degree_of_power(double base, double exponent) {
  const double degree = (base == 0 ? 1 : base) * exponent;
  return std::isnan(degree) ? 1 : std::copysign(std::clamp(std::abs(degree), 1.0, unbounded), degree);
}

Growth after_clamp(Growth result, const Growth& x, const Growth& bound, bool from_below) {
  // Exporters write the largest float for no bound at all.
  if (bound.is_raised()) return x;
  result.has_floor = x.has_floor || from_below;
  result.has_ceiling = x.has_ceiling || !from_below;
  if (result.has_floor && result.has_ceiling) result.degree = 0;
  return result;
}

Growth after_step(const Node& map, const Step& step, const std::vector<Growth>& earlier) {
  const std::array arguments{earlier[step.a], earlier[step.b], earlier[step.c]};
  const auto& [a, b, c] = arguments;
  Growth result = joined(std::span(arguments).first(arity(step.fn)));
  // A constant that is made with an epsilon, as a batch norm's scale is, is an ordinary one.
  if (!result.varies) return {.degree = result.degree, .varies = false, .fragile = result.is_raised()};
  const auto of_degree = [&](double degree) {
    result.degree = degree;
    return result;
  };
  switch (step.fn) {
    case Fn::mul:
      if (!a.varies || !b.varies) return of_degree(a.varies ? a.degree : b.degree);
      return of_degree(is_square(map, step) ? degree_of_power(a.degree, 2)
                                            : degree_of_product(a.degree, b.degree));
    case Fn::div:
      if (!b.varies) return of_degree(a.degree);
      if (!a.varies) return of_degree(degree_of_power(b.degree, -1));
      // A softmax.
      if (a.degree == unbounded && b.degree == unbounded) return {.degree = 0, .upcast = result.upcast};
      return of_degree(degree_of_product(a.degree, -b.degree));
    case Fn::pow: {
      const Step& exponent = map.as<op::Map>()->expression.steps()[step.b];
      return of_degree(exponent.fn == Fn::constant ? degree_of_power(a.degree, exponent.value) : unbounded);
    }
    case Fn::sqrt:
      return of_degree(a.degree == 0 ? 0 : degree_of_power(a.degree, 0.5));
    case Fn::exp:
    case Fn::sinh:
    case Fn::cosh:
      return of_degree(unbounded);
    case Fn::log:
    case Fn::log1p:
      return of_degree(1);
    case Fn::tanh:
    case Fn::erf:
    case Fn::sigmoid:
    case Fn::sin:
    case Fn::cos:
    case Fn::less:
    case Fn::less_equal:
    case Fn::equal:
      return {.degree = 0, .upcast = result.upcast};
    case Fn::max:
    case Fn::min:
      if (a.varies && b.varies) return result;
      return after_clamp(result, a.varies ? a : b, a.varies ? b : a, step.fn == Fn::max);
    case Fn::floor:
    case Fn::ceil:
    case Fn::trunc:
    case Fn::rint:
    case Fn::sum_over:
      result.fragile = true;
      return of_degree(std::max(result.degree, 1.0));
    default:
      return is_rounding(step.fn) ? Growth{.degree = std::min(result.degree, 1.0)} : result;
  }
}

}  // namespace

double degree_of_product(double a, double b) {
  return a * b < 0 ? std::max(a + b, 1.0) : std::clamp(a + b, -unbounded, unbounded);
}

bool is_square(const Node& map, const Step& step) {
  if (step.fn != Fn::mul) return false;
  const Step& a = map.as<op::Map>()->expression.steps()[step.a];
  const Step& b = map.as<op::Map>()->expression.steps()[step.b];
  return a == b || (a.fn == Fn::operand && b.fn == Fn::operand && map.inputs[a.a] == map.inputs[b.a]);
}

std::vector<Growth> growth_of_steps(const Node& map, const std::vector<Growth>& nodes) {
  std::vector<Growth> steps;
  for (const Step& step : map.as<op::Map>()->expression.steps()) {
    steps.push_back(step.fn == Fn::operand    ? nodes[map.inputs[step.a]]
                    : step.fn == Fn::constant ? of_literal(step.value)
                                              : after_step(map, step, steps));
  }
  return steps;
}

Growth growth_of(const Node& node, const std::vector<Growth>& nodes) {
  if (node.inputs.empty()) return node.as<op::Input>() ? Growth{} : constant;
  if (node.as<op::Map>()) return growth_of_steps(node, nodes).back();
  Growth result = nodes[node.inputs[0]];
  const bool varies = std::ranges::any_of(node.inputs, [&](NodeId id) { return nodes[id].varies; });
  // Indices, and entries of a table, which may be indices.
  if (varies && (node.as<op::TopK>() || (node.as<op::Gather>() && !result.varies))) return {.fragile = true};
  if (node.as<op::Concat>()) {
    std::vector<Growth> parts(node.inputs.size());
    std::ranges::transform(node.inputs, parts.begin(), [&](NodeId id) { return nodes[id]; });
    result = joined(parts);
    result.fragile = std::ranges::any_of(parts, &Growth::needs_f32);
  }
  if (!result.varies) return result;
  if (const auto* upcast = node.as<op::Upcast>()) {
    using enum Growth::Upcast;
    result.upcast = std::max(result.upcast, upcast->from_16_bits ? until_rounded : until_convolution);
  }
  const auto* pool = node.as<op::Pool>();
  if (pool && pool->mode != op::Pool::Mode::max && spatial_extents(node.shape) == Extents{1, 1, 1})
    result.fragile = true;
  return result;
}

}  // namespace convolt
