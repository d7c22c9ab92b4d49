#include "host/runtime/trial.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "host/io/half.hpp"
#include "host/io/strided.hpp"
#include "host/reference/evaluate.hpp"
#include "host/runtime/engine.hpp"
#include "host/shape/demand.hpp"

namespace convolt {
namespace {

/// A fused region's data comes in steps that keep every sum exact.
float step_of(const Region& region) { return region.is_fused() ? 1.0F / 16 : 0; }

HostTensor filter_of(const Region& region) {
  HostTensor w = in_steps(seeded_tensor(region.operation.w, 2), step_of(region));
  if (!region.is_fused() || !region.operation.conv()) return w;
  // Sums near 1 are where activations bend, and none saturates.
  const int halvings = std::bit_width(w.values.size() / region.operation.y[1]) / 2;
  for (float& value : w.values) value = std::ldexp(value, -halvings);
  return w;
}

/// All the memory that an output spans.
TensorSpec spanned_by(const View& y) { return tensor_spec({y.span()}, dtype_of(y.type)); }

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

  /// The buffers after x and y.
  char*& operand(std::size_t index) { return memory_.buffers[2 + index]; }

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
std::string fault_in(const TensorRef& y, const Verifier& verifier) {
  const std::int64_t count = element_count(y.shape);
  const std::int64_t span = View{y.shape, y.strides}.span();
  const auto bits = std::make_unique_for_overwrite<Bits[]>(span);
  const SetupScope scope(y.device);
  CONVOLT_CUDA(cuMemcpyDtoH, bits.get(), device_address(y.data), span * sizeof(Bits));
  // The verifier may see only a sample. This finds a hole anywhere.
  const std::int64_t written =
      span - std::count(bits.get(), bits.get() + span, std::numeric_limits<Bits>::max());
  if (written < count) return fmt::format("{} of {} outputs were not written", count - written, count);
  if (written > count) return "it wrote between its outputs";
  const Walk walk(y.shape, y.strides);
  return verifier([&](std::int64_t index) {
           float value = 0;
           decode(&bits[walk.offset(index)], y.dtype, {&value, 1});
           return value;
         })
      .complaint();
}

}  // namespace

Trial::Trial(Region region, const Timer& timer, double products)
    : region_(std::move(region)),
      timer_(timer),
      weights_{{"w", filter_of(region_)}},
      x_(region_.x, 1, step_of(region_), timer.device()),
      copies_(timer.copies_for(demand_of(operation()).bytes)),
      inputs_(x_.memory().data, x_.memory().bytes(), copies_, timer.device()),
      outputs_(nullptr, spanned_by(region_.y).bytes(), copies_, timer.device()) {
  for (const View& view : region_.operands) {
    const TensorRef& memory =
        operands_.emplace_back(view, 3 + operands_.size(), step_of(region_), timer.device()).memory();
    operand_copies_.emplace_back(memory.data, memory.bytes(), copies_, timer.device());
  }
  verifier_ = region_.is_fused()
                  ? fused_judge(region_, x_.row_major(), filter(), operands_, products)
                  : Verifier(std::cref(judge_.emplace(operation(), x_.row_major(), filter(), products)));
}

Contender Trial::contender(Program program) const {
  RotatedProgram rotated(make_engine(std::move(program), weights_, timer_.device()), copies_);
  return [this, rotated = std::move(rotated)](const Turn& turn) mutable {
    for (std::size_t i = 0; i < operands_.size(); ++i)
      rotated.operand(i) = operand_copies_[i][turn.copy] + operands_[i].origin_bytes();
    rotated(turn);
  };
}

Workload Trial::workload(Contender contender) const {
  return {[this, contender = std::move(contender)](int copy, Stream stream) {
            contender({inputs_[copy], outputs_[copy], copy, stream});
          },
          copies_};
}

GuardedTensor Trial::run(const Contender& contender) const {
  const SetupScope scope(timer_.device());
  GuardedTensor y(spanned_by(region_.y), timer_.device());
  contender(
      {static_cast<const char*>(x_.memory().data), static_cast<char*>(y.data), copies_ - 1, timer_.stream()});
  synchronize(timer_.stream(), timer_.device());
  if (!y.bands_are_intact()) throw Error("it wrote outside its output");
  y.shape = region_.y.shape;
  y.strides = region_.y.strides;
  return y;
}

std::string Trial::fault_of(const Contender& contender, const Verifier& verifier) const {
  const GuardedTensor y = run(contender);
  return element_bytes(y.dtype) == 2 ? fault_in<std::uint16_t>(y, verifier)
                                     : fault_in<std::uint32_t>(y, verifier);
}

}  // namespace convolt
