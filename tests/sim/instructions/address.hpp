// From an address operand to checked host memory, and the traffic that it causes.
#pragma once

#include "tests/sim/machine/machine.hpp"

namespace convolt::sim {

/// Where a state space lies among generic addresses.
constexpr u64 window_of(Space space) {
  if (space == Space::generic || space == Space::global) return 0;
  return 0x1000'0000'0000 + (static_cast<u64>(space == Space::cluster ? Space::shared : space) << 32);
}

struct SharedPlace {
  Block* block;
  u32 address;  ///< Without the rank.
};

/// Checks that the block is still running.
SharedPlace shared_place(Warp& warp, u32 address);

/// Notes that the block must outlive an access that the warp makes now.
inline SharedPlace visit(const Warp& warp, SharedPlace place) {
  if (place.block != warp.block) place.block->visits[warp.agent] = warp.cluster->now;
  return place;
}

struct Address {
  Address(const Operand& operand, Space space);

  u64 of_lane(const Warp& warp, u32 lane) const {
    return (wide ? warp.get<u64>(base, lane) + offset : static_cast<u32>(warp.file[base][lane] + offset)) +
           window;
  }

  /// The warp's current lane's address, which must lie in shared memory.
  SharedPlace in_shared(Warp& warp, u32 alignment) const;

  RowId base;
  bool wide;
  Space space;
  s64 offset;
  u64 window;
};

/// The places that the active lanes of one instruction access, with bounds and alignment checked.
class Request {
 public:
  /// `sizes`, if given, says how many of its `size` bytes each lane really accesses in global memory.
  Request(Warp& warp, const Address& address, u32 size, Access access, const Row* sizes = nullptr);

  /// Checks the reads for races.
  void read();
  /// Checks the writes for races and does them. `packed_data` has every lane's bytes, one after another.
  void write(const u8* packed_data);

  /// Inactive lanes point at something readable.
  Lanes<u8*> bytes;
  /// Valid for the lanes in shared memory, and without the rank.
  Row shared_address;

 private:
  void place_lane(u32 lane, u64 address, u32 size);
  void count_sectors(const Lanes<u64>& addresses, u32 lanes, const Row* sizes);
  void count_wavefronts(u32 lanes);

  Lanes<Block*> blocks_;
  Warp& warp_;
  u32 size_;
  Access access_;
  u32 shared_lanes_ = 0, global_lanes_ = 0;
  bool all_in_own_shared_ = false;
};

/// A contiguous range of global memory that a bulk copy accesses, checked and counted.
u8* global_range(Warp& warp, u64 address, u64 size, Access access);

/// A range among the kernel's parameters or in global memory, by its generic address.
const u8* constant_range(Warp& warp, u64 address, u32 size);

void check_alignment(u64 address, u32 alignment);

}  // namespace convolt::sim
