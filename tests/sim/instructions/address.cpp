#include "tests/sim/instructions/address.hpp"

#include <algorithm>

namespace convolt::sim {
namespace {

constexpr u32 sector_bytes = 32;

bool is_in(Space space, u64 address) { return address >> 32 == window_of(space) >> 32; }

Allocation& checked_global(Warp& warp, u64 address, u64 size, u32 lanes, Access access) {
  Allocation& allocation = warp.cluster->global(address, size);
  const Launch& launch = warp.cluster->launch;
  const bool is_written = allocation.written_in_chain.load(std::memory_order_relaxed) == launch.chain;
  if (access == Access::write && !is_written) allocation.written_in_chain = launch.chain;
  const bool is_constant = access == Access::read && !is_written;
  expect(!launch.overlaps_predecessor || is_constant || (lanes & ~warp.past_grid_wait) == 0,
         "it touches global memory before griddepcontrol.wait, in a launch that may overlap the one before. "
         "It may only read an allocation that no launch of its chain writes");
  return allocation;
}

void count_sector(Cluster& cluster, u64 sector, bool is_full, Access access) {
  Counters& counters = cluster.counters;
  const bool is_first = cluster.global(sector * sector_bytes, 1).first_touch(sector, access);
  ++(access == Access::read ? counters.load_sectors : counters.store_sectors);
  (access == Access::read ? counters.distinct_load_sectors : counters.distinct_store_sectors) += is_first;
  counters.partial_store_sectors += access == Access::write && !is_full;
}

u8* within(const std::vector<u8>& space, u64 start, u64 capacity, u32 offset, u32 size, const char* name) {
  if (u64{offset} + size > capacity) {
    fail(CUDA_ERROR_ILLEGAL_ADDRESS, "out of bounds: {} bytes at offset {} of {} bytes of {}", size,
         static_cast<s32>(offset), capacity, name);
  }
  return const_cast<u8*>(space.data()) + start + offset;
}

}  // namespace

void check_alignment(u64 address, u32 alignment) {
  if (address & (alignment - 1))
    fail(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned: address {:#x} is not a multiple of {}", address,
         alignment);
}

SharedPlace shared_place(Warp& warp, u32 address) {
  const u32 rank = address >> rank_shift;
  // A wild address fails the block's own bounds check.
  if (rank >= warp.cluster->blocks.size()) return {warp.block, address};
  Block& block = warp.cluster->blocks[rank];
  expect(block.live_warps > 0, "it uses the shared memory of block {} of its cluster, which has exited",
         block.rank);
  expect(&block == warp.block || warp.cluster_waits > 0,
         "it uses the shared memory of block {} of its cluster, which may not have started; a cluster "
         "barrier must come first",
         block.rank);
  return {&block, address & offset_mask};
}

Address::Address(const Operand& operand, Space stated)
    : base(operand.row()),
      space(operand.space == Space::generic ? stated : operand.space),
      offset(operand.offset),
      window(window_of(space)) {
  wide = operand.wide() && window == 0;
}

SharedPlace Address::in_shared(Warp& warp, u32 alignment) const {
  const u64 address = of_lane(warp, warp.lane);
  expect(is_in(Space::shared, address), "address {:#x} is not in shared memory", address);
  check_alignment(static_cast<u32>(address), alignment);
  const SharedPlace place = shared_place(warp, address);
  expect(space != Space::shared || place.block == warp.block,
         "it gives another block's address as .shared::cta");
  return place;
}

Request::Request(Warp& warp, const Address& address, u32 size, Access access, const Row* sizes)
    : warp_(warp), size_(size), access_(access) {
  u32 lanes = warp.active;
  if (sizes)
    for (u32 i = 0; i < warp_size; ++i) lanes &= ~(u32{(*sizes)[i] == 0} << i);
  if (lanes == 0) return;
  // Idle lanes borrow a busy one's address, so that the loops need no mask.
  const u64 spare = address.of_lane(warp, std::countr_zero(lanes));
  Lanes<u64> at;
  const Row &low = warp.file[address.base], &high = warp.file[address.base + 1];
  const u64 width = address.wide ? ~u64{0} : all_lanes, offset = address.offset, window = address.window;
  u64 lowest = spare, highest = spare, any_bits = 0;
  for (u32 i = 0; i < warp_size; ++i) {
    const u64 own = (((low[i] | u64{high[i]} << 32) + offset) & width) + window,
              is_busy = -u64{lanes >> i & 1};
    const u64 chosen = (own & is_busy) | (spare & ~is_busy);
    at[i] = chosen;
    lowest = chosen < lowest ? chosen : lowest;
    highest = chosen > highest ? chosen : highest;
    any_bits |= chosen;
  }
  for (u32 i = 0; i < warp_size; ++i) shared_address[i] = at[i] & offset_mask;

  // Nearly always one check covers all lanes. If it fails, the slow way finds the lane at fault.
  u8* start = nullptr;
  const bool is_aligned = (any_bits & (size - 1)) == 0;
  if (is_aligned && is_in(Space::shared, lowest)) {
    const u64 own = lowest - window_of(Space::shared) - (warp.block->rank << rank_shift);
    all_in_own_shared_ = own <= offset_mask && warp.block->shared.holds(own, highest - lowest + size);
    if (all_in_own_shared_) start = warp.block->shared.at(own, size), shared_lanes_ = lanes;
  } else if (is_aligned && address.window == 0 &&
             warp.cluster->knows_global(lowest, highest - lowest + size)) {
    const Allocation& allocation = checked_global(warp, lowest, size, lanes, access);
    start = allocation.data() + (lowest - allocation.address);
    global_lanes_ = lanes;
  }
  if (start) {
    for (u32 i = 0; i < warp_size; ++i) bytes[i] = start + (at[i] - lowest);
  } else {
    for (const u32 lane : LanesOf{lanes}) {
      warp.lane = lane;
      if (address.space == Space::shared) address.in_shared(warp, size);
      expect(address.space != Space::global || at[lane] >> 40 != window_of(Space::shared) >> 40,
             "its address is not global");
      place_lane(lane, at[lane], sizes ? (*sizes)[lane] : size);
    }
    for (const u32 lane : LanesOf{~lanes}) bytes[lane] = bytes[std::countr_zero(lanes)];
  }
  if (!warp.cluster->count_traffic) return;
  count_sectors(at, global_lanes_, sizes);
  count_wavefronts(shared_lanes_);
}

void Request::place_lane(u32 lane, u64 address, u32 size) {
  const Launch& launch = warp_.cluster->launch;
  check_alignment(address, size_);
  if (is_in(Space::shared, address)) {
    const SharedPlace place = visit(warp_, shared_place(warp_, address));
    blocks_[lane] = place.block;
    bytes[lane] = place.block->shared.at(place.address, size);
    shared_lanes_ |= 1U << lane;
  } else if (is_in(Space::local, address)) {
    bytes[lane] = within(warp_.local, warp_.local.size() / warp_size * lane, launch.kernel->local_bytes,
                         address, size, "local memory");
  } else if (is_in(Space::param, address)) {
    expect(access_ == Access::read, "it writes to a kernel parameter");
    bytes[lane] = within(launch.parameters, 0, launch.parameters.size(), address, size, "parameters");
  } else {
    const Allocation& allocation = checked_global(warp_, address, size, 1U << lane, access_);
    bytes[lane] = allocation.data() + (address - allocation.address);
    global_lanes_ |= 1U << lane;
  }
}

void Request::read() {
  if (all_in_own_shared_) return warp_.block->shared.read(warp_, shared_address, size_);
  for (const u32 lane : LanesOf{shared_lanes_}) {
    warp_.lane = lane;
    blocks_[lane]->shared.read(warp_, shared_address[lane], size_);
  }
}

void Request::write(const u8* packed_data) {
  if (all_in_own_shared_) return warp_.block->shared.write(warp_, shared_address, size_, packed_data);
  with_size(size_, [&](auto size) {
    for (const u32 lane : LanesOf{warp_.active & ~shared_lanes_})
      std::memcpy(bytes[lane], packed_data + lane * size, size);
  });
  for (const u32 lane : LanesOf{shared_lanes_}) {
    warp_.lane = lane;
    blocks_[lane]->shared.write(warp_, shared_address[lane], size_, packed_data + lane * size_);
  }
}

void Request::count_sectors(const Lanes<u64>& addresses, u32 lanes, const Row* sizes) {
  while (lanes != 0) {
    const u64 sector = addresses[std::countr_zero(lanes)] / sector_bytes;
    u64 covered = 0;
    for (const u32 lane : LanesOf{lanes}) {
      if (addresses[lane] / sector_bytes != sector) continue;
      covered |= ((u64{1} << (sizes ? (*sizes)[lane] : size_)) - 1) << addresses[lane] % sector_bytes;
      lanes &= ~(1U << lane);
    }
    count_sector(*warp_.cluster, sector, covered == 0xffffffff, access_);
  }
}

void Request::count_wavefronts(u32 lanes) {
  // A wavefront serves one word from each of 32 banks: to a whole warp, or for wide accesses a half or a
  // quarter.
  const u32 width = std::max(size_, 4U), group = 128 / width;
  for (u32 first = 0; first < warp_size; first += group) {
    std::array<u32, 32> depth = {};
    const u32 members = lanes & (all_lanes >> (warp_size - group) << first);
    for (const u32 lane : LanesOf{members}) {
      bool is_broadcast = false;
      for (const u32 other : LanesOf{members & ((1U << lane) - 1)})
        is_broadcast |= shared_address[other] / width == shared_address[lane] / width;
      depth[shared_address[lane] / width % group] += !is_broadcast;
    }
    const u32 wavefronts = std::ranges::max(depth);
    warp_.cluster->counters.shared_wavefronts += wavefronts;
    warp_.cluster->counters.conflict_wavefronts += wavefronts - (members != 0);
  }
}

const u8* constant_range(Warp& warp, u64 address, u32 size) {
  const std::vector<u8>& parameters = warp.cluster->launch.parameters;
  if (is_in(Space::param, address))
    return within(parameters, 0, parameters.size(), address, size, "parameters");
  expect(!is_in(Space::local, address),
         "its tensor map is a local copy; declare the parameter const __grid_constant__");
  return global_range(warp, address, size, Access::read);
}

u8* global_range(Warp& warp, u64 address, u64 size, Access access) {
  const Allocation& allocation = checked_global(warp, address, size, 1U << warp.lane, access);
  for (u64 start = address / sector_bytes * sector_bytes;
       warp.cluster->count_traffic && start < address + size; start += sector_bytes) {
    count_sector(*warp.cluster, start / sector_bytes,
                 start >= address && start + sector_bytes <= address + size, access);
  }
  return allocation.data() + (address - allocation.address);
}

}  // namespace convolt::sim
