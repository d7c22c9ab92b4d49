// Activations at the cost that a 16-bit result warrants. docs/numbers.md states the accuracy.
#pragma once

#include "cuda/core/launch.hpp"
#include "host/graph/expression.hpp"

namespace convolt {

/// The same value in cheaper steps, if all that happens to it is that it is rounded to `stored`. Under f32,
/// or if there would be more than `max_steps`, it is the expression itself.
///
/// A sigmoid's cheap form is as good as the exact one of an argument that was rounded once more, so it stands
/// anywhere. Any other has a small relative error, and stands only where every step from it to the result
/// keeps a relative error as it is: products, quotients, maxima, and sums of positive terms.
Expression approximate(const Expression& expression, Storage stored);

}  // namespace convolt
