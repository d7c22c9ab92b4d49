// One region with seeded data on the GPU, on which ways to run it are timed and judged.
#pragma once

#include "host/runtime/fused_judge.hpp"
#include "host/runtime/timer.hpp"

namespace convolt {

/// The buffers of one run. A contender keeps its own copies of the filter, and `copy` says which to read.
struct Turn {
  const char* x;
  char* y;
  int copy;
  Stream stream;
};

/// Queues one run. The device's context is current.
using Contender = std::function<void(const Turn&)>;

class Trial {
 public:
  /// Enough to find a wrong kernel, and little beside the time that it takes to compile one.
  static constexpr double quick_check = 1e7;

  /// The timer must outlive it. `products` is the judge's budget.
  Trial(Region region, const Timer& timer, double products = quick_check);
  Trial(const Operation& operation, const Timer& timer, double products = quick_check)
      : Trial(region_of(operation), timer, products) {}
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;

  /// One of convolt's programs for this region.
  Contender contender(Program program) const;
  Workload workload(Contender contender) const;

  /// The output of one run, which began as NaN. Throws Error if the run wrote outside it.
  GuardedTensor run(const Contender& contender) const;
  /// What is wrong with a run's output, or nothing.
  std::string fault_of(const Contender& contender, const Verifier& verifier) const;

  const Region& region() const { return region_; }
  const Operation& operation() const { return region_.operation; }
  const HostTensor& filter() const { return weights_.at("w"); }
  const Verifier& verifier() const { return verifier_; }
  /// Only a region with nothing fused has one.
  const Judge& judge() const { return judge_.value(); }
  const Timer& timer() const { return timer_; }
  int copies() const { return copies_; }

 private:
  Region region_;
  const Timer& timer_;
  Weights weights_;
  SeededView x_;
  std::vector<SeededView> operands_;
  std::optional<Judge> judge_;
  Verifier verifier_;
  int copies_;
  Rotation inputs_;
  Rotation outputs_;
  std::vector<Rotation> operand_copies_;
};

}  // namespace convolt
