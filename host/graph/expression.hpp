// Element-wise arithmetic as data, so that the reference interprets and the kernels inline the same
// definition of every activation and normalisation.
#pragma once

#include <span>
#include <vector>

#include "cuda/core/function.hpp"

namespace convolt {

/// A straight-line program whose last step is its result. No step stands twice in it.
///
///   const Expression x = operand(0);
///   const Expression silu = x * apply(Fn::sigmoid, x);
class Expression {
 public:
  struct Step {
    Fn fn = Fn::constant;
    int a = 0;
    int b = 0;
    int c = 0;
    double value = 0;

    bool operator==(const Step&) const;
  };

  Expression(double constant) : steps_{{.value = constant}} {}

  const std::vector<Step>& steps() const { return steps_; }
  bool reduces() const;
  bool operator==(const Expression&) const = default;

  /// This expression with `operands[i]` in place of each `operand(i)`.
  Expression substitute(std::span<const Expression> operands) const;

  friend Expression operand(int index);
  friend Expression apply(Fn fn, const Expression& a, const Expression& b, const Expression& c);

 private:
  Expression() = default;
  int append(const Step& step);
  int append(const Expression& other, std::span<const Expression> operands = {});

  std::vector<Step> steps_;
};

Expression operand(int index);
Expression apply(Fn fn, const Expression& a, const Expression& b = 0.0, const Expression& c = 0.0);

inline Expression operator+(const Expression& a, const Expression& b) { return apply(Fn::add, a, b); }
inline Expression operator-(const Expression& a, const Expression& b) { return apply(Fn::sub, a, b); }
inline Expression operator*(const Expression& a, const Expression& b) { return apply(Fn::mul, a, b); }
inline Expression operator/(const Expression& a, const Expression& b) { return apply(Fn::div, a, b); }
inline Expression operator-(const Expression& a) { return apply(Fn::neg, a); }

}  // namespace convolt
