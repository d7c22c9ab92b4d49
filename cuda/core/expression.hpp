#pragma once

#include "cuda/core/function.hpp"

namespace convolt {

constexpr int max_steps = 48;

/// An Expression as a template argument.
struct StaticExpression {
  struct Step {
    Fn fn;
    int a;  ///< A constant keeps its bits here.
    int b;
    int c;
    CONVOLT_FIELDS(fn, a, b, c)
  };

  int length;
  Step steps[max_steps];
  CONVOLT_FIELDS(length, steps)

  constexpr bool has_discontinuity() const {
    for (int i = 0; i < length; ++i) {
      if (is_discontinuous(steps[i].fn)) return true;
    }
    return false;
  }
};

}  // namespace convolt
