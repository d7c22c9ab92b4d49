#include "host/runtime/batches.hpp"

#include <deque>

#include "host/runtime/driver.hpp"
#include "host/runtime/tensor.hpp"
#include "host/shape/error.hpp"

namespace convolt {
namespace {

/// All that one batch needs while it is under way.
class Lane {
 public:
  explicit Lane(const Engine& engine)
      : plan_(engine.plan()),
        device_(engine.device()),
        context_(engine.context()),
        stream_(make_stream(device_)) {
    for (const auto* ports : {&plan_.inputs(), &plan_.outputs()}) {
      for (const Port& port : *ports) {
        tensors_.emplace_back(port, device_);
        void* pinned = nullptr;
        CONVOLT_CUDA(cuMemAllocHost, &pinned, port.bytes() + 1);
        pinned_.push_back(owned(pinned, device_, [](void* old) { CONVOLT_CUDA(cuMemFreeHost, old); }));
      }
    }
  }
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;
  // After an error, copies may still be using the memory.
  ~Lane() { CONVOLT_TRY_CUDA(cuStreamSynchronize, stream_.get()); }

  void start(std::span<const HostTensor> inputs) {
    const std::size_t count = plan_.inputs().size();
    if (inputs.size() != count) refuse("the plan has {} inputs, and {} are given", count, inputs.size());
    for (std::size_t i = 0; i < count; ++i) {
      to_device_bytes(inputs[i], tensors_[i], pinned_[i].get());
      if (tensors_[i].data)
        CONVOLT_CUDA(cuMemcpyHtoDAsync, device_address(tensors_[i].data), pinned_[i].get(),
                     tensors_[i].bytes(), stream_.get());
    }
    const std::vector<Binding> bindings(tensors_.begin(), tensors_.end());
    context_.run(std::span(bindings).first(count), std::span(bindings).subspan(count), stream_.get());
    for (std::size_t i = count; i < tensors_.size(); ++i) {
      if (tensors_[i].data)
        CONVOLT_CUDA(cuMemcpyDtoHAsync, pinned_[i].get(), device_address(tensors_[i].data),
                     tensors_[i].bytes(), stream_.get());
    }
  }

  HostTensors finish() {
    CONVOLT_CUDA(cuStreamSynchronize, stream_.get());
    HostTensors outputs;
    for (std::size_t i = plan_.inputs().size(); i < tensors_.size(); ++i)
      outputs.push_back(from_device_bytes(pinned_[i].get(), tensors_[i]));
    return outputs;
  }

 private:
  const Plan& plan_;
  int device_;
  Context context_;
  std::shared_ptr<CUstream_st> stream_;
  std::vector<Tensor> tensors_;  ///< Inputs, then outputs.
  std::vector<std::shared_ptr<void>> pinned_;
};

}  // namespace

void run_batches(const Engine& engine, std::int64_t count,
                 const std::function<HostTensors(std::int64_t)>& read,
                 const std::function<void(HostTensors)>& write) {
  const SetupScope scope(engine.device());
  std::deque<Lane> lanes;
  while (std::ssize(lanes) < std::min<std::int64_t>(count, 2)) lanes.emplace_back(engine);
  for (std::int64_t batch = 0; batch <= count; ++batch) {
    if (batch < count) lanes[batch % 2].start(read(batch));
    if (batch > 0) write(lanes[(batch - 1) % 2].finish());
  }
}

HostTensors Engine::run(std::span<const HostTensor> inputs) const {
  const SetupScope scope(device());
  Lane lane(*this);
  lane.start(inputs);
  return lane.finish();
}

}  // namespace convolt
