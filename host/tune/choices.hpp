// The winners that the tuner found, kept in the user's cache. A key covers the region, the kernels' source,
// the device, and the families that are preferred or skipped, so trying one out leaves the usual winners
// alone.
#pragma once

#include "host/plan/program.hpp"

namespace convolt {

/// False if the cache cannot be written.
bool remember_choice(const PlanOptions& options, const Problem& problem, const Candidate& winner, double us);

void forget_choice(const PlanOptions& options, const Problem& problem);

/// A region that has not been tuned takes the winner of its layer alone, if that is among its candidates.
Chooser remembered_choices(const PlanOptions& options);

}  // namespace convolt
