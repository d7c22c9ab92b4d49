#pragma once

#include "convolt/tune.hpp"
#include "host/tune/autotune.hpp"

namespace convolt {

/// The candidates that are worth timing, the default first: the cheapest few of each family, then the
/// cheapest of the rest. Where the options prefer a family that serves the problem, they are all of that
/// family. They refer to the problem.
Candidates shortlist(const Problem& problem, const PlanOptions& options);

/// Compiles the shortlists in one parallel batch. Any thread may call it.
void compile_shortlists(std::span<const Region> regions, const PlanOptions& options);

/// Times the shortlist and remembers the winner, if there is one. The options name the testbed's device.
std::vector<Measurement> tune(const Testbed& testbed, const PlanOptions& options,
                              const StepGuard& guard = {});

enum class Retune : bool { no, yes };

/// Tunes each region that planning has weighed. Without `retune`, only those that have no winner yet. The
/// program and the options are for this device.
std::vector<Tuned> tune(Program program, const PlanOptions& options, int device, Retune retune);
std::vector<Tuned> tune(const Graph& graph, PlanOptions options, int device, Retune retune,
                        const SizeClass* sizes = nullptr);

}  // namespace convolt
