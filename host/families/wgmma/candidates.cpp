#include <fmt/core.h>

#include "host/families/input_copy.hpp"
#include "host/families/shortlist.hpp"
#include "host/families/wgmma/wgmma.hpp"

namespace convolt {
namespace {

/// Consumers, and the MMAs of 64 rows that each issues.
constexpr std::pair<int, int> m_shapes[] = {{2, 1}, {2, 2}, {3, 1}, {2, 4}, {1, 1}, {1, 2}};
/// Blocks on a multiprocessor, and the producers of each.
constexpr std::pair<int, int> block_shapes[] = {{1, 1}, {2, 1}, {1, 2}};
/// Multicast and split-K.
constexpr std::pair<int, int> cluster_shapes[] = {{1, 1}, {2, 1}, {1, 2}, {1, 3}, {1, 4},
                                                  {1, 5}, {1, 6}, {1, 7}, {1, 8}};
constexpr int max_bands = 3;
/// TMA steps over at most 8 lines.
constexpr int stacks[] = {2, 3, 4, 6, 8};

/// Every index fits 32 bits, and the channels are worth a K block.
bool serves(const Problem& problem, const DeviceFacts& device) {
  const LayerConfig& layer = problem.layer;
  if (layer.has_prologue() && (layer.math != Math::native || layer.groups > 1)) return false;
  return device.arch == 90 && problem.operation.conv() && !layer.wide &&
         layer.in_channels >= (layer.groups == 1 ? 8 : 16) &&
         Offset{layer.taps()} * (layer.in_channels + 64) * (layer.out_channels + 32) <
             (1 << 30) / layer.groups;
}

/// Lines must share inputs, and the main loop unrolls all their taps.
bool can_stack(const Problem& problem, int stack) {
  const LayerConfig& layer = problem.layer;
  const AxisConfig& lines = layer.axes[1];
  return !layer.transposed && !is_split(layer.math) && lines.dilation == 1 && lines.kernel > lines.stride &&
         lines.kernel * layer.axes[2].kernel * stack <= 100 && stack <= problem.args.out[1].value;
}

/// Whether each multiprocessor has no more than a middling tile to do.
bool is_small(const WgmmaLaunch& launch, const DeviceFacts& device) {
  const LayerConfig& layer = launch.config.layer;
  const double outputs = static_cast<double>(launch.args.gemm.m) * layer.total_out_channels() *
                         layer.phases() * launch.config.tile.stack;
  return outputs <= 128.0 * 64 * device.multiprocessors;
}

/// Widths that cut N into equal tiles with little left over. Those that are no multiple of 16 make narrow
/// stores, and are for grids of a few waves, in which a tile more or less decides how many there are.
std::vector<int> widths_of(const WgmmaLaunch& launch, const DeviceFacts& device) {
  const WgmmaConfig& config = launch.config;
  const int columns = config.layer.out_channels * config.fold;
  if (columns <= 8 && config.fold <= 2) return {8};
  const Offset m_tiles =
      ceil_div(launch.args.gemm.m, config.tile.m()) * config.layer.groups * config.phases();
  std::vector<int> widths;
  const auto add = [&](Offset tiles, int unit) {
    const auto width = static_cast<int>(round_up(
        ceil_div(columns, tiles), config.phases_are_inner() ? greater(unit, 4 * config.fold) : unit));
    if (width * config.tile.stack <= 384 && width <= 256 && std::ranges::count(widths, width) == 0)
      widths.push_back(width);
  };
  for (const int widest : {256, 192, 128, 96, 64, 32}) add(ceil_div(columns, widest), 16);
  if (columns < 64) add(1, 8);
  if (m_tiles * ceil_div(columns, 32) < device.multiprocessors) add(ceil_div(columns, 16), 16);
  for (int waves = 1; waves <= 3; ++waves) {
    if (const Offset tiles = waves * device.multiprocessors / m_tiles; tiles > 0) add(tiles, 8);
  }
  return widths;
}

std::string variant_of(const WgmmaLaunch& launch, const Work&) {
  constexpr const char* loads[] = {"tma", "gather", "planes", "span", "lines"};
  const WgmmaConfig& config = launch.config;
  const WgmmaTile& tile = config.tile;
  return fmt::format("{}x{}x{} {} {} warpgroups {}+{} occupancy {} {}{}{}{}", tile.m(), tile.n,
                     config.block_k(), loads[static_cast<int>(config.a_stage.load)],
                     config.is_stacked() ? fmt::format("stack {}", tile.stack)
                     : config.bands > 1  ? fmt::format("bands {}", config.bands)
                                         : fmt::format("halo {}", config.a_stage.halo_axes),
                     tile.consumers, config.budget.producers, config.budget.occupancy,
                     config.split_k > 1         ? fmt::format("split-k {}", config.split_k)
                     : config.multicast > 1     ? "multicast"
                     : config.budget.resident_b ? "resident"
                                                : "streamed",
                     config.masks_rows()                ? " transposed"
                     : config.a_stage.is_split          ? " 3xf16 presplit"
                     : config.layer.math == Math::f16x3 ? " 3xf16"
                                                        : "",
                     config.is_staged ? " staged" : "", config.fold > 1 ? " folded" : "");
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
  if (config.is_stacked() && config.layer.rank < 3) return 1;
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
    // Copies need few warps to issue them, unless a block waits for its first.
    const bool wants_more = config.a_stage.load == ALoad::gather || config.a_stage.is_reworked() ||
                            config.layer.has_prologue() ||
                            (config.has_planes() && is_small(launch, request.device));
    if ((producers > 1 && !wants_more) || !fit_registers(config)) continue;
    for (const auto& [multicast, split_k] : cluster_shapes) {
      config.multicast = multicast;
      config.split_k = split_k;
      if (config.tile.n % (8 * multicast) != 0 || split_k > (config.is_stacked() ? 1 : launch.a_blocks))
        continue;
      launch.visited_share = visited_share(request.problem, launch);
      config.skips_taps = config.phases() > 1 || config.layer.transposed || launch.visited_share < 0.95;
      for (const bool is_staged : {false, true}) {
        config.is_staged = is_staged;
        if (is_staged && (config.layer.y.channels_last() || config.fold > 1)) break;
        if (!choose_stores(launch) ||
            !(fit_stages(launch, request.device, true) || fit_stages(launch, request.device, false)))
          continue;
        const int b_load = multicast > 1 ? 0 : config.budget.resident_b ? -1 : lesser(split_k, 2);
        shortlist.offer(launch, wgmma_work(request.problem, launch),
                        {{config.bands > 1 ? -1 : config.a_stage.halo_axes, b_load, config.is_stacked()},
                         {config.tile.m(), occupancy, config.is_stacked()},
                         {config.tile.n, config.tile.k_bytes},
                         {static_cast<int>(config.a_stage.load),
                          static_cast<int>(config.layer.math) + config.a_stage.is_reworked(),
                          is_staged + 2 * config.fold}});
      }
    }
  }
}

void offer_tiles(const Request& request, WgmmaLaunch launch, Shortlist<WgmmaLaunch>& shortlist) {
  const LayerConfig layer = launch.config.layer;
  const int stack = launch.config.tile.stack;
  const int most_halo_axes = launch.config.bands > 1 ? 0 : stack > 1 ? 1 : layer.rank;
  for (const auto& [consumers, mmas] : m_shapes) {
    if (consumers * mmas > 1 && Offset{32} * consumers * mmas >= launch.args.gemm.m) continue;
    if (stack > 1 && mmas > 1) continue;
    for (const int k_bytes : {128, 64}) {
      if (k_bytes > 64 && layer.in_channels * bytes_of(layer.x.type) <= 64) continue;
      if (layer.math == Math::f16x3 && (mmas > 1 || k_bytes != 128)) continue;
      launch.config.tile = {.consumers = consumers, .mmas = mmas, .k_bytes = k_bytes, .stack = stack};
      if (!keep_samples_apart(launch)) continue;
      const std::vector<int> widths = widths_of(launch, request.device);
      for (int halo_axes = stack > 1 ? 1 : 0; halo_axes <= most_halo_axes; ++halo_axes) {
        for (const auto choose : {choose_a_stage, choose_span, choose_lines}) {
          if (!choose(launch, halo_axes) ||
              (layer.has_prologue() && launch.config.a_stage.load != ALoad::tma))
            continue;
          for (const int width : widths) {
            launch.config.tile.n = width;
            AStageConfig& stage = launch.config.a_stage;
            stage.is_split = false;
            stage.is_transposed = stage.load == ALoad::lines;
            offer_launches(request, launch, shortlist);
            if (stage.load == ALoad::lines) continue;
            stage.is_split = layer.math == Math::f16x3 && launch.stage_taps > 1;
            stage.is_transposed = layer.math == Math::native && stage.load == ALoad::span;
            if (stage.is_reworked()) offer_launches(request, launch, shortlist);
          }
        }
      }
    }
  }
}

Candidates propose_in_place(const Request& request) {
  if (!serves(request.problem, request.device)) return {};
  Shortlist<WgmmaLaunch> shortlist(
      request, [device = request.device](const Problem& problem, WgmmaLaunch& launch, Work& work) {
        const bool fits = resize_grid(launch, problem, device);
        work.blocks = Offset{launch.clusters} * launch.config.cluster();
        work.tiles = Offset{launch.args.tiles} * launch.config.cluster();
        return fits;
      });
  for (const int fold : std::set{1, fold_of(request.problem.layer)}) {
    for (int bands = 1; bands <= (request.problem.varies[2] ? 1 : max_bands); ++bands) {
      WgmmaLaunch launch = wgmma_gemm(request.problem, fold, bands, 1);
      if (needs_wide_index(launch.args.gemm.m) || (bands > 1 && band_share(launch) >= 0.85)) continue;
      offer_tiles(request, launch, shortlist);
      if (launch.config.layer.math != Math::tf32x3) continue;
      launch.config.layer.math = Math::f16x3;
      offer_tiles(request, launch, shortlist);
    }
  }
  for (const int stack : stacks) {
    if (can_stack(request.problem, stack))
      offer_tiles(request, wgmma_gemm(request.problem, 1, 1, stack), shortlist);
  }
  return shortlist.candidates(variant_of, wgmma_call);
}

}  // namespace

Candidates propose_wgmma(const Request& request) {
  Candidates candidates = propose_in_place(request);
  if (!candidates.empty())
    std::ranges::move(after_input_copy(request, propose_in_place), std::back_inserter(candidates));
  return candidates;
}

}  // namespace convolt
