#include "tests/sim/machine/shared_memory.hpp"

#include <algorithm>

#include "tests/sim/machine/machine.hpp"

namespace convolt::sim {
namespace {

constexpr u32 unit = 2;
constexpr u32 in_flight = 0xffffffff;

constexpr u32 units_in(u32 size) { return (size + unit - 1) / unit; }

/// An access of up to 16 bytes is aligned to its size, and a longer one to 16.
constexpr u32 chunks_in(u32 size) { return (size + 15) / 16; }

template <class T>
[[gnu::always_inline]] inline void fill(T* to, size_t count, T value) {
  for (size_t i = 0; i < count; ++i) to[i] = value;
}

[[gnu::always_inline]] inline u32 latest(const u32* times, size_t count) {
  u32 result = 0;
  for (size_t i = 0; i < count; ++i) result = std::max(result, times[i]);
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

      writer_(units_in(end)),
      reads_(warps_in_cluster),
      last_read_(end / 16 + 1) {}

void SharedMemory::poison_all() { std::fill(bytes_.begin() + shared_start, bytes_.end(), poison); }

void SharedMemory::report_bounds(u32 address, u32 size) const {
  fail(CUDA_ERROR_ILLEGAL_ADDRESS, "out of bounds: {} bytes at offset {} of {} bytes of shared memory", size,
       static_cast<s32>(address - shared_start), bytes_.size() - shared_start);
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

[[gnu::always_inline]] inline void SharedMemory::stamp_read(const Warp& warp, u32 address, u32 size) {
  fill(reads_of(warp) + address / unit, units_in(size), warp.cluster->now * warp_size + warp.lane);
  fill(&last_read_[address / 16], chunks_in(size), warp.cluster->now);
}

void SharedMemory::read(Warp& warp, u32 address, u32 size) {
  at(address, size);
  check_writers(warp, address, size, "reads");
  stamp_read(warp, address, size);
}

void SharedMemory::read(Warp& warp, const Row& addresses, u32 size) {
  // Lanes that read what their neighbour does add nothing.
  u32 repeats = 0;
  for (u32 i = 0; i < warp_size; ++i) repeats |= u32{addresses[i] == addresses[i & ~1U]} << i;
  const u32 lanes = warp.active & ~(repeats & 0xaaaaaaaa & warp.active << 1), now = warp.cluster->now;
  u32 *reads = reads_of(warp), *last_read = last_read_.data(), newest = 0;
  const u32* written = written_.data();
  with_size(size, [&](auto known_size) {
    for (const u32 lane : LanesOf{lanes}) {
      const u32 address = addresses[lane];
      newest = std::max(newest, latest(written + address / unit, units_in(known_size)));
      last_read[address / 16] = now;
      fill(reads + address / unit, units_in(known_size), now * warp_size + lane);
    }
  });
  if (newest > warp.block->settled)
    warp.for_each_lane([&](u32 lane) { check_writers(warp, addresses[lane], size, "reads"); });
}

template <class Size>
[[gnu::always_inline]] inline void SharedMemory::stamp_write(u32 writer, u32 time, u32 address, Size size) {
  fill(&written_[address / unit], units_in(size), time);
  fill(&writer_[address / unit], units_in(size), static_cast<u16>(writer));
}

/// Writes `data`, or if that is null leaves the range in flight.
template <class Size>
[[gnu::always_inline]] inline void SharedMemory::claim(const Warp& warp, u32 address, Size size,
                                                       const u8* data) {
  const u32 settled = warp.block->settled, chunks = chunks_in(size);
  if (const u32 written = latest(&written_[address / unit], units_in(size)); written > settled) {
    // Several threads may store the same value.
    if (!data || written == in_flight || std::memcmp(&bytes_[address], data, size) != 0)
      check_writers(warp, address, size, "writes");
  }
  if (latest(&last_read_[address / 16], chunks) > settled) check_readers(warp, address, size);
  if (data) std::memcpy(&bytes_[address], data, size);
  stamp_write(warp.agent * warp_size + warp.lane, data ? warp.cluster->now : in_flight, address, size);
}

void SharedMemory::write(Warp& warp, const Row& addresses, u32 size, const u8* packed_data) {
  with_size(size, [&](auto known_size) {
    warp.for_each_lane([&](u32 lane) {
      claim(warp, addresses[lane], known_size, packed_data ? packed_data + lane * known_size : nullptr);
    });
  });
}

void SharedMemory::write(Warp& warp, u32 address, u32 size, const u8* data) {
  at(address, size);
  claim(warp, address, size, data);
}

void SharedMemory::begin_write(Warp& warp, const Row& addresses, u32 size) {
  write(warp, addresses, size, nullptr);
}
void SharedMemory::begin_write(Warp& warp, u32 address, u32 size) { write(warp, address, size, nullptr); }

void SharedMemory::end_write(u32 agent, u32 lane, u32 time, u32 address, u32 size) {
  with_size(size, [&](auto known_size) { stamp_write(agent * warp_size + lane, time, address, known_size); });
}

void SharedMemory::check_fence(const Warp& warp, u32 address) const {
  const u32 agent = writer_[address / unit] / warp_size, lane = writer_[address / unit] % warp_size;
  if (written_[address / unit] <= warp.clock.fenced[agent]) return;
  check_writers(warp, address, unit, "reads");
  if (agent >= reads_.size() && lane == by_async_proxy) return;
  fail(CUDA_ERROR_LAUNCH_FAILED,
       "it reads offset {} of shared memory, which {} wrote, with no fence.proxy.async between them",
       address - shared_start, warp.cluster->describe_agent(agent, lane));
}

u32 SharedMemory::begin_read(Warp& warp, const std::vector<u32>& chunks) {
  for (const u32 address : chunks) {
    at(address, 16);
    // One look settles a chunk that has one writer.
    const u16* writers = &writer_[address / unit];
    const u32 agent = writers[0] / warp_size;
    const bool needs_fence = agent < reads_.size() || writers[0] % warp_size == by_generic_proxy;
    const u32 visible = (needs_fence ? warp.clock.fenced : warp.clock.seen)[agent];
    const bool has_one_writer = std::memcmp(writers, writers + 1, 7 * sizeof(u16)) == 0;
    if (has_one_writer && latest(&written_[address / unit], 16 / unit) <= visible) continue;
    for (u32 offset = 0; offset < 16; offset += unit) check_fence(warp, address + offset);
  }
  return warp.cluster->now++;
}

void SharedMemory::end_read(Warp& warp, const std::vector<u32>& chunks, u32 issued) {
  for (const u32 address : chunks) {
    expect(latest(&written_[address / unit], 16 / unit) <= issued,
           "offset {} of shared memory was overwritten while the wgmma or bulk store that ends here was "
           "reading it",
           address - shared_start);
    stamp_read(warp, address, 16);
  }
}

}  // namespace convolt::sim
