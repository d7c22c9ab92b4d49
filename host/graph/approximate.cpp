#include "host/graph/approximate.hpp"

#include <array>
#include <cmath>
#include <numbers>
#include <optional>

#include "cuda/core/expression.hpp"
#include "host/graph/activations.hpp"

namespace convolt {
namespace {

class Approximator {
 public:
  Approximator(const Expression& expression, Storage stored)
      : steps_(expression.steps()), stored_(stored), tolerant_(steps_.size(), true) {
    for (auto i = std::ssize(steps_) - 1; i >= 0; --i) {
      const Step& step = steps_[i];
      for (int which = 0; which < arity(step.fn); ++which) {
        if (!tolerant_[i] || !keeps_relative_error(step, which))
          tolerant_[std::array{step.a, step.b, step.c}[which]] = false;
      }
    }
  }

  Expression run() && {
    for (int i = 0; i < std::ssize(steps_); ++i) {
      exact_.push_back(rebuilt(steps_[i], [&](int at) { return exact_[at]; }));
      cheap_.push_back(cheap_form(i));
    }
    return cheap_.back().value();
  }

 private:
  using Step = Expression::Step;

  /// `body * factor`. The constants of a product with a gate, such as GELU's 0.5, gather in the factor and
  /// mostly cancel. A gate is bounded, so the order of those products cannot overflow.
  struct Scaled {
    Expression body;
    double factor = 1;
    bool gated = false;

    /// Exporters round their constants to f32, so their product may miss 1 by that much.
    Expression value() const { return std::abs(factor - 1) < 0x1p-23 ? body : body * factor; }
  };

  static Expression rebuilt(const Step& step, const auto& argument) {
    if (step.fn == Fn::operand) return operand(step.a);
    if (step.fn == Fn::constant) return step.value;
    return apply(step.fn, argument(step.a), argument(step.b), argument(step.c));
  }

  bool is_positive(int at) const {
    const Step& step = steps_[at];
    return step.fn == Fn::exp || step.fn == Fn::sigmoid || (step.fn == Fn::constant && step.value >= 0);
  }

  bool keeps_relative_error(const Step& step, int which) const {
    switch (step.fn) {
      case Fn::mul:
      case Fn::div:
      case Fn::neg:
      case Fn::abs:
      case Fn::sqrt:
      case Fn::max:
      case Fn::min:
      case Fn::max_over:
      case Fn::min_over:
        return true;
      case Fn::if_positive:
        return which > 0;
      case Fn::add:
        return is_positive(step.a) && is_positive(step.b);
      case Fn::sum_over:
      case Fn::log1p:
        return is_positive(step.a);
      default:
        return step.fn == (stored_ == Storage::f16 ? Fn::round_f16 : Fn::round_bf16);
    }
  }

  /// The other argument and the factor, if the step multiplies by a constant of ordinary size.
  std::optional<std::pair<int, double>> as_scaling(const Step& step) const {
    const auto is_factor = [&](int at) {
      const double size = std::abs(steps_[at].value);
      return steps_[at].fn == Fn::constant && size >= 0x1p-4 && size <= 0x1p4;
    };
    if (step.fn == Fn::neg) return {{step.a, -1}};
    if (step.fn == Fn::div && is_factor(step.b)) return {{step.a, 1 / steps_[step.b].value}};
    if (step.fn == Fn::mul && is_factor(step.b)) return {{step.a, steps_[step.b].value}};
    if (step.fn == Fn::mul && is_factor(step.a)) return {{step.b, steps_[step.a].value}};
    return {};
  }

  /// A step times `factor`, joined with a constant that the step itself multiplies by.
  Scaled times(int at, double factor) const {
    if (const auto scaling = as_scaling(steps_[at]); scaling && !cheap_[at].gated) {
      at = scaling->first;
      factor *= scaling->second;
    }
    return {cheap_[at].body, cheap_[at].factor * factor, cheap_[at].gated};
  }

  /// The `u` of a step that is `fn(u) + 1`.
  std::optional<int> under_one_plus(const Step& step, Fn fn) const {
    if (step.fn != Fn::add) return {};
    for (const auto& [term, one] : {std::pair{step.a, step.b}, {step.b, step.a}}) {
      if (steps_[term].fn == fn && steps_[one] == Step{.value = 1}) return steps_[term].a;
    }
    return {};
  }

  std::optional<Scaled> gate(int at) const {
    using std::numbers::log2e;
    const Step& step = steps_[at];
    const auto of = [](Fn fn, const Scaled& argument, double factor) {
      return Scaled{apply(fn, argument.value()), factor, true};
    };
    if (step.fn == Fn::sigmoid) return of(Fn::fast_logistic2, times(step.a, -log2e), 1);
    if (const auto u = under_one_plus(step, Fn::tanh))
      return of(Fn::fast_logistic2, times(*u, -2 * log2e), 2);
    if (!tolerant_[at]) return {};
    if (const auto u = under_one_plus(step, Fn::erf))
      return of(Fn::fast_normal_cdf, times(*u, std::numbers::sqrt2), 2);
    if (step.fn != Fn::tanh) return {};
    const Step& inner = steps_[step.a];
    if (inner.fn == Fn::if_positive && exact_[step.a] == activation::softplus(exact_[inner.b]))
      return of(Fn::fast_tanh_of_softplus, cheap_[inner.b], 1);
    return of(stored_ == Storage::bf16 ? Fn::rough_tanh : Fn::fast_tanh, cheap_[step.a], 1);
  }

  Scaled cheap_form(int at) const {
    const Step& step = steps_[at];
    if (const std::optional<Scaled> found = gate(at)) return *found;
    if (const auto scaling = as_scaling(step); scaling && cheap_[scaling->first].gated)
      return times(scaling->first, scaling->second);
    if (step.fn == Fn::mul && cheap_[step.a].gated != cheap_[step.b].gated) {
      const Scaled a = times(step.a, 1);
      const Scaled b = times(step.b, 1);
      return {a.body * b.body, a.factor * b.factor, true};
    }
    if (tolerant_[at]) {
      if (step.fn == Fn::exp) return {apply(Fn::fast_exp2, times(step.a, std::numbers::log2e).value())};
      if (step.fn == Fn::expm1) return {apply(Fn::fast_expm1, cheap_[step.a].value())};
      if (step.fn == Fn::log1p) return {apply(Fn::fast_log1p, cheap_[step.a].value())};
    }
    return {rebuilt(step, [&](int argument) { return cheap_[argument].value(); })};
  }

  const std::vector<Step>& steps_;
  Storage stored_;
  std::vector<bool> tolerant_;  ///< A relative error in the step is no larger in the result.
  std::vector<Expression> exact_;
  std::vector<Scaled> cheap_;
};

}  // namespace

Expression approximate(const Expression& expression, Storage stored) {
  if (stored == Storage::f32) return expression;
  const Expression cheap = Approximator(expression, stored).run();
  return std::ssize(cheap.steps()) <= max_steps ? cheap : expression;
}

}  // namespace convolt
