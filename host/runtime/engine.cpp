#include "host/runtime/engine.hpp"

namespace convolt {

Engine::State::State(Plan for_device, WeightStore& store, SharedStaging shared)
    : plan(std::move(for_device)),
      device(store.device()),
      launcher(program(), device),
      weights(store.load(program(), launcher)),
      staging(std::move(shared)) {}

Memory Engine::State::memory() const {
  Memory memory;
  for (const WeightStore::Held& held : weights) memory.buffers.push_back(held ? held->data() : nullptr);
  return memory;
}

Engine make_engine(Program program, const Weights& weights, int device) {
  WeightStore store(weights, device);
  return Engine(std::make_shared<Engine::State>(
      Plan(std::make_shared<Plan::State>(Plan::State{.program = std::move(program)})), store));
}

const Plan& Engine::plan() const { return state_->plan; }
int Engine::device() const { return state_->device; }

}  // namespace convolt
