#include "host/tune/testbed.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>

#include "host/graph/demand.hpp"
#include "host/reference/evaluate.hpp"
#include "host/reference/parallel.hpp"
#include "host/runtime/engine.hpp"

namespace convolt {
namespace {

/// A fused region's data comes in steps that keep every sum exact.
float step_of(const Region& region) { return region.is_fused() ? 1.0F / 16 : 0; }

HostTensor filter_of(const Region& region) {
  HostTensor w = in_steps(seeded_tensor(region.operation().w, 2), step_of(region));
  if (!region.is_fused() || !region.operation().conv()) return w;
  // Sums near 1 are where activations bend, and none saturates.
  const int halvings = static_cast<int>(std::bit_width(w.values.size() / region.operation().y[1])) / 2;
  for (float& value : w.values) value = std::ldexp(value, -halvings);
  return w;
}

/// All the memory that an output spans.
TensorSpec spanned_by(const View& y) { return tensor_spec({y.span()}, dtype_of(y.type)); }

/// A program with a copy of its weights for each of the rotated buffers.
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

  void operator()(const RunArgs& run_args) {
    memory_.buffers[0] = const_cast<char*>(run_args.x);
    memory_.buffers[1] = run_args.y;
    for (const auto& [id, rotation] : weights_) memory_.buffers[id] = rotation[run_args.copy];
    engine_.state().launcher.enqueue(memory_, run_args.stream);
  }

 private:
  Engine engine_;
  GuardedTensor arena_;
  Tensor counters_;
  Memory memory_;
  std::vector<std::pair<std::size_t, Rotation>> weights_;
};

/// How many elements no longer have all their bits set, as a GuardedTensor's begin.
template <class Bits>
std::int64_t count_written(const char* bytes, std::int64_t count) {
  const auto* bits = reinterpret_cast<const Bits*>(bytes);
  std::atomic<std::int64_t> written = count;
  parallel_ranges(count, 1, [&](std::int64_t begin, std::int64_t end) {
    written -= std::count(bits + begin, bits + end, std::numeric_limits<Bits>::max());
  });
  return written;
}

}  // namespace

TestbedData::TestbedData(Region of, double products)
    : region(std::move(of)), weights{{"w", filter_of(region)}}, x(region.x(), 1, step_of(region)) {
  for (const View& view : region.operands())
    operands.emplace_back(view, 3 + operands.size(), step_of(region));
  if (region.is_fused()) {
    output_check = fused_check(region, x.row_major(), weights["w"], operands, quick_check);
  } else {
    output_check =
        verifier.emplace(region.operation(), x.row_major(), weights["w"], products).thinned(quick_check);
  }
}

Testbed::Testbed(std::shared_ptr<const TestbedData> data, const Timer& timer)
    : data_(std::move(data)),
      timer_(timer),
      x_(data_->x.upload(timer.device())),
      copies_(timer.copies_for(demand_of(operation()).bytes)),
      inputs_(x_.data, x_.bytes(), copies_, timer.device()),
      outputs_(nullptr, spanned_by(region().y()).bytes(), copies_, timer.device()) {
  for (const SeededView& operand : data_->operands) {
    const GuardedTensor memory = operand.upload(timer.device());
    operand_copies_.emplace_back(memory.data, memory.bytes(), copies_, timer.device());
  }
}

Runnable Testbed::runnable(Program program) const {
  RotatedProgram rotated(make_engine(std::move(program), data_->weights, timer_.device()), copies_);
  return [this, rotated = std::move(rotated)](const RunArgs& run_args) mutable {
    for (std::size_t i = 0; i < operand_copies_.size(); ++i)
      rotated.operand(i) = operand_copies_[i][run_args.copy] + data_->operands[i].origin_bytes();
    rotated(run_args);
  };
}

Workload Testbed::workload(Runnable runnable) const {
  return {[this, runnable = std::move(runnable)](int copy, Stream stream) {
            runnable({inputs_[copy], outputs_[copy], copy, stream});
          },
          copies_};
}

StoredTensor Testbed::output_of(const Runnable& runnable) const {
  const SetupScope scope(timer_.device());
  const View& view = region().y();
  const GuardedTensor y(spanned_by(view), timer_.device());
  std::shared_ptr<char> bytes = timer_.pinned_memory(y.bytes());
  runnable({static_cast<const char*>(x_.data), static_cast<char*>(y.data), copies_ - 1, timer_.stream()});
  CONVOLT_CUDA(cuMemcpyDtoHAsync, bytes.get(), device_address(y.data), y.bytes(), timer_.stream());
  synchronize(timer_.stream(), timer_.device());
  if (!y.bands_are_intact()) throw Error("it wrote outside its output");
  // A verifier may see only a sample. This finds a hole anywhere.
  const std::int64_t count = element_count(view.shape);
  const std::int64_t written = element_bytes(y.dtype) == 2
                                   ? count_written<std::uint16_t>(bytes.get(), view.span())
                                   : count_written<std::uint32_t>(bytes.get(), view.span());
  if (written < count) throw Error(fmt::format("{} of {} outputs were not written", count - written, count));
  if (written > count) throw Error("it wrote between its outputs");
  return {{view.shape, y.dtype, view.strides}, std::move(bytes)};
}

std::string Testbed::fault_of(const Runnable& runnable, const OutputCheck& output_check) const {
  return output_check(output_of(runnable)).complaint();
}

}  // namespace convolt
