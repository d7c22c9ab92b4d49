#include <fmt/core.h>

#include <numeric>

#include "cuda/kernels/toeplitz/config.hpp"
#include "host/families/halo.hpp"
#include "host/families/shortlist.hpp"

namespace convolt {

Work toeplitz_work(const Problem& problem, const ToeplitzConfig& config);

namespace {

/// A narrower filter fills too little of the band to beat plain multiply-adds.
constexpr int narrowest_filter = 5;
constexpr int most_chunks = 40;
constexpr int most_warps = 16;

bool serves(const Problem& problem) {
  const LayerConfig& layer = problem.layer;
  const AxisConfig& across = layer.axes[2];
  return problem.operation.conv() && !layer.transposed && layer.in_channels == 1 &&
         layer.math == Math::native && layer.out_channels <= most_warps &&
         across.kernel >= narrowest_filter && across.kernel <= 8 * most_chunks && across.dilation == 1 &&
         across.stride <= 4 && std::abs(across.pad) <= 8 * most_chunks && layer.taps() <= 1 << 14;
}

/// Adds the halo tile to a config whose tile is chosen. False if it is too large.
bool add_halo(const Problem& problem, ToeplitzConfig& config, int channels) {
  const LayerConfig& layer = config.layer;
  const int stride = layer.axes[2].stride;
  const std::optional<HaloConfig> planned =
      plan_halo(problem, {.order = HaloOrder::planes,
                          .outputs = config.outputs,
                          .channels = channels,
                          .channel_multiple = std::gcd(channels, layer.groups),
                          .threads = channels * layer.out_channels * warp_size});
  if (!planned) return false;
  HaloConfig& halo = config.halo = *planned;
  if (config.whole_rows) halo.lead = 0;
  config.chunks = config.whole_rows ? static_cast<int>(ceil_div(problem.args.in[2].value, 8))
                                    : (config.n - 1) * stride + config.last_chunk() + 1;
  // Every element that meets a structural zero must be finite, so the halo tile holds all that is read.
  const int line_chunks = (config.segments - 1) * config.n * stride + config.chunks;
  halo.shape.size[2] = 8 * line_chunks;
  // With an odd number of chunks to a line, the eight rows of a matrix cover every bank.
  halo.line_bytes = (line_chunks | 1) * chunk_bytes;
  // So do rows that run on from one sample into the next, if the lines between them come in eights.
  if (halo.shape.samples > 1 && layer.axes[1].stride == 1)
    halo.shape.size[1] += (config.outputs.size[1] - halo.shape.size[1]) & 7;
  halo.plane_bytes = halo.shape.lines() * halo.line_bytes;
  if (halo.transposes) halo.plane_bytes = round_up(halo.plane_bytes - 64, 128) + 64;
  return config.chunks <= most_chunks;
}

std::string variant_of(const ToeplitzConfig& config, const Work&) {
  return fmt::format("tile {} channels {} {}", to_string(config.outputs), config.halo.channels,
                     config.whole_rows ? "bare" : "padded");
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
  if (problem.output_pixels() == width) {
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
    const int columns = width <= widest ? static_cast<int>(round_up(width, 2)) : even_share(width, widest, 8);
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

}  // namespace

Candidates propose_toeplitz(const Request& request) {
  const Problem& problem = request.problem;
  if (!serves(problem)) return {};
  const LayerConfig& layer = problem.layer;
  Shortlist<ToeplitzConfig> shortlist(request);
  for (ToeplitzConfig config : tiles_of(problem)) {
    config.is_contiguous =
        problem.args.out[1].value == 1 || config.outputs.size[2] == problem.args.out[2].value;
    const bool covers_rows = config.segments == 1 && config.outputs.size[2] >= problem.args.out[2].value;
    for (const bool whole_rows : {false, true}) {
      config.whole_rows = whole_rows;
      if (whole_rows && (!covers_rows || problem.args.in[2].value > 8 * most_chunks)) continue;
      for (int channels = 1; channels * layer.out_channels <= most_warps && channels < 2 * layer.groups;
           channels *= 2) {
        if (!add_halo(problem, config, channels)) continue;
        config.store_vector = layer.y.channels_last()
                                  ? power_of_two_in(config.planes(), layer.y.vector)
                                  : power_of_two_in(config.outputs.size[2] | problem.args.out[2].value,
                                                    lesser(layer.y.vector, 4));
        shortlist.offer(config, toeplitz_work(problem, config),
                        {{config.m, config.n, whole_rows}, {channels}});
      }
    }
  }
  return shortlist.candidates(variant_of, build);
}

}  // namespace convolt
