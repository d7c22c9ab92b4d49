// The least that an operation asks of any GPU.
#pragma once

#include "host/graph/operation.hpp"

namespace convolt {

struct Demand {
  std::int64_t bytes = 0;    ///< The output, and those inputs and filter taps that a window brings together.
  double multiply_adds = 0;  ///< Not counting taps that fall in padding. A pool has none.
};

Demand demand_of(const Operation& operation);

}  // namespace convolt
