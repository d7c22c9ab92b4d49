#include "host/families/region.hpp"

#include <algorithm>

namespace convolt {

std::size_t Region::find(Role role) const {
  return std::ranges::find(slots, role, &Slot::role) - slots.begin();
}

std::vector<View> Region::operands() const {
  std::vector<View> views;
  for (const Slot& slot : slots) {
    if (slot.role == Role::operand) views.push_back(slot.view);
  }
  return views;
}

std::size_t Region::epilogue_operands() const {
  return operands().size() - std::ranges::count(slots, Slot::of_prologue, &Slot::step);
}

Operation Region::operation() const {
  const Operator& head = operators.at(0);
  const Layout from = layer_layout(x()).value();
  const Layout to = layer_layout(y()).value();
  if (const auto* conv = head.as<op::Conv>())
    return {*conv, x().shape, slots.at(find(Role::weights)).view.shape, head.shape, head.multiplied_as,
            from,  to};
  return {std::get<op::Pool>(head.op), x().shape, {}, head.shape, head.multiplied_as, from, to};
}

Region Region::unfused() const {
  Region region{{operators.at(0)}, slots};
  std::erase_if(region.slots, [](const Slot& slot) { return slot.role == Role::operand; });
  return region;
}

Expression Region::epilogue() const {
  return operators.size() > 1 && operators[1].as<op::Map>() ? operators[1].as<op::Map>()->expression
                                                            : operand(0);
}

FusedPool Region::fused_pool() const {
  const auto* conv = operators.at(0).as<op::Conv>();
  const auto* pool = operators.back().as<op::Pool>();
  const auto varies = [](const View& view) { return layer_strides(view).value().pixel != 0; };
  if (!conv || conv->transposed || !pool || pool->adaptive || pool->divisor != 0 ||
      std::ranges::any_of(operands(), varies)) {
    return no_pool;
  }
  FusedPool fused{.average = pool->mode != op::Pool::Mode::max};
  for (int a = 0; a < 3; ++a) {
    const Axis& axis = pool->window[a];
    const bool tiles = axis == Axis{axis.kernel, axis.kernel} &&
                       spatial_extents(y().shape)[a] == spatial_extents(operators[0].shape)[a] / axis.kernel;
    if (!tiles || axis.kernel > 8) return no_pool;
    fused.window[a] = static_cast<int>(axis.kernel);
  }
  const int size = fused.size();
  return size == 2 || size == 4 || size == 8 ? fused : no_pool;
}

Region region_of(const Operation& operation, int alignment) {
  const Storage type = stored_as(operation.dtype);
  const auto dense = [&](const Shape& shape, Layout layout) {
    return View{shape, dense_strides(shape, axis_order(static_cast<int>(shape.size()), layout)), type,
                lesser(alignment, chunk_bytes)};
  };
  Region region{{{.shape = operation.y, .multiplied_as = operation.dtype}},
                {{Role::input, dense(operation.x, operation.x_layout)},
                 {Role::output, dense(operation.y, operation.y_layout)}}};
  std::visit([&](const auto& kind) { region.operators[0].op = kind; }, operation.op);
  if (operation.conv()) region.slots.push_back({Role::weights, {operation.w, {}, type}, true});
  return region;
}

}  // namespace convolt
