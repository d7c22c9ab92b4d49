#include "host/plan/split_expression.hpp"

#include <algorithm>
#include <array>
#include <cfloat>
#include <optional>

#include "host/graph/activations.hpp"

namespace convolt {
namespace {

Expression sum(const Expression& terms) { return apply(Fn::sum_over, terms); }

Expression squared_deviations(const Expression& x, const Expression& count) {
  const Expression deviation = x - sum(x) / count;
  return sum(deviation * deviation);
}

class Splitter {
 public:
  Splitter(const Expression& expression, const std::vector<bool>& same_in_all_chunks)
      : steps_(expression.steps()), same_(same_in_all_chunks), count_(static_cast<int>(same_.size())) {}

  SplitExpression run() && {
    std::vector<int> readers(steps_.size());
    for (const Step& step : steps_) {
      for (int which = 0; which < arity(step.fn); ++which)
        ++readers[std::array{step.a, step.b, step.c}[which]];
    }
    for (std::size_t i = 0; i < steps_.size(); ++i)
      terms_.emplace_back(term_of(steps_[i])).readers = readers[i];
    split_.rest = in_rest(terms_.back());
    return std::move(split_);
  }

 private:
  using Step = Expression::Step;

  /// A step's value. Either it is known from the chunks' statistics, or it is `base * scale + shift`.
  struct Term {
    Expression original;
    std::optional<Expression> of_row;
    Expression base = 0.0;            ///< In the rest's operands,
    std::optional<Expression> scale;  ///< and these in those of `of_row`.
    std::optional<Expression> shift;
    int readers = 0;  ///< With several, folding each into it would multiply the row's values.
  };

  /// The operand that stands for `value` in the next part.
  Expression pass_on(std::vector<Expression>& values, const Expression& value) const {
    const auto index = std::ranges::find(values, value) - values.begin();
    if (index == std::ssize(values)) values.push_back(value);
    return operand(count_ + 1 + static_cast<int>(index));
  }

  Expression row_value(const Expression& value) {
    const bool is_constant = std::ranges::count(value.steps(), Fn::operand, &Step::fn) == 0;
    return is_constant ? value : pass_on(split_.of_row, value);
  }

  Expression in_rest(const Term& term) {
    if (term.of_row) return row_value(*term.of_row);
    const Expression scaled = term.scale ? term.base * row_value(*term.scale) : term.base;
    return term.shift ? scaled + row_value(*term.shift) : scaled;
  }

  Term term_of(const Step& step) {
    if (step.fn == Fn::constant) return {step.value, step.value};
    if (step.fn == Fn::operand)
      return {operand(step.a), same_[step.a] ? std::optional(operand(step.a)) : std::nullopt,
              operand(step.a)};
    const auto argument = [&](int which) -> const Term& {
      return terms_[std::array{step.a, step.b, step.c}[which < arity(step.fn) ? which : 0]];
    };
    const Term& a = argument(0);
    const Term& b = argument(1);
    const Term& c = argument(2);
    Term term{apply(step.fn, a.original, b.original, c.original)};
    if (is_reduction(step.fn)) {
      term.of_row = joined(step);
    } else if (a.of_row && b.of_row && c.of_row) {
      term.of_row = apply(step.fn, *a.of_row, *b.of_row, *c.of_row);
    }
    if (term.of_row || fold(term, step.fn, a, b)) return term;
    if ((step.fn == Fn::add || step.fn == Fn::mul) && fold(term, step.fn, b, a)) return term;
    term.base = apply(step.fn, in_rest(a), in_rest(b), in_rest(c));
    return term;
  }

  /// A shift before the first scale stays a step of its own: taking off a large mean must be exact.
  static bool fold(Term& term, Fn fn, const Term& x, const Term& by) {
    const bool scales = fn == Fn::mul || fn == Fn::div;
    const bool shifts = (fn == Fn::add || fn == Fn::sub) && x.scale;
    if (x.of_row || !by.of_row || (!scales && !shifts) || (x.scale && x.readers > 1)) return false;
    term.base = x.base;
    term.scale = scales ? apply(fn, x.scale.value_or(1.0), *by.of_row) : x.scale;
    if (x.shift || shifts) term.shift = apply(fn, x.shift.value_or(0.0), *by.of_row);
    return true;
  }

  bool is_mean_of(const Step& step, int terms) const {
    return (step.fn == Fn::div || step.fn == Fn::mul) && steps_[step.a] == Step{Fn::sum_over, terms};
  }

  /// A reduction in terms of its chunks' statistics, if one pass can take those.
  std::optional<Expression> joined(const Step& reduction) {
    const auto of_chunk = [&](const Expression& value) { return pass_on(split_.of_chunk, value); };
    const Expression& terms = terms_[reduction.a].original;
    if (!terms.reduces()) return apply(reduction.fn, of_chunk(apply(reduction.fn, terms)));

    const Step& outer = steps_[reduction.a];
    if (reduction.fn != Fn::sum_over || arity(outer.fn) == 0) return std::nullopt;
    const Step& difference = steps_[outer.a];
    if (difference.fn != Fn::sub) return std::nullopt;
    const Expression& x = terms_[difference.a].original;
    const std::optional<Expression>& centre = terms_[difference.b].of_row;
    if (x.reduces() || !centre) return std::nullopt;
    if (outer.fn == Fn::mul && outer.a == outer.b && is_mean_of(steps_[difference.b], difference.a)) {
      // Deviations from each chunk's own mean lose nothing to a large one. This is the pairwise update of
      // Chan, Golub and LeVeque.
      const Expression count = operand(count_);
      const Expression apart = of_chunk(sum(x)) / count - *centre;
      return sum(of_chunk(squared_deviations(x, count)) + apart * apart * count);
    }
    if (outer.fn != Fn::exp) return std::nullopt;
    // An infinite maximum must not be taken from itself.
    const auto finite = [](const Expression& value) { return activation::clip(value, -FLT_MAX, FLT_MAX); };
    const Expression peak = apply(Fn::max_over, x);
    const Expression weight = apply(Fn::exp, finite(of_chunk(peak)) - *centre);
    return sum(of_chunk(sum(apply(Fn::exp, x - finite(peak)))) * weight);
  }

  const std::vector<Step>& steps_;
  const std::vector<bool>& same_;
  int count_;
  std::vector<Term> terms_;
  SplitExpression split_;
};

}  // namespace

SplitExpression split_expression(const Expression& expression, const std::vector<bool>& same_in_all_chunks) {
  return Splitter(expression, same_in_all_chunks).run();
}

std::optional<SplitExpression> in_terms_of_moments(SplitExpression split, int x, int operands) {
  const Expression value = operand(x);
  const Expression count = operand(operands);
  const std::vector moments{sum(value), squared_deviations(value, count), count};
  const Expression total = operand(operands + 1);
  const Expression squares = operand(operands + 2);
  // With no mean, an infinity would make NaN of what should be zero.
  if (split.of_chunk.size() < 2 || std::ranges::count(split.of_chunk, moments[0]) == 0) return std::nullopt;

  std::vector<Expression> replaced;
  for (int i = 0; i <= operands; ++i) replaced.push_back(operand(i));
  for (const Expression& statistic : split.of_chunk) {
    if (statistic == moments[0]) {
      replaced.push_back(total);
    } else if (statistic == moments[1]) {
      replaced.push_back(squares);
    } else if (statistic == sum(value * value)) {
      replaced.push_back(squares + total / count * total);
    } else {
      return std::nullopt;
    }
  }
  for (Expression& of_row : split.of_row) of_row = of_row.substitute(replaced);
  split.of_chunk = moments;
  return split;
}

}  // namespace convolt
