#pragma once

#include "host/plan/builder.hpp"

namespace convolt {

/// Fills in a program's launches, buffers and arena, given its graph, device and ports.
void lower(Program& program, const Placements& placements, const Choosing& choosing);

}  // namespace convolt
