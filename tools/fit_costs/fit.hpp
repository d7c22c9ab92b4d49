// Fits the cost model's weights to timings of candidates. It calls the model itself, and knows no formula.
#pragma once

#include <map>

#include "host/compare/results.hpp"

namespace convolt {

struct Timing {
  std::string kernel;  ///< Which has the weights that its candidate is ranked by.
  Work work;
  double us = 0;
};

/// The candidates of one case.
struct TimedCase {
  std::string layer;
  std::string kind;
  std::vector<Timing> timings;
};

/// By kernel.
using WeightTable = std::map<std::string, CostWeights>;

/// The rows that are cases of the suite, each with those of its timed candidates that the families still
/// have. Throws InputError if there is none.
std::vector<TimedCase> timed_cases(const Results& results, std::span<const SuiteLayer> suite,
                                   const DeviceFacts& device);

/// The weights that the library has now.
WeightTable current_weights(int arch);

/// Starts from the priors, so the same timings always give the same table. It has the kernels that were
/// timed.
WeightTable fit_weights(std::span<const TimedCase> cases, const DeviceFacts& device);

/// The time of the candidate that the weights rank first, over that of the fastest.
double regret(const TimedCase& timed, const WeightTable& table, const DeviceFacts& device);

/// The text of host/cost/weights.inc, with `table` in place of the weights that it has for those kernels on
/// `arch`.
std::string weights_file(int arch, const WeightTable& table, std::string_view source);

}  // namespace convolt
