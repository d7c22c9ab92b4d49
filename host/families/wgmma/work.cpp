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

struct MainLoop {
  double k_blocks;  ///< Of one tap and one channel block.
  double taps;      ///< That share an A stage.
  double tensor_clocks;
  double tiles;  ///< Tiles that a block works through.

  double a_blocks() const { return k_blocks / taps; }
};

MainLoop main_loop_of(const WgmmaLaunch& launch) {
  const WgmmaConfig& config = launch.config;
  const double taps = taps_and_a_blocks(config).first;
  double k_blocks = config.taps() * config.channel_blocks() * (config.skips_taps ? visited_share(launch) : 1);
  if (config.split_k > 1) k_blocks = taps * std::ceil(k_blocks / taps / config.split_k);
  // However narrow an instruction is, its rows take as long to leave the registers.
  const double multiply_adds = 1.0 * config.tile.m() * greater(config.tile.n, 32) * config.block_k();
  // Each K block waits for a barrier, and blocks that multicast also for each other.
  const double k_block_clocks =
      (wgmma_clocks(config.layer.math, multiply_adds) + 16) * (config.multicast > 1 ? 1.02 : 1);
  return {k_blocks, taps, k_blocks * k_block_clocks, std::ceil(1.0 * launch.args.tiles / launch.clusters)};
}

Share loading(const WgmmaLaunch& launch, const MainLoop& loop) {
  const WgmmaConfig& config = launch.config;
  const WgmmaBudget& budget = config.budget;
  const double a_bytes = loop.a_blocks() * config.a_stage.length * config.tile.k_bytes;
  Share share{.l2_bytes = loop.k_blocks * config.b_stage_bytes() /
                          (budget.resident_b ? loop.tiles : config.multicast)};

  // A pipeline that holds less than a round trip's work stalls.
  const bool holds_all =
      loop.tiles == 1 && budget.a_stages >= loop.a_blocks() && budget.b_stages >= loop.k_blocks;
  const double ahead =
      lesser((budget.a_stages - 1) * loop.taps, budget.resident_b ? loop.k_blocks : budget.b_stages - 1.5);
  double trips = holds_all ? 0 : loop.k_blocks / greater(ahead, 0.5);
  if (config.a_stage.load == ALoad::tma) {
    share.l2_bytes += a_bytes;
  } else {
    const int copy_bytes = config.a_stage.vector * bytes_of(config.layer.x.type);
    const double requests = a_bytes / copy_bytes / warp_size;
    const double spread = static_cast<double>(launch.args.gemm.layer.x.pixel) * config.load_stride(2);
    share.instructions = 3.5 * requests;
    // A request takes the L1 cache a clock for each line that it touches.
    share.wavefronts = requests * lesser(32.0, 1 + spread * copy_bytes / 4) + a_bytes / 128;
    share.l2_bytes += a_bytes * lesser(spread, 4.0);
    // Through registers a warp has 64 requests in flight, and none while it stores them.
    if (config.a_stage.load == ALoad::gather) trips = greater(trips, 1.6 * requests / 64 / config.a_warps());
  }
  share.idle_clocks = greater(trips * round_trip_clocks - loop.tensor_clocks, 0.0);
  return share;
}

Share multiplying(const WgmmaConfig& config, const MainLoop& loop) {
  const WgmmaTile& tile = config.tile;
  const bool tf32x3 = config.layer.math == Math::tf32x3;
  const double fragments = tile.m() * tile.k_bytes / 512.0;
  const double conflicts = power_of_two_in(config.read_stride(2), 8);
  const double splitting = tf32x3 ? 12 * fragments + 1.0 * tile.m() * tile.n / warp_size : 0;
  // With a second consumer, one multiplies while the other waits, splits floats and adds.
  const double alone = tf32x3 ? 150.0 * tile.mmas + splitting / 4 / tile.consumers : 60;
  const double covered = loop.tensor_clocks / loop.k_blocks * (tile.consumers - 1) / tile.consumers;
  return {.instructions = loop.k_blocks * (100 * tile.consumers + 4 * fragments + splitting),
          .wavefronts = loop.k_blocks * (4 * fragments * conflicts +
                                         tile.m() / 64.0 * config.term_bytes() / 128 * (tf32x3 ? 3 : 1)),
          .idle_clocks = loop.k_blocks * greater(alone - covered, 0.0)};
}

Share storing(const WgmmaConfig& config) {
  const double outputs = config.tile.m() * lesser(config.stored_n(), config.gemm_n());
  const double stores = outputs / config.store_vector / warp_size;
  Share share{.instructions = 400 * config.tile.consumers +
                              outputs / warp_size * (config.is_staged() ? 2.5 : 1) + 8 * stores,
              .wavefronts = config.is_staged() ? outputs / 16 + 2 * stores : 8 * stores,
              .l2_bytes = outputs * bytes_of(config.layer.y.type)};
  // Accumulators cross between blocks at about 32 bytes a clock.
  const double reducing = config.split_k > 1 ? config.tile.m() * config.tile.n / 8.0 : 0;
  share.idle_clocks = reducing + std::max({share.instructions / 2, share.wavefronts, share.l2_bytes / 64});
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

double visited_share(const WgmmaLaunch& launch) {
  const WgmmaConfig& config = launch.config;
  if (config.layer.transposed) return 1.0 / config.phases();
  // A tile spans little of the outermost axis. The longer it is, the likelier it runs into a tap's inputs.
  const int outer = lesser(3 - config.layer.rank, 2);
  const GemmArgs& gemm = launch.args.gemm;
  const double samples = static_cast<double>(gemm.layer.batch) * config.multicast * config.tile.m() /
                         static_cast<double>(gemm.m);
  const double inside = share_inside(config.axis(outer), gemm.layer.in[outer].value);
  return band_share(launch) * lesser(1.0, inside + samples * 2 / 3);
}

Work wgmma_work(const Problem& problem, const DeviceFacts& device, const WgmmaLaunch& launch) {
  const WgmmaConfig& config = launch.config;
  const MainLoop loop = main_loop_of(launch);
  // 3xTF32 weights have two terms.
  const double low_terms = config.b_terms() == 1 ? 0
                                                 : 1.0 * config.taps() * config.channel_blocks() *
                                                       config.gemm_n() * config.tile.k_bytes;
  Work work{.blocks = blocks_of(launch, device),
            .threads = config.threads(),
            .shared_bytes = config.shared_bytes(),
            .registers = config.launch_registers(),
            .memory_bytes = problem.traffic_bytes + low_terms,
            .tensor_clocks = loop.tensor_clocks,
            // A tensor map, the first loads, and a cluster's barriers.
            .round_trips = (config.cluster() > 1 ? 4 : 2) / loop.tiles,
            .warp_specialized = true};
  for (const Share& share : {loading(launch, loop), multiplying(config, loop), storing(config)}) {
    work.instructions += share.instructions;
    work.shared_wavefronts += share.wavefronts;
    work.l2_bytes += share.l2_bytes;
    work.round_trips += share.idle_clocks / round_trip_clocks;
  }
  return work;
}

}  // namespace convolt
