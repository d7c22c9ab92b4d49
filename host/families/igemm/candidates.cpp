#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "cuda/kernels/igemm/config.hpp"
#include "host/families/family.hpp"

namespace convolt {
namespace {

struct BlockShape {
  int m;
  int n;
  int warps_m;
  int warps_n;
};

constexpr BlockShape block_shapes[] = {
    {128, 256, 2, 4}, {256, 128, 4, 2}, {128, 128, 2, 2}, {128, 128, 2, 4}, {256, 64, 4, 2},
    {128, 64, 2, 2},  {64, 128, 1, 4},  {64, 64, 2, 2},   {128, 32, 4, 1},  {64, 32, 2, 2},
    {32, 64, 1, 4},   {32, 32, 2, 2},   {128, 16, 4, 1},  {128, 8, 4, 1},
};

/// What is the same for all of a problem's candidates.
struct Gemm {
  IgemmConfig config;
  GemmArgs args;
  double k;  ///< That an average block visits.
};

Gemm gemm_for(const Problem& problem) {
  const LayerConfig& layer = problem.layer;
  Gemm gemm{.config = {.layer = layer, .pool = problem.pool},
            .args = {.layer = problem.args, .m = problem.args.batch}};
  IgemmConfig& config = gemm.config;
  for (int a = 0; a < 3; ++a) {
    gemm.args.grid[a] =
        ceil_div(problem.args.out[a].value, layer.phased(a).phases()) / problem.pool.window[a];
    gemm.args.m *= gemm.args.grid[a].value * problem.pool.window[a];
  }

  const bool windowless = !layer.transposed && problem.pool.size() == 1 &&
                          problem.input_pixels() == problem.output_pixels() &&
                          std::ranges::all_of(layer.axes, [](const AxisConfig& axis) {
                            return axis.kernel == 1 && axis.stride == 1 && axis.pad == 0;
                          });
  config.a_load = layer.x.channels_last()                                      ? ALoad::channels
                  : windowless && layer.x.vector * bytes_of(layer.x.type) >= 4 ? ALoad::planes
                                                                               : ALoad::gather;

  // A tile spans little of the outermost axis, so that is where whole taps can be skipped.
  const int outer = lesser(3 - layer.rank, 2);
  const double inside = share_inside(layer.axes[outer], problem.args.in[outer].value);
  config.skips_taps = layer.transposed || (inside < 0.9 && layer.in_channels % config.chunk() == 0);
  const double share = layer.transposed ? 1.0 / config.layer.phases() : config.skips_taps ? inside : 1;
  gemm.k = layer.taps() * config.k_per_tap() * share;
  return gemm;
}

/// Elements that one load of the input brings.
int load_vector(const IgemmConfig& config) {
  if (config.a_load == ALoad::gather) return 1;
  return config.a_load == ALoad::planes ? config.layer.x.vector
                                        : power_of_two_in(config.layer.in_channels, config.layer.x.vector);
}

bool loads_through_registers(const IgemmConfig& config) {
  return config.a_load == ALoad::gather || load_vector(config) * bytes_of(config.layer.x.type) < 4;
}

int accumulators_per_thread(const GemmTile& tile) { return tile.m * tile.n / tile.threads(); }

/// A thread's accumulators, fragments, loads in flight and rows. It errs high, since it caps the compiler.
int registers_of(const IgemmConfig& config) {
  const GemmTile& tile = config.tile;
  const int fragments = tile.m / tile.warps_m / 4 + tile.n / tile.warps_n / 4;
  const int chunks = tile.m * tile.k_bytes / chunk_bytes / tile.threads();
  const int a_rows = config.a_load == ALoad::channels ? chunks : 1;
  const int per_row = (2 + config.layer.rank) * (config.layer.wide ? 2 : 1);
  // 3xTF32 keeps three pieces of each fragment, and the remainders on the way to them.
  const int operands = config.layer.math == Math::tf32x3 ? 3 * fragments + 32 : fragments;
  // Each copy along a plane has an address of its own.
  const int copies = config.a_load == ALoad::planes ? chunks * config.chunk() / load_vector(config) : 0;
  return 40 + accumulators_per_thread(tile) + operands + a_rows * per_row + 2 * copies +
         (loads_through_registers(config) ? chunks * (config.chunk() + 2) : 0);
}

bool loaders_fit(const IgemmConfig& config) {
  const GemmTile& tile = config.tile;
  if (tile.m * tile.k_bytes / chunk_bytes % tile.threads() != 0) return false;
  if (config.a_load == ALoad::planes) return tile.threads() % (tile.m / load_vector(config)) == 0;
  return config.a_load == ALoad::channels || tile.threads() % tile.m == 0;
}

Offset tiles_of(const IgemmConfig& config, const GemmArgs& args) {
  return ceil_div(args.m, config.tile.m) * config.n_tiles() * config.layer.phases() * config.layer.groups;
}

Work work_of(const Problem& problem, const Gemm& gemm, int splits) {
  const IgemmConfig& config = gemm.config;
  const GemmTile& tile = config.tile;
  const double k_blocks = std::ceil(std::ceil(gemm.k / config.block_k()) / splits);
  const double warps = tile.warps_m * tile.warps_n;
  const double outputs = tile.m * tile.n;
  const double input_loads = 1.0 * tile.m * config.block_k() / load_vector(config) / warp_size;
  const double weight_loads = 1.0 * tile.n * tile.k_bytes / chunk_bytes / warp_size;
  const double fragment_bytes = 1.0 * (tile.m * tile.warps_n + tile.n * tile.warps_m) * tile.k_bytes;
  const bool tf32x3 = config.layer.math == Math::tf32x3;
  const double mma_count = outputs / 128 * tile.k_bytes / 32 * (tf32x3 ? 5 : 1);
  const double split_instructions = tf32x3 ? fragment_bytes / 128 * 3 : 0;
  const double reduced_bytes = splits == 1 ? 0 : outputs * 4 * (1 + std::sqrt(splits));
  const double stored = 1.0 * tile.m * lesser(tile.n, config.layer.out_channels) / config.pool.size();

  Work work{
      .blocks = tiles_of(config, gemm.args) * splits,
      .threads = tile.threads(),
      .shared_bytes = config.shared_bytes(),
      .registers = registers_of(config),
      .memory_bytes = problem.traffic_bytes,
      .instructions = warps * 200 + outputs / warp_size * 3 +
                      stored / warp_size / config.store_vector() * 30 +
                      k_blocks * (warps * 30 + input_loads * (config.a_load == ALoad::gather ? 4 : 8) +
                                  weight_loads * 4 + mma_count + fragment_bytes / 512 + split_instructions),
      .l2_bytes = k_blocks * tile.stage_bytes() + stored * bytes_of(config.layer.y.type) + reduced_bytes,
      .shared_wavefronts =
          outputs / 16 + k_blocks * ((fragment_bytes + tile.stage_bytes()) / 128 + input_loads),
      // Split-K waits for the stores, for the counter and for its fence, and then for the loads.
      .round_trips = 1 + k_blocks / (loads_through_registers(config) ? 1 : tile.stages - 1) +
                     (splits == 1 ? 0 : 3 + splits * accumulators_per_thread(tile) / 32.0),
  };
  if (const LayerConfig& layer = config.layer; layer.groups > 1 && config.a_load == ALoad::channels) {
    // A group takes a short segment of each pixel: a request of its own, which may end inside a sector.
    const int segment = layer.in_channels * bytes_of(layer.x.type);
    const int ragged = sector_bytes - power_of_two_in(segment, sector_bytes);
    work.l2_bytes += k_blocks * tile.m * tile.k_bytes / segment * (16 + ragged);
  }
  return work;
}

Call build(const Gemm& gemm, int splits, int min_blocks) {
  const IgemmConfig& config = gemm.config;
  const Offset tiles = tiles_of(config, gemm.args);
  Call call = make_call("igemm", "Igemm", config, gemm.args, tiles);
  call.kernel.min_blocks = min_blocks;
  call.blocks_y = splits;
  call.packing = config.weight_layout();
  if (splits > 1) {
    call.workspace_bytes = tiles * splits * config.tile.m * config.tile.n * 4;
    call.counters = tiles;
  }
  return call;
}

/// Adds the tiling whole, and with split-K if it leaves multiprocessors idle.
void propose_splits(const Problem& problem, const DeviceFacts& device, Gemm gemm, Candidates& candidates) {
  const GemmTile tile = gemm.config.tile;
  const double k_blocks = gemm.k / gemm.config.block_k();
  for (const int splits : {1, 2, 3, 4, 6, 8, 12, 16, 24, 32}) {
    gemm.config.split_k = splits > 1;
    Work work = work_of(problem, gemm, splits);
    if (splits > 1 && (k_blocks < 2 * splits || work.blocks > 3 * device.multiprocessors ||
                       accumulators_per_thread(tile) > 64))
      return;
    work.tensor_clocks = mma_clocks(device, problem.layer.math,
                                    std::ceil(k_blocks / splits) * gemm.config.block_k() * tile.m * tile.n);
    // Two blocks hide each other's barriers. Asking for more would squeeze the epilogue's registers.
    const int min_blocks = tile.threads() == 256 && work.registers <= 128 && !problem.layer.wide ? 2 : 1;
    candidates.push_back({fmt::format("{}x{}x{} warps {} stages {} split-k {}", tile.m, tile.n,
                                      gemm.config.block_k(), tile.threads() / warp_size, tile.stages, splits),
                          estimate(device, work), [=] { return build(gemm, splits, min_blocks); }});
  }
}

}  // namespace

void propose_igemm(const Problem& problem, const DeviceFacts& device, Candidates& candidates) {
  if (!problem.operation.conv()) return;
  Gemm gemm = gemm_for(problem);
  IgemmConfig& config = gemm.config;
  const double k_bytes = gemm.k * bytes_of(problem.layer.x.type);
  for (const BlockShape& shape : block_shapes) {
    const bool too_wide = shape.n > 8 && shape.n >= 2 * problem.layer.out_channels;
    const bool too_narrow = shape.n < lesser(32, problem.layer.out_channels);
    const bool too_tall = shape.n >= 32 && shape.m > 32 && shape.m >= 2 * gemm.args.m;
    if (too_wide || too_narrow || too_tall) continue;
    for (const int block_bytes : {64, 128, 256}) {
      config.tile = {shape.m, shape.n, block_bytes, shape.warps_m, shape.warps_n};
      // A grid that leaves the GPU half empty is bound by latency, and has shared memory to spare. Long K
      // blocks put more of its loads in flight at once.
      const bool is_sparse =
          tiles_of(config, gemm.args) <= 2 * device.multiprocessors && shape.m + shape.n <= 128;
      if (block_bytes > 64 && (2 * k_bytes <= block_bytes || (block_bytes > 128 && !is_sparse))) continue;
      const int deepest = loads_through_registers(config) ? 2 : config.tile.stage_bytes() > 16384 ? 3 : 4;
      config.tile.stages = std::clamp(static_cast<int>(std::ceil(k_bytes / block_bytes)) + 1, 2, deepest);
      if (loaders_fit(config) && registers_of(config) <= 232)
        propose_splits(problem, device, gemm, candidates);
    }
  }
}

}  // namespace convolt
