#pragma once

#include "convolt/convolt.hpp"
#include "tests/support/kernels.hpp"

namespace convolt::test {

/// Three launches, so that it has an arena and replays a graph. Its results are exact.
struct SmallNetwork {
  Dice dice;
  Network network = parse_layers("MaxPool1d(2) Conv1d(2, 3, 3) MaxPool1d(3, 2)");
  Weights weights{{"1.weight", dice.integers({3, 2, 3})}, {"1.bias", dice.integers({3})}};
  HostTensor x = dice.integers({1, 2, 32});
  Plan planned = plan(network, x.shape);
  std::vector<float> y = expected(x);

  std::vector<float> expected(const HostTensor& input) const {
    return run_on_cpu(plan(network, input.shape), weights, {&input, 1})[0].values;
  }
};

/// So deep and small that its one call needs a packed filter, a workspace and counters. Its results are
/// exact.
struct DeepLayer {
  Dice dice;
  HostTensor x = dice.integers({1, 200, 4, 4});
  HostTensor w = dice.integers({24, 200, 3, 3});
  std::vector<float> y =
      run_on_cpu(plan(parse_layers("Conv2d(200, 24, 3, bias=False)"), x.shape), {{"0.weight", w}}, {&x, 1})[0]
          .values;
};

}  // namespace convolt::test
