// The time that no kernel can much improve on, from what the card itself was measured to do.
#pragma once

#include "host/graph/operation.hpp"

namespace convolt {

struct Ceilings {
  double launch_us = 0;
  double bytes_per_us = 0;          ///< Read and written, by a large copy.
  double multiply_adds_per_us = 0;  ///< In a large f16 matrix product.

  bool are_measured() const { return launch_us > 0; }
  /// Zero if they are not.
  double floor_us(const Operation& operation) const;
};

}  // namespace convolt
