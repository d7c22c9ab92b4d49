// The cost model that picks a kernel when none has been tuned. It only ranks: its figures are never reported
// as times.
#pragma once

#include <vector>

#include "convolt/device.hpp"
#include "host/cost/registers.hpp"
#include "host/cost/work.hpp"

namespace convolt {

/// A value for each of `cost_parameters`.
using CostWeights = std::vector<double>;

/// Their names and priors. A prior is reasoned from published figures for the H100, and a fit starts from it.
const std::vector<std::pair<std::string_view, double>>& cost_parameters();

/// What weights.inc holds for one kernel on one architecture.
struct FittedWeights {
  int arch;
  std::string_view kernel;
  std::string_view source;  ///< Of the timings.
  std::vector<std::pair<std::string_view, double>> values;
};

const std::vector<FittedWeights>& fitted_weights();

/// An architecture with no table takes that of sm_90, and a parameter that the table lacks has its prior.
const CostWeights& cost_weights(int arch, std::string_view kernel);

/// Blocks that a multiprocessor holds at once. Zero if a block does not fit.
int occupancy(const DeviceFacts& device, const Work& work, int spare_registers = 0);

/// In microseconds. Infinite if a block does not fit or the grid is too large.
double estimate(const DeviceFacts& device, const Work& work, const CostWeights& weights);

/// Of a launch that only moves so many bytes.
double estimate_pass(const DeviceFacts& device, double bytes);

}  // namespace convolt
