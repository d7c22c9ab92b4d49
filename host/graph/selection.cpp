#include "host/graph/selection.hpp"

#include <bit>
#include <numeric>

#include "host/base/error.hpp"

namespace convolt::emit {
namespace {

void require_indexable(const Traced& x, int axis) {
  const Size& length = x.shape.at(axis);
  if (length.known() && (length == 0 || length.number() > max_gathered_length)) {
    throw input_error("axis {} of {} must have from 1 to 2^24 elements, to be indexed by data", axis,
                      to_string(x.shape));
  }
}

/// 0, 1, 2 and so on along one axis of `x`.
Traced indices_along(Tracer& tracer, const Traced& x, int axis) {
  Sizes shape(x.rank(), 1);
  shape[axis] = x.shape[axis];
  if (!tracer.builds_graph()) return tracer.add(op::Constant{}, {}, shape);
  HostTensor indices{to_shape(shape), std::vector<float>(shape[axis].number())};
  std::iota(indices.values.begin(), indices.values.end(), 0);
  return tracer.constant(std::make_shared<const HostTensor>(std::move(indices)));
}

/// Of x [rows, columns]. A long row is cut into chunks, whose winners meet in a further round.
Traced tournament(Tracer& tracer, const Traced& x, std::int64_t k, bool largest) {
  constexpr std::int64_t most_sorted = 8192;  // Their keys fit the shared memory of every GPU.
  const auto power_of_two = [](std::int64_t least) {
    return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(least)));
  };
  std::int64_t columns = x.shape[1].number();
  if (columns > most_sorted && k > most_sorted / 2) {
    throw input_error("k is {}, but may be at most {} on an axis of over {} elements", k, most_sorted / 2,
                      most_sorted);
  }
  // Each round should leave a third or less.
  const std::int64_t widest = std::clamp<std::int64_t>(power_of_two(3 * k), 1024, most_sorted);
  std::vector<Traced> inputs{x};
  while (true) {
    const std::int64_t chunk = std::clamp<std::int64_t>(power_of_two(columns), 2, widest);
    columns = ceil_div(columns, chunk) * k;
    const op::TopK round{static_cast<int>(k), static_cast<int>(chunk), largest};
    inputs = {x, tracer.add(round, inputs, {x.shape[0], columns})};
    if (columns == k) return inputs[1];
  }
}

}  // namespace

Traced gather(Tracer& tracer, const Traced& x, op::Gather spec, const std::vector<Traced>& coordinates) {
  Traced common{.shape = x.shape};
  for (const op::Gather::Axis& each : spec.axes) {
    require_indexable(x, each.axis);
    common.shape[each.axis] = 1;
  }
  std::vector<Traced> inputs{x};
  for (const Traced& each : coordinates) {
    bool fits = each.rank() == x.rank();
    for (int axis = 0; fits && axis < x.rank(); ++axis) {
      if (spec.moves(axis) && common.shape[axis] == 1) common.shape[axis] = each.shape[axis];
      fits = each.shape[axis] == 1 || tracer.assume_equal(each.shape[axis], common.shape[axis]);
    }
    if (!fits) throw input_error("positions of {} do not fit {}", to_string(each.shape), to_string(x.shape));
    inputs.push_back(each);
  }
  Traced y = tracer.add(std::move(spec), inputs, std::move(common.shape));
  y.field.lose();
  return y;
}

Traced arg_extreme(Tracer& tracer, const Traced& x, int axis, bool largest, bool last) {
  require_indexable(x, axis);
  const Expression value = operand(0);
  const Expression index = operand(1);
  const Expression is_best = apply(Fn::equal, value, apply(largest ? Fn::max_over : Fn::min_over, value));
  const Expression if_best = apply(Fn::if_positive, is_best, index, last ? -1.0 : max_gathered_length);
  const Expression offer = apply(Fn::if_positive, apply(Fn::equal, value, value), if_best, index);
  // The last step marks the result as an integer.
  return map(tracer, apply(Fn::trunc, apply(last ? Fn::max_over : Fn::min_over, offer)),
             {x, indices_along(tracer, x, axis)}, {axis});
}

Traced top_k(Tracer& tracer, const Traced& x, int axis, const Size& k, bool largest) {
  if (!tracer.assume_at_least(k, 0) || !tracer.assume_at_least(x.shape.at(axis), k))
    throw input_error("k is {}, which does not fit axis {} of {}", to_string(k), axis, to_string(x.shape));
  if (k == 0) return slice(tracer, x, axis, 0, 0);
  require_indexable(x, axis);
  if (k == 1 && largest) return arg_extreme(tracer, x, axis, largest);
  const Traced last = move_axis(tracer, x, axis, x.rank() - 1);
  Sizes shape = last.shape;
  shape.back() = k;
  const Size rows = product(std::span(shape).first(shape.size() - 1));
  const Traced matrix = reshape(tracer, last, {rows, x.shape[axis]});
  Traced best = tracer.builds_graph() ? tournament(tracer, matrix, k.number(), largest)
                                      : tracer.add(op::TopK{}, {&matrix, 1}, {rows, k});
  best.field.lose();
  return move_axis(tracer, reshape(tracer, best, shape), x.rank() - 1, axis);
}

}  // namespace convolt::emit
