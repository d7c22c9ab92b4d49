// One region with seeded data on the GPU, on which ways to run it are timed and verified.
#pragma once

#include "host/tune/fused_check.hpp"
#include "host/tune/timer.hpp"

namespace convolt {

/// The buffers of one run. A runnable keeps its own copies of the filter, and `copy` says which to read.
struct RunArgs {
  const char* x;
  char* y;
  int copy;
  Stream stream;
};

/// Queues one run. The device's context is current.
using Runnable = std::function<void(const RunArgs&)>;

/// Enough products to find a wrong kernel, and little beside the time that it takes to compile one.
inline constexpr double quick_check = 1e7;

/// A region's data and the results to expect of it. It needs no GPU, so another thread can make it ahead.
struct TestbedData {
  /// `products` is the budget of `verifier`.
  explicit TestbedData(Region of, double products = quick_check);

  Region region;
  Weights weights;
  SeededView x;
  std::vector<SeededView> operands;
  std::optional<Verifier> verifier;  ///< Only a region with nothing fused has one.
  OutputCheck output_check;          ///< The quick check, which every candidate gets.
};

class Testbed {
 public:
  /// The timer must outlive it.
  Testbed(std::shared_ptr<const TestbedData> data, const Timer& timer);
  Testbed(Region region, const Timer& timer)
      : Testbed(std::make_shared<TestbedData>(std::move(region)), timer) {}
  Testbed(const Operation& operation, const Timer& timer) : Testbed(region_of(operation), timer) {}
  Testbed(const Testbed&) = delete;
  Testbed& operator=(const Testbed&) = delete;

  /// One of convolt's programs for this region.
  Runnable runnable(Program program) const;
  Workload workload(Runnable runnable) const;

  /// The output of one run. Throws Error if the run left a hole in it, or wrote outside it.
  StoredTensor output_of(const Runnable& runnable) const;
  /// What is wrong with that output's values, or nothing.
  std::string fault_of(const Runnable& runnable, const OutputCheck& output_check) const;

  const Region& region() const { return data_->region; }
  Operation operation() const { return region().operation(); }
  const HostTensor& filter() const { return data_->weights.at("w"); }
  const OutputCheck& output_check() const { return data_->output_check; }
  const Verifier& verifier() const { return data_->verifier.value(); }
  const Timer& timer() const { return timer_; }
  int copies() const { return copies_; }

 private:
  std::shared_ptr<const TestbedData> data_;
  const Timer& timer_;
  GuardedTensor x_;
  int copies_;
  Rotation inputs_;
  Rotation outputs_;
  std::vector<Rotation> operand_copies_;
};

}  // namespace convolt
