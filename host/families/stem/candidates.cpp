#include <fmt/core.h>

#include <numeric>

#include "cuda/kernels/stem/config.hpp"
#include "host/families/patch.hpp"
#include "host/families/shortlist.hpp"

namespace convolt {
namespace {

constexpr int most_channels = 4;
constexpr int most_filter_bytes = 64 << 10;
constexpr int banks = 32;

bool serves(const Problem& problem) {
  const LayerConfig& layer = problem.layer;
  return problem.operation.conv() && !layer.transposed && layer.rank > 0 && layer.groups == 1 &&
         layer.channels <= most_channels && layer.taps() <= 4096;
}

/// Whether every window starts at the same place in a word, and has neighbouring taps side by side.
bool reads_pairs(const LayerConfig& layer) {
  const AxisConfig& width = layer.axes[2];
  const int in_pixel = layer.x.channels_last() ? layer.channels : 1;
  return bytes_of(layer.x.type) == 2 && (width.dilation == 1 || in_pixel % 2 == 0) &&
         (width.stride % 2 == 0 || in_pixel % 2 == 0);
}

/// Boxes of about 32 to 4096 pixels. Whole lines make the longest stretches of the input and the output.
std::vector<Box> output_boxes(const Problem& problem) {
  const Offset length = problem.args.out[2].value;
  const int pool = problem.pool.window[2];
  const bool one_line = problem.layer.rank == 1;
  // A box that is exactly as wide as the output keeps stores aligned, and costs a kernel for that width.
  const bool exact = length <= 64 || (length <= 512 && !problem.layer.y.channels_last() && !one_line);
  std::vector<Box> boxes;
  for (int pixels = 32; pixels <= 4096; pixels *= 2) {
    for (const int widest : {16, 64, 512}) {
      const int most = one_line ? pixels : lesser(widest, pixels);
      const int width = even_share(length, most, exact && length <= most ? pool : 16 * pool);
      const Box box = box_of_lines(problem, width, greater(pixels / width, 1));
      if (holds_whole_pools(problem, box) && std::ranges::find(boxes, box) == boxes.end())
        boxes.push_back(box);
    }
  }
  return boxes;
}

int output_run(const Problem& problem, const StemConfig& config) {
  const StemTile& tile = config.tile;
  const TensorConfig& y = problem.layer.y;
  if (y.channels_last()) return power_of_two_in(tile.warp_columns / 4, y.vector);
  const int pool = problem.pool.window[2];
  const int held = power_of_two_in(greater(tile.warp_rows / 8 / problem.pool.size(), 1), y.vector);
  int run = power_of_two_in(std::gcd(problem.args.out[2].value / pool, tile.outputs.size[2] / pool), held);
  // Eight threads still fill two sectors with 8 bytes each, and their windows then share fewer banks.
  while (run * bytes_of(y.type) > 8 &&
         config.patch.pixel_offset(run * pool * config.layer.axes[2].stride) % 32 == 0)
    run /= 2;
  return run;
}

/// It errs high, since it caps the compiler.
int registers_of(const StemConfig& config) {
  const int m = config.tile.warp_rows / 16;
  const int n = config.tile.warp_columns / 8;
  const int cells = 2 * m / config.cell().pixels();
  const int fragments = config.layer.math == Math::tf32x3 ? 8 * m + 8 * n : 2 * m * config.reads() + 2 * n;
  const int storing = 3 * cells + 4 * config.tile.run * config.layer.epilogue.operand_count;
  const int loading = config.patch.rounds_together() * (config.patch.item_registers() + 3);
  const int walking = config.tile.walks ? 8 + config.patch.rounds() * config.patch.item_registers() * 2 : 0;
  return (config.layer.wide ? 72 : 40) + walking +
         greater(4 * m * n + greater(fragments + cells, storing), loading);
}

/// Adds the epilogue of so many tiles. One store fills 8 pieces of the output if it is channels-last, and
/// 4 if not.
void add_stores(Work& work, const Problem& problem, const StemConfig& config, double tiles) {
  const StemTile& tile = config.tile;
  const TensorConfig& y = config.layer.y;
  const double stores =
      tiles * tile.warp_rows * tile.warp_columns / warp_size / config.pool.size() / tile.run;
  const int pieces = y.channels_last() ? 8 : 4;
  const int piece = warp_size / pieces * tile.run * bytes_of(y.type);
  const Offset pitch = y.channels_last() ? y.strides.pixel : stretch_unit(problem, tile.outputs);
  const int ragged = 32 - power_of_two_in(std::gcd(pitch * bytes_of(y.type), piece), 32);
  work.instructions += stores * 6;
  work.l2_bytes += stores * pieces * (piece + ragged + 8);
  work.shared_wavefronts += stores * pieces;
  add_stretches(work, stores * pieces * piece, stored_stretch(problem, tile.outputs, tile.filters));
}

Work work_of(const Problem& problem, const DeviceFacts& device, const StemConfig& config, Offset boxes) {
  const StemTile& tile = config.tile;
  Work work{.threads = config.threads(),
            .shared_bytes = config.shared_bytes(),
            .registers = registers_of(config),
            .memory_bytes = problem.traffic_bytes};
  const double turns = share_boxes(work, device, boxes, config.filter_tiles(), tile.walks);
  const double tiles = turns * round_up(config.row_tiles() * config.column_tiles(), tile.warps);
  add_patch_loads(work, problem, config.patch, turns);
  add_stores(work, problem, config, tiles);

  const int m = tile.warp_rows / 16;
  const int n = tile.warp_columns / 8;
  const int cells = 2 * m / config.cell().pixels();
  const double slices = tiles * config.slices();
  const double gathers = 2.0 * m * config.reads();
  // Cells that lie a multiple of 32 bytes apart share banks.
  const int between_cells = config.patch.pixel_offset(config.cell().size[2] * config.layer.axes[2].stride);
  const int conflicts = greater(power_of_two_in(between_cells, 4 * banks) / 16, 1);
  const int multiplying = config.layer.math == Math::tf32x3 ? 7 * m * n + 12 * m + 8 * n : m * n + n / 2;
  work.tensor_clocks = mma_clocks(device, config.layer.math, slices * m * n * 128 * config.slice_depth());
  work.instructions += tile.warps * (80 + 40 * turns) + config.filter_bytes() / 128.0 +
                       tiles * (20 + 22 * cells + 10 * m * n) +
                       slices * (3 + gathers * 1.25 + cells * config.reads() + multiplying);
  work.l2_bytes += config.filter_bytes();
  work.shared_wavefronts += config.filter_bytes() / 128.0 + slices * (1 + gathers * conflicts + 2 * n);
  work.round_trips = first_wait(config.patch, config.filter_bytes()) + turns / 4;
  return work;
}

/// What the reads of a few tiles cost in shared memory.
int gather_wavefronts(const StemConfig& config) {
  const int cells = config.cells().pixels();
  int wavefronts = 0;
  for (int trial = 0; trial < 32; ++trial) {
    const int first_cell = trial * 8 % round_up(cells, 8);
    const int read = trial * 7 % (config.slices() * config.reads());
    std::array<int, warp_size> words{};
    for (int lane = 0; lane < warp_size; ++lane) {
      const int entry = (read / config.reads() * 4 + lane % 4) * config.reads() + read % config.reads();
      words[lane] =
          (config.window_offset(lesser(first_cell + lane / 4, cells - 1), config.cells(), config.cell()) +
           config.read_offset(entry)) /
          4;
    }
    std::ranges::sort(words);
    std::array<int, banks> in_bank{};
    for (const int word : std::span(words.begin(), std::ranges::unique(words).begin()))
      ++in_bank[word % banks];
    wavefronts += std::ranges::max(in_bank);
  }
  return wavefronts;
}

/// One read spans the ends of lines and planes, so their pitches decide its bank conflicts.
StemConfig with_best_pitches(const StemConfig& tight, int spare_bytes) {
  StemConfig best = tight;
  int least = gather_wavefronts(tight);
  const auto try_padding = [&](int line_bytes, int plane_padding) {
    StemConfig config = tight;
    config.patch.line_bytes = line_bytes;
    config.patch.plane_bytes = line_bytes * config.patch.box.lines() + plane_padding;
    if (config.shared_bytes() > tight.shared_bytes() + spare_bytes) return;
    if (const int wavefronts = gather_wavefronts(config); wavefronts < least) {
      least = wavefronts;
      best = config;
    }
  };
  for (int padding = chunk_bytes; padding < 4 * banks; padding += chunk_bytes)
    try_padding(tight.patch.line_bytes + padding, 0);
  for (int padding = chunk_bytes; padding < 4 * banks; padding += chunk_bytes)
    try_padding(best.patch.line_bytes, padding);
  return best;
}

Packing packing_of(const StemConfig& config) {
  const int run = config.filter_run();
  // There is one group, so stepping past it pads the depth with zeros.
  return {.digits = {{Offset{config.filter_tiles()} * config.tile.filters / (4 * run), FilterAxis::filter,
                      4 * run},
                     {run / 2, FilterAxis::filter, 2},
                     {config.packed_depth() / config.depth(), FilterAxis::group},
                     {config.patch.planes(), FilterAxis::channel},
                     {config.layer.axes[0].kernel, FilterAxis::depth},
                     {config.layer.axes[1].kernel, FilterAxis::height},
                     {config.stretch(), FilterAxis::line},
                     {4, FilterAxis::filter, run},
                     {2, FilterAxis::filter}},
          .flat_channels = config.in_pixel(),
          .line_start = -config.skipped(),
          .type = config.layer.x.type};
}

/// Offers each shape of a warp's tile, for a config that has its box, warps and patch.
void offer_tiles(const Problem& problem, const DeviceFacts& device, StemConfig& config,
                 Shortlist<StemConfig>& best) {
  StemTile& tile = config.tile;
  FastDivisor counts[3];
  const Offset boxes = count_boxes(problem, tile.outputs, counts);
  const int filters = problem.layer.filters;
  const int unit = filters <= 8 ? 8 : filters <= 16 ? 16 : 32;
  for (const int columns : {unit, 2 * unit}) {
    if (round_up(filters, columns) > round_up(filters, unit)) continue;
    tile.warp_columns = columns;
    tile.filters = even_share(filters, lesser(most_filter_bytes / config.column_bytes() * 8, 128), columns);
    for (const int rows : {16, 32, 64}) {
      tile.warp_rows = rows;
      if (2 * config.row_tiles() * config.column_tiles() < tile.warps) continue;
      tile.run = output_run(problem, config);
      if (rows / 8 % config.cell().pixels() != 0) continue;
      for (const bool walks : {false, true}) {
        tile.walks = walks;
        if (!walks || boxes * config.filter_tiles() > 2 * device.multiprocessors)
          best.offer(device, work_of(problem, device, config, boxes), config);
      }
    }
  }
}

std::string variant_of(const StemConfig& config) {
  const StemTile& tile = config.tile;
  return fmt::format("{} tile {}x{} warps {}{}{}", to_string(tile.outputs), tile.warp_rows, tile.warp_columns,
                     tile.warps, tile.pairs ? " pairs" : "", tile.walks ? " walks" : "");
}

}  // namespace

void propose_stem(const Problem& problem, const DeviceFacts& device, Candidates& candidates) {
  if (!serves(problem)) return;
  const LayerConfig& layer = problem.layer;
  StemConfig config{.layer = layer, .pool = problem.pool};
  Shortlist<StemConfig> best;
  for (const Box& box : output_boxes(problem)) {
    for (const int warps : {2, 4, 7, 8}) {
      if (warps == 7 ? box.pixels() % 7 != 0 : warps == 2 && box.pixels() > 128) continue;
      const std::optional<PatchConfig> patch =
          plan_patch(problem, {.order = layer.x.channels_last() ? PatchOrder::pixels : PatchOrder::planes,
                               .outputs = box,
                               .channels = layer.channels,
                               .threads = warps * warp_size});
      if (!patch) continue;
      config.patch = *patch;
      for (const bool pairs : {false, true}) {
        config.tile = {.outputs = box, .warps = warps, .pairs = pairs};
        if (!pairs || reads_pairs(layer)) offer_tiles(problem, device, config, best);
      }
    }
  }
  best.propose(candidates, variant_of, [&problem, device](const StemConfig& chosen, const Work& work) {
    const StemArgs args{problem.args,
                        box_grid(problem, chosen.tile.outputs, work.blocks / chosen.filter_tiles())};
    Call call = make_call("stem", "Stem", with_best_pitches(chosen, spare_shared_bytes(device, work)), args,
                          work.blocks);
    call.packing = packing_of(chosen);
    return call;
  });
}

}  // namespace convolt
