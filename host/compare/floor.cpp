#include "host/compare/floor.hpp"

#include <algorithm>

#include "host/graph/demand.hpp"

namespace convolt {

double Ceilings::floor_us(const Operation& operation) const {
  if (!are_measured()) return 0;
  const Demand demand = demand_of(operation);
  // A product as exact as f32's takes six of 16 bits.
  const double products = operation.dtype == f32 ? 6 : operation.dtype == tf32 ? 2 : 1;
  return launch_us + std::max(static_cast<double>(demand.bytes) / bytes_per_us,
                              demand.multiply_adds * products / multiply_adds_per_us);
}

}  // namespace convolt
