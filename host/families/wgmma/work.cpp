#include <climits>
#include <cmath>

#include "cuda/core/moments.hpp"
#include "cuda/kernels/wgmma/store_batch.hpp"
#include "host/families/wgmma/wgmma.hpp"

namespace convolt {
namespace {

/// The K blocks that an A stage serves, on average.
double taps_of_a_stage(const WgmmaLaunch& launch) {
  const WgmmaConfig& config = launch.config;
  return 1.0 * launch.stage_taps * config.b_taps() / config.block_lines();
}

/// The producers' side of the main loop.
void count_loads(Work& work, const WgmmaLaunch& launch, double k_blocks) {
  const double taps = taps_of_a_stage(launch);
  const WgmmaConfig& config = launch.config;
  const WgmmaBudget& budget = config.budget;
  Counts& loop = work.main_loop;
  const double b_stages = k_blocks / config.b_taps();
  const double b_bytes = b_stages * config.b_stage_bytes();
  loop.loaded_bytes = b_bytes / (budget.resident_b ? work.tiles_per_block() : config.multicast);
  loop.multicasts = config.multicast > 1 ? b_stages : 0;
  // A B stage is released one K block late.
  const double ahead = lesser((budget.a_stages - 1) * taps,
                              budget.resident_b ? INT_MAX : (budget.b_stages - 1) * config.b_taps() - 1);
  const bool holds_all =
      work.tiles == work.blocks && budget.a_stages * taps >= k_blocks && budget.b_stages >= b_stages;
  loop.pipelined_trips = holds_all ? 0 : k_blocks / (ahead + 0.5);

  // 3xF16 reads its columns' scales before their weights.
  work.prologue.round_trips = config.layer.math == Math::f16x3 ? 2 : 1;
  work.prologue.barriers = config.multicast > 1 ? 2 : 1;
  work.prologue.loaded_bytes = config.b_stage_bytes();
  const int stage_bytes = config.a_stage.length * config.tile.k_bytes;
  const int copy_bytes = config.a_stage.vector * bytes_of(config.layer.x.type);
  const double spread = static_cast<double>(launch.args.gemm.layer.x.pixel) * config.load_stride(2);
  const ALoad load = config.a_stage.load;
  const auto count_a = [&](Counts& counts, double stages) {
    const double bytes = stages * stage_bytes;
    counts.loaded_bytes += bytes * (load == ALoad::tma ? 1 : lesser(spread, 4.0));
    if (load == ALoad::tma) return;
    // A span's requests take eight chunks of four planes.
    const double requests =
        config.copies_chunks()
            ? stages * ceil_div(config.a_stage.length, 8 * config.a_stage.vector) * config.block_k() / 4
            : bytes / copy_bytes / warp_size;
    (load == ALoad::gather ? counts.global_loads : counts.async_copies) = requests;
    counts.cache_lines = requests * lesser(1 + spread * copy_bytes / 4, 1.0 * warp_size);
    counts.wavefronts = bytes / 128;
    counts.producer_loads = requests / config.a_warps();
    // Through registers a warp has 64 requests in flight, and none while it stores them.
    if (load == ALoad::gather)
      counts.pipelined_trips = greater(counts.pipelined_trips, counts.producer_loads / 64);
  };
  count_a(work.prologue, 1);
  count_a(loop, greater(k_blocks / taps - 1 / work.tiles_per_block(), 0.0));
}

/// Producers split each stage once, and consumers then load their terms with ldmatrix.
void count_presplit(Work& work, const WgmmaLaunch& launch, double k_blocks) {
  const WgmmaConfig& config = launch.config;
  const double a_registers = k_blocks * config.tile.m();
  const int passes = ceil_div(config.a_stage.length, warp_size);
  const double stages = k_blocks / launch.stage_taps;
  Counts& loop = work.main_loop;
  loop.scaled_operands = stages * passes * config.block_k() / 2;
  loop.shared_loads = a_registers * 3 / 8;
  loop.conversions = a_registers / 2;
  loop.wavefronts += stages * passes * 2 * config.block_k();
  loop.producer_splits = stages * ceil_div(passes, config.splitting_warps());
  work.prologue.awaited_splits = ceil_div(passes, config.splitting_warps());
}

/// Producers read and write each stage, four matrices at a time.
void count_transposing(Work& work, const WgmmaLaunch& launch, double k_blocks) {
  const WgmmaConfig& config = launch.config;
  const double stages = k_blocks / taps_of_a_stage(launch);
  const double accesses = 2 * config.a_stage.length * config.block_k() / 256.0;
  const double steps = 100 + 10 * accesses / config.a_warps();
  work.main_loop.wavefronts += stages * 4 * accesses;
  work.main_loop.shared_loads += stages * accesses;
  work.main_loop.producer_steps = stages * steps;
  work.prologue.dependent_steps = 2 * steps;
}

/// Producers read each stage, apply the prologue and write it back.
void count_prologue(Work& work, const WgmmaLaunch& launch, double k_blocks) {
  const WgmmaConfig& config = launch.config;
  const double stages = k_blocks / taps_of_a_stage(launch);
  const double steps = 40 + 1.0 * config.prologue_run() * config.block_k() / warp_size *
                                (instructions_in(config.layer.prologue.expression) + 2);
  // A warp that has a scheduler to itself still waits for its own results.
  const double sharing = greater(1.0 * ceil_div(config.prologue_warps(), 4) * config.budget.occupancy, 1.5);
  work.main_loop.wavefronts += stages * 2 * config.loaded_bytes() / 128;
  work.main_loop.producer_steps = stages * steps * sharing;
  work.prologue.dependent_steps = 4 * steps;
}

}  // namespace

Work wgmma_work(const Problem& problem, const WgmmaLaunch& launch) {
  const WgmmaConfig& config = launch.config;
  const WgmmaTile& tile = config.tile;
  const int all_k_blocks = config.taps() * config.channel_blocks();
  const double low_terms = config.layer.math == Math::tf32x3 ? 1.0 * config.weight_rows() * tile.k_bytes : 0;
  Work work{.blocks = Offset{launch.clusters} * config.cluster(),
            .tiles = Offset{launch.args.tiles} * config.cluster(),
            .cluster = config.cluster(),
            .threads = config.threads(),
            .producer_threads = config.budget.producers * warpgroup_size,
            .shared_bytes = config.shared_bytes(),
            .registers = config.launch_registers(),
            .min_blocks = config.budget.occupancy,
            .memory_bytes = problem.traffic_bytes + low_terms};
  const int taps = launch.stage_taps;
  double k_blocks = all_k_blocks * (config.skips_taps ? launch.visited_share : 1);
  // The slowest block has one more tile of the phase with the most taps. With resident B it has no other.
  if (config.layer.transposed)
    k_blocks += (taps * launch.a_blocks - k_blocks) / (config.budget.resident_b ? 1 : work.tiles_per_block());
  if (config.split_k > 1) k_blocks = taps * std::ceil(k_blocks / taps / config.split_k);
  count_loads(work, launch, k_blocks);

  Counts& loop = work.main_loop;
  const Math math = config.layer.math;
  const bool is_span = config.a_stage.load == ALoad::span && !config.a_stage.is_transposed;
  const int in_word = 4 / bytes_of(config.layer.x.type);
  // A stack loads each line once for all the taps above and below it.
  const double a_reads =
      config.is_stacked() ? k_blocks * config.block_lines() / config.layer.axes[1].kernel : k_blocks;
  const double a_registers = a_reads * tile.m() * tile.k_bytes / 128;
  const double wgmmas =
      k_blocks * tile.stack * tile.m() * tile.k_bytes / 2048 * (is_split(math) ? 3 : 1) / config.b_parts();
  const double waits = config.is_stacked() ? a_reads / config.unrolled_taps() : k_blocks;
  // Eight rows of a fragment that run over the end of a line skip its halo, and then share banks.
  const Offset width = launch.args.gemm.grid[2].value;
  const bool skips_halo = config.follows_input(2) && width % 8 != 0 &&
                          launch.args.positions[2].value != width * config.read_stride(2);
  const int stride_conflicts =
      is_span ? ceil_div(config.read_stride(2), in_word) : power_of_two_in(config.read_stride(2), 8);
  const double a_wavefronts = a_registers * (is_span ? in_word : 1);
  loop.k_blocks = waits;
  // However narrow an instruction is, its rows take as long to leave the registers.
  loop.wgmma_columns = wgmmas * greater(tile.n, 32);
  loop.drains = config.describes_a() ? 0 : waits * (is_split(math) ? tile.mmas : 2);
  loop.iterations = work.warps() * k_blocks / config.unrolled_taps();
  loop.shared_loads = config.describes_a()                               ? 0
                      : is_span || (config.has_planes() && in_word == 1) ? a_wavefronts
                                                                         : a_registers / 4;
  loop.conversions = is_span ? a_registers : 0;
  loop.wavefronts += a_wavefronts + wgmmas * tile.n / 4;
  loop.conflicts = a_wavefronts *
                   (stride_conflicts - 1 + (skips_halo ? lesser(7.0 / static_cast<double>(width), 1.0) : 0));
  loop.split_operands = math == Math::tf32x3 ? a_registers : 0;
  loop.scaled_operands = math == Math::f16x3 ? a_registers : 0;
  loop.arithmetic = is_split(math) ? (k_blocks + 1) * tile.m() * tile.n / warp_size : 0;

  if (config.a_stage.is_split) count_presplit(work, launch, k_blocks);
  if (config.a_stage.is_transposed) count_transposing(work, launch, k_blocks);
  if (config.layer.has_prologue()) count_prologue(work, launch, k_blocks);

  Counts& epilogue = work.epilogue;
  const double outputs = tile.stack * tile.m() * lesser(config.stored_n(), config.gemm_n());
  count_stores(epilogue, config.layer, outputs, config.store_vector);
  epilogue.coordinates = work.warps() * 4 * tile.mmas * (config.layer.rank + 1);
  epilogue.accumulators = outputs / warp_size;
  epilogue.staged = config.is_staged ? epilogue.accumulators : 0;
  epilogue.barriers = config.is_staged ? 2 * config.stored_n() / config.epilogue_n() : 0;
  epilogue.cache_lines = epilogue.stores * (config.is_staged ? 2 : 8);
  epilogue.reductions = config.split_k > 1 ? 1 : 0;
  epilogue.reduced_bytes = config.inbox_bytes();
  const double in_lane = epilogue.accumulators / work.warps();
  epilogue.dependent_steps = in_lane * (instructions_in(config.layer.epilogue.expression) - 1);
  if (operand_registers(config, 1).residuals > 0) {
    const StoreBatch batch = store_batch(config);
    epilogue.residual_trips = in_lane / config.store_vector /
                              (config.is_staged ? stores_in_flight(config, 1) : batch.rows * batch.columns);
  }
  if (config.layer.takes_moments) {
    epilogue.dependent_steps += 4 * in_lane + 8 * config.stored_n();
    const double shuffles = work.warps() * config.stored_n() / 4 * 6;
    epilogue.arithmetic += 4 * epilogue.accumulators + 2 * shuffles;
    epilogue.wavefronts += shuffles;
    epilogue.barriers += 2;
    epilogue.unfilled_bytes += tile.consumers * config.stored_n() * moment_count * sector_bytes;
  }
  // Straight from registers, channels-first stores fill a sector only with eight aligned floats.
  if (!config.layer.y.channels_last() && !config.is_staged) {
    const int piece = 8 * config.fold * bytes_of(config.layer.y.type);
    const int unit =
        power_of_two_in(problem.args.y.channel * bytes_of(config.layer.y.type) | piece, sector_bytes);
    epilogue.unfilled_bytes = outputs / 8 / config.fold * (sector_bytes - unit);
  }
  return work;
}

}  // namespace convolt
