#include "host/cost/cost.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace convolt {
namespace {

// From published figures for the H100. None has been fitted to timings of these kernels.
constexpr double launch_us = 1.1;
constexpr double l2_bytes_per_clock = 32;  // For one multiprocessor.
constexpr double attainable_bandwidth = 0.88;
constexpr double clocks_between_blocks = 1;  // One unit hands out the blocks of the whole GPU.
constexpr int schedulers = 4;
constexpr double clocks_between_issues = 3;  // Of one warp, whose instructions mostly depend on each other.
constexpr int max_resident_blocks = 16;

/// Units that work side by side take somewhat longer than the busiest alone.
double overlapped(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time;
  return std::cbrt(sum);
}

/// Of tensor cores, against f16.
int slowdown(Math math) { return math == Math::native ? 1 : math == Math::tf32 ? 2 : 6; }

}  // namespace

double mma_clocks(const DeviceFacts& device, Math math, double multiply_adds) {
  const double f16_rate = device.arch == 80                                 ? 1024
                          : device.arch / 10 == 9 || device.arch / 10 == 10 ? 1300
                                                                            : 256;
  return multiply_adds / f16_rate * slowdown(math);
}

double wgmma_clocks(Math math, double multiply_adds) { return multiply_adds / 1950 * slowdown(math); }

double share_inside(const AxisConfig& axis, Offset length) {
  if (!axis.clipped || axis.kernel == 1) return 1;
  return 1 - std::min(0.6, static_cast<double>(axis.pad) * (axis.kernel + 1) /
                               (2.0 * axis.kernel * static_cast<double>(length)));
}

double memory_round_trips(double memory_bytes) { return 1.5 + std::min(memory_bytes / 1e7, 1.0); }

int occupancy(const DeviceFacts& device, const Work& work) {
  if (work.shared_bytes > device.shared_bytes_per_block) return 0;
  // Each scheduler has a quarter of the registers.
  const int warps_in_scheduler =
      registers_per_multiprocessor / schedulers / warp_size / round_up(work.registers, 8);
  return std::min({max_resident_blocks, device.threads_per_multiprocessor / work.threads,
                   warps_in_scheduler * schedulers / ceil_div(work.threads, warp_size),
                   device.shared_bytes_per_multiprocessor / (work.shared_bytes + shared_bytes_reserved)});
}

int spare_shared_bytes(const DeviceFacts& device, const Work& work) {
  const int share = device.shared_bytes_per_multiprocessor / occupancy(device, work) - shared_bytes_reserved;
  return std::min(share, device.shared_bytes_per_block) - work.shared_bytes;
}

double estimate(const DeviceFacts& device, const Work& work) {
  const int resident = occupancy(device, work);
  if (resident == 0 || work.blocks > std::numeric_limits<int>::max())
    return std::numeric_limits<double>::infinity();

  const Offset blocks_per_multiprocessor = ceil_div(work.blocks, device.multiprocessors);
  const double warps = static_cast<double>(work.threads) / warp_size;
  const double busy = overlapped({work.tensor_clocks, work.instructions / schedulers, work.shared_wavefronts,
                                  work.l2_bytes / l2_bytes_per_clock});
  const double warp_clocks = work.instructions / warps * clocks_between_issues;
  // What a block takes when nothing else is there to fill its waits.
  const double alone =
      work.round_trips * round_trip_clocks +
      std::max({busy, work.tensor_clocks * schedulers / std::min<double>(warps, schedulers), warp_clocks});
  const double waves = std::max(1.0, static_cast<double>(blocks_per_multiprocessor) / resident);
  const double memory_us = work.memory_bytes / (device.memory_bytes_per_us * attainable_bandwidth) +
                           (work.loads_first ? warp_clocks / 2 / device.clocks_per_us : 0);
  const double busy_us = static_cast<double>(blocks_per_multiprocessor) * busy / device.clocks_per_us;
  const double alone_us = waves * alone / device.clocks_per_us;
  const double start_us = static_cast<double>(work.blocks) * clocks_between_blocks / device.clocks_per_us;
  return launch_us +
         overlapped({work.warp_specialized ? std::max(busy_us, alone_us) : overlapped({busy_us, alone_us}),
                     start_us, memory_us});
}

}  // namespace convolt
