#include <fmt/core.h>

#include <numeric>

#include "cuda/kernels/toeplitz/config.hpp"
#include "host/families/halo.hpp"
#include "host/families/shortlist.hpp"

namespace convolt {

Offset toeplitz_blocks(const Problem& problem, const ToeplitzConfig& config);
Work toeplitz_work(const Problem& problem, const ToeplitzConfig& config);

namespace {

/// A narrower filter fills too little of the band to beat plain multiply-adds.
constexpr int narrowest_filter = 5;
/// 3xTF32 takes six times as long, and wins only where the band is nearly full and padding is left out.
constexpr int narrowest_float_filter = 16;
constexpr int most_chunks = 40;
constexpr int most_warps = 16;
constexpr int most_fragments = 28;  ///< Of a warp's accumulators.

bool serves(const Problem& problem) {
  const LayerConfig& layer = problem.layer;
  const AxisConfig& across = layer.axes[2];
  return problem.operation.conv() && !layer.transposed && layer.in_channels == 1 &&
         (layer.math == Math::native ||
          (across.kernel >= narrowest_float_filter && !layer.x.channels_last())) &&
         layer.out_channels <= most_warps && across.kernel >= narrowest_filter &&
         across.kernel <= 8 * most_chunks && across.dilation == 1 && across.stride <= 4 &&
         std::abs(across.pad) <= 8 * most_chunks && layer.taps() <= 1 << 14;
}

bool has_one_line(const Problem& problem) { return problem.args.out[1].value == 1 && !problem.varies[1]; }

/// Adds the halo tile to a config whose tile is chosen. False if it is too large.
bool add_halo(const Problem& problem, ToeplitzConfig& config, int channels) {
  const LayerConfig& layer = config.layer;
  const int stride = layer.axes[2].stride;
  const std::optional<HaloConfig> planned =
      plan_halo(problem, {.order = HaloOrder::planes,
                          .outputs = config.outputs,
                          .channels = channels,
                          .channel_multiple = std::gcd(channels, layer.groups),
                          .threads = channels * layer.out_channels * config.team_threads()});
  if (!planned) return false;
  HaloConfig& halo = config.halo = *planned;
  if (config.whole_rows) halo.lead = 0;
  config.chunks = config.whole_rows ? static_cast<int>(ceil_div(problem.args.in[2].value, 8))
                                    : (config.n - 1) * stride + config.last_chunk() + 1;
  // Every element that meets a structural zero must be finite, so the halo tile holds all that is read.
  const int line_chunks = (config.segments - 1) * config.n * stride + config.chunks;
  halo.shape.size[2] = 8 * line_chunks;
  // With an odd number of chunks to a line, the eight rows of a matrix cover every bank.
  halo.line_bytes = (line_chunks * config.element_bytes() / 2 | 1) * chunk_bytes;
  // So do rows that run on from one sample into the next, if the lines between them come in eights.
  if (config.plane_lines > 0) {
    const int lines = greater(8 / halo.shape.samples, 1);  // Of one sample, among eight rows.
    halo.shape.size[1] = config.plane_lines + 1;
    if (halo.shape.samples > 1) halo.shape.size[1] += (lines - halo.shape.size[1]) & (2 * lines - 1);
  } else if (halo.shape.samples > 1 && layer.axes[1].stride == 1) {
    halo.shape.size[1] += (config.outputs.size[1] - halo.shape.size[1]) & 7;
  }
  halo.plane_bytes = halo.shape.lines() * halo.line_bytes;
  if (halo.transposes) halo.plane_bytes = round_up(halo.plane_bytes - 64, 128) + 64;
  return config.chunks <= most_chunks;
}

std::string variant_of(const ToeplitzConfig& config, const Work&) {
  return fmt::format("tile {} channels {} {}{}{}", to_string(config.outputs), config.halo.channels,
                     config.plane_lines > 0 ? "planes"
                     : config.whole_rows    ? "bare"
                                            : "padded",
                     config.m_warps > 1 ? fmt::format(" team {}", config.m_warps) : "",
                     config.splits > 1 ? fmt::format(" split-k {}", config.splits) : "");
}

bool resize(const Problem& problem, const ToeplitzConfig& config, Work& work) {
  work.blocks = toeplitz_blocks(problem, config);
  return true;
}

Call build(const Problem& problem, const ToeplitzConfig& config, const Work& work) {
  ToeplitzArgs args{.layer = problem.args};
  count_tiles(problem, config.outputs, args.tile_counts);
  Call call = make_call("toeplitz", "Toeplitz", config, args, work.blocks);
  call.packing = config.weight_layout();
  return call;
}

/// The tiles worth trying, as configs that lack their halo tile.
std::vector<ToeplitzConfig> tiles_of(const Problem& problem) {
  std::vector<ToeplitzConfig> tiles;
  const Offset width = problem.args.out[2].value;
  if (problem.output_pixels() == width && has_one_line(problem)) {
    for (const int m : {1, 2}) {
      for (const int n : {1, 3, 5})
        tiles.push_back({.layer = problem.layer,
                         .outputs = {1, {1, 1, 128 * m * n}},
                         .m = m,
                         .n = n,
                         .segments = 16 * m});
    }
    if (width > 64) return tiles;
  }
  for (const int widest : {32, 56}) {
    const int columns = width <= widest && !problem.varies[2] ? static_cast<int>(round_up(width, 2))
                                                              : even_share(width, widest, 8);
    if (!tiles.empty() && tiles.back().outputs.size[2] == columns) continue;
    const int n = ceil_div(columns, 8);
    for (int m = 1; m * n <= 16 && m <= 4; m *= 2) {
      const int height = even_share(problem.args.out[1].value, 16 * m);
      const TileShape outputs{even_share(problem.args.batch, 16 * m / height), {1, height, columns}};
      if (ceil_div(outputs.lines(), 16) * 2 <= m) break;
      tiles.push_back({.layer = problem.layer,
                       .outputs = outputs,
                       .m = ceil_div(outputs.lines(), 16),
                       .n = n,
                       .segments = 1});
    }
  }
  return tiles;
}

/// Those of whole planes, for a small map whose windows reach far above and below it.
void add_plane_tiles(const Problem& problem, std::vector<ToeplitzConfig>& tiles) {
  const Offset height = problem.args.out[1].value;
  const Offset width = problem.args.out[2].value;
  const Offset lines = problem.args.in[1].value;
  const AxisConfig& down = problem.layer.axes[1];
  if (problem.layer.rank != 2 || problem.pixels_vary() || down.stride > 1 || down.dilation > 1 ||
      down.pad < 3 || down.kernel > 64 || std::max({width, height, lines}) > 56)
    return;
  const int n = static_cast<int>(ceil_div(width, 8));
  for (int samples = 1; samples <= 16 && samples < 2 * problem.args.batch; samples *= 2) {
    const int fragments = static_cast<int>(ceil_div(samples * height, 16));
    for (int warps = 1; warps <= lesser(fragments, most_warps / 2); ++warps) {
      const int m = ceil_div(fragments, warps);
      const bool shares_evenly = 7 * warps * m <= 8 * fragments;
      if (m * n > most_fragments || !shares_evenly) continue;
      tiles.push_back(
          {.layer = problem.layer,
           .outputs = {samples, {1, static_cast<int>(height), static_cast<int>(round_up(width, 2))}},
           .m = m,
           .n = n,
           .segments = 1,
           .plane_lines = static_cast<int>(lines),
           .m_warps = warps});
    }
  }
}

/// Offers each number of channels, and of splits while multiprocessors are short of warps.
void offer_blocks(const Request& request, ToeplitzConfig config, Shortlist<ToeplitzConfig>& shortlist) {
  const Problem& problem = request.problem;
  const LayerConfig& layer = problem.layer;
  const Offset teams = count_tiles(problem, config.outputs) * layer.total_out_channels();
  const int most_splits =
      std::clamp(config.window_lines() / 3, 1, config.slides() ? lesser(config.phases(), 4) : 4);
  for (config.splits = 1; config.splits <= most_splits; config.splits *= 2) {
    const int team = config.m_warps * config.splits;
    if (config.splits > 1 && teams * team > 2 * most_warps * request.device.multiprocessors) break;
    for (int channels = 1; channels * layer.out_channels * team <= most_warps && channels < 2 * layer.groups;
         channels *= 2) {
      if (!add_halo(problem, config, channels)) continue;
      config.store_vector =
          layer.y.channels_last()
              ? power_of_two_in(config.planes(), layer.y.vector)
              : power_of_two_in(config.outputs.size[2] | problem.out_grain[2], lesser(layer.y.vector, 4));
      shortlist.offer(config, toeplitz_work(problem, config),
                      {{config.m, config.n, config.whole_rows + (config.plane_lines > 0)},
                       {channels},
                       {config.splits, config.plane_lines > 0}});
    }
  }
}

}  // namespace

Candidates propose_toeplitz(const Request& request) {
  const Problem& problem = request.problem;
  if (!serves(problem)) return {};
  Shortlist<ToeplitzConfig> shortlist(request, resize);
  std::vector<ToeplitzConfig> tiles = tiles_of(problem);
  add_plane_tiles(problem, tiles);
  for (ToeplitzConfig& config : tiles) {
    config.is_contiguous =
        has_one_line(problem) || (!problem.varies[2] && config.outputs.size[2] == problem.args.out[2].value);
    const bool covers_rows =
        !problem.varies[2] && config.segments == 1 && config.outputs.size[2] >= problem.args.out[2].value;
    for (const bool whole_rows : {false, true}) {
      config.whole_rows = whole_rows;
      if (whole_rows && (!covers_rows || problem.args.in[2].value > 8 * most_chunks)) continue;
      if (!whole_rows && (config.plane_lines > 0 || problem.layer.math != Math::native)) continue;
      offer_blocks(request, config, shortlist);
    }
  }
  return shortlist.candidates(variant_of, build);
}

}  // namespace convolt
