// The digit network of examples/digits, which the examples share.
#pragma once

#include <algorithm>
#include <iostream>

#include "convolt/convolt.hpp"

/// The planner finds every layer's input size, the 9216 of the first Linear among them.
inline convolt::Network digit_network() {
  using namespace convolt;
  return sequential(Conv{.out = 32, .kernel = 3}, ReLU{}, Conv{.out = 64, .kernel = 3}, ReLU{},
                    MaxPool{.kernel = 2}, Flatten{}, Linear{.out = 128}, ReLU{}, Linear{.out = 10});
}

inline void print_digits(const convolt::HostTensor& scores) {
  for (auto row = scores.values.begin(); row != scores.values.end(); row += 10)
    std::cout << ' ' << std::max_element(row, row + 10) - row;
}
