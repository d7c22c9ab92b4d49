// A GPU set up for checking and timing, with cuDNN beside convolt if it is wanted.
#pragma once

#include "convolt/plan.hpp"
#include "host/compare/cudnn.hpp"
#include "host/compare/results.hpp"

namespace convolt {

struct BenchSetup {
  BenchSetup(int device, PlanOptions how);

  Timer timer;
  PlanOptions options;
  std::unique_ptr<Baseline> cudnn;
};

/// All of a case that needs no GPU: its data, its float64 results and cuDNN's plans. Any thread can make one.
struct PreparedCase {
  /// `known_plan` is cuDNN's winner in an earlier run, if there was one.
  PreparedCase(const BenchSetup& setup, const Region& region, std::string known_plan = {});

  std::shared_ptr<const TestbedData> data;
  std::string known_plan;
  BaselinePlans cudnn_plans;  ///< Empty with no cuDNN, or if it cannot express the layer.
  std::string note;           ///< Why it cannot.
};

/// Each fills in its part of a row.

/// The kernel that an engine would take, against float64 and then, element by element, against cuDNN.
void check_case(const BenchSetup& setup, const PreparedCase& prepared, const StepGuard& guard, Row& row);
/// The `cpu` device against float64.
void check_on_cpu(const Operation& operation, Row& row);
/// A whole network, fused as it runs, against the reference.
void check_network(const BenchSetup& setup, const Plan& plan, const Weights& weights, Row& row);

void tune_case(const BenchSetup& setup, const Testbed& testbed, const StepGuard& guard, Row& row);
/// Tunes, finds cuDNN's best, and times the two and the default by turns. Then the winner and the default are
/// checked as `check_case` checks. A known plan of cuDNN's that still works is taken with no search.
void bench_case(const BenchSetup& setup, const PreparedCase& prepared, const StepGuard& guard, Row& row);
/// Tuned and untuned, run after run on the same buffers, as in service.
void bench_network(const BenchSetup& setup, const Plan& plan, const Weights& weights, Row& row);

Ceilings measure_ceilings(const BenchSetup& setup, const StepGuard& guard = {});

/// Seeded values for a plan's inputs.
std::vector<HostTensor> seeded_inputs(const Plan& plan);

}  // namespace convolt
