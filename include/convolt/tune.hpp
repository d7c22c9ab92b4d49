#pragma once

#include "convolt/plan.hpp"

namespace convolt {

struct Tuned {
  std::string layer;
  std::string kernel;  ///< The fastest that gave the right result.
  double us = 0;
  double default_us = 0;  ///< Of the one that the cost model picks.
};

/// Times kernels for each distinct convolution and pool of a plan, with all that is fused into it, and
/// remembers the winners in the user's cache. Engines made afterwards for this kind of GPU use them, in any
/// process. So does a Model, as the class of the plan's sizes is tuned too. The GPU should be idle.
CONVOLT_API std::vector<Tuned> tune(const Plan& plan, int device = 0);

}  // namespace convolt
