#include "host/cost/cost.hpp"

#include <cmath>
#include <limits>
#include <map>

namespace convolt {
namespace {

constexpr double launch_us = 1.1;
constexpr int schedulers = 4;
constexpr int max_resident_blocks = 16;

/// What counts add up to. `issue` is in instructions, `each_warp` in those that every warp runs, `dram` in
/// bytes, and the rest in clocks. A `wait` holds up a warp, and a `pipeline` runs beside it.
namespace sum {
enum Name { tensor, issue, each_warp, l1, l2, dram, wait, pipeline, count };
}  // namespace sum

struct Term {
  sum::Name sum;
  double Counts::* count;
  std::string_view name;
  double prior;
};

#define TERM(to, count, prior) {sum::to, &Counts::count, #to "." #count, prior}
// clang-format off
constexpr Term terms[] = {
    TERM(tensor, mmas, 1.575),       TERM(tensor, wgmma_columns, 0.525),  TERM(each_warp, k_blocks, 30),
    TERM(issue, mmas, 1),            TERM(issue, arithmetic, 1),          TERM(issue, conversions, 1),
    TERM(issue, split_operands, 3),  TERM(issue, shared_loads, 1.25),     TERM(issue, global_loads, 4),
    TERM(issue, async_copies, 6),    TERM(issue, stores, 12),             TERM(issue, coordinates, 5),
    TERM(issue, iterations, 8),      TERM(issue, accumulators, 1),        TERM(issue, staged, 1.5),
    TERM(issue, conflicts, 2),       TERM(l1, wavefronts, 1),             TERM(l1, conflicts, 1),
    TERM(l1, cache_lines, 1),        TERM(l1, staged, 2),                 TERM(l1, segments, 1),
    TERM(l2, loaded_bytes, 0.016),   TERM(l2, reloaded_bytes, 0.005),     TERM(l2, stored_bytes, 0.016),
    TERM(l2, unfilled_bytes, 0.05),  TERM(l2, segments, 0.25),            TERM(dram, segments, 8),
    TERM(wait, k_blocks, 30),        TERM(wait, multicasts, 15),          TERM(wait, round_trips, 700),
    TERM(wait, reductions, 1200),    TERM(wait, reduced_bytes, 0.04),     TERM(wait, barriers, 80),
    TERM(wait, drains, 40),          TERM(issue, scaled_operands, 6),     TERM(pipeline, producer_loads, 10),
    TERM(pipeline, pipelined_trips, 700),                                 TERM(pipeline, producer_splits, 600),
    TERM(wait, awaited_splits, 500), TERM(wait, residual_trips, 900),     TERM(wait, dependent_steps, 0.5),
    TERM(pipeline, producer_steps, 0.88),
};
// clang-format on
#undef TERM

/// The parameters that weigh no count. Their weights come after the terms'.
#define FACTORS(X)                                                                                         \
  X(prologue_instructions, 100) /* Of a warp, */                                                           \
  X(tile_instructions, 60)      /* and for each tile. */                                                   \
  X(issue_interval, 3)          /* Clocks for an instruction of one warp, since most depend on another. */ \
  X(mma_stall, 0.8)             /* The share of its own MMAs' time in which a warp does nothing else. */   \
  X(queueing, 0.5)              /* How much longer waits are when a launch moves 10 MB. */                 \
  X(l2_contention, 1.7)         /* The L2 cache is this much slower than all multiprocessors' ports. */    \
  X(dram_slowdown, 1.13)        /* Against its nominal bandwidth. */                                       \
  X(dram_latency, 900)                                                                                     \
  X(main_loop_tail, 0.3) /* The share of a tile's main loop that follows its last load. */                 \
  X(block_interval, 1.2) /* One unit hands out the blocks of the whole GPU. */                             \
  X(ramp, 0.7)           /* The share of a first tile's waits that other blocks do not fill. */            \
  X(last_wave, 0.5)      /* How far a partial wave of blocks takes as long as a full one. */               \
  X(stage_contention, 0.3)                                                                                 \
  X(unit_contention, 0.25)                                                                                 \
  X(block_contention, 0.1)                                                                                 \
  X(launch_contention, 0.15)

#define ENUMERATOR(name, prior) name,
enum Factor { last_term = std::size(terms) - 1, FACTORS(ENUMERATOR) };
#undef ENUMERATOR

/// Of things that run side by side: the longest, and more the closer the others come to it.
double overlapped(double contention, auto... times) {
  const double longest = std::max({times..., 1.0});
  return longest + contention * ((... + (times * times)) / longest - longest);
}

/// Of `mma.sync`, against an H100.
double tensor_slowdown(int arch) { return arch == 80 ? 1.27 : arch / 10 == 9 || arch / 10 == 10 ? 1 : 5; }

/// What a stage takes of each unit of a multiprocessor, in clocks, and how long it lasts if it is alone
/// there.
struct StageClocks {
  double tensor, issue, l1, l2, dram_bytes, alone;
};

StageClocks clocks_of(const DeviceFacts& device, const Work& work, const Counts& counts, double set_up,
                      const CostWeights& w) {
  double sums[sum::count] = {};
#pragma GCC unroll 64
  for (std::size_t i = 0; i < std::size(terms); ++i) sums[terms[i].sum] += w[i] * counts.*terms[i].count;
  const double tensor = sums[sum::tensor] * tensor_slowdown(device.arch);
  const double issue = (sums[sum::issue] + work.warps() * (sums[sum::each_warp] + set_up)) / schedulers;
  const double queued = 1 + w[queueing] * lesser(work.memory_bytes / 1e7, 1.0);
  const double one_warp = (tensor * w[mma_stall] + issue * w[issue_interval]) * schedulers / work.warps() +
                          sums[sum::wait] * queued;
  return {tensor,
          issue,
          sums[sum::l1],
          sums[sum::l2],
          sums[sum::dram],
          overlapped(w[stage_contention], tensor, issue, sums[sum::l1], sums[sum::l2], one_warp,
                     sums[sum::pipeline] * queued)};
}

}  // namespace

const std::vector<std::pair<std::string_view, double>>& cost_parameters() {
  static const auto all = [] {
    std::vector<std::pair<std::string_view, double>> list;
    for (const Term& term : terms) list.emplace_back(term.name, term.prior);
#define ADD(name, prior) list.emplace_back(#name, prior);
    FACTORS(ADD)
#undef ADD
    return list;
  }();
  return all;
}

const std::vector<FittedWeights>& fitted_weights() {
  static const std::vector<FittedWeights> table{
#include "host/cost/weights.inc"
  };
  return table;
}

const CostWeights& cost_weights(int arch, std::string_view kernel) {
  static const auto tables = [] {
    std::map<std::pair<int, std::string_view>, CostWeights> all;
    std::vector<FittedWeights> rows = fitted_weights();
    rows.push_back({});
    for (const FittedWeights& row : rows) {
      const std::map fitted(row.values.begin(), row.values.end());
      for (const auto& [name, prior] : cost_parameters())
        all[{row.arch, row.kernel}].push_back(fitted.contains(name) ? fitted.at(name) : prior);
    }
    return all;
  }();
  for (const int table : {arch, 90}) {
    if (tables.contains({table, kernel})) return tables.at({table, kernel});
  }
  return tables.at({});
}

int occupancy(const DeviceFacts& device, const Work& work, int spare_registers) {
  const int registers = round_up(work.registers + spare_registers, 8);
  if (work.shared_bytes > device.shared_bytes_per_block || work.registers + spare_registers > 255) return 0;
  // Each scheduler has a quarter of the registers.
  const int warps_in_scheduler = registers_per_multiprocessor / schedulers / warp_size / registers;
  return std::min({max_resident_blocks, device.threads_per_multiprocessor / work.threads,
                   warps_in_scheduler * schedulers / ceil_div(work.threads, warp_size),
                   device.shared_bytes_per_multiprocessor / (work.shared_bytes + shared_bytes_reserved)});
}

double estimate_pass(const DeviceFacts& device, double bytes) {
  const CostWeights& priors = cost_weights(device.arch, {});
  return launch_us + priors[dram_latency] / device.clocks_per_us +
         bytes * priors[dram_slowdown] / device.memory_bytes_per_us;
}

double estimate(const DeviceFacts& device, const Work& work, const CostWeights& w) {
  const int resident = occupancy(device, work);
  if (resident == 0 || work.blocks > std::numeric_limits<int>::max())
    return std::numeric_limits<double>::infinity();
  const StageClocks prologue = clocks_of(device, work, work.prologue, w[prologue_instructions], w);
  const StageClocks loop = clocks_of(device, work, work.main_loop, 0, w);
  const StageClocks epilogue = clocks_of(device, work, work.epilogue, w[tile_instructions], w);
  const auto total = [&](double StageClocks::* unit, auto blocks, auto tiles) {
    return static_cast<double>(blocks) * prologue.*unit +
           static_cast<double>(tiles) * (loop.*unit + epilogue.*unit);
  };

  // A cluster lies within one GPC, so large ones leave some multiprocessors unused: 12 of an H100's 132.
  const int multiprocessors = device.multiprocessors - (work.cluster > 2 ? device.multiprocessors / 11 : 0);
  // The busiest multiprocessor is bound by one of its units, or by the latency of each wave of blocks.
  const auto blocks = static_cast<double>(ceil_div(work.blocks, multiprocessors));
  const auto tiles = static_cast<double>(ceil_div(work.tiles, multiprocessors));
  const double busy =
      overlapped(w[unit_contention], total(&StageClocks::tensor, blocks, tiles),
                 total(&StageClocks::issue, blocks, tiles), total(&StageClocks::l1, blocks, tiles),
                 total(&StageClocks::l2, blocks, tiles));
  const double unfilled = greater(total(&StageClocks::alone, 1, 1) - busy / tiles, 0.0);
  const double waves = greater(std::lerp(blocks / resident, std::ceil(blocks / resident), w[last_wave]), 1.0);
  const double computing = overlapped(w[block_contention], busy + w[ramp] * unfilled,
                                      waves * total(&StageClocks::alone, 1, work.tiles_per_block()));

  const double bytes = work.memory_bytes + total(&StageClocks::dram_bytes, work.blocks, work.tiles);
  const double dram = bytes * w[dram_slowdown] * device.clocks_per_us / device.memory_bytes_per_us +
                      w[dram_latency] + w[main_loop_tail] * loop.alone;
  const double l2 =
      total(&StageClocks::l2, work.blocks, work.tiles) * w[l2_contention] / device.multiprocessors;
  const double starting = static_cast<double>(work.blocks) * w[block_interval];
  return work.earlier_us + launch_us +
         overlapped(w[launch_contention], computing, dram, l2, starting) / device.clocks_per_us;
}

}  // namespace convolt
