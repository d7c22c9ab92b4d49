#include "host/plan/jobs.hpp"

#include <algorithm>
#include <map>

namespace convolt {
namespace {

/// CUDA's limit for a kernel's parameters, from sm_70 on.
constexpr std::size_t max_parameter_bytes = 32764;

/// Every row of the grid is as long as the largest job's. Starting this many blocks for nothing takes about
/// as long as one more launch.
constexpr Offset most_idle_blocks = 4096;

/// These kernels know their block by `blockIdx.x` alone.
bool can_be_job(const Launch& launch) {
  const Call& call = launch.call;
  return (call.kernel.name == "map" || call.kernel.name == "pack_weights") && call.table.empty() &&
         call.workspace_bytes == 0 && call.counters == 0;
}

/// A launch comes one level after the last that writes something that it reads. No element is written twice.
std::vector<int> levels_of(const Program& program) {
  std::vector<int> ready(program.buffers.size());
  std::vector<int> levels;
  for (const Launch& launch : program.launches) {
    const auto writes = [&](std::size_t slot) { return launch.region.slots[slot].role == Role::output; };
    int level = 0;
    for (std::size_t slot = 0; slot < launch.slots.size(); ++slot) {
      if (!writes(slot)) level = std::max(level, ready[launch.slots[slot].buffer]);
    }
    const auto mark = [&](BufferId id) { ready[id] = std::max(ready[id], level + 1); };
    for (std::size_t slot = 0; slot < launch.slots.size(); ++slot) {
      if (writes(slot)) mark(launch.slots[slot].buffer);
    }
    if (launch.workspace.buffer >= 0) mark(launch.workspace.buffer);
    levels.push_back(level);
  }
  return levels;
}

void append_as_jobs(std::vector<Launch>& launches, std::vector<Launch> calls) {
  std::ranges::stable_sort(calls, std::greater{}, [](const Launch& each) { return each.call.blocks; });
  Kernel kernel = calls[0].call.kernel;
  kernel.jobs =
      static_cast<int>(max_parameter_bytes / (sizeof(Pointers) + sizeof(Offset) + calls[0].call.args.size()));
  Launch* open = nullptr;
  Offset idle = 0;
  for (Launch& job : calls) {
    if (open) idle += open->call.blocks - job.call.blocks;
    if (!open || open->call.blocks_y == kernel.jobs || idle > most_idle_blocks) {
      open = &launches.emplace_back(Launch{.layer = job.layer, .call = {kernel, job.call.blocks, 0}});
      idle = 0;
    }
    ++open->call.blocks_y;
    open->jobs.push_back(std::move(job));
  }
}

}  // namespace

void join_jobs(Program& program) {
  const std::vector<int> levels = levels_of(program);
  std::map<std::pair<int, Kernel>, std::vector<Launch>> groups;
  for (std::size_t i = 0; i < levels.size(); ++i) {
    std::vector<Launch>& group = groups[{levels[i], program.launches[i].call.kernel}];
    group.push_back(std::move(program.launches[i]));
  }
  program.launches.clear();
  for (auto& [key, group] : groups) {
    if (std::ranges::all_of(group, can_be_job)) {
      append_as_jobs(program.launches, std::move(group));
    } else {
      std::ranges::move(group, std::back_inserter(program.launches));
    }
  }
  for (int index = 0; index < std::ssize(program.launches); ++index) {
    if (const BufferId table = program.launches[index].table.buffer; table >= 0)
      program.buffers[table].index = index;
  }
}

}  // namespace convolt
