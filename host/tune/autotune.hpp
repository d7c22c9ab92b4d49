// Finds the fastest correct way to run an operation, among convolt's candidates or among cuDNN's plans.
#pragma once

#include "host/tune/testbed.hpp"

namespace convolt {

/// A kernel faulted, and this process can no longer use the GPU.
struct GpuLost : MachineError {
  using MachineError::MachineError;
};

struct Algorithm {
  std::string name;
  /// Throws Error if it cannot run. It gives nothing if it chooses not to.
  std::function<Runnable()> prepare;
  double cost = 0;
};

struct Measurement {
  std::string name;
  double cost = 0;    ///< What the cost model said, if there is one.
  double us = 0;      ///< Zero if it has no time.
  std::string fault;  ///< Why it cannot be used.
  Runnable run;

  bool finished() const { return us > 0 && fault.empty(); }
};

/// Hears of each step before it runs, and may forbid it: see host/compare/session.hpp.
using StepGuard = std::function<bool(const std::string& step)>;

enum class Verify {
  all,
  /// Only an algorithm that takes the lead is verified, and one that is far behind it is not timed closely.
  best_so_far,
};

/// A measurement of each algorithm, in their order. Throws GpuLost.
std::vector<Measurement> autotune(const Testbed& testbed, std::span<const Algorithm> algorithms,
                                  const OutputCheck& output_check, Verify verify,
                                  const StepGuard& guard = {});

/// Null if none finished.
const Measurement* fastest_of(std::span<const Measurement> measurements);

/// Runs a step, and gives the message of its Error, if any. Throws GpuLost.
std::string run_guarded(const Timer& timer, const std::string& step, const StepGuard& guard,
                        const std::function<void()>& action);

}  // namespace convolt
