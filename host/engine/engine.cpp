// Engines for plans and for models: planned again for the real GPU, with what tuning has found.
#include "host/runtime/engine.hpp"

#include <mutex>

#include "host/base/lru_cache.hpp"
#include "host/import/weights.hpp"
#include "host/plan/ranges.hpp"
#include "host/reference/evaluate.hpp"
#include "host/summary/trace.hpp"
#include "host/tune/choices.hpp"
#include "host/tune/tuner.hpp"

namespace convolt {
namespace {

void require_weights(const Plan::State& plan, const Weights& weights) {
  if (plan.network) require_weights(*plan.network, plan.graph, weights, plan.options.strict);
}

/// Its caller checks the weights first, so that a wrong one is named before time goes on tuning and
/// compiling.
Plan plan_for_device(std::optional<Network> network, Summary summary, Graph graph, PlanOptions options,
                     int device, const SizeClass* sizes = nullptr) {
  options.device = device_facts(device);
  if (options.tune) tune(graph, options, device, Retune::no, sizes);
  const Chooser tuned = remembered_choices(options);
  return make_plan(std::move(summary), std::move(graph), std::move(options), tuned, std::move(network),
                   sizes);
}

PlanOptions on_device(PlanOptions options, int device) {
  options.device = device_facts(device);
  return options;
}

}  // namespace

Engine::Engine(const Plan& plan, const Weights& weights, int device) {
  const Plan::State& given = plan.state();
  require_weights(given, weights);
  WeightStore store(weights, device);
  state_ = std::make_shared<State>(
      plan_for_device(given.network, given.summary, given.graph, given.options, device), store);
}

std::vector<HostTensor> run_on_cpu(const Plan& plan, const Weights& weights,
                                   std::span<const HostTensor> inputs) {
  require_weights(plan.state(), weights);
  return evaluate(plan.state().graph, inputs, weights, plan.state().options.dtype);
}

struct Model::State {
  State(Network of, Weights with, PlanOptions how, int device)
      : network(std::move(of)),
        weights(std::move(with)),
        options(on_device(std::move(how), device)),
        store(weights, device) {}

  /// Tuning needs the GPU to itself.
  std::unique_lock<std::mutex> lock_for_tuning() {
    return options.tune ? std::unique_lock(tuning_mutex) : std::unique_lock<std::mutex>();
  }

  /// It needs `store_mutex`.
  void keep(const SizeClass* sizes, const std::vector<WeightStore::Held>& held) {
    if (sizes) kept.get(sizes, [] { return std::set<WeightStore::Held>{}; }).insert(held.begin(), held.end());
  }

  std::optional<Engine> find(const std::vector<Shape>& inputs) {
    const std::lock_guard lock(engines_mutex);
    const Engine* known = engines.find(inputs);
    return known ? std::optional(*known) : std::nullopt;
  }

  Network network;
  Weights weights;
  PlanOptions options;
  DynamicSizes dynamic{network, options};
  WeightStore store;
  SharedStaging staging = std::make_shared<FreeList<Staging>>();
  LruCache<std::vector<Shape>, Engine> engines{32};
  /// Each class's weights outlive its engines, as packing them takes far longer than planning.
  LruCache<const SizeClass*, std::set<WeightStore::Held>> kept{128};
  // The last two are never held while a kernel compiles.
  std::mutex tuning_mutex;
  std::mutex store_mutex;
  std::mutex engines_mutex;
};

Model::Model(Network network, Weights weights, PlanOptions options, int device)
    : state_(std::make_shared<State>(std::move(network), std::move(weights), std::move(options), device)) {}

Engine Model::engine(const std::vector<Shape>& inputs) const {
  if (const std::optional<Engine> known = state_->find(inputs)) return *known;
  const std::unique_lock tuning = state_->lock_for_tuning();
  Trace traced = trace(state_->network, inputs, state_->options.dtype);
  require_weights(state_->network, traced.graph, state_->weights, state_->options.strict);
  const int device = state_->store.device();
  const std::shared_ptr<const SizeClass> sizes = state_->dynamic.class_of(inputs);
  Plan planned = plan_for_device(state_->network, std::move(traced.summary), std::move(traced.graph),
                                 state_->options, device, sizes.get());
  load_kernels(kernels_of(planned.state().program), device);

  const std::lock_guard loading(state_->store_mutex);
  if (const std::optional<Engine> known = state_->find(inputs)) return *known;
  Engine made(std::make_shared<Engine::State>(std::move(planned), state_->store, state_->staging));
  if (!state_->kept.find(sizes.get())) state_->keep(sizes.get(), made.state().weights);
  // Freeing an engine waits for its runs, so the one that this may push out goes after the lock.
  std::optional<Engine> oldest;
  const std::lock_guard lock(state_->engines_mutex);
  if (!state_->engines.entries().empty()) oldest = state_->engines.entries().back().value;
  return state_->engines.get(inputs, [&] { return std::move(made); });
}

std::vector<std::string> Model::compile(const std::vector<ShapeRange>& inputs) const {
  const std::unique_lock tuning = state_->lock_for_tuning();
  const PlanOptions& options = state_->options;
  const int device = state_->store.device();
  std::set<Kernel> kernels;
  std::vector<std::pair<const SizeClass*, Program>> distinct;
  std::vector<std::string> unshared =
      plan_ranges(state_->dynamic, inputs, [&](const Graph& graph, const SizeClass* sizes) {
        require_weights(state_->network, graph, state_->weights, options.strict);
        if (options.tune) tune(graph, options, device, Retune::no, sizes);
        Program program = make_program(graph, options, remembered_choices(options), sizes);
        const std::size_t known = kernels.size();
        std::ranges::move(kernels_of(program), std::inserter(kernels, kernels.end()));
        if (sizes && kernels.size() > known) distinct.emplace_back(sizes, program);
        return program;
      });
  load_kernels(std::vector(kernels.begin(), kernels.end()), device);
  for (const auto& [sizes, program] : distinct) {
    const std::lock_guard loading(state_->store_mutex);
    state_->keep(sizes, state_->store.load(program, Launcher(program, device)));
  }
  return unshared;
}

}  // namespace convolt
