// Reductions, and the normalisation that sums over neighbouring channels.
#include <algorithm>
#include <cfloat>

#include "host/graph/lowerings.hpp"

namespace convolt::emit {
namespace {

/// Over axes of `count` elements. With no axes, the steps before and after the reduction remain.
Expression reduction_formula(Reduction kind, bool has_axes, double count) {
  const Expression x = operand(0);
  const auto over = [&](Fn fn, const Expression& terms) { return has_axes ? apply(fn, terms) : terms; };
  const auto sum = [&](const Expression& terms) { return over(Fn::sum_over, terms); };
  // An infinite maximum must not be taken from itself.
  const Expression peak = activation::clip(over(Fn::max_over, x), -FLT_MAX, FLT_MAX);
  const std::array formulas{sum(x),
                            has_axes ? activation::mean(x, count) : x,
                            over(Fn::max_over, x),
                            over(Fn::min_over, x),
                            sum(apply(Fn::abs, x)),
                            has_axes ? apply(Fn::sqrt, sum(x * x)) : apply(Fn::abs, x),
                            sum(x * x),
                            apply(Fn::log, sum(x)),
                            has_axes ? apply(Fn::log, sum(apply(Fn::exp, x - peak))) + peak : x};
  return formulas.at(static_cast<std::size_t>(kind));
}

Traced reduce_keeping_axes(Tracer& tracer, Reduction kind, const Traced& x, const std::vector<int>& axes) {
  // Over the spatial axes this is a global pool, which has faster kernels than a general reduction.
  if (!axes.empty() && axes.size() <= 3 && axes == axes_between(2, x.rank()) &&
      product(std::span(x.shape).subspan(1)) != 0 && (kind == Reduction::mean || kind == Reduction::max)) {
    using Mode = op::Pool::Mode;
    return adaptive_pool(tracer, x, kind == Reduction::max ? Mode::max : Mode::average_inside,
                         Sizes(axes.size(), 1));
  }
  Size count = 1;
  for (const int axis : axes) count = count * x.shape[axis];
  const Expression expression =
      reduction_formula(kind, !axes.empty(), static_cast<double>(tracer.attribute(count)));
  return expression == operand(0) ? x : map(tracer, expression, {x}, axes);
}

}  // namespace

Traced reduce(Tracer& tracer, Reduction kind, const Traced& x, std::vector<int> axes, bool keep_axes) {
  std::ranges::sort(axes);
  Traced y = reduce_keeping_axes(tracer, kind, x, axes);
  if (keep_axes) return y;
  Sizes shape = y.shape;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) shape.erase(shape.begin() + *axis);
  return reshape(tracer, y, shape);
}

Traced local_response_norm(Tracer& tracer, const Traced& x, const ResponseSpec& spec) {
  // The window over channels is an average pool.
  const Traced squares = map(tracer, operand(0) * operand(0) * spec.alpha, {x});
  const Sizes planes{x.shape[0], 1, x.shape[1], product(std::span(x.shape).subspan(2))};
  SizeAxis channels{.kernel = spec.size, .pad_begin = (spec.size - 1) / 2, .pad_end = spec.size / 2};
  if (spec.extra_before) std::swap(channels.pad_begin, channels.pad_end);
  const Traced mean = pool(tracer, reshape(tracer, squares, planes),
                           {.axes = {channels, {}}, .mode = op::Pool::Mode::average_with_padding});
  tracer.row().receptive_field.clear();
  const Expression damping = apply(Fn::pow, operand(1) + spec.bias, -spec.beta);
  Traced y = map(tracer, operand(0) * damping, {x, reshape(tracer, mean, x.shape)});
  y.field = x.field;
  return y;
}

}  // namespace convolt::emit
