// What the simulated GPU exports beside the driver API. Tests reach these functions with
// dlsym(dlopen("libcuda.so.1"), name); a real driver has none of them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace convolt::sim {

/// Totals over every launch since the last reset. A sector is 32 bytes of global memory.
struct Counters {
  std::uint64_t launches = 0;
  std::uint64_t instructions = 0;      ///< PTX instructions, each counted once a warp.
  std::uint64_t mma_instructions = 0;  ///< mma.sync and wgmma, each counted once a warp.
  std::uint64_t mma_multiply_adds = 0;
  std::uint64_t load_sectors = 0;  ///< Summed over requests, as if there were no cache.
  std::uint64_t store_sectors = 0;
  std::uint64_t partial_store_sectors = 0;  ///< Those that one request did not fill.
  std::uint64_t distinct_load_sectors = 0;  ///< Each counted once, as if the cache were endless.
  std::uint64_t distinct_store_sectors = 0;
  std::uint64_t shared_wavefronts = 0;
  std::uint64_t conflict_wavefronts = 0;  ///< Those that a conflict-free layout would save.
};

/// Totals over the life of the process, of how a program uses the driver.
struct DriverCounters {
  std::int64_t allocations = 0;  ///< Of device, managed or pinned memory, from a pool or not.
  std::int64_t streams = 0;
  std::int64_t graphs = 0;  ///< Instantiated.
  std::int64_t captures = 0;
  std::int64_t device_waits = 0;        ///< Calls of cuCtxSynchronize.
  std::int64_t dependent_launches = 0;  ///< Those that have run, in a graph or not.
  std::int64_t live_objects = 0;        ///< Allocations, streams, events and graphs that exist now.

  bool operator==(const DriverCounters&) const = default;
};

}  // namespace convolt::sim

#pragma GCC visibility push(default)
extern "C" {

void convolt_sim_read_driver_counters(convolt::sim::DriverCounters* counters);

/// Lets `calls` calls go by and refuses the next one, once. A negative number calls it off. Gives whether a
/// refusal was still to come. Calls that free something or switch contexts neither count nor fail.
bool convolt_sim_fail_call(std::int64_t calls);

// The functions from here on first run all the work that is queued.

/// Zeroes the counters. Sectors and wavefronts, which cost time to count, are counted from this call until
/// the next convolt_sim_read_counters.
void convolt_sim_reset_counters();
void convolt_sim_read_counters(convolt::sim::Counters* counters);

/// The report of the last fault or refused call, or "". Valid until this thread asks again.
const char* convolt_sim_last_fault();

/// Forgets the report and the sticky error, which on hardware only a new process does.
void convolt_sim_clear_fault();

/// Later launches run only these blocks (with their clusters), numbered x + X * (y + Y * z). A negative
/// number counts from the grid's end, and one outside the grid is skipped. A count of 0 restores whole grids.
void convolt_sim_select_blocks(const std::int64_t* blocks, std::size_t count);
}
#pragma GCC visibility pop
