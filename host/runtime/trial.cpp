#include "host/runtime/trial.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "host/io/half.hpp"
#include "host/io/strided.hpp"
#include "host/reference/evaluate.hpp"
#include "host/runtime/engine.hpp"
#include "host/shape/demand.hpp"

namespace convolt {
namespace {

GuardedTensor uploaded(const HostTensor& values, DType dtype, Layout layout, int device) {
  GuardedTensor tensor(tensor_spec(values.shape, dtype, layout), device);
  upload(values, tensor);
  return tensor;
}

/// A program with a copy of its weights for each turn.
class RotatedProgram {
 public:
  RotatedProgram(Engine engine, int copies)
      : engine_(std::move(engine)),
        arena_(tensor_spec({engine_.plan().arena().bytes / 2}, f16), engine_.device()),
        counters_(tensor_spec({engine_.state().program().counters}), engine_.device()),
        memory_(engine_.state().memory()) {
    const Engine::State& state = engine_.state();
    upload({counters_.shape, std::vector<float>(state.program().counters)}, counters_);
    memory_.counters = static_cast<unsigned*>(counters_.data);
    memory_.place_arena(state.program(), static_cast<char*>(arena_.data));
    for (std::size_t id = 0; id < state.weights.size(); ++id) {
      if (const WeightStore::Held& held = state.weights[id])
        weights_.emplace_back(id, Rotation(held->data(), held->size(), copies, state.device));
    }
  }

  void operator()(const Turn& turn) {
    memory_.buffers[0] = const_cast<char*>(turn.x);
    memory_.buffers[1] = turn.y;
    for (const auto& [id, rotation] : weights_) memory_.buffers[id] = rotation[turn.copy];
    engine_.state().launcher.enqueue(memory_, turn.stream);
  }

 private:
  Engine engine_;
  GuardedTensor arena_;
  Tensor counters_;
  Memory memory_;
  std::vector<std::pair<std::size_t, Rotation>> weights_;
};

/// Converting a large output would take longer than timing it, so the stored bits are judged as they lie.
template <class Bits>
std::string fault_in(const TensorRef& y, const Judge& judge) {
  const std::int64_t count = element_count(y.shape);
  const auto bits = std::make_unique_for_overwrite<Bits[]>(count);
  const SetupScope scope(y.device);
  CONVOLT_CUDA(cuMemcpyDtoH, bits.get(), device_address(y.data), y.bytes());
  // The judge may see only a sample. This finds a gap anywhere.
  if (const auto unwritten = std::count(bits.get(), bits.get() + count, std::numeric_limits<Bits>::max()))
    return fmt::format("{} of {} outputs were not written", unwritten, count);
  const Walk walk(y.shape, y.strides);
  return judge([&](std::int64_t index) {
           float value = 0;
           decode(&bits[walk.offset(index)], y.dtype, {&value, 1});
           return value;
         })
      .complaint();
}

}  // namespace

Trial::Trial(const Operation& operation, const Timer& timer, double products)
    : Trial(operation, timer, products, seeded_tensor(operation.x, 1)) {}

Trial::Trial(const Operation& operation, const Timer& timer, double products, HostTensor x)
    : operation_(operation),
      timer_(timer),
      y_spec_(tensor_spec(operation.y, operation.dtype, operation.y_layout)),
      weights_{{"w", seeded_tensor(operation.w, 2)}},
      x_(uploaded(x, operation.dtype, operation.x_layout, timer.device())),
      judge_(operation, std::move(x), filter(), products),
      copies_(timer.copies_for(demand_of(operation).bytes)),
      inputs_(x_.data, x_.bytes(), copies_, timer.device()),
      outputs_(nullptr, y_spec_.bytes(), copies_, timer.device()) {}

Contender Trial::contender(Program program) const {
  return RotatedProgram(make_engine(std::move(program), weights_, timer_.device()), copies_);
}

Workload Trial::workload(Contender contender) const {
  return {[this, contender = std::move(contender)](int copy, Stream stream) {
            contender({inputs_[copy], outputs_[copy], copy, stream});
          },
          copies_};
}

GuardedTensor Trial::run(const Contender& contender) const {
  const SetupScope scope(timer_.device());
  GuardedTensor y(y_spec_, timer_.device());
  contender({static_cast<const char*>(x_.data), static_cast<char*>(y.data), copies_ - 1, timer_.stream()});
  synchronize(timer_.stream(), timer_.device());
  if (!y.bands_are_intact()) throw Error("it wrote outside its output");
  return y;
}

std::string Trial::fault_of(const Contender& contender, const Judge& judge) const {
  const GuardedTensor y = run(contender);
  return element_bytes(y.dtype) == 2 ? fault_in<std::uint16_t>(y, judge) : fault_in<std::uint32_t>(y, judge);
}

}  // namespace convolt
