#include "host/tune/timer.hpp"

#include <algorithm>
#include <bit>

#include "cuda/kernels/sweep/config.hpp"
#include "host/runtime/kernel_graph.hpp"
#include "host/runtime/pinned.hpp"

namespace convolt {
namespace {

// A slow workload gets fewer samples.
constexpr double sampling_us = 50'000;

Call sweep_call(std::int64_t bytes) {
  constexpr SweepConfig config{.warps = 8};
  const SweepArgs args{bytes / chunk_bytes};
  return make_call("sweep", "Sweep", config, args,
                   std::max<Offset>(1, ceil_div(args.chunks, config.threads())));
}

/// The time that the GPU spends on what `enqueue` queues.
class Interval {
 public:
  Interval(const Timer& timer, const std::function<void()>& enqueue) {
    for (auto& event : events_) {
      CUevent created = nullptr;
      CONVOLT_CUDA(cuEventCreate, &created, CU_EVENT_DEFAULT);
      event = owned(created, timer.device(), [](CUevent old) { CONVOLT_CUDA(cuEventDestroy, old); });
    }
    CONVOLT_CUDA(cuEventRecord, events_[0].get(), timer.stream());
    enqueue();
    CONVOLT_CUDA(cuEventRecord, events_[1].get(), timer.stream());
  }

  double us() const {
    float milliseconds = 0;
    CONVOLT_CUDA(cuEventSynchronize, events_[1].get());
    CONVOLT_CUDA(cuEventElapsedTime, &milliseconds, events_[0].get(), events_[1].get());
    return 1e3 * milliseconds;
  }

 private:
  std::array<std::shared_ptr<CUevent_st>, 2> events_;
};

double median(std::span<const Interval> intervals) {
  std::vector<double> times(intervals.size());
  std::ranges::transform(intervals, times.begin(), &Interval::us);
  std::ranges::sort(times);
  return (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
}

Timer::Replay from_nodes(int device, const std::function<void(Stream)>& enqueue, Stream stream) {
  return [graph = KernelGraph(device, [&] { enqueue(stream); }), stream] { graph.launch(stream); };
}

}  // namespace

Rotation::Rotation(const void* source, std::int64_t bytes, int copies, int device)
    : pitch_(round_up(bytes, 256)), buffer_(pitch_ * copies, device) {
  if (!source || bytes == 0) return;
  const SetupScope scope(device);
  for (int copy = 0; copy < copies; ++copy)
    CONVOLT_CUDA(cuMemcpyDtoDAsync, device_address((*this)[copy]), device_address(source), bytes, nullptr);
  synchronize(nullptr, device);
}

Timer::Timer(int device, Recorder* recorder)
    : device_(device),
      facts_(device_facts(device)),
      // The simulator has no cache, and would take seconds to sweep one of the real size.
      cache_bytes_(is_simulator(facts_) ? 16 << 10 : facts_.l2_bytes),
      stream_(make_stream(device)),
      zeros_(2 * cache_bytes_, device),
      sweep_(load_kernels(std::array{sweep_call(0).kernel}, device)[0]),
      recorder_(recorder ? recorder : from_nodes) {
  const SetupScope scope(device_);
  CONVOLT_CUDA(cuMemsetD8Async, device_address(zeros_.data()), 0, zeros_.size(), stream());
  synchronize(stream(), device_);
}

int Timer::copies_for(std::int64_t bytes) const {
  // More than one for each repeat of a sample would go unused.
  return static_cast<int>(
      std::min<Offset>(careful.repeats, 1 + ceil_div(2 * cache_bytes_, std::max<Offset>(1, bytes))));
}

void Timer::sweep(std::int64_t bytes) const {
  const Launch launch{
      .region = {.slots = {{Role::output}, {Role::input}}}, .call = sweep_call(bytes), .slots = {{0}, {0}}};
  LaunchParameters(launch, sweep_, {{zeros_.data()}}).launch(stream(), false);
}

double Timer::rough(const Workload& workload) const {
  const SetupScope scope(device_);
  const auto once = [&] { workload.enqueue(0, stream()); };
  once();
  return Interval(*this, once).us();
}

Timer::Replay Timer::record(const Workload& workload, int repeats) const {
  const auto plainly = [&workload, repeats](Stream on) {
    for (int repeat = 0; repeat < repeats; ++repeat) workload.enqueue(repeat % workload.copies, on);
  };
  return recorder_(device_, plainly, stream());
}

std::shared_ptr<char> Timer::pinned_memory(std::int64_t bytes) const {
  const auto idle =
      std::ranges::find_if(pinned_, [](const Pinned& each) { return each.memory.use_count() <= 1; });
  Pinned& pinned = idle == pinned_.end() ? pinned_.emplace_back() : *idle;
  if (!pinned.memory || pinned.bytes < bytes) {
    const SetupScope scope(device_);
    const auto room = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(bytes)));
    pinned = {};
    pinned = {make_pinned(room, device_), room};
  }
  return pinned.memory;
}

std::vector<double> Timer::time(std::span<const Workload> workloads, double rough_us,
                                const Effort& effort) const {
  const SetupScope scope(device_);
  rough_us = std::max(rough_us, 1.0);
  const int repeats = std::clamp(static_cast<int>(effort.sample_us / rough_us), 1, effort.repeats);
  const int samples =
      std::clamp(static_cast<int>(sampling_us / (repeats * rough_us)), quick.samples, effort.samples);

  std::vector<Replay> replays;
  for (const Workload& workload : workloads) {
    // The first replay uploads the graph.
    replays.emplace_back(record(workload, repeats))();
  }
  // Nothing is read until all is queued, so the GPU does not wait for the host inside an interval.
  std::vector<std::vector<Interval>> intervals(workloads.size());
  for (int sample = 0; sample < samples; ++sample) {
    for (std::size_t i = 0; i < workloads.size(); ++i) {
      if (workloads[i].cold) sweep(zeros_.size());
      intervals[i].emplace_back(*this, replays[i]);
    }
  }
  std::vector<double> times(workloads.size());
  for (std::size_t i = 0; i < times.size(); ++i) times[i] = median(intervals[i]) / repeats;
  return times;
}

double Timer::empty_kernel() const {
  return time({[this](int, Stream) { sweep(0); }});
}

}  // namespace convolt
