#include "tests/sim/machine/shared_memory.hpp"

#include <algorithm>

#include "tests/sim/machine/machine.hpp"

namespace convolt::sim {
namespace {

constexpr u32 unit = 2;
constexpr u32 in_flight = 0xffffffff;

u32 units_in(u32 size) { return (size + unit - 1) / unit; }

u32 latest(const u32* times, u32 count) {
  u32 result = 0;
  for (u32 i = 0; i < count; ++i) result = std::max(result, times[i]);
  return result;
}

[[noreturn]] void report_race(const Warp& warp, const char* verb, u32 address, u32 agent, u32 lane,
                              const char* did) {
  fail(CUDA_ERROR_LAUNCH_FAILED,
       "shared-memory race: it {} offset {}, which {} {}, with no barrier between them", verb,
       address - shared_start, warp.cluster->describe_agent(agent, lane), did);
}

}  // namespace

void Clock::reset(size_t agents, u32 time) {
  seen.assign(agents, time);
  fenced.assign(agents, time);
}

void Clock::join(const Clock& other) {
  for (size_t i = 0, agents = seen.size(); i < agents; ++i) {
    seen[i] = std::max(seen[i], other.seen[i]);
    fenced[i] = std::max(fenced[i], other.fenced[i]);
  }
}

SharedMemory::SharedMemory(u32 end, u32 warps_in_cluster)
    : bytes_(end),
      written_(units_in(end)),
      accessed_(units_in(end)),
      writer_(units_in(end)),
      reads_(warps_in_cluster) {}

void SharedMemory::poison_all() { std::fill(bytes_.begin() + shared_start, bytes_.end(), poison); }

bool SharedMemory::holds(u64 address, u64 size) const {
  return address >= shared_start && size <= bytes_.size() && address + size <= bytes_.size();
}

u8* SharedMemory::at(u32 address, u32 size) {
  if (!holds(address, size)) {
    fail(CUDA_ERROR_ILLEGAL_ADDRESS, "out of bounds: {} bytes at offset {} of {} bytes of shared memory",
         size, static_cast<s32>(address - shared_start), bytes_.size() - shared_start);
  }
  return bytes_.data() + address;
}

u32* SharedMemory::reads_of(const Warp& warp) {
  std::vector<u32>& reads = reads_[warp.agent];
  if (reads.empty()) reads.resize(written_.size());
  return reads.data();
}

void SharedMemory::check_writers(const Warp& warp, u32 address, u32 size, const char* verb) const {
  const u32 self = warp.agent * warp_size + warp.lane;
  for (u32 i = address / unit, end = i + units_in(size); i < end; ++i) {
    const u32 agent = writer_[i] / warp_size;
    if (written_[i] <= warp.clock.seen[agent]) continue;
    expect(written_[i] != in_flight,
           "it {} offset {} of shared memory while an asynchronous copy to it is in flight", verb,
           i * unit - shared_start);
    if (writer_[i] != self) report_race(warp, verb, i * unit, agent, writer_[i] % warp_size, "wrote");
  }
}

void SharedMemory::check_readers(const Warp& warp, u32 address, u32 size) const {
  const u32 first = address / unit, count = units_in(size);
  for (u32 agent = 0; agent < reads_.size(); ++agent) {
    const u32 seen = warp.clock.seen[agent];
    if (reads_[agent].empty() || latest(&reads_[agent][first], count) / warp_size <= seen) continue;
    for (u32 i = first; i < first + count; ++i) {
      const u32 time = reads_[agent][i] / warp_size, lane = reads_[agent][i] % warp_size;
      if (time > seen && (agent != warp.agent || lane != warp.lane))
        report_race(warp, "writes", i * unit, agent, lane, "read");
    }
  }
}

void SharedMemory::stamp_read(const Warp& warp, u32 address, u32 size) {
  std::fill_n(reads_of(warp) + address / unit, units_in(size), warp.cluster->now * warp_size + warp.lane);
  std::fill_n(&accessed_[address / unit], units_in(size), u32{warp.cluster->now});
}

void SharedMemory::read(Warp& warp, u32 address, u32 size) {
  at(address, size);
  check_writers(warp, address, size, "reads");
  stamp_read(warp, address, size);
}

template <u32 size>
void SharedMemory::read_lanes(Warp& warp, const Row& addresses) {
  constexpr u32 count = size / unit;
  // NOLINTNEXTLINE(modernize-use-using): GCC drops a dependent vector size from an alias.
  typedef u32 Times __attribute__((vector_size(4 * count)));
  const u32 now = warp.cluster->now;
  const u32* written = written_.data();
  u32 *reads = reads_of(warp), *accessed = accessed_.data();
  Times newest = {};
  for (const u32 lane : LanesOf{warp.active}) {
    const u32 first = addresses[lane] / unit;
    Times times;
    std::memcpy(&times, written + first, sizeof times);
    const Times stamp = Times{} + (now * warp_size + lane), nows = Times{} + now;
    newest = times > newest ? times : newest;
    std::memcpy(reads + first, &stamp, sizeof stamp);
    std::memcpy(accessed + first, &nows, sizeof nows);
  }
  std::array<u32, count> each;
  std::memcpy(each.data(), &newest, sizeof newest);
  if (std::ranges::max(each) <= warp.block->settled) return;
  warp.for_each_lane([&](u32 lane) { check_writers(warp, addresses[lane], size, "reads"); });
}

void SharedMemory::read(Warp& warp, const Row& addresses, u32 size) {
  if (size == 16) return read_lanes<16>(warp, addresses);
  if (size == 8) return read_lanes<8>(warp, addresses);
  size == 4 ? read_lanes<4>(warp, addresses) : read_lanes<2>(warp, addresses);
}

void SharedMemory::write(Warp& warp, u32 address, u32 size, const u8* data) {
  u8* bytes = at(address, size);
  if (latest(&accessed_[address / unit], units_in(size)) > warp.block->settled) {
    // Several threads may store the same value.
    if (std::memcmp(bytes, data, size) != 0 ||
        latest(&written_[address / unit], units_in(size)) == in_flight) {
      check_writers(warp, address, size, "writes");
    }
    check_readers(warp, address, size);
  }
  std::memcpy(bytes, data, size);
  end_write(warp.agent, warp.lane, warp.cluster->now, address, size);
}

void SharedMemory::begin_write(Warp& warp, u32 address, u32 size) {
  at(address, size);
  if (latest(&accessed_[address / unit], units_in(size)) > warp.block->settled) {
    check_writers(warp, address, size, "writes");
    check_readers(warp, address, size);
  }
  end_write(warp.agent, warp.lane, in_flight, address, size);
}

void SharedMemory::end_write(u32 agent, u32 lane, u32 time, u32 address, u32 size) {
  const auto stamp = [&, first = address / unit](u32 count) {
    std::fill_n(&written_[first], count, time);
    std::fill_n(&accessed_[first], count, time);
    std::fill_n(&writer_[first], count, agent * warp_size + lane);
  };
  // A constant count makes the commonest size three vector stores.
  size == 16 ? stamp(16 / unit) : stamp(units_in(size));
}

void SharedMemory::begin_read(Warp& warp, u32 address, u32 size) {
  at(address, size);
  for (u32 i = address / unit, end = i + units_in(size); i < end; ++i) {
    const u32 agent = writer_[i] / warp_size;
    const bool by_warp = agent < reads_.size();
    if (written_[i] <= (by_warp ? warp.clock.fenced : warp.clock.seen)[agent]) continue;
    check_writers(warp, i * unit, unit, "reads");
    fail(CUDA_ERROR_LAUNCH_FAILED,
         "it reads offset {} of shared memory, which {} wrote, with no fence.proxy.async between them",
         i * unit - shared_start, warp.cluster->describe_agent(agent, writer_[i] % warp_size));
  }
}

void SharedMemory::end_read(Warp& warp, u32 address, u32 size, u32 issued) {
  expect(latest(&written_[address / unit], units_in(size)) <= issued,
         "shared memory near offset {} was overwritten while the wgmma or bulk store that ends here was "
         "reading it",
         address - shared_start);
  stamp_read(warp, address, size);
}

}  // namespace convolt::sim
