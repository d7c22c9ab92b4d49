#pragma once

#include "convolt/engine.hpp"
#include "host/plan/plan.hpp"
#include "host/runtime/free_list.hpp"
#include "host/runtime/staging.hpp"
#include "host/runtime/weight_store.hpp"

namespace convolt {

using SharedStaging = std::shared_ptr<FreeList<Staging>>;

// A nested type would otherwise be exported with its class.
struct [[gnu::visibility("hidden")]] Engine::State {
  /// The plan is for the store's device.
  State(Plan for_device, WeightStore& store, SharedStaging shared = std::make_shared<FreeList<Staging>>());

  const Program& program() const { return plan.state().program; }
  /// The weights in place, and nothing else yet.
  Memory memory() const;

  Plan plan;
  int device;
  Launcher launcher;
  std::vector<WeightStore::Held> weights;

  // What runs on host tensors leave for the next. A Model's engines share the staging, which is the large
  // part.
  SharedStaging staging;
  mutable FreeList<Context> contexts;
};

/// Runs a program as it is. It must have been made for this device's facts.
Engine make_engine(Program program, const Weights& weights, int device = 0);

}  // namespace convolt
