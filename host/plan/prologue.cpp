#include "host/plan/prologue.hpp"

#include <algorithm>

namespace convolt {
namespace {

/// Tuning checks a launch on seeded data. Behind a prologue its sums are not exact, so an epilogue that could
/// magnify their last bits would fail a kernel that is right.
bool magnifies_errors(const Expression& expression) {
  return std::ranges::any_of(expression.steps(), [&](const Expression::Step& step) {
    const bool divides = step.fn == Fn::div && expression.steps()[step.b].fn != Fn::constant;
    return divides || is_discontinuous(step.fn) || is_rounding(step.fn) || is_trigonometric(step.fn) ||
           step.fn == Fn::pow || step.fn == Fn::log || step.fn == Fn::sqrt;
  });
}

}  // namespace

std::optional<Launch> with_prologue(Launch layer, const Launch& map) {
  Region& region = layer.region;
  const auto* step = map.region.operators[0].as<op::Map>();
  if (!step || map.region.is_chain || step->expression.reduces() || !region.operators[0].as<op::Conv>() ||
      magnifies_errors(region.epilogue())) {
    return std::nullopt;
  }
  const std::size_t input = region.find(Role::input);
  const View x = region.x();
  const View& written = map.region.y();
  const Address to = map.address_of(Role::output);
  if (to.buffer != layer.slots[input].buffer || to.bytes != layer.slots[input].bytes ||
      element_count(written.shape) != element_count(x.shape)) {
    return std::nullopt;
  }

  std::vector<Expression> renumbered;
  int operands = 0;
  for (std::size_t i = 0; i < map.slots.size(); ++i) {
    Slot slot = map.region.slots[i];
    if (slot.role != Role::operand) continue;
    const std::optional<Shape> strides = reshaped_strides(slot.view.broadcast_to(written.shape), x.shape);
    if (!strides) return std::nullopt;
    slot.view = View{x.shape, *strides, slot.view.type, slot.view.alignment, x.spreads}.broadcast_to(x.shape);
    const std::optional<Strides> merged = layer_strides(slot.view);
    if (!merged) return std::nullopt;
    // A linear layer's pixels are its samples.
    const bool is_input = x.rank() == 2 ? merged->batch != 0 : merged->pixel != 0;
    renumbered.push_back(operand(is_input ? 0 : ++operands));
    if (!is_input) {
      region.slots.push_back({Role::operand, slot.view, slot.constant, Slot::of_prologue});
      layer.slots.push_back(map.slots[i]);
    } else if (slot.view.type == x.type && layer_layout(slot.view) == nhwc) {
      region.slots[input] = {Role::input, slot.view, slot.constant};
      layer.slots[input] = map.slots[i];
    } else {
      return std::nullopt;
    }
  }
  if (std::ssize(renumbered) != operands + 1 || region.operands().size() > max_operands) return std::nullopt;
  region.prologue = step->expression.substitute(renumbered);
  return layer;
}

}  // namespace convolt
