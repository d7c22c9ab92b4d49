#include "host/tune/race.hpp"

#include <limits>

namespace convolt {
namespace {

/// A plain launch may be this much slower than a replay through the host's delay alone.
constexpr double host_delay_us = 200;

}  // namespace

std::string survive(const Timer& timer, const std::string& step, const Marshal& marshal,
                    const std::function<void()>& action) {
  if (marshal && !marshal(step)) return "it hung or faulted in an earlier run";
  // cuDNN works in whichever context is current.
  const DeviceScope scope(timer.device());
  try {
    action();
    return {};
  } catch (const Error& error) {
    if (CONVOLT_TRY_CUDA(cuStreamSynchronize, timer.stream()) != CUDA_SUCCESS)
      throw GpuLost(step + ": " + error.what());
    return error.what();
  }
}

std::vector<Lap> race(const Trial& trial, std::span<const Entrant> entrants, const OutputCheck& output_check,
                      Judging judging, const Marshal& marshal) {
  std::vector<Lap> laps;
  double best = std::numeric_limits<double>::infinity();
  for (const Entrant& entrant : entrants) {
    Lap& lap = laps.emplace_back(Lap{entrant.name, entrant.cost});
    const std::string error = survive(trial.timer(), entrant.name, marshal, [&] {
      lap.run = entrant.prepare();
      if (!lap.run) return;
      const Workload workload = trial.workload(lap.run);
      lap.us = trial.timer().rough(workload);
      if (judging == Judging::leaders && lap.us > 2 * best + host_delay_us) return;
      lap.us = trial.timer().time({&workload, 1}, lap.us, Timer::quick)[0];
      // Judged after its repeats, so that what one run leaves behind for the next is tested too.
      if (judging == Judging::everyone || lap.us < best) lap.fault = trial.fault_of(lap.run, output_check);
    });
    if (!error.empty()) lap.fault = error;
    if (lap.finished()) best = std::min(best, lap.us);
  }
  return laps;
}

const Lap* winner_of(std::span<const Lap> laps) {
  const Lap* winner = nullptr;
  for (const Lap& lap : laps) {
    if (lap.finished() && (!winner || lap.us < winner->us)) winner = &lap;
  }
  return winner;
}

}  // namespace convolt
