#include "host/graph/expression.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>

namespace convolt {

// Constants compare by their bits: a NaN equals itself, and the two zeros differ.
bool Expression::Step::operator==(const Step& other) const {
  return fn == other.fn && a == other.a && b == other.b && c == other.c &&
         std::bit_cast<std::uint64_t>(value) == std::bit_cast<std::uint64_t>(other.value);
}

bool Expression::reduces() const {
  return std::ranges::any_of(steps_, [](const Step& step) { return is_reduction(step.fn); });
}

int Expression::append(const Step& step) {
  const auto index = std::ranges::find(steps_, step) - steps_.begin();
  if (index == std::ssize(steps_)) steps_.push_back(step);
  return static_cast<int>(index);
}

int Expression::append(const Expression& other, std::span<const Expression> operands) {
  std::vector<int> moved;
  for (Step step : other.steps_) {
    if (step.fn == Fn::operand && !operands.empty()) {
      moved.push_back(append(operands[step.a]));
      continue;
    }
    if (arity(step.fn) > 0) step.a = moved[step.a];
    if (arity(step.fn) > 1) step.b = moved[step.b];
    if (arity(step.fn) > 2) step.c = moved[step.c];
    moved.push_back(append(step));
  }
  return moved.back();
}

Expression Expression::substitute(std::span<const Expression> operands) const {
  Expression result;
  result.append(*this, operands);
  return result;
}

Expression operand(int index) {
  Expression result;
  result.append({.fn = Fn::operand, .a = index});
  return result;
}

Expression apply(Fn fn, const Expression& a, const Expression& b, const Expression& c) {
  Expression result;
  Expression::Step step{.fn = fn, .a = result.append(a)};
  if (arity(fn) > 1) step.b = result.append(b);
  if (arity(fn) > 2) step.c = result.append(c);
  result.append(step);
  return result;
}

}  // namespace convolt
