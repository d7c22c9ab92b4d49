#include <fmt/core.h>

#include "host/families/shortlist.hpp"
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

std::string variant_of(const WgmmaLaunch& launch, const Work&) {
  constexpr const char* loads[] = {"tma", "gather", "planes"};
  const WgmmaConfig& config = launch.config;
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

/// The share of the last axis's taps that an average band needs, counting what the last band overhangs.
double band_share(const WgmmaLaunch& launch) {
  const WgmmaConfig& config = launch.config;
  const GemmArgs& gemm = launch.args.gemm;
  const AxisConfig axis = config.axis(2);
  if (config.bands == 1 || config.layer.transposed || config.layer.rank < 2 || axis.kernel > 16) return 1;
  const Offset width = gemm.grid[2].value;
  int visits = 0;
  for (int band = 0; band < config.bands; ++band) {
    for (int tap = 0; tap < axis.kernel; ++tap) {
      const Offset first = band * width * axis.stride + Offset{tap} * axis.dilation - axis.pad;
      visits += first + (width - 1) * axis.stride >= 0 && first < gemm.layer.in[2].value;
    }
  }
  return static_cast<double>(visits * width) / static_cast<double>(axis.kernel * gemm.layer.out[2].value);
}

double visited_share(const Problem& problem, const WgmmaLaunch& launch) {
  const WgmmaConfig& config = launch.config;
  if (config.layer.transposed) return 1.0 / config.phases();
  // The more of a sample a tile spans, the likelier it runs into a tap's inputs.
  const double samples = static_cast<double>(problem.args.batch) * config.multicast * config.tile.m() /
                         static_cast<double>(launch.args.gemm.m);
  return band_share(launch) * lesser(1.0, share_inside(problem) + samples * 2 / 3);
}

/// Offers each way to run a tile and its A stages on the device.
void offer_launches(const Request& request, WgmmaLaunch& launch, Shortlist<WgmmaLaunch>& shortlist) {
  WgmmaConfig& config = launch.config;
  for (const auto& [occupancy, producers] : block_shapes) {
    config.budget = {.occupancy = occupancy, .producers = producers};
    if ((producers > 1 && config.a_stage.load != ALoad::gather) || !fit_registers(config)) continue;
    for (const auto& [multicast, split_k] : cluster_shapes) {
      config.multicast = multicast;
      config.split_k = split_k;
      if (config.tile.n % (8 * config.cluster()) != 0 || split_k > launch.a_blocks) continue;
      launch.visited_share = visited_share(request.problem, launch);
      config.skips_taps = config.phases() > 1 || config.layer.transposed || launch.visited_share < 0.95;
      if (!choose_stores(launch) ||
          !(fit_stages(launch, request.device, true) || fit_stages(launch, request.device, false)))
        continue;
      const int b_load = multicast > 1 ? 0 : config.budget.resident_b ? -1 : lesser(split_k, 2);
      shortlist.offer(launch, wgmma_work(request.problem, launch),
                      {{config.bands > 1 ? -1 : config.a_stage.halo_axes, b_load},
                       {config.tile.m(), occupancy},
                       {config.tile.n, config.tile.k_bytes}});
    }
  }
}

void offer_tiles(const Request& request, WgmmaLaunch launch, Shortlist<WgmmaLaunch>& shortlist) {
  const Problem& problem = request.problem;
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
          offer_launches(request, launch, shortlist);
        }
      }
    }
  }
}

}  // namespace

Candidates propose_wgmma(const Request& request) {
  if (!serves(request.problem, request.device)) return {};
  Shortlist<WgmmaLaunch> shortlist(request);
  for (int bands = 1; bands <= max_bands; ++bands) {
    const WgmmaLaunch launch = wgmma_gemm(request.problem, bands);
    if (!needs_wide_index(launch.args.gemm.m) && (bands == 1 || band_share(launch) < 0.85))
      offer_tiles(request, launch, shortlist);
  }
  return shortlist.candidates(variant_of, wgmma_call);
}

}  // namespace convolt
