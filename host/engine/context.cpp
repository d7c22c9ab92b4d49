#include "host/base/error.hpp"
#include "host/engine/replay.hpp"
#include "host/plan/arena.hpp"
#include "host/runtime/buffer.hpp"
#include "host/runtime/engine.hpp"
#include "host/runtime/profiler.hpp"

namespace convolt {
namespace {

void require_arena(const Program& program, const void* arena, std::int64_t bytes) {
  const std::int64_t needed = program.arena.bytes;
  if (needed > (arena ? bytes : 0)) {
    throw input_error(
        "the arena has {} bytes, and this engine needs {}; take the size from engine.plan().arena().bytes",
        arena ? bytes : 0, needed);
  }
  if (device_address(arena) % arena_alignment != 0)
    throw input_error("the arena must be aligned to {} bytes", arena_alignment);
}

}  // namespace

class Context::State {
 public:
  State(std::shared_ptr<const Engine::State> engine, char* arena, DeviceBuffer own_arena)
      : engine_(std::move(engine)),
        program_(engine_->program()),
        own_arena_(std::move(own_arena)),
        counters_(4 * program_.counters + arena_alignment, engine_->device),
        memory_(engine_->memory()) {
    const SetupScope scope(engine_->device);
    const auto stream = make_stream(engine_->device);
    CONVOLT_CUDA(cuMemsetD8Async, device_address(counters_.data()), 0, counters_.size(), stream.get());
    CONVOLT_CUDA(cuStreamSynchronize, stream.get());
    memory_.counters = reinterpret_cast<unsigned*>(counters_.data());
    memory_.place_arena(program_, arena);

    given_.shape.reserve(Binding::Description::max_rank);
    given_.strides.reserve(Binding::Description::max_rank);
    for (const auto* ports : {&program_.inputs, &program_.outputs}) {
      for (const Port& port : *ports) extents_.push_back({port.name, nullptr, port.bytes()});
    }
    // The graph needs some address for each until the first run.
    std::fill_n(memory_.buffers.begin(), extents_.size(), counters_.data());
    extents_.push_back({"the counters", counters_.data(), counters_.size()});
    extents_.push_back({"the arena", arena, program_.arena.bytes});
    // Launching a graph costs the host about as much as two kernels. A profiler's ranges name only plain
    // launches.
    if (program_.launches.size() > 2 && !is_profiled())
      replay_.emplace(program_, engine_->launcher, memory_, engine_->device);
  }

  void run(std::span<const Binding> inputs, std::span<const Binding> outputs, Stream stream) {
    if (inputs.size() != program_.inputs.size() || outputs.size() != program_.outputs.size()) {
      throw input_error("the plan has {} inputs and {} outputs, and {} and {} are given",
                        program_.inputs.size(), program_.outputs.size(), inputs.size(), outputs.size());
    }
    for (std::size_t i = 0; i < inputs.size(); ++i) bind(i, inputs[i], program_.inputs[i]);
    for (std::size_t i = 0; i < outputs.size(); ++i) bind(inputs.size() + i, outputs[i], program_.outputs[i]);
    require_apart(extents_, inputs.size());

    const DeviceScope scope(engine_->device);
    const StreamUse use(extents_, stream, engine_->device);
    if (replay_ && !is_capturing(stream)) {
      replay_->launch(memory_, stream);
    } else {
      engine_->launcher.enqueue(memory_, stream);
    }
  }

  void set_arena(char* arena, std::int64_t bytes) {
    require_arena(program_, arena, bytes);
    if (arena != extents_.back().begin) memory_.place_arena(program_, arena);
    extents_.back().begin = arena;
  }

 private:
  void require_fit(const Binding::Description& tensor, const void* data, const Port& port) {
    given_.dtype = tensor.dtype;
    given_.shape.assign(tensor.shape.begin(), tensor.shape.begin() + tensor.rank);
    given_.strides.assign(tensor.strides.begin(), tensor.strides.begin() + tensor.rank);
    require_spec(port.name, given_, port);
    if (const int device = home_device(data, tensor.device).value_or(engine_->device);
        device != engine_->device)
      throw input_error("{} is on GPU {}, and the engine on GPU {}", port.name, device, engine_->device);
  }

  void bind(std::size_t id, const Binding& binding, const Port& port) {
    if (binding.tensor) require_fit(*binding.tensor, binding.data, port);
    if (!binding.data && extents_[id].bytes > 0) throw input_error("{} is a null pointer", port.name);
    const int alignment =
        power_of_two_in(static_cast<Offset>(device_address(binding.data)), program_.alignment);
    if (alignment < program_.alignment) {
      throw input_error(
          "{} is aligned to {} bytes, and the plan needs {}; plan with PlanOptions::alignment = {}",
          port.name, alignment, program_.alignment, alignment);
    }
    extents_[id].begin = memory_.buffers[id] = static_cast<char*>(const_cast<void*>(binding.data));
  }

  std::shared_ptr<const Engine::State> engine_;
  const Program& program_;
  DeviceBuffer own_arena_;
  /// Every run uses it, so freeing it waits for them all before the members above go.
  DeviceBuffer counters_;
  Memory memory_;
  std::vector<Extent> extents_;  ///< Of the inputs, the outputs, the counters and the arena.
  TensorSpec given_;             ///< Kept, so that checking a binding allocates nothing.
  std::optional<Replay> replay_;
};

Context::Context(std::unique_ptr<State> state) : state_(std::move(state)) {}
Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

void Context::run(std::span<const Binding> inputs, std::span<const Binding> outputs, Stream stream) {
  state_->run(inputs, outputs, stream);
}

void Context::set_arena(void* arena, std::int64_t bytes) {
  state_->set_arena(static_cast<char*>(arena), bytes);
}

Context Engine::context() const { return context(DeviceBuffer(plan().arena().bytes, device())); }

Context Engine::context(const DeviceBuffer& arena) const {
  if (arena.size() > 0 && arena.device() != device())
    throw input_error("the arena is on GPU {}, and the engine on GPU {}", arena.device(), device());
  require_arena(state_->program(), arena.data(), arena.size());
  return Context(std::make_unique<Context::State>(state_, arena.data(), arena));
}

Context Engine::context(void* arena, std::int64_t bytes) const {
  require_arena(state_->program(), arena, bytes);
  return Context(std::make_unique<Context::State>(state_, static_cast<char*>(arena), DeviceBuffer()));
}

}  // namespace convolt
