#pragma once

#include "host/plan/program.hpp"

namespace convolt {

/// Fills in a program's launches, and a buffer for every number that they might use, given its graph and
/// device.
void lower(Program& program, const Placements& placements, const PlanOptions& options, const Chooser& choose);

}  // namespace convolt
