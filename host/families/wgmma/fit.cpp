#include <algorithm>
#include <numeric>

#include "host/families/wgmma/wgmma.hpp"

namespace convolt {
namespace {

constexpr int max_a_stages = 8;
constexpr int max_b_stages = 12;
constexpr int max_resident_stages = 32;
constexpr int max_stages_of_one_tile = 20;

/// A block with so many K blocks hardly notices starting and ending.
constexpr int many_k_blocks = 64;

constexpr int longest_a_stage = 1024;

/// The halos of lines so long add little to an A stage.
constexpr int long_line = 32;

/// Lays out the grid of positions, and gives the most of them that a tile can need. Nothing if rows would not
/// lie in order, as in a span whose lines are shorter than the output's.
std::optional<Offset> lay_out_positions(WgmmaLaunch& launch) {
  const WgmmaConfig& config = launch.config;
  const GemmArgs& gemm = launch.args.gemm;
  const bool is_span = config.a_stage.load == ALoad::span;
  const bool is_lines = config.a_stage.load == ALoad::lines;
  const Offset rows = config.tile.m();
  Offset length = 1;
  Offset pitch = 1;   // Positions between neighbours along the axis,
  Offset period = 1;  // and rows.
  Offset covered = 0;
  Offset last = 0;  // The position of the last row, along the axes so far.
  // Each time that a tile's rows step along an axis, they jump what the axes inside it have not covered.
  const auto add_steps = [&](Offset stride) {
    const Offset steps = launch.pixels_vary && covered > 0
                             ? ceil_div(rows - 1, launch.least_width)
                             : (period - std::gcd(period, rows) + rows - 1) / period;
    length += steps * greater(stride * pitch - covered, 0);
  };
  for (int a = 2; a >= 0; --a) {
    const Offset grid = gemm.grid[a].value;
    const Offset reach = config.in_halo(a) ? config.axis(a).reach() : 0;
    if (grid > 1 && last > config.read_stride(a) * pitch) return std::nullopt;
    launch.args.positions[a] =
        is_span ? gemm.layer.in[a].value : (grid - 1) * config.read_stride(a) + 1 + reach;
    if (a == 2 && is_lines) {
      // A chunk that runs on into the next line must be all padding.
      const int lead_in = config.chunk_phase() == 0 ? 0 : round_up(-config.axis(a).lowest(), 8);
      launch.args.positions[a] =
          greater(round_up(launch.args.positions[a].value, 8), gemm.layer.in[a].value + lead_in);
    }
    if (grid > 1 || a == 2 || launch.pixels_vary) {
      add_steps(config.read_stride(a));
      covered = grid * config.read_stride(a) * pitch;
    }
    length += reach * pitch;
    last += (grid - 1) * config.read_stride(a) * pitch;
    pitch *= launch.args.positions[a].value;
    period *= grid;
  }
  // In a span each sample starts a chunk, and each plane up to a chunk later.
  const int vector = config.a_stage.vector;
  const int late = config.a_stage.skew == 0 ? 0 : vector - 1;
  if (is_span) pitch = round_up(greater(pitch + late, last), vector);
  launch.args.in_sample = pitch;
  if (gemm.layer.batch > 1 || launch.batch_varies) add_steps(1);
  if (needs_wide_index(pitch * (gemm.layer.batch + (is_span ? 1 : 0)))) return std::nullopt;
  if (is_span) return length + vector - 1 + late;
  if (!launch.batch_varies && !launch.pixels_vary) length = lesser(length, pitch * gemm.layer.batch);
  return config.a_stage.halo_axes == 0 ? rows : length + vector - 1;
}

/// Sizes an A stage in multiples of `unit`, and counts the A blocks and their taps.
bool measure_a_stage(WgmmaLaunch& launch, int unit) {
  WgmmaConfig& config = launch.config;
  const int outermost = 3 - config.a_stage.halo_axes;
  // A halo of whole lines is as long as they are.
  if (outermost < 2 && launch.pixels_vary) return false;
  if (outermost < 3 && config.axis(outermost).kernel <= config.phase_count(outermost)) return false;
  const std::optional<Offset> length = lay_out_positions(launch);
  if (!length || *length > longest_a_stage) return false;
  config.a_stage.length = round_up(static_cast<int>(*length), unit);
  launch.stage_taps = 1;
  launch.a_blocks = config.channel_blocks();
  for (int a = 0; a < (config.is_stacked() ? 1 : 3); ++a)
    (config.in_halo(a) ? launch.stage_taps : launch.a_blocks) *=
        ceil_div(config.axis(a).kernel, config.axis(a).tap_step());
  return true;
}

bool is_windowless(const WgmmaLaunch& launch) {
  const WgmmaConfig& config = launch.config;
  const GemmArgs& gemm = launch.args.gemm;
  return std::ranges::all_of(std::array{0, 1, 2}, [&](int a) {
    return config.axis(a).lowest() == 0 && config.axis(a).reach() == 0 &&
           config.axis(a).input_stride() == 1 && gemm.grid[a].value == gemm.layer.in[a].value;
  });
}

int store_vector_of(const WgmmaLaunch& launch) {
  const WgmmaConfig& config = launch.config;
  const int vector = config.layer.y.vector;
  if (config.layer.y.channels_last())
    return power_of_two_in(config.layer.out_channels,
                           power_of_two_in((config.stored_n() | config.tile.n) / 4, vector));
  if (config.fold == 1 && !config.is_staged) return 1;
  if (config.fold == 1 && config.phases() == 1 && !config.is_stacked()) return vector;
  if (config.phase_count(2) > 1) return 1;
  const int in_line = power_of_two_in(launch.out_grain[2], vector);
  return config.fold == 1 ? in_line : power_of_two_in(config.fold | config.fold_shift(), in_line);
}

/// The tiles that have the same rows.
Offset kinds_of(const WgmmaConfig& config) {
  return Offset{config.n_tiles()} * config.layer.groups * config.phases();
}

Offset tiles_of(const WgmmaLaunch& launch) {
  const WgmmaConfig& config = launch.config;
  return ceil_div(launch.args.gemm.m, config.multicast * config.tile.m()) * kinds_of(config);
}

/// The clusters that the device holds at once.
int slots_of(const WgmmaConfig& config, const DeviceFacts& device) {
  return device.multiprocessors * config.budget.occupancy / config.cluster();
}

void size_grid(WgmmaLaunch& launch, const DeviceFacts& device) {
  const int tiles = launch.args.tiles = static_cast<int>(tiles_of(launch));
  launch.clusters = launch.persistent_clusters > 0 && tiles > slots_of(launch.config, device)
                        ? launch.persistent_clusters
                        : tiles;
}

}  // namespace

// A fold needs the same inputs for every phase, or it would multiply zeros.
int fold_of(const LayerConfig& layer) {
  const AxisConfig& axis = layer.axes[2];
  const bool fits = layer.y.channels_last() ? axis.stride <= 16 : 8 % axis.stride == 0;
  return layer.transposed && fits && axis.dilation == 1 && axis.kernel % axis.stride == 0 ? axis.stride : 1;
}

WgmmaLaunch wgmma_gemm(const Problem& problem, int fold, int bands, int stack) {
  WgmmaLaunch launch{.config = {.layer = problem.layer,
                                .tile = {.stack = stack},
                                .fold = fold,
                                .bands = bands,
                                .multicast = 1,
                                .split_k = 1},
                     .args = {.gemm = {.layer = problem.args, .m = problem.args.batch}},
                     .is_aligned = problem.input_vector(0) == chunk_elements(problem.layer.x.type),
                     .batch_varies = problem.batch_varies,
                     .pixels_vary = problem.pixels_vary(),
                     .out_grain = problem.out_grain};
  const WgmmaConfig& config = launch.config;
  for (int a = 0; a < 3; ++a) {
    const Offset outputs = problem.args.out[a].value;
    launch.args.gemm.grid[a] = a == 2 && config.fold > 1
                                   ? ceil_div(outputs + config.fold_shift(), config.fold)
                                   : ceil_div(outputs, config.phase_count(a) * (a == 1 ? stack : 1));
    launch.args.gemm.m *= launch.args.gemm.grid[a].value;
  }
  const Offset width = launch.args.gemm.grid[2].value;
  launch.least_width = problem.varies[2] ? std::clamp<Offset>(width / 3, 1, long_line) : width;
  return launch;
}

bool keep_samples_apart(WgmmaLaunch& launch) {
  const WgmmaConfig& config = launch.config;
  const GemmArgs& gemm = launch.args.gemm;
  const Offset in_sample = gemm.m / gemm.layer.batch;
  Offset grain = launch.pixels_vary ? 1 : in_sample;
  for (int a = 0; a < 3 && launch.pixels_vary; ++a) {
    const int in_row = config.phase_count(a) * (a == 1 ? config.tile.stack : 1);
    if (launch.out_grain[a] % in_row == 0 && config.fold == 1) grain *= launch.out_grain[a] / in_row;
  }
  const auto are_whole = [&](int rows) {
    return (gemm.layer.batch == 1 && !launch.batch_varies) || grain % rows == 0;
  };
  const auto varies = [](const TensorConfig& operand) { return !operand.is_same_for_all_pixels(); };
  if (std::ranges::any_of(config.layer.prologue.operands, varies) && !are_whole(config.tile.m()))
    return false;
  if (!config.layer.takes_moments) return true;
  launch.args.chunks = ceil_div(in_sample, 64 * config.tile.mmas);
  return config.fold == 1 && are_whole(64 * config.tile.mmas);
}

bool choose_a_stage(WgmmaLaunch& launch, int halo_axes) {
  WgmmaConfig& config = launch.config;
  const TensorConfig& x = config.layer.x;
  config.a_stage = {.halo_axes = halo_axes, .vector = 1};
  if (!measure_a_stage(launch, 8)) return false;
  if (input_map(launch)) return true;
  config.a_stage.length = round_up(config.a_stage.length, warp_size);
  if (!x.channels_last() && is_windowless(launch)) config.a_stage.vector = x.vector;
  config.a_stage.load = config.a_stage.vector * bytes_of(x.type) >= 4 ? ALoad::planes : ALoad::gather;
  return !config.is_stacked() || !config.has_planes();
}

bool choose_span(WgmmaLaunch& launch, int halo_axes) {
  WgmmaConfig& config = launch.config;
  const LayerArgs& layer = launch.args.gemm.layer;
  const int vector = chunk_elements(config.layer.x.type);
  const Offset pixels = layer.in[0].value * layer.in[1].value * layer.in[2].value;
  config.a_stage = {.load = ALoad::span,
                    .halo_axes = halo_axes,
                    .vector = vector,
                    .skew = static_cast<int>(pixels % vector)};
  // Whole chunks must not run past the last plane, and each eight channels of a stage must be equally late.
  return !config.is_stacked() && !launch.pixels_vary && config.layer.x.strides.pixel == 1 &&
         layer.x.channel == pixels && config.tile.mmas <= 2 && launch.is_aligned &&
         config.layer.in_channels * pixels % vector == 0 &&
         config.block_k() / 8 * config.a_stage.skew % vector == 0 && measure_a_stage(launch, vector);
}

bool choose_lines(WgmmaLaunch& launch, int halo_axes) {
  WgmmaConfig& config = launch.config;
  const TensorConfig& x = config.layer.x;
  config.a_stage = {.load = ALoad::lines, .halo_axes = halo_axes, .vector = 8, .is_transposed = true};
  return halo_axes > 0 && !launch.pixels_vary && x.strides.pixel == 1 && !x.channels_last() &&
         x.vector == 8 && launch.args.gemm.layer.in[2].value % 8 == 0 && config.axis(2).lowest() <= 0 &&
         measure_a_stage(launch, 8);
}

bool choose_stores(WgmmaLaunch& launch) {
  launch.config.store_vector = store_vector_of(launch);
  return (launch.config.stored_n() | launch.config.tile.n) % (4 * launch.config.column_vector()) == 0;
}

bool fit_registers(WgmmaConfig& config) {
  const WgmmaTile& tile = config.tile;
  WgmmaBudget& budget = config.budget;
  const int k_steps = tile.k_bytes / 32;
  // f32 keeps the sums of a chain, the terms of A that are in flight, and the next A. A stack keeps an
  // address with each fragment. The epilogue needs 32 in any case.
  const int operands = is_split(config.layer.math)
                           ? tile.n / 2 + (config.layer.math == Math::f16x3 ? 10 : 12) * k_steps
                       : config.is_stacked() ? 6 * k_steps * config.layer.axes[2].kernel
                                             : 4 * k_steps * tile.mmas;
  // ptxas overlaps the addressing of more than two MMAs, which keeps more of it live.
  const int indices = (config.a_stage.load == ALoad::span ? 4 + 2 * config.layer.rank
                       : tile.mmas > 2                    ? 7
                                                          : 4) *
                          tile.mmas +
                      (config.a_stage.is_split ? 10 : 0);
  const int needed = registers_for(scalar_registers::wgmma, false,
                                   {.accumulators = tile.accumulators() * tile.n / 2,
                                    .operands = greater(operands, 32),
                                    .indices = indices});
  const auto fits_beside = [&](int producer_registers) {
    budget.producer_registers = producer_registers;
    const int left = config.launch_registers() * (tile.consumers + budget.producers) -
                     producer_registers * budget.producers;
    budget.consumer_registers = lesser(left / tile.consumers / 8 * 8, 232);
    // The assembler holds a single instruction to the registers that the block starts with.
    return greater(producer_registers, tile.n / 2 + 32) <= config.launch_registers() &&
           needed <= budget.consumer_registers;
  };
  if (config.layer.has_prologue())
    return fits_beside(round_up(44 + 4 * greater(config.layer.prologue.operand_count, 3), 8));
  if (config.a_stage.is_split) return fits_beside(WgmmaBudget::to_keep_floats) || fits_beside(56);
  return fits_beside(config.a_stage.load == ALoad::gather ? 104
                     : config.a_stage.load == ALoad::tma  ? 40
                                                          : 56);
}

bool fit_stages(WgmmaLaunch& launch, const DeviceFacts& device, bool resident_b) {
  WgmmaConfig& config = launch.config;
  WgmmaBudget& budget = config.budget;
  const Offset kinds = kinds_of(config);
  if (needs_wide_index(kinds)) return false;
  const Offset tiles = tiles_of(launch);
  const int slots = slots_of(config, device);
  if (needs_wide_index(tiles) || slots == 0 || (config.split_k > 1 && tiles > Offset{3} * slots))
    return false;
  const int taps = launch.stage_taps;
  const int lines = config.block_lines();
  // Tiles that skip padding differ in length, and the GPU deals blocks out more evenly than a fixed order
  // does.
  const bool uneven = config.skips_taps && !config.layer.transposed &&
                      taps * launch.a_blocks * config.b_taps() >= many_k_blocks;
  // A class has sizes of twice the typical one.
  const int growth = launch.batch_varies || launch.pixels_vary ? 2 : 1;
  const bool persistent = config.split_k == 1 && growth * tiles > slots && !uneven;
  // A block with resident B must get tiles of one kind.
  launch.persistent_clusters = static_cast<int>(!persistent ? 0 : resident_b ? slots / kinds * kinds : slots);
  // Any other must get each phase in turn, if some phases have fewer taps.
  if (persistent && !resident_b &&
      taps * launch.a_blocks * config.phases() > config.taps() * config.channel_blocks()) {
    while (std::gcd(launch.persistent_clusters, kinds) > 1) --launch.persistent_clusters;
  }
  size_grid(launch, device);

  const int a_blocks = ceil_div(launch.a_blocks, config.split_k);
  if (resident_b && (!persistent || kinds > slots || (config.skips_taps && !config.layer.transposed) ||
                     config.multicast > 1 || config.b_parts() > 1 || taps * a_blocks > max_resident_stages))
    return false;

  // Loads of less than a chunk wait in the L1 cache, which has what shared memory leaves.
  const int for_all = device.shared_bytes_per_multiprocessor -
                      (config.a_stage.load == ALoad::tma || config.copies_chunks() ? 0 : 32 << 10);
  const int room = lesser(device.shared_bytes_per_block, for_all / budget.occupancy - shared_bytes_reserved);
  const int most_a_stages = persistent ? max_a_stages : lesser(a_blocks * lines, max_stages_of_one_tile);
  const int all_b_stages = taps * a_blocks * config.b_parts();
  const int most_b_stages = persistent ? max_b_stages : lesser(all_b_stages, max_stages_of_one_tile);
  budget.resident_b = resident_b;
  budget.a_stages = lesser(most_a_stages, config.is_stacked() ? 3 : 2);
  budget.b_stages = resident_b ? taps * a_blocks : lesser(most_b_stages, config.is_stacked() ? 2 : 3);
  if (config.shared_bytes() > room) return false;
  const auto grow = [&](int& stages, int most) {
    if (++stages <= most && config.shared_bytes() <= room) return true;
    --stages;
    return false;
  };
  // The pipeline that runs fewer K blocks ahead grows first.
  for (bool grew = true; grew;) {
    const bool a_lags = (budget.a_stages - 1) * taps < budget.b_stages * lines;
    grew = (a_lags && grow(budget.a_stages, most_a_stages)) ||
           (!resident_b && grow(budget.b_stages, most_b_stages)) || grow(budget.a_stages, most_a_stages);
  }
  budget.holds_all = !persistent && config.multicast == 1 && budget.a_stages == a_blocks * lines &&
                     budget.b_stages == all_b_stages;
  return true;
}

bool resize_grid(WgmmaLaunch& launch, const Problem& problem, const DeviceFacts& device) {
  const WgmmaConfig& config = launch.config;
  launch.args = wgmma_gemm(problem, config.fold, config.bands, config.tile.stack).args;
  const bool is_narrow = config.a_stage.halo_axes > 0 && launch.args.gemm.grid[2].value < launch.least_width;
  if (is_narrow || needs_wide_index(launch.args.gemm.m) || needs_wide_index(tiles_of(launch)) ||
      !keep_samples_apart(launch) || !lay_out_positions(launch))
    return false;
  size_grid(launch, device);
  return config.a_stage.load != ALoad::tma || input_map(launch);
}

}  // namespace convolt
