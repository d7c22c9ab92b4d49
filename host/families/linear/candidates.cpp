#include <fmt/core.h>

#include "cuda/kernels/linear/config.hpp"
#include "host/families/gemm.hpp"
#include "host/families/shortlist.hpp"

namespace convolt {

Work linear_work(const Problem& problem, const LinearConfig& config, Offset tiles, int splits);

namespace {

constexpr int most_rows = 128;

/// Whether each output reads one segment of the input: a pixel's channels, or a whole sample.
bool rows_are_contiguous(const Problem& problem) {
  const LayerConfig& layer = problem.layer;
  const bool plain = std::ranges::all_of(layer.axes, [](const AxisConfig& axis) {
    return axis.pad == 0 && !axis.clipped && axis.dilation == 1;
  });
  const auto skips = [](const AxisConfig& axis) { return axis.kernel > 1 || axis.stride > 1; };
  if (!plain || (problem.pixels_vary() && std::ranges::any_of(layer.axes, skips))) return false;
  if (layer.taps() == 1) return layer.x.channels_last() && problem.input_pixels() == problem.output_pixels();
  const Strides& x = problem.args.x;
  return problem.input_pixels() == layer.taps() &&
         (layer.x.channels_last() ? x.pixel == layer.in_channels : x.channel == layer.taps());
}

Offset tiles_of(const Problem& problem, const LinearConfig& config) {
  return ceil_div(problem.args.batch * problem.output_pixels(), config.tile.m) * config.n_tiles();
}

bool resize(const Problem& problem, const LinearConfig& config, Work& work) {
  work.blocks = tiles_of(problem, config) * work.splits;
  return true;
}

Call build(const Problem& problem, const LinearConfig& config, const Work& work) {
  const LinearArgs args{problem.args, problem.output_pixels(), problem.args.batch * problem.output_pixels()};
  Call call = make_call("linear", "Linear", config, args, work.blocks);
  call.packing = config.weight_layout();
  add_split_k(call, work, 16 * 8 * config.fragments());
  return call;
}

std::string variant_of(const LinearConfig& config, const Work& work) {
  const LinearTile& tile = config.tile;
  return fmt::format("{}x{} warps {} prefetch {} split-k {}", tile.m, tile.n, tile.warps, tile.prefetch,
                     work.splits);
}

}  // namespace

Candidates propose_linear(const Request& request) {
  const Problem& problem = request.problem;
  const LayerConfig& layer = problem.layer;
  const Offset rows = problem.args.batch * problem.output_pixels();
  if (!problem.operation.conv() || layer.transposed || layer.groups > 1 || rows > most_rows ||
      !rows_are_contiguous(problem))
    return {};
  const int vector =
      layer.taps() == 1 ? layer.x.vector : problem.input_vector(Offset{layer.taps()} * layer.in_channels);
  LinearConfig config{.layer = layer, .load_vector = vector};
  // Channels-first weights are packed with no padding.
  if (!layer.x.channels_last() && config.packed_k() != config.gemm_k()) return {};
  Shortlist<LinearConfig> shortlist(request, resize);
  for (const int m : {8, 16, 32}) {
    if (m > 8 ? m >= 2 * rows : rows > 8) continue;
    for (const int n : {8, 16, 32}) {
      if (n > 8 && n >= 2 * layer.out_channels) continue;
      for (const auto& [warps, prefetch] : {std::pair{2, 2}, {4, 2}, {8, 2}, {8, 4}, {8, 8}}) {
        config.tile = {m, n, warps, prefetch};
        const bool mostly_idle = warps > 2 && config.gemm_k() <= config.block_k() * prefetch * warps / 2;
        if (mostly_idle || config.fragments() > warps) continue;
        const Offset tiles = tiles_of(problem, config);
        for (const int splits : split_counts(request.device, tiles, config.iterations())) {
          config.split_k = splits > 1;
          shortlist.offer(config, linear_work(problem, config, tiles, splits),
                          {{m, n}, {warps, prefetch}, {splits}});
        }
      }
    }
  }
  return shortlist.candidates(variant_of, build);
}

}  // namespace convolt
