#include <algorithm>
#include <numeric>

#include "host/families/wgmma/wgmma.hpp"

namespace convolt {
namespace {

constexpr int max_strip_stages = 8;
constexpr int max_filter_stages = 12;
constexpr int max_kept_stages = 32;

/// A block with so many steps hardly notices starting and ending.
constexpr int many_steps = 64;

/// A fold needs the same inputs for every phase, or it would multiply zeros.
int fold_of(const LayerConfig& layer) {
  const AxisConfig& axis = layer.axes[2];
  const bool fits = layer.y.channels_last() ? axis.stride <= 16 : 8 % axis.stride == 0;
  return layer.transposed && fits && axis.dilation == 1 && axis.kernel % axis.stride == 0 ? axis.stride : 1;
}

/// Lays out the grid of positions, and gives the most of them that a tile can need.
Offset lay_out_positions(WgmmaLaunch& launch) {
  const WgmmaConfig& config = launch.config;
  const IgemmArgs& product = launch.args.product;
  const Offset rows = config.tile.rows();
  Offset length = 1;
  Offset pitch = 1;   // Positions between neighbours along the axis,
  Offset period = 1;  // and rows.
  Offset covered = 0;
  // Each time that a tile's rows step along an axis, they jump what the axes inside it have not covered.
  const auto add_steps = [&](Offset stride) {
    const Offset steps = (period - std::gcd(period, rows) + rows - 1) / period;
    length += steps * greater(stride * pitch - covered, 0);
  };
  for (int a = 2; a >= 0; --a) {
    const Offset grid = product.grid[a].value;
    const Offset reach = config.in_halo(a) ? config.reach(a) : 0;
    launch.args.positions[a] = (grid - 1) * config.read_stride(a) + 1 + reach;
    add_steps(config.read_stride(a));
    length += reach * pitch;
    covered = grid * config.read_stride(a) * pitch;
    pitch *= launch.args.positions[a].value;
    period *= grid;
  }
  if (product.layer.batch > 1) add_steps(1);
  const Offset all = pitch * product.layer.batch;
  return needs_wide_index(all) ? all : config.strip.halo == 0 ? rows : lesser(length, all);
}

bool is_windowless(const WgmmaLaunch& launch) {
  const WgmmaConfig& config = launch.config;
  const IgemmArgs& product = launch.args.product;
  return std::ranges::all_of(std::array{0, 1, 2}, [&](int a) {
    return config.lowest(a) == 0 && config.reach(a) == 0 && config.input_stride(a) == 1 &&
           product.grid[a].value == product.layer.in[a].value;
  });
}

int store_run_of(const WgmmaLaunch& launch) {
  const WgmmaConfig& config = launch.config;
  const int vector = config.layer.y.vector;
  if (config.layer.y.channels_last())
    return power_of_two_in(config.layer.filters, power_of_two_in(config.panel() / 4, vector));
  if (config.fold == 1 && config.phases() == 1) return vector;
  if (config.phase_count(2) > 1) return 1;
  const int in_line = power_of_two_in(launch.args.product.layer.out[2].value, vector);
  return config.fold == 1 ? in_line : power_of_two_in(config.fold | config.fold_shift(), in_line);
}

}  // namespace

WgmmaLaunch wgmma_product(const Problem& problem, int bands) {
  WgmmaLaunch launch{.config = {.layer = problem.layer,
                                .fold = fold_of(problem.layer),
                                .bands = bands,
                                .sharers = 1,
                                .parts = 1},
                     .args = {.product = {.layer = problem.args, .rows = problem.args.batch}}};
  const WgmmaConfig& config = launch.config;
  for (int a = 0; a < 3; ++a) {
    const Offset outputs = problem.args.out[a].value;
    launch.args.product.grid[a] = a == 2 && config.fold > 1
                                      ? ceil_div(outputs + config.fold_shift(), config.fold)
                                      : ceil_div(outputs, config.phase_count(a));
    launch.args.product.rows *= launch.args.product.grid[a].value;
  }
  return launch;
}

bool choose_strip(WgmmaLaunch& launch, int halo) {
  WgmmaConfig& config = launch.config;
  const TensorConfig& x = config.layer.x;
  config.strip = {.halo = halo, .run = 1};
  if (halo > 0 && config.axis(3 - halo).kernel <= config.phase_count(3 - halo)) return false;
  const Offset length = lay_out_positions(launch);
  if (length > 1024) return false;
  config.strip.length = round_up(static_cast<int>(length), 16);
  if (input_map(launch)) return true;
  config.strip.length = round_up(config.strip.length, warp_size);
  if (!x.channels_last() && is_windowless(launch)) config.strip.run = x.vector;
  config.strip.feed = config.strip.run * bytes_of(x.type) >= 4 ? Feed::planes : Feed::pixels;
  return true;
}

bool choose_stores(WgmmaLaunch& launch) {
  launch.config.store_run = store_run_of(launch);
  return launch.config.panel() % (4 * launch.config.column_run()) == 0;
}

bool fit_registers(WgmmaConfig& config) {
  const WgmmaTile& tile = config.tile;
  WgmmaBudget& budget = config.budget;
  const int slices = tile.depth_bytes / 32;
  const int products =
      config.layer.math == Math::tf32x3 ? tile.columns / 2 + 8 * slices : 4 * slices * tile.products;
  const int needed = tile.products * (tile.columns / 2 + 4) + greater(products, 32) + 32;
  budget.producer_registers = config.strip.feed == Feed::pixels   ? 104
                              : config.strip.feed == Feed::planes ? 56
                                                                  : 40;
  const int left = config.launch_registers() * (tile.consumers + budget.producers) -
                   budget.producer_registers * budget.producers;
  budget.consumer_registers = lesser(left / tile.consumers / 8 * 8, 232);
  // The assembler holds a single instruction to the registers that the block starts with.
  return greater(budget.producer_registers, tile.columns / 2 + 32) <= config.launch_registers() &&
         needed <= budget.consumer_registers;
}

std::pair<int, int> taps_and_strips(const WgmmaConfig& config) {
  std::pair counts{1, config.slabs()};
  for (int a = 0; a < 3; ++a) {
    const AxisConfig axis = config.axis(a);
    const int apart = config.layer.transposed ? axis.stride / std::gcd(axis.stride, axis.dilation) : 1;
    (config.in_halo(a) ? counts.first : counts.second) *= ceil_div(axis.kernel, apart);
  }
  return counts;
}

bool fit_stages(WgmmaLaunch& launch, const DeviceFacts& device, bool keeps_filters) {
  WgmmaConfig& config = launch.config;
  WgmmaBudget& budget = config.budget;
  if (needs_wide_index(Offset{config.column_tiles()} * config.phases())) return false;
  const int kinds = config.column_tiles() * config.phases();
  const Offset tiles = ceil_div(launch.args.product.rows, config.sharers * config.tile.rows()) * kinds;
  const int slots = device.multiprocessors * budget.blocks / config.cluster();
  if (needs_wide_index(tiles) || slots == 0 || (config.parts > 1 && tiles > Offset{3} * slots)) return false;
  const auto [taps, all_strips] = taps_and_strips(config);
  // Tiles that skip padding differ in length, and the GPU deals blocks out more evenly than a fixed order
  // does.
  const bool uneven = config.skips_taps && !config.layer.transposed && taps * all_strips >= many_steps;
  const bool persists = config.parts == 1 && tiles > slots && !uneven;
  launch.args.tiles = static_cast<int>(tiles);
  // A block that keeps its filters must get tiles of one kind.
  launch.clusters = !persists ? launch.args.tiles : keeps_filters ? slots / kinds * kinds : slots;

  const int strips = ceil_div(all_strips, config.parts);
  if (all_strips < config.parts) return false;
  if (keeps_filters && (!persists || kinds > slots || (config.skips_taps && !config.layer.transposed) ||
                        config.sharers > 1 || taps * strips > max_kept_stages))
    return false;

  // Loads that do not use TMA wait in the L1 cache, which has what shared memory leaves.
  const int for_all =
      device.shared_bytes_per_multiprocessor - (config.strip.feed == Feed::tma ? 0 : 32 << 10);
  const int room = lesser(device.shared_bytes_per_block, for_all / budget.blocks - shared_bytes_reserved);
  const int most_strips = persists ? max_strip_stages : lesser(strips, max_strip_stages);
  const int most_filters = persists ? max_filter_stages : lesser(taps * strips, max_filter_stages);
  budget.keeps_filters = keeps_filters;
  budget.strip_stages = lesser(most_strips, 2);
  budget.filter_stages = keeps_filters ? taps * strips : lesser(most_filters, 3);
  if (config.shared_bytes() > room) return false;
  const auto grow = [&](int& stages, int most) {
    if (++stages <= most && config.shared_bytes() <= room) return true;
    --stages;
    return false;
  };
  // The ring that runs fewer steps ahead grows first.
  for (bool grew = true; grew;) {
    const bool strips_lag = (budget.strip_stages - 1) * taps < budget.filter_stages;
    grew = (strips_lag && grow(budget.strip_stages, most_strips)) ||
           (!keeps_filters && grow(budget.filter_stages, most_filters)) ||
           grow(budget.strip_stages, most_strips);
  }
  return true;
}

}  // namespace convolt
