#include "host/families/wgmma.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "host/families/family.hpp"

namespace convolt {
namespace {

/// Consumers, and the products of 64 rows that each holds.
constexpr std::pair<int, int> row_shapes[] = {{2, 1}, {2, 2}, {3, 1}, {2, 4}, {1, 1}, {1, 2}};
/// Blocks on a multiprocessor, and the producers of each.
constexpr std::pair<int, int> block_shapes[] = {{1, 1}, {2, 1}, {1, 2}};
/// Sharers and parts.
constexpr std::pair<int, int> cluster_shapes[] = {{1, 1}, {2, 1}, {1, 2}, {1, 4}, {1, 8}};

constexpr int max_strip_stages = 8;
constexpr int max_filter_stages = 12;
constexpr int max_kept_stages = 32;

/// Every index fits 32 bits, and the depth is worth a slab.
bool serves(const Problem& problem, const DeviceFacts& device) {
  const LayerConfig& layer = problem.layer;
  return device.arch == 90 && problem.operation.conv() && layer.groups == 1 && !layer.wide &&
         layer.channels >= 8 && Offset{layer.taps()} * (layer.channels + 64) * (layer.filters + 32) < 1 << 30;
}

/// A fold needs the same inputs for every phase, or it would multiply zeros.
int fold_of(const LayerConfig& layer) {
  const AxisConfig& axis = layer.axes[2];
  const bool fits = layer.y.channels_last() ? axis.stride <= 16 : 8 % axis.stride == 0;
  return layer.transposed && fits && axis.dilation == 1 && axis.kernel % axis.stride == 0 ? axis.stride : 1;
}

/// What is the same for all of a problem's candidates.
WgmmaLaunch product_of(const Problem& problem) {
  WgmmaLaunch launch{
      .config = {.layer = problem.layer, .fold = fold_of(problem.layer), .sharers = 1, .parts = 1},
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

/// The share of the taps that a tile visits. A tile spans little of the outermost axis, so that is where
/// whole taps can be skipped.
double visited_share(const WgmmaLaunch& launch) {
  const WgmmaConfig& config = launch.config;
  const int outer = lesser(3 - config.layer.rank, 2);
  if (config.layer.transposed) return 1.0 / config.phases();
  const IgemmArgs& product = launch.args.product;
  const Offset sample_rows = product.rows / product.layer.batch;
  const double span = config.sharers * config.tile.rows() / static_cast<double>(sample_rows);
  return lesser(1.0, share_inside(config.axis(outer), product.layer.in[outer].value) + span / 3);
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

/// Picks the loader. False if the halo is of no use or too long.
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

/// Shares out the registers. False if the sums do not fit.
bool fit_registers(WgmmaConfig& config) {
  const WgmmaTile& tile = config.tile;
  WgmmaBudget& budget = config.budget;
  const int slices = tile.depth_bytes / 32;
  const int products =
      config.layer.math == Math::split ? tile.columns / 2 + 8 * slices : 4 * slices * tile.products;
  const int needed = tile.products * (tile.columns / 2 + 2) + greater(products, 32) + 32;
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

/// How many taps share a strip, and how many strips a tile has, at most.
std::pair<int, int> taps_and_strips(const WgmmaConfig& config) {
  std::pair counts{1, config.slabs()};
  for (int a = 0; a < 3; ++a) {
    const AxisConfig axis = config.axis(a);
    const int apart = config.phase_count(a) / std::gcd(config.phase_count(a), axis.dilation);
    (config.in_halo(a) ? counts.first : counts.second) *= ceil_div(axis.kernel, apart);
  }
  return counts;
}

/// Sizes the grid and the rings. False if they do not fit.
bool fit_stages(WgmmaLaunch& launch, const DeviceFacts& device, bool keeps_filters) {
  WgmmaConfig& config = launch.config;
  WgmmaBudget& budget = config.budget;
  const int kinds = config.column_tiles() * config.phases();
  const Offset tiles = ceil_div(launch.args.product.rows, config.sharers * config.tile.rows()) * kinds;
  const int slots = device.multiprocessors * budget.blocks / config.cluster();
  if (needs_wide_index(tiles) || slots == 0 || (config.parts > 1 && tiles > 2 * slots)) return false;
  const bool persists = config.parts == 1 && tiles > slots;
  launch.args.tiles = static_cast<int>(tiles);
  // A block that keeps its filters must get tiles of one kind.
  launch.clusters = !persists ? launch.args.tiles : keeps_filters ? slots / kinds * kinds : slots;

  const auto [taps, all_strips] = taps_and_strips(config);
  const int strips = ceil_div(all_strips, config.parts);
  if (all_strips < config.parts) return false;
  if (keeps_filters && (!persists || kinds > slots || config.skips_taps || config.sharers > 1 ||
                        taps * strips > max_kept_stages))
    return false;

  // Loads that do not use TMA wait in the L1 cache, which has what shared memory leaves.
  const int for_all =
      device.shared_bytes_per_multiprocessor - (config.strip.feed == Feed::tma ? 0 : 32 << 10);
  const int room = lesser(device.shared_bytes_per_block, for_all / budget.blocks - 1024);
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

Work work_of(const Problem& problem, const DeviceFacts& device, const WgmmaLaunch& launch) {
  const WgmmaConfig& config = launch.config;
  const WgmmaTile& tile = config.tile;
  const WgmmaBudget& budget = config.budget;
  const Feed feed = config.strip.feed;
  const bool split = config.layer.math == Math::split;
  const double share = config.skips_taps ? visited_share(launch) : 1;
  const double taps = taps_and_strips(config).first;
  const double steps = config.parts > 1
                           ? taps * std::ceil(config.taps() * config.slabs() * share / taps / config.parts)
                           : config.taps() * config.slabs() * share;
  const double strips = steps / taps;
  const double turns = std::ceil(1.0 * launch.args.tiles / launch.clusters);

  // Whatever its width, an instruction takes as long as its rows need to leave the registers.
  const double tensor =
      steps *
      wgmma_clocks(config.layer.math, 1.0 * tile.rows() * greater(tile.columns, 32) * config.slab_channels());
  const double fragments = steps * tile.rows() * tile.depth_bytes / 512;
  const double operand_wavefronts = 4 * fragments * power_of_two_in(config.read_stride(2), 8) +
                                    steps * tile.rows() / 64 * config.term_bytes() / 128 * (split ? 3 : 1);

  // A request of a warp costs the L1 cache a clock for each line that it touches.
  const double requests = feed == Feed::tma ? 0
                                            : strips * config.strip.length * config.slab_channels() /
                                                  config.strip.run / warp_size;
  const double spread =
      feed == Feed::tma ? 1 : 1.0 * static_cast<double>(problem.args.x.pixel) * config.load_stride(2);
  const double lines = lesser(32.0, 1 + spread * config.strip.run * bytes_of(config.layer.x.type) / 4);
  const double strip_bytes = strips * config.strip.length * tile.depth_bytes;
  const double filter_bytes = steps * config.filter_bytes() / (budget.keeps_filters ? turns : 1);

  const double warps = 4 * tile.consumers;
  const double sums = tile.rows() * tile.columns;
  const double stored = tile.rows() * lesser(config.panel(), config.columns());
  const double stores = stored / config.store_run / warp_size;
  const double exit_instructions =
      warps * 100 + stored / warp_size * (config.is_staged() ? 2.5 : 1) + stores * 6;
  const double exit_wavefronts = config.is_staged() ? stored / 16 + stores * 2 : stores * 8;
  const double joined_wavefronts = config.parts > 1 ? sums * 4 / 32 : 0;
  const double stored_bytes = stored * bytes_of(config.layer.y.type);
  const double split_instructions = split ? 12 * fragments + steps * sums / warp_size : 0;

  // What the tensor cores wait for when no other block is there to use them.
  const double exit_clocks = std::max({exit_instructions / 2, exit_wavefronts, stored_bytes / 64});
  const double lone_clocks =
      tile.consumers > 1 ? 0 : steps * (split ? 150 * tile.products : 60) + split_instructions / 4;
  const double hands = requests / 64 / config.strip_warps();
  const double steps_ahead =
      lesser((budget.strip_stages - 1) * taps, budget.keeps_filters ? steps : budget.filter_stages - 1.5);
  const bool loads_at_once = turns == 1 && budget.strip_stages >= strips && budget.filter_stages >= steps;
  const double trips =
      std::max(loads_at_once ? 0 : steps / greater(steps_ahead, 0.5), feed == Feed::pixels ? 1.6 * hands : 0);
  const double waits = greater(trips - tensor / round_trip_clocks, 0.0) +
                       (exit_clocks + lone_clocks + joined_wavefronts) / round_trip_clocks;

  // A cluster lies in one group of about 16 multiprocessors, and some of those are left over.
  const int usable = config.cluster() <= 2 ? device.multiprocessors
                                           : greater(device.multiprocessors - 2 * config.cluster(), 1);
  return {
      .blocks = static_cast<Offset>(config.parts > 1 ? 1.0 * launch.args.tiles * config.parts *
                                                           device.multiprocessors / usable
                                                     : 1.0 * launch.args.tiles * config.sharers),
      .threads = config.threads(),
      .shared_bytes = config.shared_bytes(),
      .registers = config.launch_registers(),
      .memory_bytes = problem.traffic_bytes,
      .tensor_clocks = (tensor + steps * 16) * (config.sharers > 1 ? 1.02 : 1),
      .instructions =
          steps * warps * 25 + fragments * 4 + split_instructions + requests * 4 + exit_instructions,
      .l2_bytes = strip_bytes * lesser(spread, 4.0) + filter_bytes / config.sharers + stored_bytes,
      .shared_wavefronts = operand_wavefronts + requests * lines +
                           (feed == Feed::tma ? 0 : strip_bytes / 128) + exit_wavefronts,
      .round_trips = waits + (2 + (config.cluster() > 1 ? 2 : 0)) / turns,
      .specialised = true,
  };
}

std::string variant_of(const WgmmaConfig& config) {
  constexpr const char* feeds[] = {"tma", "pixels", "planes"};
  const WgmmaTile& tile = config.tile;
  return fmt::format("{}x{}x{} {} halo {} warpgroups {}+{} blocks {} {}", tile.rows(), tile.columns,
                     config.slab_channels(), feeds[static_cast<int>(config.strip.feed)], config.strip.halo,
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
    for (const Kind& kind :
         {Kind{0, config.strip.halo, cluster}, Kind{1, config.tile.rows(), config.budget.blocks},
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
      config.store_run = store_run_of(launch);
      if (config.panel() % (4 * config.column_run()) != 0) continue;
      config.skips_taps = config.layer.transposed || visited_share(launch) < 0.95;
      if (fit_stages(launch, device, true) || fit_stages(launch, device, false))
        shortlist.offer(launch, estimate(device, work_of(problem, device, launch)));
    }
  }
}

}  // namespace

void propose_wgmma(const Problem& problem, const DeviceFacts& device, Candidates& candidates) {
  if (!serves(problem, device)) return;
  WgmmaLaunch launch = product_of(problem);
  if (needs_wide_index(launch.args.product.rows)) return;
  const std::vector<int> widths = widths_of(launch.config);
  Shortlist shortlist;
  for (const auto& [consumers, products] : row_shapes) {
    if (consumers * products > 1 && 32 * consumers * products >= launch.args.product.rows) continue;
    for (const int depth_bytes : {128, 64}) {
      if (depth_bytes > 64 && problem.layer.channels * bytes_of(problem.layer.x.type) <= 64) continue;
      launch.config.tile = {.consumers = consumers, .products = products, .depth_bytes = depth_bytes};
      for (int halo = 0; halo <= problem.layer.rank; ++halo) {
        if (!choose_strip(launch, halo)) continue;
        for (const int width : widths) {
          launch.config.tile.columns = width;
          offer_launches(problem, device, launch, shortlist);
        }
      }
    }
  }
  shortlist.add_to(candidates);
}

}  // namespace convolt
