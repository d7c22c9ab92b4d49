// What a launch of the wgmma family asks of the GPU. Every figure is reasoned, and none is fitted to a
// timing.
#include <algorithm>
#include <cmath>

#include "host/families/wgmma/wgmma.hpp"

namespace convolt {
namespace {

/// What one stage of the work costs a block, for one tile.
struct Share {
  double instructions = 0;
  double wavefronts = 0;
  double l2_bytes = 0;
  double idle_clocks = 0;  ///< That the block leaves the tensor cores alone for.
};

struct Depth {
  double steps;  ///< Of one tap and one slab.
  double taps;   ///< To a strip.
  double tensor_clocks;
  double turns;  ///< Tiles that a block works through.

  double strips() const { return steps / taps; }
};

Depth depth_of(const WgmmaLaunch& launch) {
  const WgmmaConfig& config = launch.config;
  const double taps = taps_and_strips(config).first;
  double steps = config.taps() * config.slabs() * (config.skips_taps ? visited_share(launch) : 1);
  if (config.parts > 1) steps = taps * std::ceil(steps / taps / config.parts);
  // However narrow an instruction is, its rows take as long to leave the registers.
  const double multiply_adds =
      1.0 * config.tile.rows() * greater(config.tile.columns, 32) * config.slab_channels();
  // Each step waits for a barrier, and blocks that share filters also for each other.
  const double step_clocks =
      (wgmma_clocks(config.layer.math, multiply_adds) + 16) * (config.sharers > 1 ? 1.02 : 1);
  return {steps, taps, steps * step_clocks, std::ceil(1.0 * launch.args.tiles / launch.clusters)};
}

Share loading(const WgmmaLaunch& launch, const Depth& depth) {
  const WgmmaConfig& config = launch.config;
  const WgmmaBudget& budget = config.budget;
  const double strip_bytes = depth.strips() * config.strip.length * config.tile.depth_bytes;
  Share share{.l2_bytes = depth.steps * config.filter_bytes() /
                          (budget.keeps_filters ? depth.turns : config.sharers)};

  // A ring that holds less than a round trip's work stalls.
  const bool holds_all =
      depth.turns == 1 && budget.strip_stages >= depth.strips() && budget.filter_stages >= depth.steps;
  const double ahead = lesser((budget.strip_stages - 1) * depth.taps,
                              budget.keeps_filters ? depth.steps : budget.filter_stages - 1.5);
  double trips = holds_all ? 0 : depth.steps / greater(ahead, 0.5);
  if (config.strip.feed == Feed::tma) {
    share.l2_bytes += strip_bytes;
  } else {
    const int copy_bytes = config.strip.run * bytes_of(config.layer.x.type);
    const double requests = strip_bytes / copy_bytes / warp_size;
    const double spread = static_cast<double>(launch.args.product.layer.x.pixel) * config.load_stride(2);
    share.instructions = 3.5 * requests;
    // A request takes the L1 cache a clock for each line that it touches.
    share.wavefronts = requests * lesser(32.0, 1 + spread * copy_bytes / 4) + strip_bytes / 128;
    share.l2_bytes += strip_bytes * lesser(spread, 4.0);
    // Through registers a warp has 64 requests in flight, and none while it stores them.
    if (config.strip.feed == Feed::pixels) trips = greater(trips, 1.6 * requests / 64 / config.strip_warps());
  }
  share.idle_clocks = greater(trips * round_trip_clocks - depth.tensor_clocks, 0.0);
  return share;
}

Share multiplying(const WgmmaConfig& config, const Depth& depth) {
  const WgmmaTile& tile = config.tile;
  const bool split = config.layer.math == Math::tf32x3;
  const double fragments = tile.rows() * tile.depth_bytes / 512.0;
  const double conflicts = power_of_two_in(config.read_stride(2), 8);
  const double splitting = split ? 12 * fragments + 1.0 * tile.rows() * tile.columns / warp_size : 0;
  // With a second consumer, one multiplies while the other waits, splits and adds.
  const double alone = split ? 150.0 * tile.products + splitting / 4 / tile.consumers : 60;
  const double covered = depth.tensor_clocks / depth.steps * (tile.consumers - 1) / tile.consumers;
  return {.instructions = depth.steps * (100 * tile.consumers + 4 * fragments + splitting),
          .wavefronts = depth.steps * (4 * fragments * conflicts +
                                       tile.rows() / 64.0 * config.term_bytes() / 128 * (split ? 3 : 1)),
          .idle_clocks = depth.steps * greater(alone - covered, 0.0)};
}

Share storing(const WgmmaConfig& config) {
  const double outputs = config.tile.rows() * lesser(config.panel(), config.columns());
  const double stores = outputs / config.store_run / warp_size;
  Share share{.instructions = 400 * config.tile.consumers +
                              outputs / warp_size * (config.is_staged() ? 2.5 : 1) + 8 * stores,
              .wavefronts = config.is_staged() ? outputs / 16 + 2 * stores : 8 * stores,
              .l2_bytes = outputs * bytes_of(config.layer.y.type)};
  // Sums cross between blocks at about 32 bytes a clock.
  const double joining = config.parts > 1 ? config.tile.rows() * config.tile.columns / 8.0 : 0;
  share.idle_clocks = joining + std::max({share.instructions / 2, share.wavefronts, share.l2_bytes / 64});
  return share;
}

/// A cluster lies within one group of about 16 multiprocessors, so large ones leave some unused.
Offset blocks_of(const WgmmaLaunch& launch, const DeviceFacts& device) {
  const int cluster = launch.config.cluster();
  const int usable = cluster <= 2 ? device.multiprocessors : greater(device.multiprocessors - 2 * cluster, 1);
  return Offset{launch.args.tiles} * cluster * device.multiprocessors / usable;
}

}  // namespace

double band_share(const WgmmaLaunch& launch) {
  const WgmmaConfig& config = launch.config;
  const IgemmArgs& product = launch.args.product;
  const AxisConfig axis = config.axis(2);
  if (config.bands == 1 || config.layer.transposed || config.layer.rank < 2 || axis.kernel > 16) return 1;
  const Offset width = product.grid[2].value;
  int visits = 0;
  for (int band = 0; band < config.bands; ++band) {
    for (int tap = 0; tap < axis.kernel; ++tap) {
      const Offset first = band * width * axis.stride + Offset{tap} * axis.dilation - axis.pad;
      visits += first + (width - 1) * axis.stride >= 0 && first < product.layer.in[2].value;
    }
  }
  return static_cast<double>(visits * width) / static_cast<double>(axis.kernel * product.layer.out[2].value);
}

double visited_share(const WgmmaLaunch& launch) {
  const WgmmaConfig& config = launch.config;
  if (config.layer.transposed) return 1.0 / config.phases();
  // A tile spans little of the outermost axis. The longer it is, the likelier it runs into a tap's inputs.
  const int outer = lesser(3 - config.layer.rank, 2);
  const IgemmArgs& product = launch.args.product;
  const double samples = static_cast<double>(product.layer.batch) * config.sharers * config.tile.rows() /
                         static_cast<double>(product.rows);
  const double inside = share_inside(config.axis(outer), product.layer.in[outer].value);
  return band_share(launch) * lesser(1.0, inside + samples * 2 / 3);
}

Work wgmma_work(const Problem& problem, const DeviceFacts& device, const WgmmaLaunch& launch) {
  const WgmmaConfig& config = launch.config;
  const Depth depth = depth_of(launch);
  // A split filter is stored twice.
  const double rests =
      config.terms() == 1 ? 0
                          : 1.0 * config.taps() * config.slabs() * config.columns() * config.tile.depth_bytes;
  Work work{.blocks = blocks_of(launch, device),
            .threads = config.threads(),
            .shared_bytes = config.shared_bytes(),
            .registers = config.launch_registers(),
            .memory_bytes = problem.traffic_bytes + rests,
            .tensor_clocks = depth.tensor_clocks,
            // A tensor map, the first loads, and a cluster's barriers.
            .round_trips = (config.cluster() > 1 ? 4 : 2) / depth.turns,
            .specialised = true};
  for (const Share& share : {loading(launch, depth), multiplying(config, depth), storing(config)}) {
    work.instructions += share.instructions;
    work.shared_wavefronts += share.wavefronts;
    work.l2_bytes += share.l2_bytes;
    work.round_trips += share.idle_clocks / round_trip_clocks;
  }
  return work;
}

}  // namespace convolt
