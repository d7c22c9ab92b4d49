#include <fmt/core.h>

#include "host/families/igemm/igemm.hpp"
#include "host/families/output_tiles.hpp"
#include "host/families/shortlist.hpp"

namespace convolt {
namespace {

/// M, N, and the warps along each.
constexpr std::array<int, 4> block_shapes[] = {
    {128, 256, 2, 4}, {256, 128, 4, 2}, {128, 128, 2, 2}, {128, 128, 2, 4}, {256, 64, 4, 2},
    {128, 64, 2, 2},  {64, 128, 1, 4},  {64, 64, 2, 2},   {128, 32, 4, 1},  {64, 32, 2, 2},
    {32, 64, 1, 4},   {32, 32, 2, 2},   {128, 16, 4, 1},  {128, 8, 4, 1},
};

/// Past this a kernel may spill. In a long K block of 3xTF32, ptxas splits several K steps' fragments ahead.
int most_registers(const IgemmConfig& config) {
  return config.layer.math == Math::tf32x3 ? 232 - config.tile.k_bytes / 128 * 16 : 232;
}

GemmArgs args_of(const Problem& problem) {
  GemmArgs args{.layer = problem.args, .m = problem.args.batch};
  for (int a = 0; a < 3; ++a) {
    args.grid[a] = positions_along(problem, a) / problem.pool.window[a];
    args.m *= args.grid[a].value * problem.pool.window[a];
  }
  return args;
}

ALoad a_load_of(const Problem& problem) {
  const LayerConfig& layer = problem.layer;
  if (layer.x.channels_last()) return ALoad::channels;
  const bool windowless = !layer.transposed && problem.pool.size() == 1 &&
                          problem.input_pixels() == problem.output_pixels() &&
                          std::ranges::all_of(layer.axes, [](const AxisConfig& axis) {
                            return axis.kernel == 1 && axis.stride == 1 && axis.pad == 0;
                          });
  return windowless && layer.x.vector * bytes_of(layer.x.type) >= 4 ? ALoad::planes : ALoad::gather;
}

bool loaders_fit(const IgemmConfig& config) {
  const GemmTile& tile = config.tile;
  if (tile.m * tile.k_bytes / chunk_bytes % tile.threads() != 0) return false;
  if (config.a_load == ALoad::planes) return tile.threads() % (tile.m / load_vector(config)) == 0;
  return config.a_load == ALoad::channels || tile.threads() % tile.m == 0;
}

std::string variant_of(const IgemmConfig& config, const Work& work) {
  return fmt::format("{}x{}x{} warps {} stages {} split-k {}", config.tile.m, config.tile.n, config.block_k(),
                     work.threads / warp_size, config.tile.stages, work.splits);
}

Offset tiles_of(const Problem& problem, int m, int n) {
  const LayerConfig& layer = problem.layer;
  return ceil_div(args_of(problem).m, m) * ceil_div(layer.out_channels, n) * layer.phases() * layer.groups;
}

bool resize(const Problem& problem, const IgemmConfig& config, Work& work) {
  work.blocks = tiles_of(problem, config.tile.m, config.tile.n) * work.splits;
  return true;
}

Call build(const Problem& problem, const IgemmConfig& config, const Work& work) {
  Call call = make_call("igemm", "Igemm", config, args_of(problem), work.blocks);
  call.packing = config.weight_layout();
  add_split_k(call, work, config.tile.m * config.tile.n);
  return call;
}

}  // namespace

Candidates propose_igemm(const Request& request) {
  const Problem& problem = request.problem;
  const LayerConfig& layer = problem.layer;
  if (!problem.operation.conv()) return {};
  IgemmConfig config{.layer = layer, .a_load = a_load_of(problem), .pool = problem.pool};
  const double inside = share_inside(problem);
  config.skips_taps = layer.transposed || (inside < 0.9 && layer.in_channels % config.chunk() == 0);
  const double visited = layer.transposed ? 1.0 / layer.phases() : config.skips_taps ? inside : 1;
  const double k = layer.taps() * config.k_per_tap() * visited;
  const double k_bytes = k * bytes_of(layer.x.type);
  const Offset gemm_m = args_of(problem).m;

  Shortlist<IgemmConfig> shortlist(request, resize);
  for (const auto& [m, n, warps_m, warps_n] : block_shapes) {
    const bool too_wide = n > 8 && n >= 2 * layer.out_channels;
    const bool too_tall = n >= 32 && m > 32 && m >= 2 * gemm_m;
    if (too_wide || too_tall || n < lesser(32, layer.out_channels)) continue;
    const Offset tiles = tiles_of(problem, m, n);
    // A grid that leaves the GPU half empty is bound by latency, and has shared memory to spare. Long K
    // blocks put more of its loads in flight at once.
    const bool is_sparse = tiles <= 2 * request.device.multiprocessors && m + n <= 128;
    for (const int block_bytes : {64, 128, 256}) {
      if (block_bytes > 64 && (2 * k_bytes <= block_bytes || (block_bytes > 128 && !is_sparse))) continue;
      config.tile = {m, n, block_bytes, warps_m, warps_n};
      const int deepest = loads_through_registers(config) ? 2 : config.tile.stage_bytes() > 16384 ? 3 : 4;
      config.tile.stages =
          static_cast<int>(std::clamp(std::ceil(k_bytes / block_bytes) + 1, 2.0, 1.0 * deepest));
      if (!loaders_fit(config) || igemm_registers(config) > most_registers(config)) continue;
      const double most_splits = m * n > 64 * config.threads() ? 1 : k_bytes / block_bytes / 2;
      for (const int splits : split_counts(request.device, tiles, most_splits)) {
        config.split_k = splits > 1;
        shortlist.offer(config, igemm_work(problem, config, tiles, k, splits),
                        {{m, n, warps_m * warps_n}, {block_bytes}, {splits}});
      }
    }
  }
  return shortlist.candidates(variant_of, build);
}

}  // namespace convolt
