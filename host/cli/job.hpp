// What `check`, `bench`, `tune` and `compile` work on: a suite, or a model with its layers.
#pragma once

#include "convolt/plan.hpp"
#include "host/cli/arguments.hpp"
#include "host/compare/cases.hpp"

namespace convolt::cli {

struct Job {
  /// It plans for the GPU of `--arch` unless `device` is given. With `fused`, a model's cases are its
  /// launches.
  explicit Job(const Arguments& arguments, const std::optional<DeviceFacts>& device = {}, bool fused = false);

  /// A model's own, else seeded ones.
  Weights weights(const Arguments& arguments) const;

  PlanOptions options;
  std::optional<Plan> model;
  std::vector<Case> cases;
};

/// Refuses the options that only a suite takes.
void require_model_options(const Arguments& arguments);

}  // namespace convolt::cli
