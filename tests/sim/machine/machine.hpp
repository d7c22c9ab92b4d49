// The state of a running launch. Clusters run one after another; without the attribute, a cluster is one
// block.
#pragma once

#include <deque>
#include <map>
#include <type_traits>

#include "tests/sim/machine/global_memory.hpp"
#include "tests/sim/machine/lanes.hpp"
#include "tests/sim/machine/shared_memory.hpp"
#include "tests/sim/probe.hpp"
#include "tests/sim/ptx/cubin.hpp"
#include "tests/sim/ptx/program.hpp"

namespace convolt::sim {

using Dim3 = std::array<u32, 3>;

inline u64 volume(const Dim3& sides) { return u64{sides[0]} * sides[1] * sides[2]; }

struct Launch {
  const Kernel* kernel;
  const Cubin* cubin;
  Dim3 grid, block, cluster = {1, 1, 1};
  u32 dynamic_shared_bytes = 0;
  std::vector<u8> parameters;
  int device = 0;
  u32 architecture = 0;
  bool overlaps_predecessor = false;  ///< Programmatic dependent launch.
  u64 chain = 0;                      ///< The same for a launch and the dependent launches that follow it.
};

struct RunOptions {
  bool count_traffic = false;
  std::vector<s64> only_blocks;
};

/// Runs the grid. A Fault from here carries the whole report.
Counters run_grid(const Launch& launch, const RunOptions& options);

struct Block;
struct Cluster;

/// The top byte of a shared address is its block's rank in the cluster.
constexpr u32 rank_shift = 24;
constexpr u32 offset_mask = (1U << rank_shift) - 1;

/// One warp's cp.async. Like every asynchronous write it stores its data at once, but locks them until it
/// lands.
struct AsyncCopy {
  u32 lanes, size;
  Row destination, group;
};

/// A wgmma or a bulk store that may still be reading shared memory.
struct AsyncRead {
  std::vector<u32> chunks;  ///< The addresses of 16 bytes each.
  u32 issued, lane, group;
  std::function<void()> write;  ///< A bulk store's effect on global memory.
};

/// What a register has to do with wgmma.
struct RegisterState {
  u32 busy_until = 0;  ///< The number of groups that must complete first.
  u32 fences = 0;      ///< The number of wgmma.fence before its last write.
  bool is_input = false;
};

struct WarpgroupState {
  u32 fences = 0, committed = 0, completed = 0, issued = 0;
  u32 register_limit = 0;
  std::deque<AsyncRead> reads;
  std::vector<RegisterState> registers;
};

struct Warp {
  Row* file = nullptr;
  u32 active = 0;  ///< The lanes that execute this instruction: those on the path whose guard is true.
  u32 path = 0;    ///< The lanes at `pc`.
  u32 live = 0;    ///< The lanes that have not exited.
  u32 pc = 0;      ///< While an instruction runs, that of the next one.
  u32 lane = 0;    ///< The lane whose access is being checked.

  struct Path {
    u32 pc, lanes;
    bool parked;  ///< At a collective instruction, waiting for other lanes.
  };
  std::vector<Path> other_paths;
  u32 reschedule_at = 0;  ///< The pc from which another path may have to run or merge.

  enum State { running, yielded, blocked, exited };
  State state = running;
  u32 stopped_at = 0;  ///< The instruction that last blocked or polled.
  Action on_wake;

  Cluster* cluster = nullptr;
  Block* block = nullptr;
  u32 index = 0;  ///< In the block.
  u32 agent = 0;  ///< In the cluster.
  Clock clock;
  std::vector<Row> registers;
  std::vector<u8> local;
  u32 past_grid_wait = 0;  ///< The lanes that have executed griddepcontrol.wait.
  u32 cluster_arrivals = 0, cluster_waits = 0;
  bool has_fenced = false;  ///< A fence makes the next relaxed arrival a release.

  std::vector<AsyncCopy> copies;
  std::deque<AsyncRead> bulk_stores;
  Row copy_groups = {}, bulk_groups = {};  ///< How many each lane has committed.
  WarpgroupState warpgroup;

  template <class T>
  T get(RowId row, u32 of_lane) const {
    if constexpr (sizeof(T) == 8) {
      return std::bit_cast<T>(file[row][of_lane] | u64{file[row + 1][of_lane]} << 32);
    } else if constexpr (std::is_same_v<T, float>) {
      return std::bit_cast<float>(file[row][of_lane]);
    } else {
      return static_cast<T>(file[row][of_lane]);
    }
  }

  /// The value of an operand that all active lanes must agree on.
  template <class T>
  T uniform(RowId row) const {
    const T value = get<T>(row, std::countr_zero(active));
    for (const u32 other : LanesOf{active})
      expect(get<T>(row, other) == value, "its lanes disagree on an operand");
    return value;
  }

  void put(RowId row,
           const Row& values) {  // NOLINT(readability-make-member-function-const): writes the file.
    if (active == all_lanes) [[likely]] {
      file[row] = values;
    } else {
      put_active(row, values);
    }
  }

  /// Sets the active lanes of a register to value(lane), which is evaluated for all 32 so that it vectorises.
  /// The bits above a 16-bit value are arbitrary.
  template <class T, class Value>
  [[gnu::always_inline]] void set(RowId row, Value value) {
    Row low, high;
    for (u32 i = 0; i < warp_size; ++i) {
      const T result = static_cast<T>(value(i));
      if constexpr (sizeof(T) == 8) {
        low[i] = static_cast<u32>(std::bit_cast<u64>(result));
        high[i] = std::bit_cast<u64>(result) >> 32;
      } else if constexpr (std::is_same_v<T, float>) {
        low[i] = std::bit_cast<u32>(result);
      } else {
        low[i] = static_cast<u32>(result);
      }
    }
    put(row, low);
    if constexpr (sizeof(T) == 8) put(row + 1, high);
  }

  /// Visits the active lanes, so that a fault names the right thread.
  template <class Visit>
  void for_each_lane(Visit visit) {
    for (const u32 next : LanesOf{active}) visit(lane = next);
  }

  void put_active(RowId row, const Row& values);
  void branch(u32 lanes, u32 target);
  void exit_active_lanes();
  /// Lets the other warps run: this one is polling or has reached a barrier.
  void stop(State reason);
  /// Yields, to run this instruction again at its next turn.
  void retry() { stop(yielded), --pc; }
  /// Adds all that this warp has done and seen to `to`.
  void release(Clock& to);
  /// Completes the active lanes' cp.async, except for their `pending` newest committed groups.
  void land_copies(s32 pending);
  /// The same for bulk stores; with `only_reads`, their data do not reach global memory yet.
  void land_bulk_stores(s32 pending, bool only_reads);
};

struct Barrier {
  u32 expected = 0;  ///< In warps; 0 for all that have not exited.
  u32 arrived = 0;
  u32 votes = 0, voters = 0;
  std::vector<Warp*> waiting;
  Clock clock;
};

struct Mbarrier {
  u32 agent;
  s32 expected, pending, bytes = 0;
  u32 phase = 0;
  Clock arrivals, completed;
  /// Copies that will complete here. They land only when a thread would otherwise wait.
  std::deque<std::function<void(Mbarrier&)>> incoming;
};

constexpr u32 most_mbarriers = 128;

struct Block {
  SharedMemory shared;
  u32 rank = 0;
  Dim3 index = {};
  u32 live_warps = 0;
  u32 settled = 0;  ///< Every access up to this time is ordered before all that is still to come.
  std::array<Barrier, 16> barriers;
  std::array<Barrier, 8> warpgroups;  ///< Where their warps may meet at a wgmma.wait_group.
  Clock of_exited_warps;
  std::map<u32, Mbarrier> mbarriers;  ///< By address.
  std::vector<u32> visits;            ///< When each warp of another block last used this one's memory.
  u32 spare_registers = 0;            ///< For setmaxnreg, in registers a thread times warps.
};

struct Cluster {
  Cluster(const Launch& launch, bool count_traffic);

  /// Runs cluster number `number` of the grid.
  void run(u64 number);

  /// Opens a barrier, or the cluster's, if everyone that it waits for has arrived or exited.
  void try_open(Block& block, Barrier& barrier);
  void try_open_cluster_barrier();

  /// The allocation that holds a range of global memory, or a fault.
  Allocation& global(u64 address, u64 size);
  /// The same among those that this launch has used already, or null.
  Allocation* knows_global(u64 address, u64 size) const;

  std::string describe_agent(u32 agent, u32 lane) const;

  const Launch& launch;
  bool count_traffic;
  Counters counters;
  std::vector<Block> blocks;
  std::vector<Warp> warps;
  Dim3 index = {};
  u32 now = 0;
  u64 progress = 0;     ///< Counts the events that could end another warp's wait.
  u32 idle_rounds = 0;  ///< Of the scheduler, since the last of them.
  u64 branches = 0;
  Barrier barrier;
  u32 barrier_phases = 0;
  Clock barrier_result;

 private:
  void start(u64 number);
  void run_warp(Warp& warp);
  void check_warpgroups() const;
  std::string describe(const Warp& warp, u32 lane, u32 pc) const;
  std::string describe_deadlock() const;

  bool only_block_barriers_;
  size_t agents_;
  std::vector<std::shared_ptr<Allocation>> known_allocations_;
};

/// Sets %tid.x and the like; those that are the same in every cluster only if `first`.
void set_special_registers(Warp& warp, bool first);

/// Splits a number into x (fastest), y and z.
inline Dim3 unflatten(u64 number, const Dim3& sides) {
  return {static_cast<u32>(number % sides[0]), static_cast<u32>(number / sides[0] % sides[1]),
          static_cast<u32>(number / sides[0] / sides[1])};
}

inline Dim3 clusters_in(const Launch& launch) {
  return {launch.grid[0] / launch.cluster[0], launch.grid[1] / launch.cluster[1],
          launch.grid[2] / launch.cluster[2]};
}

}  // namespace convolt::sim
