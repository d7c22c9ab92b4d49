// A block's shared memory, with a happens-before race detector that works in units of two bytes.
//
// Time is a counter that ticks at every synchronisation. An agent is a warp, or an mbarrier (for the copies
// that complete on it). Each access is stamped with its agent and time, and each warp knows up to what time
// it has seen the accesses of every agent. A race is thus found whichever of its two sides ran first.
#pragma once

#include <vector>

#include "tests/sim/machine/lanes.hpp"
#include "tests/sim/ptx/program.hpp"

namespace convolt::sim {

struct Warp;

/// The lane in the stamp of a write by an mbarrier's agent says which proxy made it.
constexpr u32 by_async_proxy = 0, by_generic_proxy = 1;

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

  bool holds(u64 address, u64 size) const {
    return address >= shared_start && size <= bytes_.size() && address + size <= bytes_.size();
  }
  /// Checks bounds only.
  u8* at(u32 address, u32 size) {
    if (!holds(address, size)) report_bounds(address, size);
    return bytes_.data() + address;
  }

  /// Each active lane accesses `size` bytes, at most 16, that are known to be aligned and in bounds.
  void read(Warp& warp, const Row& addresses, u32 size);
  void write(Warp& warp, const Row& addresses, u32 size, const u8* packed_data);
  /// The same for the warp's current lane, and any range.
  void read(Warp& warp, u32 address, u32 size);
  void write(Warp& warp, u32 address, u32 size, const u8* data);

  /// An asynchronous write locks its range, even against its own thread, until end_write.
  void begin_write(Warp& warp, const Row& addresses, u32 size);
  void begin_write(Warp& warp, u32 address, u32 size);
  void end_write(u32 agent, u32 lane, u32 time, u32 address, u32 size);

  /// The async proxy (wgmma, TMA) may read these chunks of 16 bytes at any moment until end_read. begin_read
  /// returns the time of issue.
  u32 begin_read(Warp& warp, const std::vector<u32>& chunks);
  void end_read(Warp& warp, const std::vector<u32>& chunks, u32 issued);

 private:
  template <class Size>
  void claim(const Warp& warp, u32 address, Size size, const u8* data);
  template <class Size>
  void stamp_write(u32 writer, u32 time, u32 address, Size size);
  void check_writers(const Warp& warp, u32 address, u32 size, const char* verb) const;
  void check_readers(const Warp& warp, u32 address, u32 size) const;
  [[noreturn]] void report_bounds(u32 address, u32 size) const;
  void check_fence(const Warp& warp, u32 address) const;
  void stamp_read(const Warp& warp, u32 address, u32 size);
  u32* reads_of(const Warp& warp);

  std::vector<u8> bytes_;
  std::vector<u32> written_;             ///< The time of each unit's last write.
  std::vector<u16> writer_;              ///< 32 * agent + lane.
  std::vector<std::vector<u32>> reads_;  ///< For each warp, 32 * time + lane of its last read of each unit.
  std::vector<u32> last_read_;           ///< The time that any warp last read any of 16 bytes.
};

}  // namespace convolt::sim
