#pragma once

#include "convolt/engine.hpp"
#include "host/plan/plan.hpp"
#include "host/runtime/weight_store.hpp"

namespace convolt {

// A nested type would otherwise be exported with its class.
struct [[gnu::visibility("hidden")]] Engine::State {
  /// The plan is for the store's device.
  State(Plan for_device, WeightStore& store);

  const Program& program() const { return plan.state().program; }
  /// The weights in place, and nothing else yet.
  Memory memory() const;

  Plan plan;
  int device;
  Launcher launcher;
  std::vector<WeightStore::Held> weights;
};

/// Runs a program as it is. It must have been made for this device's facts.
Engine make_engine(Program program, const Weights& weights, int device = 0);

}  // namespace convolt
