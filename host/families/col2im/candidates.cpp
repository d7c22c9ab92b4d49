#include <algorithm>

#include "cuda/kernels/col2im/config.hpp"
#include "host/families/output_tiles.hpp"
#include "host/families/shortlist.hpp"

namespace convolt {

Work col2im_work(const Problem& problem, const Col2imConfig& config, Offset tiles);

namespace {

/// N is all in a warp's accumulators, and a column of outputs is unrolled.
constexpr int most_columns = 64;
constexpr int most_in_channels = 1024;
constexpr int most_out_lines = 32;

bool serves(const Problem& problem) {
  const LayerConfig& layer = problem.layer;
  if (!layer.transposed || layer.rank != 2 || layer.groups > 1 ||
      layer.taps() > most_columns / layer.out_channels)
    return false;
  const Col2imConfig config{layer};
  const auto plain = [](const AxisConfig& axis) {
    return axis.dilation == 1 && axis.pad >= 0 && axis.stride <= axis.kernel;
  };
  const int vector = layer.x.channels_last() ? chunk_elements(layer.x.type) : config.lane_pixels;
  return std::ranges::all_of(layer.axes, plain) && layer.x.vector >= vector &&
         problem.in_grain[2] % config.lane_pixels == 0 && layer.in_channels % config.block_k() == 0 &&
         layer.in_channels <= most_in_channels;
}

/// Sets the pixels of a line that reach a tile. One that is as wide as the output needs just the input's.
void choose_pixels(const Problem& problem, Col2imConfig& config) {
  const PhasedAxis axis = config.layer.phased(2);
  const int width = config.positions.size[2];
  const bool whole = !problem.varies[2] && width >= positions_along(problem, 2);
  const int end = width + axis.lowest() + axis.reach();
  config.first_x = whole ? 0 : floor_div(axis.lowest(), config.lane_pixels) * config.lane_pixels;
  config.line_pixels =
      round_up(whole ? static_cast<int>(lesser(end, problem.args.in[2].value)) : end - config.first_x,
               config.lane_pixels);
}

bool resize(const Problem& problem, const Col2imConfig& config, Work& work) {
  work.blocks = count_tiles(problem, config.positions);
  return true;
}

Call build(const Problem& problem, const Col2imConfig& config, const Work& work) {
  Col2imArgs args{problem.args};
  count_tiles(problem, config.positions, args.counts);
  Call call = make_call("col2im", "Col2im", config, args, work.blocks);
  call.packing = config.weight_layout();
  return call;
}

}  // namespace

Candidates propose_col2im(const Request& request) {
  const Problem& problem = request.problem;
  if (!serves(problem)) return {};
  Col2imConfig config{problem.layer};
  Shortlist<Col2imConfig> shortlist(request, resize);
  for (const int widest : {24, 40, 64}) {
    const int width = even_share(positions_along(problem, 2), widest, config.lane_pixels);
    if (config.positions.size[2] == width) continue;
    config.positions = {1, {1, 0, width}};
    for (const int tallest : {2, 4, 6, 8, 12, 16}) {
      const int height = even_share(positions_along(problem, 1), tallest);
      if (std::exchange(config.positions.size[1], height) == height) continue;
      choose_pixels(problem, config);
      if (config.threads() > 1024 || config.out_lines() > most_out_lines) break;
      shortlist.offer(config, col2im_work(problem, config, count_tiles(problem, config.positions)),
                      {{height}, {width}});
    }
  }
  return shortlist.candidates(
      [](const Col2imConfig& chosen, const Work&) { return to_string(chosen.positions); }, build);
}

}  // namespace convolt
