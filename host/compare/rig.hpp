// A GPU set up for checking and timing, with cuDNN beside convolt if it is wanted.
#pragma once

#include "convolt/plan.hpp"
#include "host/compare/cudnn.hpp"
#include "host/compare/results.hpp"

namespace convolt {

struct Rig {
  Rig(int device, PlanOptions how) : timer(device), options(std::move(how)) {
    options.device = timer.facts();
  }

  Timer timer;
  PlanOptions options;
  std::optional<Cudnn> cudnn;
};

/// Each fills in its part of a row.

/// The kernel that an engine would take, against float64 and then, element by element, against cuDNN.
void check_case(const Rig& rig, const Operation& operation, const Marshal& marshal, Row& row);
/// The `cpu` device against float64.
void check_on_cpu(const Operation& operation, Row& row);
/// A whole network, fused as it runs, against the reference.
void check_network(const Rig& rig, const Plan& plan, const Weights& weights, Row& row);

void tune_case(const Rig& rig, const Operation& operation, const Marshal& marshal, Row& row);
/// Tunes, finds cuDNN's best, and times the two and the default by turns. If the row names a plan of cuDNN's
/// that still works, that one is taken with no search.
void bench_case(const Rig& rig, const Operation& operation, const Marshal& marshal, Row& row);
/// Tuned and untuned, run after run on the same buffers, as in service.
void bench_network(const Rig& rig, const Plan& plan, const Weights& weights, Row& row);

Ceilings measure_ceilings(const Rig& rig);

/// Seeded values for a plan's inputs.
std::vector<HostTensor> seeded_inputs(const Plan& plan);

}  // namespace convolt
