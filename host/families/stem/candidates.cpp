#include <fmt/core.h>

#include <numeric>

#include "cuda/kernels/stem/config.hpp"
#include "host/families/halo.hpp"
#include "host/families/shortlist.hpp"

namespace convolt {

Work stem_work(const Request& request, const StemConfig& config, Offset tiles);

namespace {

constexpr int most_channels = 4;
constexpr int most_weight_bytes = 64 << 10;  ///< Of one term.
constexpr int most_warp_tile = 64 * 64;
constexpr int banks = 32;

bool serves(const Problem& problem) {
  const LayerConfig& layer = problem.layer;
  return problem.operation.conv() && !layer.transposed && layer.rank > 0 && layer.groups == 1 &&
         layer.in_channels <= most_channels && layer.taps() <= 4096;
}

/// Whether every window starts at the same place in a word, and has neighbouring taps side by side.
bool reads_pairs(const LayerConfig& layer) {
  const AxisConfig& width = layer.axes[2];
  const int in_pixel = layer.x.channels_last() ? layer.in_channels : 1;
  return bytes_of(layer.x.type) == 2 && (width.dilation == 1 || in_pixel % 2 == 0) &&
         (width.stride % 2 == 0 || in_pixel % 2 == 0);
}

/// Output tiles of about `least` to 4096 pixels. Whole lines make the longest segments of the input and the
/// output.
std::vector<TileShape> output_tiles(const Problem& problem, int least) {
  const Offset length = problem.args.out[2].value;
  const int pool = problem.pool.window[2];
  const bool one_line = problem.layer.rank == 1;
  // A tile that is exactly as wide as the output keeps stores aligned, and costs a kernel for that width.
  const bool exact = !problem.varies[2] &&
                     (length <= 64 || (length <= 512 && !problem.layer.y.channels_last() && !one_line));
  std::vector<TileShape> tiles;
  for (int pixels = least; pixels <= 4096; pixels *= 2) {
    for (const int widest : {16, 64, 512}) {
      const int most = one_line ? pixels : lesser(widest, pixels);
      const int width = even_share(length, most, exact && length <= most ? pool : 16 * pool);
      const TileShape shape = tile_of_lines(problem, width, greater(pixels / width, 1));
      if (holds_whole_pools(problem, shape) && std::ranges::find(tiles, shape) == tiles.end())
        tiles.push_back(shape);
    }
  }
  return tiles;
}

int store_vector_of(const Problem& problem, const StemConfig& config) {
  const StemTile& tile = config.tile;
  const TensorConfig& y = problem.layer.y;
  if (y.channels_last()) return power_of_two_in(tile.warp_n / 4, y.vector);
  const int pool = problem.pool.window[2];
  const int held = power_of_two_in(greater(tile.warp_m / 8 / problem.pool.size(), 1), y.vector);
  int vector = power_of_two_in(std::gcd(problem.out_grain[2], tile.outputs.size[2] / pool), held);
  // Eight threads still fill two sectors with 8 bytes each, and their windows then share fewer banks.
  while (vector * bytes_of(y.type) > 8 &&
         config.halo.pixel_offset(vector * pool * config.layer.axes[2].stride) % 32 == 0)
    vector /= 2;
  return vector;
}

/// What the reads of a few tiles cost in shared memory.
int gather_wavefronts(const StemConfig& config) {
  const int cells = config.cells().pixels();
  int wavefronts = 0;
  for (int trial = 0; trial < 32; ++trial) {
    const int first_cell = trial * 8 % round_up(cells, 8);
    const int read = trial * 7 % (config.k_steps() * config.reads());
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
StemConfig with_best_pitches(const StemConfig& tight, const DeviceFacts& device, const Work& work) {
  StemConfig best = tight;
  int least = gather_wavefronts(tight);
  const auto try_padding = [&](int line_bytes, int plane_padding) {
    StemConfig config = tight;
    config.halo.line_bytes = line_bytes;
    config.halo.plane_bytes = line_bytes * config.halo.shape.lines() + plane_padding;
    Work padded = work;
    padded.shared_bytes = config.shared_bytes();
    if (occupancy(device, padded) < occupancy(device, work)) return;
    if (const int wavefronts = gather_wavefronts(config); wavefronts < least) {
      least = wavefronts;
      best = config;
    }
  };
  for (int padding = chunk_bytes; padding < 4 * banks; padding += chunk_bytes)
    try_padding(tight.halo.line_bytes + padding, 0);
  for (int padding = chunk_bytes; padding < 4 * banks; padding += chunk_bytes)
    try_padding(best.halo.line_bytes, padding);
  return best;
}

/// Offers each shape of a warp's tile, for a config that has its output tile, warps and halo tile.
void offer_tiles(const Request& request, StemConfig& config, Shortlist<StemConfig>& shortlist) {
  const Problem& problem = request.problem;
  StemTile& tile = config.tile;
  const Offset tiles = count_tiles(problem, tile.outputs);
  const int out_channels = problem.layer.out_channels;
  const int unit = out_channels <= 8 ? 8 : out_channels <= 16 ? 16 : 32;
  for (const int columns : {unit, 2 * unit, 3 * unit}) {
    if (round_up(out_channels, columns) > round_up(out_channels, unit)) continue;
    const int most_columns = most_weight_bytes * config.terms() / config.n8_bytes() * 8;
    if (config.uses_wgmma() ? columns > most_columns : columns > 2 * unit) continue;
    tile.warp_n = columns;
    tile.n = even_share(out_channels, lesser(most_columns, 128), columns);
    for (const int rows : {16, 32, 64}) {
      tile.warp_m = rows;
      const int least_busy = config.uses_wgmma() ? tile.warps : ceil_div(tile.warps, 2);
      if (config.warp_tiles_m() * config.warp_tiles_n() < least_busy) continue;
      if (config.uses_wgmma() && rows * columns * config.terms() > most_warp_tile) continue;
      tile.store_vector = store_vector_of(problem, config);
      if (rows / 8 % config.cell().pixels() != 0) continue;
      for (const bool persistent : {false, true}) {
        tile.persistent = persistent;
        if (persistent && tiles * config.n_tiles() <= 2 * request.device.multiprocessors) continue;
        shortlist.offer(
            config, stem_work(request, config, tiles),
            {{tile.pairs, persistent, config.uses_wgmma()},
             {rows, columns, config.uses_wgmma()},
             {tile.warps, config.uses_wgmma()},
             {next_power_of_two(tile.outputs.pixels()), config.uses_wgmma() && tile.outputs.size[2] > 16}});
      }
    }
  }
}

/// The longer K block, unless it pads K by more.
int k_bytes_of(const StemConfig& config) {
  const int bytes = config.gemm_k() * config.element_bytes();
  return round_up(bytes, 128) == round_up(bytes, 64) ? 128 : 64;
}

std::string variant_of(const StemConfig& config, const Work&) {
  const StemTile& tile = config.tile;
  return fmt::format("{} tile {}x{} warps {}{}{}{}", to_string(tile.outputs), tile.warp_m, tile.warp_n,
                     tile.warps, config.uses_wgmma() ? " wgmma" : "", tile.pairs ? " pairs" : "",
                     tile.persistent ? " persistent" : "");
}

}  // namespace

Candidates propose_stem(const Request& request) {
  const Problem& problem = request.problem;
  if (!serves(problem)) return {};
  const LayerConfig& layer = problem.layer;
  StemConfig config{.layer = layer, .pool = problem.pool};
  Shortlist<StemConfig> shortlist(
      request, [device = request.device](const Problem& other, const StemConfig& chosen, Work& work) {
        schedule_tiles(work, device, count_tiles(other, chosen.tile.outputs), chosen.n_tiles(),
                       chosen.tile.persistent);
        return true;
      });
  // With a shorter K, even mma.sync keeps up with the stores.
  const bool tries_wgmma =
      request.device.arch == 90 && layer.taps() * layer.in_channels * bytes_of(layer.x.type) > 128;
  for (const int warps : {2, 4, 7, 8, 12, 16}) {
    if (warps > 8 && !tries_wgmma) break;
    for (const TileShape& shape : output_tiles(problem, warps > 8 ? 16 * warps : 32)) {
      if (warps == 7 ? shape.pixels() % 7 != 0 : warps == 2 && shape.pixels() > 128) continue;
      const std::optional<HaloConfig> halo =
          plan_halo(problem, {.order = layer.x.channels_last() ? HaloOrder::pixels : HaloOrder::planes,
                              .outputs = shape,
                              .channels = layer.in_channels,
                              .threads = warps * warp_size});
      if (!halo) continue;
      config.halo = *halo;
      for (const bool pairs : {false, true}) {
        config.tile = {.outputs = shape, .warps = warps, .pairs = pairs};
        if (pairs && !reads_pairs(layer)) continue;
        if (warps <= 8) offer_tiles(request, config, shortlist);
        config.tile.k_bytes = k_bytes_of(config);
        if (tries_wgmma && warps % config.team() == 0 && pairs == reads_pairs(layer))
          offer_tiles(request, config, shortlist);
      }
    }
  }
  return shortlist.candidates(
      variant_of,
      [device = request.device](const Problem& problem, const StemConfig& chosen, const Work& work) {
        const StemArgs args{problem.args,
                            tile_schedule(problem, chosen.tile.outputs, work.blocks / chosen.n_tiles())};
        Call call = make_call("stem", "Stem", with_best_pitches(chosen, device, work), args, work.blocks);
        call.packing = chosen.weight_layout();
        return call;
      });
}

}  // namespace convolt
