// Finds the fastest correct way to run an operation, among convolt's candidates or among cuDNN's plans.
#pragma once

#include "host/tune/trial.hpp"

namespace convolt {

/// A kernel faulted, and this process can no longer use the GPU.
struct GpuLost : MachineError {
  using MachineError::MachineError;
};

struct Entrant {
  std::string name;
  /// Throws Error if it cannot run. It gives nothing if it chooses not to.
  std::function<Contender()> prepare;
  double cost = 0;
};

struct Lap {
  std::string name;
  double cost = 0;    ///< What the cost model said, if there is one.
  double us = 0;      ///< Zero if it has no time.
  std::string fault;  ///< Why it cannot be used.
  Contender run;

  bool finished() const { return us > 0 && fault.empty(); }
};

/// Hears of each step before it runs, and may forbid it: see host/compare/session.hpp.
using Marshal = std::function<bool(const std::string& step)>;

enum class Judging {
  everyone,
  /// Only an entrant that takes the lead is judged, and one that is far behind it is not timed closely.
  leaders,
};

/// A lap for each entrant, in their order. Throws GpuLost.
std::vector<Lap> race(const Trial& trial, std::span<const Entrant> entrants, const OutputCheck& output_check,
                      Judging judging, const Marshal& marshal = {});

/// Null if none finished.
const Lap* winner_of(std::span<const Lap> laps);

/// Runs a step, and gives the message of its Error, if any. Throws GpuLost.
std::string survive(const Timer& timer, const std::string& step, const Marshal& marshal,
                    const std::function<void()>& action);

}  // namespace convolt
