// The scheduler: each warp runs until it blocks, polls or exits, and then the next has its turn.
#include <algorithm>
#include <set>
#include <utility>

#include "tests/sim/machine/machine.hpp"

namespace convolt::sim {
namespace {

/// Runs the unparked path with the lowest pc, merged with all others there. Structured code thus reconverges.
void choose_path(Warp& warp) {
  warp.reschedule_at = ~0U;
  if (warp.other_paths.empty()) return;
  if (warp.path != 0) warp.other_paths.push_back({warp.pc, warp.path, false});
  u32 lowest = ~0U;
  for (const Warp::Path& path : warp.other_paths) lowest = path.parked ? lowest : std::min(lowest, path.pc);
  expect(lowest != ~0U, "divergence: lanes {:#010x} wait here for lanes of their warp that never come",
         warp.other_paths.back().lanes);
  warp.pc = lowest;
  warp.path = 0;
  std::erase_if(warp.other_paths, [&](const Warp::Path& path) {
    if (path.pc > lowest) warp.reschedule_at = std::min(warp.reschedule_at, path.pc);
    if (path.pc == lowest) warp.path |= path.lanes;
    return path.pc == lowest;
  });
}

bool lacks_members(const Warp& warp, RowId members) {
  u32 needed = 0;
  for (const u32 lane : LanesOf{warp.active}) needed |= warp.file[members][lane];
  return (needed & warp.live & ~warp.path) != 0;
}

std::string to_text(const Dim3& index) { return fmt::format("({}, {}, {})", index[0], index[1], index[2]); }

std::set<u64> clusters_holding(const std::vector<s64>& blocks, const Launch& launch) {
  std::set<u64> numbers;
  for (const s64 block : blocks) {
    const u64 number = block < 0 ? volume(launch.grid) + block : block;
    if (number >= volume(launch.grid)) continue;
    const Dim3 at = unflatten(number, launch.grid), size = launch.cluster, count = clusters_in(launch);
    numbers.insert(at[0] / size[0] + count[0] * (at[1] / size[1] + u64{count[1]} * (at[2] / size[2])));
  }
  return numbers;
}

}  // namespace

Cluster::Cluster(const Launch& launch, bool count_traffic) : launch(launch), count_traffic(count_traffic) {
  const Kernel& kernel = *launch.kernel;
  const u32 block_count = volume(launch.cluster),
            warps_each = round_up(volume(launch.block), warp_size) / warp_size;
  warps.resize(size_t{block_count} * warps_each);
  only_block_barriers_ = block_count == 1 && !kernel.uses("mbarrier");
  agents_ = warps.size() + (kernel.uses("mbarrier") ? most_mbarriers * block_count : 0);
  for (u32 rank = 0; rank < block_count; ++rank) {
    blocks.push_back(
        {SharedMemory(kernel.dynamic_shared_start + launch.dynamic_shared_bytes, warps.size()), rank});
  }
  for (u32 agent = 0; agent < warps.size(); ++agent) {
    Warp& warp = warps[agent];
    warp.cluster = this;
    warp.block = &blocks[agent / warps_each];
    warp.index = agent % warps_each;
    warp.agent = agent;
    warp.registers.resize(kernel.row_count);
    warp.file = warp.registers.data();
    warp.file[all_lanes_row].fill(all_lanes);
    for (const auto& [row, value] : kernel.constants) {
      warp.file[row.id].fill(static_cast<u32>(value));
      warp.file[row.id + 1].fill(value >> 32);
    }
    for (const auto& [row, address] : kernel.shared_addresses)
      warp.file[row.id].fill(address | warp.block->rank << rank_shift);
    if (kernel.uses("wgmma")) warp.warpgroup.registers.resize(kernel.row_count);
    set_special_registers(warp, true);
  }
}

void Cluster::start(u64 number) {
  const Kernel& kernel = *launch.kernel;
  index = unflatten(number, clusters_in(launch));
  branches = barrier_phases = 0;
  for (Block& block : blocks) {
    const Dim3 within = unflatten(block.rank, launch.cluster);
    for (u32 axis = 0; axis < 3; ++axis)
      block.index[axis] = index[axis] * launch.cluster[axis] + within[axis];
    block.shared.poison_all();
    block.live_warps = warps.size() / blocks.size();
    block.settled = now;
    block.of_exited_warps.reset(agents_, now);
    block.mbarriers.clear();
    block.visits.assign(warps.size(), now);
    block.spare_registers = 0;
    for (Barrier& named : block.barriers) named.arrived = 0;
    for (Barrier& own : block.warpgroups) own.arrived = 0;
  }
  barrier.clock.reset(agents_, now);
  for (Warp& warp : warps) {
    const u64 threads = std::min<u64>(volume(launch.block) - warp.index * warp_size, warp_size);
    warp.live = warp.path = all_lanes >> (warp_size - threads);
    warp.pc = warp.past_grid_wait = warp.cluster_arrivals = warp.cluster_waits = 0;
    warp.state = Warp::running;
    warp.has_fenced = false;
    WarpgroupState& group = warp.warpgroup;
    group.fences = group.committed = group.completed = group.issued = 0;
    group.register_limit = round_up(kernel.registers_per_thread, 8);
    std::ranges::fill(group.registers, RegisterState{});
    warp.clock.reset(agents_, now);
    warp.local.assign(round_up(kernel.local_bytes, 16) * warp_size, poison);
    std::memset(warp.file[kernel.first_variable_row].data(), poison,
                (kernel.row_count - kernel.first_variable_row) * sizeof(Row));
    set_special_registers(warp, false);
  }
  ++now;
}

void Cluster::run_warp(Warp& warp) {
  const Instruction* code = launch.kernel->code.data();
  u32 pc = warp.pc;
  u64 executed = 0;
  try {
    for (warp.state = Warp::running; warp.state == Warp::running;) {
      choose_path(warp);
      do {
        const Instruction& instruction = code[pc = warp.pc++];
        warp.active = warp.path;
        ++executed;
        if (instruction.guard != no_row) {
          warp.active &= true_lanes(warp.file[instruction.guard]) ^ instruction.guard_flip;
          if (warp.active == 0) continue;
        }
        if (instruction.members != no_row && warp.path != warp.live &&
            lacks_members(warp, instruction.members)) {
          warp.other_paths.push_back({pc, std::exchange(warp.path, 0), true});
          break;
        }
        instruction.run(warp);
      } while (warp.pc < warp.reschedule_at);
    }
  } catch (const Fault& fault) {
    const u32 lane = warp.active >> warp.lane & 1 ? warp.lane : std::countr_zero(warp.active) % warp_size;
    fail(fault.code, "kernel {}: {}\n  {}", launch.kernel->name, fault.what(), describe(warp, lane, pc));
  }
  counters.instructions += executed;
}

void Cluster::run(u64 number) {
  // A loop may poll this often, with nothing else happening, before it counts as stuck.
  constexpr u32 most_idle_rounds = 20'000;
  // A fault after this many is a bounded wait that gave up.
  constexpr u32 fewest_idle_rounds = 1'000;
  idle_rounds = 0;
  start(number);
  while (std::ranges::any_of(blocks, &Block::live_warps)) {
    const u64 before = progress;
    try {
      for (Warp& warp : warps) {
        if (idle_rounds > 0) set_special_registers(warp, false);
        if (warp.state == Warp::running || warp.state == Warp::yielded) run_warp(warp);
      }
    } catch (const Fault& fault) {
      if (idle_rounds < fewest_idle_rounds) throw;
      fail(fault.code, "{}\n{}", fault.what(), describe_deadlock());
    }
    idle_rounds = progress == before ? idle_rounds + 1 : 0;
    if (idle_rounds > most_idle_rounds)
      fail(CUDA_ERROR_LAUNCH_TIMEOUT, "kernel {}: {}", launch.kernel->name, describe_deadlock());
  }
  check_warpgroups();
}

void Cluster::check_warpgroups() const {
  for (const Warp& warp : warps) {
    expect(warp.warpgroup.issued == warps[warp.agent - warp.index % 4].warpgroup.issued,
           "kernel {}: warp {} issued more or fewer wgmma than the first of its warpgroup",
           launch.kernel->name, warp.index);
  }
}

void Cluster::try_open(Block& block, Barrier& named) {
  if (named.arrived == 0 || named.arrived < (named.expected ? named.expected : block.live_warps)) return;
  if (named.expected == 0) named.clock.join(block.of_exited_warps);
  if (only_block_barriers_ && named.waiting.size() == block.live_warps) block.settled = now++;
  for (Warp* warp : named.waiting) {
    warp->clock.join(named.clock);
    warp->state = Warp::yielded;
    if (warp->on_wake) std::exchange(warp->on_wake, nullptr)(*warp);
  }
  named.waiting.clear();
  named.arrived = 0;
}

void Cluster::try_open_cluster_barrier() {
  const auto is_missing = [&](const Warp& warp) {
    return warp.live != 0 && warp.cluster_arrivals == barrier_phases;
  };
  if (barrier.arrived == 0 || std::ranges::any_of(warps, is_missing)) return;
  barrier_result = barrier.clock;
  barrier.arrived = 0;
  ++barrier_phases;
}

Allocation* Cluster::knows_global(u64 address, u64 size) const {
  for (const auto& known : known_allocations_) {
    if (known->holds(address, size)) return known.get();
  }
  return nullptr;
}

Allocation& Cluster::global(u64 address, u64 size) {
  if (Allocation* known = knows_global(address, size)) return *known;
  return *known_allocations_.emplace_back(
      allocation_for(address, size, launch.device, CUDA_ERROR_ILLEGAL_ADDRESS));
}

std::string Cluster::describe_agent(u32 agent, u32 lane) const {
  if (agent >= warps.size()) return "an asynchronous copy";
  return fmt::format("thread {} of block {}",
                     to_text(unflatten(warps[agent].index * warp_size + lane, launch.block)),
                     to_text(warps[agent].block->index));
}

std::string Cluster::describe(const Warp& warp, u32 lane, u32 pc) const {
  return describe_agent(warp.agent, lane) + " at " +
         launch.cubin->describe_line(launch.kernel->statements[pc].line);
}

std::string Cluster::describe_deadlock() const {
  std::string report = "deadlock: every warp that is left waits";
  for (const Warp& warp : warps) {
    if (warp.live != 0)
      report += "\n  " + describe(warp, std::countr_zero(warp.active) % warp_size, warp.stopped_at);
  }
  for (const Block& block : blocks) {
    for (const auto& [address, state] : block.mbarriers) {
      report += fmt::format(
          "\n  the mbarrier at offset {} of block {} is in phase {} and lacks {} of {} arrivals and {} bytes",
          address - shared_start, to_text(block.index), state.phase, state.pending, state.expected,
          state.bytes);
    }
  }
  return report;
}

Counters run_grid(const Launch& launch, const RunOptions& options) {
  auto cluster = std::make_unique<Cluster>(launch, options.count_traffic);
  const auto run = [&](u64 number) {
    // Stamps outlive a block, which spares clearing them, until the time nears its limit.
    if (cluster->now > 1U << 26) {
      const Counters so_far = cluster->counters;
      cluster = std::make_unique<Cluster>(launch, options.count_traffic);
      cluster->counters = so_far;
    }
    cluster->run(number);
  };
  if (options.only_blocks.empty()) {
    for (u64 number = 0; number < volume(clusters_in(launch)); ++number) run(number);
  }
  for (const u64 number : clusters_holding(options.only_blocks, launch)) run(number);
  cluster->counters.launches = 1;
  return cluster->counters;
}

}  // namespace convolt::sim
