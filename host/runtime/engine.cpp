#include "host/runtime/engine.hpp"

#include <algorithm>
#include <list>
#include <mutex>

#include "host/reference/evaluate.hpp"
#include "host/runtime/choices.hpp"
#include "host/shape/error.hpp"
#include "host/shape/trace.hpp"

namespace convolt {
namespace {

Engine engine_for(Summary summary, Graph graph, PlanOptions options, const Weights& weights,
                  WeightStore& store) {
  // A wrong weight should be named before time is spent on compiling.
  for (const Node& node : graph.nodes) {
    if (node.as<op::Weight>()) weight_of(node, weights);
  }
  options.device = device_facts(store.device());
  const Chooser tuned = remembered_choices(options);
  return Engine(std::make_shared<Engine::State>(
      make_plan(std::move(summary), std::move(graph), std::move(options), tuned), store));
}

}  // namespace

Engine::State::State(Plan for_device, WeightStore& store)
    : plan(std::move(for_device)),
      device(store.device()),
      launcher(program(), device),
      weights(store.load(program(), launcher)) {}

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

Engine::Engine(const Plan& plan, const Weights& weights, int device) {
  WeightStore store(weights, device);
  *this = engine_for(plan.summary(), plan.state().graph, plan.state().options, weights, store);
}

const Plan& Engine::plan() const { return state_->plan; }
int Engine::device() const { return state_->device; }

std::vector<HostTensor> run_on_cpu(const Plan& plan, const Weights& weights,
                                   std::span<const HostTensor> inputs) {
  return evaluate(plan.state().graph, inputs, weights, plan.state().options.dtype);
}

struct Model::State {
  State(Network of, Weights with, PlanOptions how, int device)
      : network(std::move(of)),
        weights(std::move(with)),
        options(std::move(how)),
        store(weights, device, true) {}

  Network network;
  Weights weights;
  PlanOptions options;
  WeightStore store;
  std::mutex mutex;
  std::list<std::pair<std::vector<Shape>, Engine>> engines;  ///< The last used first.
};

Model::Model(Network network, Weights weights, PlanOptions options, int device)
    : state_(std::make_shared<State>(std::move(network), std::move(weights), std::move(options), device)) {}

Engine Model::engine(const std::vector<Shape>& inputs) const {
  constexpr std::size_t kept = 32;
  const std::lock_guard lock(state_->mutex);
  auto& engines = state_->engines;
  if (const auto known =
          std::ranges::find_if(engines, [&](const auto& entry) { return entry.first == inputs; });
      known != engines.end()) {
    engines.splice(engines.begin(), engines, known);
  } else {
    Trace traced = trace(state_->network, inputs, state_->options.dtype);
    engines.emplace_front(inputs, engine_for(std::move(traced.summary), std::move(traced.graph),
                                             state_->options, state_->weights, state_->store));
    if (engines.size() > kept) engines.pop_back();
  }
  return engines.front().second;
}

}  // namespace convolt
