// Running a plan. Costs are split by how often they come: weights once (Model), sizes when they change
// (Engine), memory for each stream (Context), and pointers on each call.
#pragma once

#include <array>
#include <span>

#include "convolt/plan.hpp"

namespace convolt {

/// An input or output of a run: a bare device pointer, or a tensor, which is then checked against the plan.
/// It holds all that it needs of the tensor, which may therefore be a temporary.
struct CONVOLT_API Binding {
  /// What a TensorRef says of its memory, in a form that is copied with no allocation.
  struct Description {
    static constexpr int max_rank = 8;

    DType dtype = f32;
    int device = 0;
    int rank = 0;
    std::array<std::int64_t, max_rank> shape{};
    std::array<std::int64_t, max_rank> strides{};
  };

  Binding(const void* pointer) : data(pointer) {}
  Binding(const TensorRef& ref);

  const void* data = nullptr;
  std::optional<Description> tensor;
  DeviceBuffer owner;
};

/// The memory for runs of an Engine. It serves one stream at a time. Its destructor waits for the runs that
/// it has queued, but it must outlive a CUDA graph that captured one.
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

  /// Later runs take this memory of the caller's as their arena. Those already queued keep theirs.
  void set_arena(void* arena, std::int64_t bytes);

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

  /// Uploads, runs, waits and downloads: the short way to a result. It keeps its stream and buffers for the
  /// next call.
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

  /// Plans for sizes that it has not seen lately. Sizes of one class share their kernels, and engines whose
  /// kernels read a weight alike share that.
  Engine engine(const std::vector<Shape>& inputs) const;

  /// Loads the kernels and weights of every size in the ranges, one for each input. Gives the layers that
  /// will still compile, since their channels or constants follow the input's size.
  std::vector<std::string> compile(const std::vector<ShapeRange>& inputs) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace convolt
