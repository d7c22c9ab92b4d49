// The cost model that picks a kernel when none has been tuned. It only ranks: its figures are never reported
// as times.
#pragma once

#include "convolt/device.hpp"
#include "cuda/core/layer.hpp"

namespace convolt {

/// To the L2 cache and back.
constexpr double round_trip_clocks = 550;

/// What a launch asks of the GPU.
struct Work {
  Offset blocks = 0;
  int threads = 0;
  int shared_bytes = 0;
  int registers = 64;       ///< Of a thread.
  double memory_bytes = 0;  ///< Of the whole launch.

  // The rest is for one block.
  double tensor_clocks = 0;      ///< With a multiprocessor's tensor cores to itself.
  double instructions = 0;       ///< Summed over its warps.
  double l2_bytes = 0;           ///< Loaded and stored.
  double shared_wavefronts = 0;  ///< Of 128 bytes, through shared memory and the L1 cache.
  double round_trips = 1;        ///< To the L2 cache, that it must wait for one after another.
  /// Some warps only load and others only compute, so a block alone keeps its units as busy as several would.
  bool warp_specialized = false;
  /// A block computes only once all its loads are in, so memory has little to do while the last blocks
  /// finish.
  bool loads_first = false;
};

/// Clocks that a multiprocessor needs for so many multiply-adds through `mma.sync`.
double mma_clocks(const DeviceFacts& device, Math math, double multiply_adds);

/// The same through `wgmma`.
double wgmma_clocks(Math math, double multiply_adds);

/// The share of an axis's taps that fall inside the input, roughly.
double share_inside(const AxisConfig& axis, Offset length);

/// How many round trips a load from memory is worth. Queues make it longer when a launch moves a lot.
double memory_round_trips(double memory_bytes);

/// What stores weigh among `Work::l2_bytes`, given the bytes that they write and those of the sectors that
/// they touch. The L2 cache must read a sector to change a part of it.
constexpr double store_cost(double written, double touched) {
  return written + 3 * greater(touched - written, 0.0);
}

/// Blocks that a multiprocessor holds at once. Zero if a block does not fit.
int occupancy(const DeviceFacts& device, const Work& work);

/// How much more shared memory a block could take with as many resident.
int spare_shared_bytes(const DeviceFacts& device, const Work& work);

/// In microseconds. Infinite if a block does not fit or the grid is too large.
double estimate(const DeviceFacts& device, const Work& work);

}  // namespace convolt
