// The one timer, for the tuner, `convolt bench` and bench/. docs/benchmarking.md gives the method.
#pragma once

#include <functional>

#include "host/runtime/launcher.hpp"

namespace convolt {

/// The simulator's times are those of the host's processor, and say nothing about a GPU.
inline bool is_simulator(const DeviceFacts& device) { return device.name.starts_with("Simulated"); }

/// Copies of some GPU memory, for repeats to take turns with.
class Rotation {
 public:
  Rotation() = default;
  /// With no `source`, their contents are not set.
  Rotation(const void* source, std::int64_t bytes, int copies, int device);

  char* operator[](int copy) const { return buffer_.data() + copy * pitch_; }

 private:
  std::int64_t pitch_ = 0;
  DeviceBuffer buffer_;
};

struct Workload {
  /// Queues one repeat, on the buffers of that copy.
  std::function<void(int copy, Stream)> enqueue;
  int copies = 1;
  /// Whether a sample starts with nothing of its own in the L2 cache.
  bool cold = true;
};

/// All times are microseconds for one repeat.
class Timer {
 public:
  /// Starting a graph takes a few microseconds, which the repeats in a sample share.
  struct Effort {
    int repeats;       ///< The most in a sample,
    double sample_us;  ///< and how long they may take together.
    int samples;
  };
  static constexpr Effort careful{64, 2000, 11};
  /// Enough to rank by. cuDNN offers some two hundred plans for a layer.
  static constexpr Effort quick{16, 800, 3};

  /// Queues recorded work on the timer's stream.
  using Replay = std::function<void()>;
  /// Records what `enqueue` puts on that stream.
  using Recorder = Replay(int device, const std::function<void(Stream)>& enqueue, Stream stream);

  /// With no recorder it captures no stream, and times only convolt's own launches.
  explicit Timer(int device, Recorder* recorder = nullptr);

  /// How many copies it takes for a repeat that touches `bytes` to find none of them in the cache.
  int copies_for(std::int64_t bytes) const;

  /// One plain launch after another to warm up. It includes the host's delay, so it is too high.
  double rough(const Workload& workload) const;
  /// Medians. The workloads take turns, and repeat equally often, so drift and overhead fall on all alike.
  std::vector<double> time(std::span<const Workload> workloads, double rough_us,
                           const Effort& effort = careful) const;
  double time(const Workload& workload) const { return time({&workload, 1}, rough(workload))[0]; }

  double empty_kernel() const;

  /// For an output to be verified in. It is used again once it is dropped, since pinning costs more than
  /// copying.
  std::shared_ptr<char> pinned_memory(std::int64_t bytes) const;

  int device() const { return device_; }
  const DeviceFacts& facts() const { return facts_; }
  std::int64_t cache_bytes() const { return cache_bytes_; }
  /// Every workload is queued and captured on this one.
  Stream stream() const { return stream_.get(); }

 private:
  struct Pinned {
    std::shared_ptr<char> memory;
    std::int64_t bytes = 0;
  };

  void sweep(std::int64_t bytes) const;
  Replay record(const Workload& workload, int repeats) const;

  int device_;
  DeviceFacts facts_;
  std::int64_t cache_bytes_;
  std::shared_ptr<CUstream_st> stream_;
  DeviceBuffer zeros_;
  CUfunction sweep_;
  Recorder* recorder_;
  mutable std::vector<Pinned> pinned_;
};

}  // namespace convolt
