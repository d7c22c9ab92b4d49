#include "host/tune/autotune.hpp"

#include <limits>

namespace convolt {
namespace {

/// A plain launch may be this much slower than a replay through the host's delay alone.
constexpr double host_delay_us = 200;

}  // namespace

std::string run_guarded(const Timer& timer, const std::string& step, const StepGuard& guard,
                        const std::function<void()>& action) {
  if (guard && !guard(step)) return "it hung or faulted in an earlier run";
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

std::vector<Measurement> autotune(const Testbed& testbed, std::span<const Algorithm> algorithms,
                                  const OutputCheck& output_check, Verify verify, const StepGuard& guard) {
  std::vector<Measurement> measurements;
  double best = std::numeric_limits<double>::infinity();
  for (const Algorithm& algorithm : algorithms) {
    Measurement& measured = measurements.emplace_back(Measurement{algorithm.name, algorithm.cost});
    const std::string error = run_guarded(testbed.timer(), algorithm.name, guard, [&] {
      measured.run = algorithm.prepare();
      if (!measured.run) return;
      const Workload workload = testbed.workload(measured.run);
      measured.us = testbed.timer().rough(workload);
      if (verify == Verify::best_so_far && measured.us > 2 * best + host_delay_us) return;
      measured.us = testbed.timer().time({&workload, 1}, measured.us, Timer::quick)[0];
      // Verified after its repeats, so that what one run leaves behind for the next is tested too.
      if (verify == Verify::all || measured.us < best)
        measured.fault = testbed.fault_of(measured.run, output_check);
    });
    if (!error.empty()) measured.fault = error;
    if (measured.finished()) best = std::min(best, measured.us);
  }
  return measurements;
}

const Measurement* fastest_of(std::span<const Measurement> measurements) {
  const Measurement* winner = nullptr;
  for (const Measurement& measured : measurements) {
    if (measured.finished() && (!winner || measured.us < winner->us)) winner = &measured;
  }
  return winner;
}

}  // namespace convolt
