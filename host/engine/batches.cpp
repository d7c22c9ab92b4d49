#include "host/engine/batches.hpp"

#include <deque>

#include "host/base/error.hpp"
#include "host/runtime/buffer.hpp"
#include "host/runtime/engine.hpp"
#include "host/runtime/pinned.hpp"
#include "host/runtime/tensor.hpp"

namespace convolt {
namespace {

void fit(Staging::Slot& slot, std::int64_t bytes, int device) {
  if (slot.on_device.size() >= bytes) return;
  slot = {};
  slot = {DeviceBuffer(bytes, device), make_pinned(bytes, device)};
}

/// All that one batch needs while it is under way, borrowed from the engine.
class Lane {
 public:
  explicit Lane(const Engine::State& engine)
      : plan_(engine.plan),
        device_(engine.device),
        staging_(*engine.staging, [&] { return Staging{make_stream(device_)}; }),
        context_(engine.contexts, [&] {
          // The engine keeps this context, which therefore must not keep the engine.
          const Engine unowned({std::shared_ptr<void>(), &engine});
          return unowned.context(arena().data(), arena().size());
        }) {
    context_->set_arena(arena().data(), arena().size());
    for (const auto* ports : {&plan_.inputs(), &plan_.outputs()}) {
      for (const Port& port : *ports) {
        if (staging_->slots.size() == bindings_.size()) staging_->slots.emplace_back();
        Staging::Slot& slot = staging_->slots[bindings_.size()];
        fit(slot, port.bytes(), device_);
        bindings_.emplace_back(slot.on_device.data());
      }
    }
  }
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;
  ~Lane() {
    // After an error, copies may still be using the memory.
    if (is_busy_) ignoring_errors([&] { synchronize(stream(), device_); });
  }

  void start(std::span<const HostTensor> inputs) {
    const std::size_t count = plan_.inputs().size();
    if (inputs.size() != count)
      throw input_error("the plan has {} inputs, and {} are given", count, inputs.size());
    is_busy_ = true;
    for (std::size_t i = 0; i < count; ++i) {
      const auto& [on_device, pinned] = staging_->slots[i];
      to_device_bytes(inputs[i], plan_.inputs()[i], pinned.get());
      if (const std::int64_t bytes = plan_.inputs()[i].bytes(); bytes > 0)
        CONVOLT_CUDA(cuMemcpyHtoDAsync, device_address(on_device.data()), pinned.get(), bytes, stream());
    }
    context_->run(std::span(bindings_).first(count), std::span(bindings_).subspan(count), stream());
    for (std::size_t i = 0; i < plan_.outputs().size(); ++i) {
      const auto& [on_device, pinned] = staging_->slots[count + i];
      if (const std::int64_t bytes = plan_.outputs()[i].bytes(); bytes > 0)
        CONVOLT_CUDA(cuMemcpyDtoHAsync, pinned.get(), device_address(on_device.data()), bytes, stream());
    }
  }

  HostTensors finish() {
    CONVOLT_CUDA(cuStreamSynchronize, stream());
    is_busy_ = false;
    HostTensors outputs;
    for (const Port& port : plan_.outputs()) {
      const Staging::Slot& slot = staging_->slots[plan_.inputs().size() + outputs.size()];
      outputs.push_back(from_device_bytes(slot.pinned.get(), port));
    }
    return outputs;
  }

 private:
  Stream stream() { return staging_->stream.get(); }

  const DeviceBuffer& arena() {
    grow(staging_->arena, plan_.arena().bytes, device_);
    return staging_->arena;
  }

  const Plan& plan_;
  int device_;
  FreeList<Staging>::Lease staging_;
  FreeList<Context>::Lease context_;
  std::vector<Binding> bindings_;  ///< Inputs, then outputs.
  bool is_busy_ = false;
};

}  // namespace

void run_batches(const Engine& engine, std::int64_t count,
                 const std::function<HostTensors(std::int64_t)>& read,
                 const std::function<void(HostTensors)>& write) {
  const SetupScope scope(engine.device());
  std::deque<Lane> lanes;
  while (std::ssize(lanes) < std::min<std::int64_t>(count, 2)) lanes.emplace_back(engine.state());
  for (std::int64_t batch = 0; batch <= count; ++batch) {
    if (batch < count) lanes[batch % 2].start(read(batch));
    if (batch > 0) write(lanes[(batch - 1) % 2].finish());
  }
}

HostTensors Engine::run(std::span<const HostTensor> inputs) const {
  const SetupScope scope(device());
  Lane lane(state());
  lane.start(inputs);
  return lane.finish();
}

}  // namespace convolt
