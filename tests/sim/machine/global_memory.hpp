#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "tests/sim/base.hpp"

namespace convolt::sim {

enum class Access { read, write };

/// Zeroed pages that cost nothing until they are touched.
class Pages {
 public:
  explicit Pages(u64 size);
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages();
  u8* data() const { return data_; }
  void zero();

 private:
  u8* data_;
  u64 size_;
};

/// Device addresses are never reused, lie far apart and mean nothing to the host, so that a stale pointer, an
/// overrun and a dereference on the host all fault.
struct Allocation {
  enum Kind { device_memory, pinned, variable };
  Allocation(u64 size, int device, Kind kind);

  u8* data() const { return bytes.data(); }
  bool holds(u64 start, u64 count) const {
    return start - address <= size && count <= size - (start - address);
  }
  /// Whether this is the sector's first such access since the counters were reset.
  bool first_touch(u64 sector, Access access);

  u64 size;
  int device;
  Kind kind;
  Pages bytes;
  Pages touched;  ///< A byte for each sector, a bit for each kind of access.
  u64 address;
  std::atomic<u64> written_in_chain = 0;  ///< The last `Launch::chain` that wrote to it.
};

/// Makes an allocation reachable, poisoned unless it is a module's variable or too large.
void map_memory(const std::shared_ptr<Allocation>& allocation);
void unmap_memory(const Allocation& allocation);

/// The allocation that `address` points into, or null.
std::shared_ptr<Allocation> allocation_at(u64 address);

/// The allocation that holds the whole range and that `device` can reach; otherwise a fault with `code`.
std::shared_ptr<Allocation> allocation_for(u64 address, u64 size, int device, CUresult code);

u64 memory_in_use(int device);
void forget_touched_sectors();

}  // namespace convolt::sim
