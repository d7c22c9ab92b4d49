// Running a plan. Costs are split by how often they come: weights once (Model), sizes when they change
// (Engine), memory for each stream (Context), and pointers on each call.
#pragma once

#include <span>

#include "convolt/plan.hpp"

namespace convolt {

/// An input or output of a run: a bare device pointer, or a tensor, which is then checked against the plan.
struct Binding {
  Binding(const void* pointer) : data(pointer) {}
  Binding(const TensorRef& ref) : data(ref.data), tensor(&ref) {}

  const void* data = nullptr;
  const TensorRef* tensor = nullptr;
};

/// The memory for runs of an Engine. It serves one stream at a time, and must outlive the work it has queued.
class CONVOLT_API Context {
 public:
  class State;
  explicit Context(std::unique_ptr<State> state);
  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  ~Context();

  /// Queues a run. It does not allocate, compile or wait, and may be captured in a CUDA graph.
  /// No output may overlap an input.
  void run(std::span<const Binding> inputs, std::span<const Binding> outputs, Stream stream = nullptr);
  void run(std::initializer_list<Binding> inputs, std::initializer_list<Binding> outputs,
           Stream stream = nullptr) {
    run(std::span(inputs), std::span(outputs), stream);
  }

 private:
  std::unique_ptr<State> state_;
};

/// A plan with its kernels loaded and its weights on one GPU. It never changes, so threads may share it.
class CONVOLT_API Engine {
 public:
  struct State;
  explicit Engine(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  Engine(const Plan& plan, const Weights& weights, int device = 0);

  /// The plan with kernels chosen for this GPU, tuned ones included. Its arena is the one that counts.
  const Plan& plan() const;
  int device() const;

  Context context() const;
  /// With an arena that the caller owns, aligned to 256 bytes. It holds nothing between runs.
  Context context(void* arena, std::int64_t bytes) const;
  Context context(const DeviceBuffer& arena) const;

  /// Uploads, runs, waits and downloads: the short way to a result.
  std::vector<HostTensor> run(std::span<const HostTensor> inputs) const;

  const State& state() const { return *state_; }

 private:
  std::shared_ptr<const State> state_;
};

/// What `Engine::run` gives, from plain C++ with no GPU. It is slow: for tests and small inputs.
CONVOLT_API std::vector<HostTensor> run_on_cpu(const Plan& plan, const Weights& weights,
                                               std::span<const HostTensor> inputs);

/// A network and its weights on one GPU, for inputs whose sizes change. Threads may share it.
class CONVOLT_API Model {
 public:
  Model(Network network, Weights weights, PlanOptions options = {}, int device = 0);

  /// Plans for sizes that it has not seen lately. Weights are uploaded only once.
  Engine engine(const std::vector<Shape>& inputs) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace convolt
