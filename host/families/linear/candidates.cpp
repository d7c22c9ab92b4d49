#include <fmt/core.h>

#include <algorithm>

#include "cuda/kernels/linear/config.hpp"
#include "host/families/shortlist.hpp"

namespace convolt {
namespace {

constexpr int most_rows = 128;

/// Whether each output reads one segment of the input: a pixel's channels, or a whole sample.
bool rows_are_contiguous(const Problem& problem) {
  const LayerConfig& layer = problem.layer;
  const bool plain = std::ranges::all_of(layer.axes, [](const AxisConfig& axis) {
    return axis.pad == 0 && !axis.clipped && axis.dilation == 1;
  });
  if (!plain) return false;
  if (layer.taps() == 1) return layer.x.channels_last() && problem.input_pixels() == problem.output_pixels();
  const Strides& x = problem.args.x;
  return problem.input_pixels() == layer.taps() &&
         (layer.x.channels_last() ? x.pixel == layer.in_channels : x.channel == layer.taps());
}

struct Choice {
  LinearConfig config;
  int splits;
};

/// It errs high, since it caps the compiler.
int registers_of(const LinearConfig& config) {
  const LinearTile& tile = config.tile;
  const int in_chunk = greater(config.chunk() / config.load_vector, 4);
  const int in_k_block = tile.m / 8 * in_chunk + tile.n / 2;
  const int splitting = config.layer.math == Math::tf32x3 ? tile.m + tile.n * 3 / 2 : 0;
  return (config.layer.wide ? 56 : 40) + 4 * config.fragments() + tile.prefetch * in_k_block +
         3 * tile.m / 8 + splitting;
}

Work work_of(const Problem& problem, const DeviceFacts& device, const Choice& choice, Offset rows) {
  const LinearConfig& config = choice.config;
  const LinearTile& tile = config.tile;
  const bool tf32x3 = config.layer.math == Math::tf32x3;
  const double iterations = ceil_div(config.iterations(), choice.splits);
  const double k_blocks = iterations * tile.prefetch * tile.warps;
  const double loads = tile.n / 8.0 + tile.m / 8.0 * config.chunk() / config.load_vector;
  const double segments = k_blocks * static_cast<double>(tile.n + lesser(rows, tile.m));
  const double filled = lesser(1.0, config.gemm_k() / (k_blocks * choice.splits * config.block_k()));
  return {
      .blocks = ceil_div(rows, tile.m) * config.n_tiles() * choice.splits,
      .threads = config.threads(),
      .shared_bytes = config.shared_bytes(),
      .registers = registers_of(config),
      .memory_bytes = problem.traffic_bytes,
      .tensor_clocks =
          mma_clocks(device, config.layer.math, k_blocks * config.fragments() * 128 * config.block_k()),
      .instructions = tile.warps * (80.0 + 8 * config.fragments()) +
                      k_blocks * (loads * 7 + config.fragments() * (tf32x3 ? 10 : 2) +
                                  (tf32x3 ? 1.5 * (tile.m + tile.n) : 0)),
      .l2_bytes = segments * filled * 4 * chunk_bytes,
      .shared_wavefronts = segments * filled + 8.0 * tile.warps * config.fragments(),
      .round_trips = 1 + iterations + (choice.splits == 1 ? 0 : 2 + choice.splits / 8.0),
  };
}

Call build(const Problem& problem, const Choice& choice, const Work& work) {
  const LinearConfig& config = choice.config;
  const LinearArgs args{problem.args, problem.output_pixels(), problem.args.batch * problem.output_pixels()};
  Call call = make_call("linear", "Linear", config, args, work.blocks / choice.splits);
  call.blocks_y = choice.splits;
  call.packing = config.weight_layout();
  if (choice.splits > 1) {
    call.workspace_bytes = work.blocks * config.fragments() * warp_size * chunk_bytes;
    call.counters = call.blocks;
  }
  return call;
}

std::string variant_of(const Choice& choice) {
  const LinearTile& tile = choice.config.tile;
  return fmt::format("{}x{} warps {} prefetch {} split-k {}", tile.m, tile.n, tile.warps, tile.prefetch,
                     choice.splits);
}

}  // namespace

void propose_linear(const Problem& problem, const DeviceFacts& device, Candidates& candidates) {
  const LayerConfig& layer = problem.layer;
  const Offset rows = problem.args.batch * problem.output_pixels();
  if (!problem.operation.conv() || layer.transposed || layer.groups > 1 || rows > most_rows ||
      !rows_are_contiguous(problem))
    return;
  const int vector =
      layer.taps() == 1 ? layer.x.vector : problem.input_vector(Offset{layer.taps()} * layer.in_channels);
  Choice choice{.config = {.layer = layer, .load_vector = vector}};
  LinearConfig& config = choice.config;
  // Channels-first weights are packed with no padding.
  if (!layer.x.channels_last() && config.packed_k() != config.gemm_k()) return;
  Shortlist<Choice> best;
  const auto offer_splits = [&] {
    for (const int splits : {1, 2, 3, 4, 6, 8, 12, 16, 32}) {
      choice.splits = splits;
      config.split_k = splits > 1;
      const Work work = work_of(problem, device, choice, rows);
      if (splits > config.iterations() || (splits > 1 && work.blocks > 3 * device.multiprocessors)) return;
      best.offer(device, work, choice);
    }
  };
  for (const int height : {8, 16, 32}) {
    if (height > 8 ? height >= 2 * rows : rows > 8) continue;
    for (const int columns : {8, 16, 32}) {
      if (columns > 8 && columns >= 2 * layer.out_channels) continue;
      for (const auto& [warps, prefetch] : {std::pair{2, 2}, {4, 2}, {8, 2}, {8, 4}, {8, 8}}) {
        config.tile = {height, columns, warps, prefetch};
        const bool mostly_idle = warps > 2 && config.gemm_k() <= config.block_k() * prefetch * warps / 2;
        if (!mostly_idle && config.fragments() <= warps) offer_splits();
      }
    }
  }
  best.propose(candidates, variant_of,
               [&problem](const Choice& chosen, const Work& work) { return build(problem, chosen, work); });
}

}  // namespace convolt
