// One operation with seeded data on the GPU, on which ways to run it are timed and judged.
#pragma once

#include "host/reference/judge.hpp"
#include "host/runtime/guarded.hpp"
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
  Trial(const Operation& operation, const Timer& timer, double products = quick_check);

  /// One of convolt's programs for this operation.
  Contender contender(Program program) const;
  Workload workload(Contender contender) const;

  /// The output of one run, which began as NaN. Throws Error if the run wrote outside it.
  GuardedTensor run(const Contender& contender) const;
  /// What is wrong with a run's output, or nothing.
  std::string fault_of(const Contender& contender, const Judge& judge) const;

  const Operation& operation() const { return operation_; }
  const HostTensor& filter() const { return weights_.at("w"); }
  const Judge& judge() const { return judge_; }
  const Timer& timer() const { return timer_; }
  int copies() const { return copies_; }

 private:
  Trial(const Operation& operation, const Timer& timer, double products, HostTensor x);

  Operation operation_;
  const Timer& timer_;
  TensorSpec y_spec_;
  Weights weights_;
  GuardedTensor x_;
  Judge judge_;
  int copies_;
  Rotation inputs_;
  Rotation outputs_;
};

}  // namespace convolt
