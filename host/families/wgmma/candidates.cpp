#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "host/families/family.hpp"
#include "host/families/wgmma/wgmma.hpp"

namespace convolt {
namespace {

/// Consumers, and the MMAs of 64 rows that each issues.
constexpr std::pair<int, int> m_shapes[] = {{2, 1}, {2, 2}, {3, 1}, {2, 4}, {1, 1}, {1, 2}};
/// Blocks on a multiprocessor, and the producers of each.
constexpr std::pair<int, int> block_shapes[] = {{1, 1}, {2, 1}, {1, 2}};
/// Multicast and split-K.
constexpr std::pair<int, int> cluster_shapes[] = {{1, 1}, {2, 1}, {1, 2}, {1, 3}, {1, 4}, {1, 6}, {1, 8}};
constexpr int max_bands = 3;

/// Every index fits 32 bits, and the channels are worth a K block.
bool serves(const Problem& problem, const DeviceFacts& device) {
  const LayerConfig& layer = problem.layer;
  return device.arch == 90 && problem.operation.conv() && layer.groups == 1 && !layer.wide &&
         layer.in_channels >= 8 &&
         Offset{layer.taps()} * (layer.in_channels + 64) * (layer.out_channels + 32) < 1 << 30;
}

/// Widths that cut N into equal tiles with little left over.
std::vector<int> widths_of(const WgmmaConfig& config) {
  const int columns = config.layer.out_channels * config.fold;
  if (columns <= 8 && config.fold <= 2) return {8};
  std::vector<int> widths;
  for (const int widest : {256, 192, 128, 96, 64, 32}) {
    const int width = round_up(ceil_div(columns, ceil_div(columns, widest)), config.fold == 8 ? 32 : 16);
    if (widths.empty() || width != widths.back()) widths.push_back(width);
  }
  return widths;
}

std::string variant_of(const WgmmaConfig& config) {
  constexpr const char* loads[] = {"tma", "gather", "planes"};
  const WgmmaTile& tile = config.tile;
  return fmt::format("{}x{}x{} {} {} warpgroups {}+{} occupancy {} {}", tile.m(), tile.n, config.block_k(),
                     loads[static_cast<int>(config.a_stage.load)],
                     config.bands > 1 ? fmt::format("bands {}", config.bands)
                                      : fmt::format("halo {}", config.a_stage.halo_axes),
                     tile.consumers, config.budget.producers, config.budget.occupancy,
                     config.split_k > 1         ? fmt::format("split-k {}", config.split_k)
                     : config.multicast > 1     ? "multicast"
                     : config.budget.resident_b ? "resident"
                                                : "streamed");
}

/// A layer has thousands of configs, and tuning compiles each candidate. So only the cheapest of each kind
/// becomes one.
class Shortlist {
 public:
  void offer(const WgmmaLaunch& launch, double cost) {
    const WgmmaConfig& config = launch.config;
    const int cluster = config.multicast > 1 ? 0 : config.budget.resident_b ? -1 : config.split_k;
    for (const Kind& kind :
         {Kind{0, config.bands > 1 ? -1 : config.a_stage.halo_axes, lesser(cluster, 2)},
          Kind{1, config.tile.m(), config.budget.occupancy}, Kind{2, config.tile.n, config.tile.k_bytes}}) {
      const auto [entry, is_new] = best_.try_emplace(kind, cost, launch);
      if (!is_new && cost < entry->second.first) entry->second = {cost, launch};
    }
  }

  void add_to(Candidates& candidates) const {
    const auto first = std::ssize(candidates);
    for (const auto& [kind, entry] : best_) {
      std::string variant = variant_of(entry.second.config);
      if (std::ranges::count(candidates.begin() + first, candidates.end(), variant, &Candidate::variant) == 0)
        candidates.push_back(
            {std::move(variant), entry.first, [launch = entry.second] { return wgmma_call(launch); }});
    }
  }

 private:
  using Kind = std::array<int, 3>;
  std::map<Kind, std::pair<double, WgmmaLaunch>> best_;
};

/// Offers each way to run a tile and its A stages on the device.
void offer_launches(const Problem& problem, const DeviceFacts& device, WgmmaLaunch& launch,
                    Shortlist& shortlist) {
  WgmmaConfig& config = launch.config;
  for (const auto& [occupancy, producers] : block_shapes) {
    config.budget = {.occupancy = occupancy, .producers = producers};
    if ((producers > 1 && config.a_stage.load != ALoad::gather) || !fit_registers(config)) continue;
    for (const auto& [multicast, split_k] : cluster_shapes) {
      config.multicast = multicast;
      config.split_k = split_k;
      if (config.tile.n % (8 * config.cluster()) != 0) continue;
      config.skips_taps = config.phases() > 1 || config.layer.transposed || visited_share(launch) < 0.95;
      if (choose_stores(launch) && (fit_stages(launch, device, true) || fit_stages(launch, device, false)))
        shortlist.offer(launch, estimate(device, wgmma_work(problem, device, launch)));
    }
  }
}

void offer_tiles(const Problem& problem, const DeviceFacts& device, WgmmaLaunch launch,
                 Shortlist& shortlist) {
  const std::vector<int> widths = widths_of(launch.config);
  const int most_halo_axes = launch.config.bands > 1 ? 0 : problem.layer.rank;
  for (const auto& [consumers, mmas] : m_shapes) {
    if (consumers * mmas > 1 && Offset{32} * consumers * mmas >= launch.args.gemm.m) continue;
    for (const int k_bytes : {128, 64}) {
      if (k_bytes > 64 && problem.layer.in_channels * bytes_of(problem.layer.x.type) <= 64) continue;
      launch.config.tile = {.consumers = consumers, .mmas = mmas, .k_bytes = k_bytes};
      for (int halo_axes = 0; halo_axes <= most_halo_axes; ++halo_axes) {
        if (!choose_a_stage(launch, halo_axes)) continue;
        for (const int width : widths) {
          launch.config.tile.n = width;
          offer_launches(problem, device, launch, shortlist);
        }
      }
    }
  }
}

}  // namespace

void propose_wgmma(const Problem& problem, const DeviceFacts& device, Candidates& candidates) {
  if (!serves(problem, device)) return;
  Shortlist shortlist;
  for (int bands = 1; bands <= max_bands; ++bands) {
    const WgmmaLaunch launch = wgmma_gemm(problem, bands);
    if (!needs_wide_index(launch.args.gemm.m) && (bands == 1 || band_share(launch) < 0.85))
      offer_tiles(problem, device, launch, shortlist);
  }
  shortlist.add_to(candidates);
}

}  // namespace convolt
