#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "host/families/family.hpp"
#include "host/families/wgmma/wgmma.hpp"

namespace convolt {
namespace {

/// Consumers, and the products of 64 rows that each holds.
constexpr std::pair<int, int> row_shapes[] = {{2, 1}, {2, 2}, {3, 1}, {2, 4}, {1, 1}, {1, 2}};
/// Blocks on a multiprocessor, and the producers of each.
constexpr std::pair<int, int> block_shapes[] = {{1, 1}, {2, 1}, {1, 2}};
/// Sharers and parts.
constexpr std::pair<int, int> cluster_shapes[] = {{1, 1}, {2, 1}, {1, 2}, {1, 3}, {1, 4}, {1, 6}, {1, 8}};
constexpr int max_bands = 3;

/// Every index fits 32 bits, and the depth is worth a slab.
bool serves(const Problem& problem, const DeviceFacts& device) {
  const LayerConfig& layer = problem.layer;
  return device.arch == 90 && problem.operation.conv() && layer.groups == 1 && !layer.wide &&
         layer.channels >= 8 && Offset{layer.taps()} * (layer.channels + 64) * (layer.filters + 32) < 1 << 30;
}

/// Widths that cut the columns into equal tiles with little left over.
std::vector<int> widths_of(const WgmmaConfig& config) {
  const int columns = config.layer.filters * config.fold;
  if (columns <= 8 && config.fold <= 2) return {8};
  std::vector<int> widths;
  for (const int widest : {256, 192, 128, 96, 64, 32}) {
    const int width = round_up(ceil_div(columns, ceil_div(columns, widest)), config.fold == 8 ? 32 : 16);
    if (widths.empty() || width != widths.back()) widths.push_back(width);
  }
  return widths;
}

std::string variant_of(const WgmmaConfig& config) {
  constexpr const char* feeds[] = {"tma", "pixels", "planes"};
  const WgmmaTile& tile = config.tile;
  return fmt::format(
      "{}x{}x{} {} {} warpgroups {}+{} blocks {} {}", tile.rows(), tile.columns, config.slab_channels(),
      feeds[static_cast<int>(config.strip.feed)],
      config.bands > 1 ? fmt::format("bands {}", config.bands) : fmt::format("halo {}", config.strip.halo),
      tile.consumers, config.budget.producers, config.budget.blocks,
      config.parts > 1              ? fmt::format("parts {}", config.parts)
      : config.sharers > 1          ? "multicast"
      : config.budget.keeps_filters ? "kept"
                                    : "streamed");
}

/// A layer has thousands of configs, and tuning compiles each candidate. So only the cheapest of each kind
/// becomes one.
class Shortlist {
 public:
  void offer(const WgmmaLaunch& launch, double cost) {
    const WgmmaConfig& config = launch.config;
    const int cluster = config.sharers > 1 ? 0 : config.budget.keeps_filters ? -1 : config.parts;
    for (const Kind& kind : {Kind{0, config.bands > 1 ? -1 : config.strip.halo, lesser(cluster, 2)},
                             Kind{1, config.tile.rows(), config.budget.blocks},
                             Kind{2, config.tile.columns, config.tile.depth_bytes}}) {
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

/// Offers each way to run a tile and its strips on the device.
void offer_launches(const Problem& problem, const DeviceFacts& device, WgmmaLaunch& launch,
                    Shortlist& shortlist) {
  WgmmaConfig& config = launch.config;
  for (const auto& [blocks, producers] : block_shapes) {
    config.budget = {.blocks = blocks, .producers = producers};
    if ((producers > 1 && config.strip.feed != Feed::pixels) || !fit_registers(config)) continue;
    for (const auto& [sharers, parts] : cluster_shapes) {
      config.sharers = sharers;
      config.parts = parts;
      if (config.tile.columns % (8 * config.cluster()) != 0) continue;
      config.skips_taps = config.phases() > 1 || config.layer.transposed || visited_share(launch) < 0.95;
      if (choose_stores(launch) && (fit_stages(launch, device, true) || fit_stages(launch, device, false)))
        shortlist.offer(launch, estimate(device, wgmma_work(problem, device, launch)));
    }
  }
}

void offer_tiles(const Problem& problem, const DeviceFacts& device, WgmmaLaunch launch,
                 Shortlist& shortlist) {
  const std::vector<int> widths = widths_of(launch.config);
  const int widest_halo = launch.config.bands > 1 ? 0 : problem.layer.rank;
  for (const auto& [consumers, products] : row_shapes) {
    if (consumers * products > 1 && Offset{32} * consumers * products >= launch.args.product.rows) continue;
    for (const int depth_bytes : {128, 64}) {
      if (depth_bytes > 64 && problem.layer.channels * bytes_of(problem.layer.x.type) <= 64) continue;
      launch.config.tile = {.consumers = consumers, .products = products, .depth_bytes = depth_bytes};
      for (int halo = 0; halo <= widest_halo; ++halo) {
        if (!choose_strip(launch, halo)) continue;
        for (const int width : widths) {
          launch.config.tile.columns = width;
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
    const WgmmaLaunch launch = wgmma_product(problem, bands);
    if (!needs_wide_index(launch.args.product.rows) && (bands == 1 || band_share(launch) < 0.85))
      offer_tiles(problem, device, launch, shortlist);
  }
  shortlist.add_to(candidates);
}

}  // namespace convolt
