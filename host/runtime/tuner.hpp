#pragma once

#include "host/runtime/race.hpp"

namespace convolt {

/// The candidates that are worth timing, the default first: the cheapest few of each family, then the
/// cheapest of the rest. Where the options prefer a family that serves the operation, they are all of that
/// family.
std::vector<Ranked> shortlist(const Operation& operation, const PlanOptions& options);

/// Compiles the shortlist in one parallel batch. Any thread may call it.
void compile_shortlist(const Operation& operation, const PlanOptions& options);

/// Races the shortlist and remembers the winner, if there is one. The options name the trial's device.
std::vector<Lap> tune(const Trial& trial, const PlanOptions& options, const Marshal& marshal = {});

}  // namespace convolt
