// A block's shared memory, with a happens-before race detector that works in units of two bytes.
//
// Time is a counter that ticks at every synchronisation. An agent is a warp, or an mbarrier (for the copies
// that complete on it). Each access is stamped with its agent and time, and each warp knows up to what time
// it has seen the accesses of every agent. A race is thus found whichever of its two sides ran first.
#pragma once

#include <vector>

#include "tests/sim/machine/lanes.hpp"

namespace convolt::sim {

struct Warp;

struct Clock {
  std::vector<u32> seen;    ///< By agent.
  std::vector<u32> fenced;  ///< The same for the async proxy, which sees stores only after fence.proxy.async.

  void reset(size_t agents, u32 time);
  void join(const Clock& other);
};

class SharedMemory {
 public:
  SharedMemory(u32 end, u32 warps_in_cluster);
  void poison_all();

  bool holds(u64 address, u64 size) const;
  /// Checks bounds only.
  u8* at(u32 address, u32 size);

  /// Each active lane reads `size` bytes, at most 16.
  void read(Warp& warp, const Row& addresses, u32 size);
  void read(Warp& warp, u32 address, u32 size);
  void write(Warp& warp, u32 address, u32 size, const u8* data);

  /// An asynchronous copy owns its destination from begin_write to end_write.
  void begin_write(Warp& warp, u32 address, u32 size);
  void end_write(u32 agent, u32 lane, u32 time, u32 address, u32 size);

  /// The async proxy (wgmma, TMA) may read at any moment from the time it was `issued` until end_read.
  void begin_read(Warp& warp, u32 address, u32 size);
  void end_read(Warp& warp, u32 address, u32 size, u32 issued);

 private:
  template <u32 size>
  void read_lanes(Warp& warp, const Row& addresses);
  void check_writers(const Warp& warp, u32 address, u32 size, const char* verb) const;
  void check_readers(const Warp& warp, u32 address, u32 size) const;
  void stamp_read(const Warp& warp, u32 address, u32 size);
  u32* reads_of(const Warp& warp);

  std::vector<u8> bytes_;
  std::vector<u32> written_, accessed_;  ///< The time of each unit's last write, and of its last access.
  std::vector<u16> writer_;              ///< 32 * agent + lane.
  std::vector<std::vector<u32>> reads_;  ///< For each warp, 32 * time + lane of its last read of each unit.
};

}  // namespace convolt::sim
