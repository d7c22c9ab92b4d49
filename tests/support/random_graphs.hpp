#pragma once

#include "tests/support/kernels.hpp"

namespace convolt::test {

/// A tangle of every operator, with views, branches and several outputs. On small integers its results are
/// exact in f32.
Graph random_graph(Dice& dice, int steps);

}  // namespace convolt::test
