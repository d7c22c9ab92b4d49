#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "host/base/error.hpp"
#include "host/graph/rules.hpp"

namespace convolt::emit {
namespace {

Sizes broadcast(Tracer& tracer, const Sizes& a, const Sizes& b) {
  if (a.size() < b.size()) return broadcast(tracer, b, a);
  Sizes shape = a;
  auto size = shape.end() - std::ssize(b);
  for (const Size& other : b) {
    if (*size == 1) {
      *size = other;
    } else if (other != 1 && !tracer.assume_equal(*size, other)) {
      throw input_error("the shapes {} and {} do not broadcast: {} meets {}", to_string(a), to_string(b),
                        to_string(*size), to_string(other));
    }
    ++size;
  }
  return shape;
}

/// Whether the result reads its operands only through reductions.
bool collapses(const Expression& expression) {
  std::vector<bool> varies;
  for (const auto& [fn, a, b, c, value] : expression.steps()) {
    const int reads = is_reduction(fn) ? 0 : arity(fn);
    varies.push_back(fn == Fn::operand || (reads > 0 && varies[a]) || (reads > 1 && varies[b]) ||
                     (reads > 2 && varies[c]));
  }
  return !varies.back();
}

bool keeps_positions(const Traced& x, Sizes shape) {
  const int spatial = x.field.spatial_rank();
  if (x.rank() >= spatial && std::ssize(shape) >= spatial &&
      std::equal(shape.end() - spatial, shape.end(), x.shape.end() - spatial)) {
    return true;
  }
  Sizes before = x.shape;
  std::erase(before, 1);
  std::erase(shape, 1);
  return before == shape;
}

void check_margin(Tracer& tracer, const Size& length, const Size& margin, AxisMap::Border border) {
  using enum AxisMap::Border;
  // Padding at one end and cropping at the other can cancel, so the result's size does not bound them.
  constexpr std::int64_t limit = std::int64_t{1} << 60;
  if (margin.known() && (margin.number() > limit || margin.number() < -limit)) {
    throw input_error("padding of {} passes the limit of 2^60", margin.number());
  }
  if (border == fill || margin == 0) return;
  const Size needed = border == reflect ? margin + 1 : border == wrap ? margin : 1;
  if (!tracer.assume_at_least(length, needed)) {
    throw input_error("{} padding of {} needs an axis of at least {}, but it has {}",
                      border == reflect ? "reflect"
                      : border == wrap  ? "circular"
                                        : "replicate",
                      to_string(margin), to_string(needed), to_string(length));
  }
}

}  // namespace

int resolve_axis(std::int64_t axis, int rank) {
  if (axis < -rank || axis >= rank)
    throw input_error("there is no axis {} in a tensor of {} axes", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::vector<int> axes_between(int first, int end) {
  std::vector<int> axes(std::max(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Traced map(Tracer& tracer, const Expression& expression, const std::vector<Traced>& operands,
           std::vector<int> axes) {
  Sizes shape;
  for (const Traced& operand : operands) shape = broadcast(tracer, shape, operand.shape);
  std::ranges::sort(axes);
  if (std::ranges::adjacent_find(axes) != axes.end()) throw input_error("an axis is reduced twice");
  const bool reduces = !axes.empty();
  if (reduces && collapses(expression)) {
    for (const int axis : axes) shape.at(axis) = 1;
  }
  Traced y = tracer.add(op::Map{expression, std::move(axes)}, operands, std::move(shape));
  if (reduces) y.field.lose();
  if (!operands.empty() && y.shape == operands[0].shape) y.flattened = operands[0].flattened;
  return y;
}

Traced expand(Tracer& tracer, const Traced& x, const Sizes& shape) {
  Sizes expanded = broadcast(tracer, x.shape, shape);
  return expanded == x.shape ? x : tracer.add(op::Map{operand(0), {}}, {&x, 1}, std::move(expanded));
}

Sizes filled_shape(Tracer& tracer, const Sizes& from, Sizes shape) {
  const Sizes asked = shape;
  const Size count = product(from);
  if (const auto open = std::ranges::find(shape, Size(-1)); open != shape.end()) {
    *open = 1;
    const Size rest = product(shape);
    if (rest.known() && rest.number() <= 0)
      throw input_error("the -1 in the shape {} is ambiguous", to_string(asked));
    *open = count / rest;
  }
  if (!tracer.assume_equal(count, product(shape))) {
    throw input_error("the input {} has {} elements, which do not fill the shape {}", to_string(from),
                      to_string(count), to_string(asked));
  }
  return shape;
}

Traced reshape(Tracer& tracer, const Traced& x, Sizes shape) {
  shape = filled_shape(tracer, x.shape, std::move(shape));
  if (shape == x.shape) return x;
  Traced y = tracer.add(op::Reshape{}, {&x, 1}, std::move(shape));
  if (!keeps_positions(x, y.shape)) y.field.lose();
  return y;
}

Traced flatten(Tracer& tracer, const Traced& x, int first, int last) {
  if (first > last) throw input_error("the first axis to flatten, {}, comes after the last, {}", first, last);
  const Sizes merged(x.shape.begin() + first, x.shape.begin() + last + 1);
  Sizes shape = x.shape;
  shape.erase(shape.begin() + first + 1, shape.begin() + last + 1);
  shape[first] = product(merged);
  Traced y = reshape(tracer, x, std::move(shape));
  if (first < last && last == x.rank() - 1) y.flattened = merged;
  return y;
}

Traced unsqueeze(Tracer& tracer, const Traced& x, int axis) {
  Sizes shape = x.shape;
  shape.insert(shape.begin() + axis, 1);
  return reshape(tracer, x, std::move(shape));
}

Traced squeeze(Tracer& tracer, const Traced& x, int axis) {
  if (!tracer.assume_equal(x.shape.at(axis), 1)) {
    throw input_error("axis {} of {} cannot be removed, as its size is not 1", axis, to_string(x.shape));
  }
  Sizes shape = x.shape;
  shape.erase(shape.begin() + axis);
  return reshape(tracer, x, std::move(shape));
}

Traced permute(Tracer& tracer, const Traced& x, const std::vector<int>& order) {
  const std::vector<int> unchanged = axes_between(0, x.rank());
  if (order == unchanged) return x;
  if (!std::ranges::is_permutation(order, unchanged)) {
    throw input_error("({}) is not an order of the {} axes of {}", fmt::join(order, ", "), x.rank(),
                      to_string(x.shape));
  }
  Sizes shape;
  for (const int axis : order) shape.push_back(x.shape[axis]);
  return tracer.add(op::Permute{order}, {&x, 1}, std::move(shape));
}

Traced move_axis(Tracer& tracer, const Traced& x, int from, int to) {
  std::vector<int> order = axes_between(0, x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return permute(tracer, x, order);
}

Traced slice(Tracer& tracer, const Traced& x, int axis, const Size& start, const Size& count,
             std::int64_t step) {
  const Size& length = x.shape.at(axis);
  if (start == 0 && count == length && step == 1) return x;
  const auto inside = [&](const Size& index) {
    return tracer.assume_at_least(index, 0) && tracer.assume_at_least(length, index + 1);
  };
  if (count != 0 && !(inside(start) && inside(start + (count - 1) * step))) {
    throw input_error("{} elements from {} in steps of {} leave axis {} of {}", to_string(count),
                      to_string(start), step, axis, to_string(x.shape));
  }
  op::Slice op{Shape(x.rank(), 0), Shape(x.rank(), 1)};
  op.start[axis] = tracer.attribute(start);
  op.step[axis] = step;
  Sizes shape = x.shape;
  shape[axis] = count;
  Traced y = tracer.add(std::move(op), {&x, 1}, std::move(shape));
  if (step != 1) y.field.lose();
  return y;
}

Traced concat(Tracer& tracer, const std::vector<Traced>& parts, int axis) {
  if (parts.empty()) throw input_error("there is nothing to concatenate");
  if (parts.size() == 1) return parts[0];
  Sizes shape = parts[0].shape;
  Sizes lengths;
  for (const Traced& part : parts) {
    bool fits = part.shape.size() == shape.size();
    for (int i = 0; fits && i < part.rank(); ++i)
      fits = i == axis || tracer.assume_equal(part.shape[i], shape[i]);
    if (!fits) {
      throw input_error("{} and {} cannot be joined on axis {}: all other axes must match", to_string(shape),
                        to_string(part.shape), axis);
    }
    lengths.push_back(part.shape.at(axis));
  }
  shape[axis] = sum(lengths);
  return tracer.add(op::Concat{axis}, parts, std::move(shape));
}

Traced resample(Tracer& tracer, const Traced& x, std::vector<AxisMap> maps, Sizes shape, float fill) {
  ReceptiveField field = x.field;
  const int spatial = x.rank() - 2;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const AxisMap& map = maps.at(axis);
    if (x.shape[axis] == 0 && shape.at(axis) != 0 && map.border != AxisMap::Border::fill) {
      throw input_error("axis {} of {} is empty, so there is nothing to sample", axis, to_string(x.shape));
    }
    // Positions are worked out in 64 bits.
    if (shape.at(axis).known() && map.scale > 0 &&
        shape[axis].number() > (std::int64_t{1} << 61) / map.scale) {
      throw input_error("resizing an axis to {} by {}/{} passes the limit of 2^61 on its positions",
                        shape[axis].number(), map.divisor, map.scale);
    }
    if (map.scale == map.divisor && map.indices.empty()) continue;
    if (axis < 2 || spatial > 3 || map.scale == map.divisor) {
      field.lose();
    } else {
      field.slide(axis - 2, spatial, map.linear ? 2 : 1,
                  static_cast<double>(map.scale) / static_cast<double>(map.divisor));
    }
  }
  Traced y = tracer.add(op::Resample{std::move(maps), fill}, {&x, 1}, std::move(shape));
  y.field = field;
  return y;
}

Traced pad(Tracer& tracer, const Traced& x, const std::vector<Margin>& margins, AxisMap::Border border,
           float fill) {
  if (std::ssize(margins) > x.rank()) {
    throw input_error("{} axes are padded, but the input {} has {}", margins.size(), to_string(x.shape),
                      x.rank());
  }
  if (std::ranges::all_of(margins, [](const Margin& m) { return m.begin == 0 && m.end == 0; })) return x;
  std::vector<AxisMap> maps(x.rank());
  Sizes shape = x.shape;
  std::size_t axis = shape.size() - margins.size();
  for (const auto& [begin, end] : margins) {
    check_margin(tracer, shape[axis], begin, border);
    check_margin(tracer, shape[axis], end, border);
    if (begin + end != 0 && !tracer.assume_at_least(shape[axis] + begin + end, 1)) {
      throw input_error("padding of {} and {} crops all of an axis of {}", to_string(begin), to_string(end),
                        to_string(shape[axis]));
    }
    maps[axis] = {.shift = -tracer.attribute(begin), .border = border};
    shape[axis] = shape[axis] + begin + end;
    ++axis;
  }
  return resample(tracer, x, std::move(maps), std::move(shape), fill);
}

}  // namespace convolt::emit
