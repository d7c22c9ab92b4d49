#include "tests/sim/machine/global_memory.hpp"

#include <sys/mman.h>

#include <atomic>
#include <map>
#include <mutex>

namespace convolt::sim {
namespace {

constexpr u64 largest_poisoned = u64{256} << 20;
constexpr u64 gap = u64{16} << 20;

struct AddressSpace {
  std::mutex mutex;
  std::map<u64, std::shared_ptr<Allocation>> allocations;
};

AddressSpace& address_space() {
  // Never destroyed: a program's static destructors may still free memory.
  static auto* space = new AddressSpace;
  return *space;
}

u64 reserve_addresses(u64 size) {
  // Aligned to the 256 bytes that the driver promises, and no more.
  static std::atomic<u64> next = 0x2000'0000'0100;
  return next.fetch_add(round_up(size, gap) + gap);
}

}  // namespace

Pages::Pages(u64 size) : size_(size + 1) {
  void* pages =
      mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) fail(CUDA_ERROR_OUT_OF_MEMORY, "the host cannot map {} bytes", size);
  data_ = static_cast<u8*>(pages);
}

Pages::~Pages() { munmap(data_, size_); }

void Pages::zero() { madvise(data_, size_, MADV_DONTNEED); }

Allocation::Allocation(u64 size, int device, Kind kind)
    : size(size),
      device(device),
      kind(kind),
      bytes(size),
      touched(size / 32),
      address(kind == pinned ? reinterpret_cast<u64>(bytes.data()) : reserve_addresses(size)) {}

// NOLINTNEXTLINE(readability-make-member-function-const): it writes the pages.
bool Allocation::first_touch(u64 sector, Access access) {
  const u8 bit = access == Access::read ? 1 : 2;
  const std::atomic_ref<u8> bits(touched.data()[sector - address / 32]);
  return !(bits.load(std::memory_order_relaxed) & bit) && !(bits.fetch_or(bit) & bit);
}

void map_memory(const std::shared_ptr<Allocation>& allocation) {
  if (allocation->kind != Allocation::variable && allocation->size <= largest_poisoned) {
    std::memset(allocation->data(), poison, allocation->size);
  }
  const std::lock_guard lock(address_space().mutex);
  address_space().allocations[allocation->address] = allocation;
}

void unmap_memory(const Allocation& allocation) {
  const std::lock_guard lock(address_space().mutex);
  address_space().allocations.erase(u64{allocation.address});
}

std::shared_ptr<Allocation> allocation_at(u64 address) {
  const std::lock_guard lock(address_space().mutex);
  auto after = address_space().allocations.upper_bound(address);
  if (after == address_space().allocations.begin()) return nullptr;
  return (--after)->second->holds(address, 1) ? after->second : nullptr;
}

std::shared_ptr<Allocation> allocation_for(u64 address, u64 size, int device, CUresult code) {
  auto found = allocation_at(address);
  if (found && found->holds(address, size)) {
    if (found->kind == Allocation::pinned || found->device == device) return found;
    fail(code, "address {:#x} belongs to device {}, not to device {}", address, found->device, device);
  }
  const std::lock_guard lock(address_space().mutex);
  for (const auto& [start, near] : address_space().allocations) {
    if (address + gap / 2 - start > near->size + gap) continue;
    fail(code, "out of bounds: {} bytes at offset {} of the allocation of {} bytes at {:#x}", size,
         static_cast<s64>(address - start), near->size, start);
  }
  fail(code, "out of bounds: {} bytes at {:#x}, which is near no live allocation", size, address);
}

u64 memory_in_use(int device) {
  const std::lock_guard lock(address_space().mutex);
  u64 total = 0;
  for (const auto& [start, allocation] : address_space().allocations) {
    if (allocation->device == device && allocation->kind != Allocation::pinned) total += allocation->size;
  }
  return total;
}

void forget_touched_sectors() {
  const std::lock_guard lock(address_space().mutex);
  for (const auto& [start, allocation] : address_space().allocations) allocation->touched.zero();
}

}  // namespace convolt::sim
