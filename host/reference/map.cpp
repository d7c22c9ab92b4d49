// Interprets an expression a batch of elements at a time, so that choosing the function costs little.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "host/io/strided.hpp"
#include "host/reference/operators.hpp"
#include "host/reference/parallel.hpp"

namespace convolt::reference {
namespace {

using Index = std::int64_t;
using Step = Expression::Step;

constexpr Index batch = 256;
using Batch = std::array<double, batch>;

/// Of the value as f32 holds it, which is what a model casts.
double round_to_format(double value, const FloatFormat& format) {
  const double single = static_cast<float>(value);
  if (std::isnan(single)) return single;
  const int exponent = std::clamp(std::ilogb(single), format.least_exponent, 127);
  const double step = std::ldexp(1.0, exponent - format.mantissa_bits);
  const double rounded = std::nearbyint(single / step) * step;
  if (std::abs(rounded) <= format.largest) return rounded;
  return format.has_infinity ? std::copysign(HUGE_VAL, single) : NAN;
}

void apply_step(Fn fn, const Batch& a, const Batch& b, const Batch& c, std::span<double> out) {
  const auto each = [&](auto function) {
    for (std::size_t i = 0; i < out.size(); ++i) out[i] = function(i);
  };
  // A model compares and rounds what f32 holds.
  const auto single = [](double value) { return static_cast<float>(value); };
  // clang-format off
  switch (fn) {
    case Fn::add: return each([&](auto i) { return a[i] + b[i]; });
    case Fn::sub: return each([&](auto i) { return a[i] - b[i]; });
    case Fn::mul: return each([&](auto i) { return a[i] * b[i]; });
    case Fn::div: return each([&](auto i) { return a[i] / b[i]; });
    case Fn::pow: return each([&](auto i) { return std::pow(a[i], b[i]); });
    case Fn::max: return each([&](auto i) { return max_or_nan(a[i], b[i]); });
    case Fn::min: return each([&](auto i) { return min_or_nan(a[i], b[i]); });
    case Fn::fmod: return each([&](auto i) { return std::fmod(a[i], b[i]); });
    case Fn::less: return each([&](auto i) { return single(a[i]) < single(b[i]); });
    case Fn::less_equal: return each([&](auto i) { return single(a[i]) <= single(b[i]); });
    case Fn::equal: return each([&](auto i) { return single(a[i]) == single(b[i]); });
    case Fn::if_positive: return each([&](auto i) { return a[i] > 0 ? b[i] : c[i]; });
    case Fn::neg: return each([&](auto i) { return -a[i]; });
    case Fn::abs: return each([&](auto i) { return std::abs(a[i]); });
    case Fn::sqrt: return each([&](auto i) { return std::sqrt(a[i]); });
    case Fn::exp: return each([&](auto i) { return std::exp(a[i]); });
    case Fn::expm1: case Fn::fast_expm1: return each([&](auto i) { return std::expm1(a[i]); });
    case Fn::log: return each([&](auto i) { return std::log(a[i]); });
    case Fn::log1p: case Fn::fast_log1p: return each([&](auto i) { return std::log1p(a[i]); });
    case Fn::tanh: case Fn::fast_tanh: case Fn::rough_tanh: return each([&](auto i) { return std::tanh(a[i]); });
    case Fn::erf: return each([&](auto i) { return std::erf(a[i]); });
    case Fn::sigmoid: return each([&](auto i) { return 1 / (1 + std::exp(-a[i])); });
    case Fn::sin: return each([&](auto i) { return std::sin(a[i]); });
    case Fn::cos: return each([&](auto i) { return std::cos(a[i]); });
    case Fn::tan: return each([&](auto i) { return std::tan(a[i]); });
    case Fn::asin: return each([&](auto i) { return std::asin(a[i]); });
    case Fn::acos: return each([&](auto i) { return std::acos(a[i]); });
    case Fn::atan: return each([&](auto i) { return std::atan(a[i]); });
    case Fn::sinh: return each([&](auto i) { return std::sinh(a[i]); });
    case Fn::cosh: return each([&](auto i) { return std::cosh(a[i]); });
    case Fn::asinh: return each([&](auto i) { return std::asinh(a[i]); });
    case Fn::acosh: return each([&](auto i) { return std::acosh(a[i]); });
    case Fn::atanh: return each([&](auto i) { return std::atanh(a[i]); });
    case Fn::floor: return each([&](auto i) { return std::floor(single(a[i])); });
    case Fn::ceil: return each([&](auto i) { return std::ceil(single(a[i])); });
    case Fn::trunc: return each([&](auto i) { return std::trunc(single(a[i])); });
    case Fn::rint: return each([&](auto i) { return std::rint(single(a[i])); });
    case Fn::fast_exp2: return each([&](auto i) { return std::exp2(a[i]); });
    case Fn::fast_logistic2: return each([&](auto i) { return 1 / (1 + std::exp2(a[i])); });
    case Fn::fast_normal_cdf: return each([&](auto i) { return std::erfc(-a[i] / std::numbers::sqrt2) / 2; });
    case Fn::fast_tanh_of_softplus: return each([&](auto i) { return std::tanh(std::log1p(std::exp(a[i]))); });
    case Fn::round_f16: case Fn::round_bf16: case Fn::round_e4m3: case Fn::round_e5m2:
      return each([&](auto i) { return round_to_format(a[i], format_of(fn)); });
    case Fn::operand: case Fn::constant: case Fn::sum_over: case Fn::max_over: case Fn::min_over: return;
  }
  // clang-format on
}

double reduce(Fn fn, double total, std::span<const double> values) {
  for (const double value : values) {
    total = fn == Fn::sum_over   ? total + value
            : fn == Fn::max_over ? max_or_nan(total, value)
                                 : min_or_nan(total, value);
  }
  return total;
}

/// The steps to compute for `result`, in order, given the constants and the reductions.
std::vector<int> steps_for(const std::vector<Step>& steps, int result) {
  std::vector<char> needed(steps.size());
  needed[result] = 1;
  std::vector<int> order;
  for (int i = result; i >= 0; --i) {
    const Step& step = steps[i];
    if (!needed[i] || is_reduction(step.fn) || step.fn == Fn::constant) continue;
    order.insert(order.begin(), i);
    if (arity(step.fn) > 0) needed[step.a] = 1;
    if (arity(step.fn) > 1) needed[step.b] = 1;
    if (arity(step.fn) > 2) needed[step.c] = 1;
  }
  return order;
}

/// A tensor seen as rows, each of which holds the elements that are reduced together.
template <class Element>
struct Rows {
  Element* values;
  Walk starts;
  Walk row;
};

/// How the axes of the operands' common shape divide into rows. With no reduction there is one row.
struct RowLayout {
  RowLayout(const op::Map& map, std::span<const Source> inputs, const Shape& result) {
    std::vector<Shape> shapes(inputs.size());
    std::ranges::transform(inputs, shapes.begin(), &Source::shape);
    shape = common_shape(result, shapes);
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      (!map.expression.reduces() || std::ranges::count(map.axes, axis) > 0 ? inner : outer).push_back(axis);
    }
  }

  template <class Element>
  Rows<Element> rows_of(const BasicView<Element>& view) const {
    const Shape strides = broadcast_strides(view.shape, shape.size());
    return {view.values, Walk(reordered(shape, outer), reordered(strides, outer)),
            Walk(reordered(shape, inner), reordered(strides, inner))};
  }

  Shape shape;
  std::vector<int> outer;
  std::vector<int> inner;
};

class Interpreter {
 public:
  Interpreter(const std::vector<Step>& steps, const std::vector<Rows<const float>>& operands)
      : steps_(steps), operands_(operands), values_(steps.size()), orders_(steps.size()) {
    for (int i = 0; i < std::ssize(steps); ++i) {
      values_[i].fill(steps[i].value);
      if (is_reduction(steps[i].fn)) orders_[steps[i].a] = steps_for(steps, steps[i].a);
    }
    orders_.back() = steps_for(steps, last());
  }

  /// Settles every reduction of a row, with one pass over it for each.
  void reduce_row(Index row, Index length) {
    for (int i = 0; i <= last(); ++i) {
      const Step& step = steps_[i];
      if (!is_reduction(step.fn)) continue;
      double total = step.fn == Fn::sum_over ? 0 : step.fn == Fn::max_over ? -HUGE_VAL : HUGE_VAL;
      for (Index at = 0; at < length; at += batch) {
        total = reduce(step.fn, total, run(step.a, row, at, std::min(batch, length - at)));
      }
      std::fill_n(values_[i].begin(), std::clamp<Index>(length, 1, batch), total);
    }
  }

  /// Calls `store(index, value)` for the results of elements `begin` to `end` of a row.
  template <class Store>
  void results(Index row, Index begin, Index end, Store&& store) {
    while (begin < end) {
      for (const double value : run(last(), row, begin, std::min(batch, end - begin))) {
        store(begin++, static_cast<float>(value));
      }
    }
  }

 private:
  int last() const { return static_cast<int>(steps_.size()) - 1; }

  std::span<const double> run(int result, Index row, Index first, Index count) {
    for (const int i : orders_[result]) {
      const Step& step = steps_[i];
      if (step.fn == Fn::operand) {
        const Rows<const float>& x = operands_[step.a];
        x.row.read(x.values + x.starts.offset(row), first, count, values_[i].data());
      } else {
        apply_step(step.fn, values_[step.a], values_[step.b], values_[step.c],
                   std::span(values_[i]).first(count));
      }
    }
    return std::span(values_[result]).first(count);
  }

  const std::vector<Step>& steps_;
  const std::vector<Rows<const float>>& operands_;
  std::vector<Batch> values_;
  std::vector<std::vector<int>> orders_;
};

}  // namespace

void compute(const op::Map& map, std::span<const Source> inputs, const Target& y) {
  const std::vector<Step>& steps = map.expression.steps();
  const RowLayout layout(map, inputs, y.shape);
  std::vector<Rows<const float>> operands;
  for (const Source& input : inputs) operands.push_back(layout.rows_of(input));
  const Index length = element_count(reordered(layout.shape, layout.inner));

  if (!map.expression.reduces()) {
    return parallel_ranges(length, std::ssize(steps), [&](Index begin, Index end) {
      Interpreter(steps, operands).results(0, begin, end, [&](Index i, float value) { y.values[i] = value; });
    });
  }
  const Rows<float> out = layout.rows_of(y);
  const Index kept = element_count(reordered(y.shape, layout.inner));
  parallel_ranges(element_count(y.shape) / kept, length * std::ssize(steps), [&](Index begin, Index end) {
    Interpreter interpreter(steps, operands);
    for (Index row = begin; row < end; ++row) {
      float* start = out.values + out.starts.offset(row);
      interpreter.reduce_row(row, length);
      interpreter.results(row, 0, kept, [&](Index i, float value) { start[out.row.offset(i)] = value; });
    }
  });
}

}  // namespace convolt::reference
