#include <map>
#include <utility>

#include "tests/sim/machine/machine.hpp"

namespace convolt::sim {
namespace {

struct Special {
  u32 (*value)(const Warp& warp, u32 lane, u32 axis);
  bool varies_by_cluster = false;
};

const Special& special_named(std::string_view name) {
  using W = const Warp&;
  static const std::map<std::string_view, Special> specials = {
      {"%tid", {[](W w, u32 lane, u32 axis) {
         return unflatten(w.index * warp_size + lane, w.cluster->launch.block)[axis];
       }}},
      {"%ntid", {[](W w, u32, u32 axis) { return w.cluster->launch.block[axis]; }}},
      {"%ctaid", {[](W w, u32, u32 axis) { return w.block->index[axis]; }, true}},
      {"%nctaid", {[](W w, u32, u32 axis) { return w.cluster->launch.grid[axis]; }}},
      {"%laneid", {[](W, u32 lane, u32) { return lane; }}},
      {"%lanemask_lt", {[](W, u32 lane, u32) { return (1U << lane) - 1; }}},
      // Time passes only while every warp waits.
      {"%clock", {[](W w, u32, u32) { return w.cluster->idle_rounds << 21; }, true}},
      {"%warpid", {[](W w, u32, u32) { return w.index; }}},
      {"%dynamic_smem_size", {[](W w, u32, u32) { return w.cluster->launch.dynamic_shared_bytes; }}},
      {"%clusterid", {[](W w, u32, u32 axis) { return w.cluster->index[axis]; }, true}},
      {"%nclusterid", {[](W w, u32, u32 axis) { return clusters_in(w.cluster->launch)[axis]; }}},
      {"%cluster_ctaid",
       {[](W w, u32, u32 axis) { return unflatten(w.block->rank, w.cluster->launch.cluster)[axis]; }}},
      {"%cluster_nctaid", {[](W w, u32, u32 axis) { return w.cluster->launch.cluster[axis]; }}},
      {"%cluster_ctarank", {[](W w, u32, u32) { return w.block->rank; }}},
      {"%cluster_nctarank", {[](W w, u32, u32) { return static_cast<u32>(w.cluster->blocks.size()); }}},
  };
  const auto found = specials.find(name.substr(0, name.find('.')));
  if (found == specials.end()) fail(CUDA_ERROR_NOT_SUPPORTED, "unknown special register {}", name);
  return found->second;
}

void check_block_may_exit(const Block& block, const Cluster& cluster) {
  for (const auto& [address, barrier] : block.mbarriers) {
    expect(barrier.incoming.empty(), "its block exits with a copy in flight to the mbarrier at offset {}",
           address - shared_start);
  }
  for (u32 agent = 0; agent < block.visits.size(); ++agent) {
    if (block.visits[agent] <= block.of_exited_warps.seen[agent]) continue;
    fail(CUDA_ERROR_LAUNCH_FAILED, "its block exits while the warp of {} may still use its shared memory",
         cluster.describe_agent(agent, 0));
  }
}

}  // namespace

void set_special_registers(Warp& warp, bool first) {
  for (const auto& [row, name] : warp.cluster->launch.kernel->specials) {
    const Special& special = special_named(name);
    const u32 axis = name[name.size() - 2] == '.' ? name.back() - 'x' : 0;
    if (special.varies_by_cluster)
      warp.file[row.id].fill(special.value(warp, 0, axis));
    else if (first)
      for (const u32 lane : LanesOf{all_lanes}) warp.file[row.id][lane] = special.value(warp, lane, axis);
  }
}

// NOLINTNEXTLINE(readability-make-member-function-const): it writes the file.
void Warp::put_active(RowId row, const Row& values) {
  const u32 mask = active;
  Row merged = file[row];
  for (u32 i = 0; i < warp_size; ++i) merged[i] ^= (merged[i] ^ values[i]) & -(mask >> i & 1);
  file[row] = merged;
}

void Warp::branch(u32 lanes, u32 target) {
  constexpr u64 most_branches = u64{1} << 28;
  if (++cluster->branches > most_branches) {
    fail(CUDA_ERROR_LAUNCH_TIMEOUT, "endless loop: the block has taken {} branches", most_branches);
  }
  if (lanes == path) {
    pc = target;
  } else {
    other_paths.push_back({target, lanes, false});
    path &= ~lanes;
  }
  if (!other_paths.empty()) reschedule_at = 0;
}

void Warp::exit_active_lanes() {
  for (const AsyncRead& store : bulk_stores) {
    expect(store.chunks.empty() || !(active >> store.lane & 1),
           "it exits while its bulk store may still be reading shared memory");
  }
  expect(warpgroup.reads.empty(), "it exits with a wgmma in flight");
  land_copies(-1);
  land_bulk_stores(-1, false);
  live &= ~active;
  path &= ~active;
  for (Path& other : other_paths) other.parked = false;
  reschedule_at = 0;
  if (live != 0) return;
  stop(exited);
  ++cluster->progress;
  --block->live_warps;
  release(block->of_exited_warps);
  if (block->live_warps == 0) check_block_may_exit(*block, *cluster);
  for (Barrier& barrier : block->barriers) cluster->try_open(*block, barrier);
  cluster->try_open_cluster_barrier();
}

void Warp::stop(State reason) {
  state = reason;
  stopped_at = pc - 1;
  reschedule_at = 0;
}

void Warp::release(Clock& to) {
  to.join(clock);
  to.seen[agent] = cluster->now++;
  // A stamp has 27 bits for the time.
  expect(cluster->now < 1U << 27, "the block synchronises too often to simulate");
}

void Warp::land_copies(s32 pending) {
  for (AsyncCopy& copy : copies) {
    u32 due = 0;
    for (u32 i = 0; i < warp_size; ++i)
      due |= u32{static_cast<s32>(copy_groups[i] - copy.group[i]) > pending} << i;
    due &= copy.lanes & active;
    copy.lanes &= ~due;
    for (const u32 i : LanesOf{due})
      block->shared.end_write(agent, i, cluster->now, copy.destination[i], copy.size);
  }
  std::erase_if(copies, [](const AsyncCopy& copy) { return copy.lanes == 0; });
}

void Warp::land_bulk_stores(s32 pending, bool only_reads) {
  for (AsyncRead& store : bulk_stores) {
    if (!(active >> store.lane & 1) || static_cast<s32>(bulk_groups[store.lane] - store.group) <= pending)
      continue;
    lane = store.lane;
    block->shared.end_read(*this, std::exchange(store.chunks, {}), store.issued);
    if (!only_reads) std::exchange(store.write, nullptr)();
  }
  std::erase_if(bulk_stores, [](const AsyncRead& store) { return !store.write; });
}

}  // namespace convolt::sim
