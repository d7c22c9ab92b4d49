#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "cuda/kernels/igemm/config.hpp"
#include "host/families/family.hpp"

namespace convolt {
namespace {

struct TileShape {
  int rows;
  int columns;
  int row_warps;
  int column_warps;
};

constexpr TileShape tile_shapes[] = {
    {128, 256, 2, 4}, {256, 128, 4, 2}, {128, 128, 2, 2}, {128, 128, 2, 4}, {256, 64, 4, 2},
    {128, 64, 2, 2},  {64, 128, 1, 4},  {64, 64, 2, 2},   {128, 32, 4, 1},  {64, 32, 2, 2},
    {32, 64, 1, 4},   {32, 32, 2, 2},   {128, 16, 4, 1},  {128, 8, 4, 1},
};

/// What is the same for all of a problem's candidates.
struct Product {
  IgemmConfig config;
  IgemmArgs args;
  double depth;  ///< That an average block visits.
};

Product product_of(const Problem& problem) {
  const LayerConfig& layer = problem.layer;
  Product product{.config = {.layer = layer, .pool = problem.pool},
                  .args = {.layer = problem.args, .rows = problem.args.batch}};
  IgemmConfig& config = product.config;
  for (int a = 0; a < 3; ++a) {
    product.args.grid[a] =
        ceil_div(problem.args.out[a].value, config.phase_count(a)) / problem.pool.window[a];
    product.args.rows *= product.args.grid[a].value * problem.pool.window[a];
  }

  const bool windowless = !layer.transposed && problem.pool.size() == 1 &&
                          problem.input_pixels() == problem.output_pixels() &&
                          std::ranges::all_of(layer.axes, [](const AxisConfig& axis) {
                            return axis.kernel == 1 && axis.stride == 1 && axis.pad == 0;
                          });
  config.gather = layer.x.channels_last()                                      ? Gather::channels
                  : windowless && layer.x.vector * bytes_of(layer.x.type) >= 4 ? Gather::planes
                                                                               : Gather::pixels;

  // A tile spans little of the outermost axis, so that is where whole taps can be skipped.
  const int outer = lesser(3 - layer.rank, 2);
  const double inside = share_inside(layer.axes[outer], problem.args.in[outer].value);
  config.skips_taps = layer.transposed || (inside < 0.9 && layer.channels % config.chunk() == 0);
  const double share = layer.transposed ? 1.0 / config.phases() : config.skips_taps ? inside : 1;
  product.depth = layer.taps() * config.tap_depth() * share;
  return product;
}

/// Elements that one load of the input brings.
int load_run(const IgemmConfig& config) {
  if (config.gather == Gather::pixels) return 1;
  return config.gather == Gather::planes ? config.layer.x.vector
                                         : power_of_two_in(config.layer.channels, config.layer.x.vector);
}

bool loads_through_registers(const IgemmConfig& config) {
  return config.gather == Gather::pixels || load_run(config) * bytes_of(config.layer.x.type) < 4;
}

int sums_per_thread(const GemmTile& tile) { return tile.rows * tile.columns / tile.threads(); }

/// A thread's sums, fragments, loads in flight and rows. It errs high, since it caps the compiler.
int registers_of(const IgemmConfig& config) {
  const GemmTile& tile = config.tile;
  const int fragments = tile.rows / tile.row_warps / 4 + tile.columns / tile.column_warps / 4;
  const int chunks = tile.rows * tile.depth_bytes / chunk_bytes / tile.threads();
  const int rows = config.gather == Gather::channels ? chunks : 1;
  const int per_row = (2 + config.layer.rank) * (config.layer.wide ? 2 : 1);
  // Splitting keeps three pieces of each fragment, and the remainders on the way to them.
  const int operands = config.layer.math == Math::tf32x3 ? 3 * fragments + 32 : fragments;
  // Each copy along a plane has an address of its own.
  const int copies = config.gather == Gather::planes ? chunks * config.chunk() / load_run(config) : 0;
  return 40 + sums_per_thread(tile) + operands + rows * per_row + 2 * copies +
         (loads_through_registers(config) ? chunks * (config.chunk() + 2) : 0);
}

bool loaders_fit(const IgemmConfig& config) {
  const GemmTile& tile = config.tile;
  if (tile.rows * tile.depth_bytes / chunk_bytes % tile.threads() != 0) return false;
  if (config.gather == Gather::planes) return tile.threads() % (tile.rows / load_run(config)) == 0;
  return config.gather == Gather::channels || tile.threads() % tile.rows == 0;
}

Offset tiles_of(const IgemmConfig& config, const IgemmArgs& args) {
  return ceil_div(args.rows, config.tile.rows) * config.column_tiles() * config.phases() *
         config.layer.groups;
}

Work work_of(const Problem& problem, const Product& product, int parts) {
  const IgemmConfig& config = product.config;
  const GemmTile& tile = config.tile;
  const double steps = std::ceil(std::ceil(product.depth / config.step_depth()) / parts);
  const double warps = tile.row_warps * tile.column_warps;
  const double outputs = tile.rows * tile.columns;
  const double input_loads = 1.0 * tile.rows * config.step_depth() / load_run(config) / warp_size;
  const double filter_loads = 1.0 * tile.columns * tile.depth_bytes / chunk_bytes / warp_size;
  const double fragment_bytes =
      1.0 * (tile.rows * tile.column_warps + tile.columns * tile.row_warps) * tile.depth_bytes;
  const bool split = config.layer.math == Math::tf32x3;
  const double mma_count = outputs / 128 * tile.depth_bytes / 32 * (split ? 5 : 1);
  const double split_instructions = split ? fragment_bytes / 128 * 3 : 0;
  const double joined_bytes = parts == 1 ? 0 : outputs * 4 * (1 + std::sqrt(parts));
  const double stored = 1.0 * tile.rows * lesser(tile.columns, config.layer.filters) / config.pool.size();

  Work work{
      .blocks = tiles_of(config, product.args) * parts,
      .threads = tile.threads(),
      .shared_bytes = config.shared_bytes(),
      .registers = registers_of(config),
      .memory_bytes = problem.traffic_bytes,
      .instructions = warps * 200 + outputs / warp_size * 3 + stored / warp_size / igemm_run(config) * 30 +
                      steps * (warps * 30 + input_loads * (config.gather == Gather::pixels ? 4 : 8) +
                               filter_loads * 4 + mma_count + fragment_bytes / 512 + split_instructions),
      .l2_bytes = steps * tile.stage_bytes() + stored * bytes_of(config.layer.y.type) + joined_bytes,
      .shared_wavefronts = outputs / 16 + steps * ((fragment_bytes + tile.stage_bytes()) / 128 + input_loads),
      // Joining parts waits for the stores, for the counter and for its fence, and then for the loads.
      .round_trips = 1 + steps / (loads_through_registers(config) ? 1 : tile.stages - 1) +
                     (parts == 1 ? 0 : 3 + parts * sums_per_thread(tile) / 32.0),
  };
  if (const LayerConfig& layer = config.layer; layer.groups > 1 && config.gather == Gather::channels) {
    // A group takes a short stretch of each pixel: a request of its own, which may end inside a sector.
    const int stretch = layer.channels * bytes_of(layer.x.type);
    const int ragged = sector_bytes - power_of_two_in(stretch, sector_bytes);
    work.l2_bytes += steps * tile.rows * tile.depth_bytes / stretch * (16 + ragged);
  }
  return work;
}

Call build(const Product& product, int parts, int min_blocks) {
  const IgemmConfig& config = product.config;
  const Offset tiles = tiles_of(config, product.args);
  Call call = make_call("igemm", "Igemm", config, product.args, tiles);
  call.kernel.min_blocks = min_blocks;
  call.blocks_y = parts;
  call.packing = {.digits = {{config.layer.groups, FilterAxis::group},
                             {config.layer.filters, FilterAxis::filter},
                             {config.filter_depth(), FilterAxis::flat}},
                  .flat_channels = config.tap_depth(),
                  .type = config.layer.x.type};
  if (parts > 1) {
    call.workspace_bytes = tiles * parts * config.tile.rows * config.tile.columns * 4;
    call.counters = tiles;
  }
  return call;
}

/// Adds the tiling whole, and split along the depth if it leaves multiprocessors idle.
void propose_splits(const Problem& problem, const DeviceFacts& device, Product product,
                    Candidates& candidates) {
  const GemmTile tile = product.config.tile;
  const double steps = product.depth / product.config.step_depth();
  for (const int parts : {1, 2, 3, 4, 6, 8, 12, 16, 24, 32}) {
    product.config.splits = parts > 1;
    Work work = work_of(problem, product, parts);
    if (parts > 1 &&
        (steps < 2 * parts || work.blocks > 3 * device.multiprocessors || sums_per_thread(tile) > 64))
      return;
    work.tensor_clocks =
        mma_clocks(device, problem.layer.math,
                   std::ceil(steps / parts) * product.config.step_depth() * tile.rows * tile.columns);
    // Two blocks hide each other's barriers. Asking for more would squeeze the epilogue's registers.
    const int min_blocks = tile.threads() == 256 && work.registers <= 128 && !problem.layer.wide ? 2 : 1;
    candidates.push_back(
        {fmt::format("{}x{}x{} warps {} stages {} parts {}", tile.rows, tile.columns,
                     product.config.step_depth(), tile.threads() / warp_size, tile.stages, parts),
         estimate(device, work), [=] { return build(product, parts, min_blocks); }});
  }
}

}  // namespace

void propose_igemm(const Problem& problem, const DeviceFacts& device, Candidates& candidates) {
  if (!problem.operation.conv()) return;
  Product product = product_of(problem);
  IgemmConfig& config = product.config;
  const double depth_bytes = product.depth * bytes_of(problem.layer.x.type);
  for (const TileShape& shape : tile_shapes) {
    const bool too_wide = shape.columns > 8 && shape.columns >= 2 * problem.layer.filters;
    const bool too_narrow = shape.columns < lesser(32, problem.layer.filters);
    const bool too_tall = shape.columns >= 32 && shape.rows > 32 && shape.rows >= 2 * product.args.rows;
    if (too_wide || too_narrow || too_tall) continue;
    for (const int step_bytes : {64, 128, 256}) {
      config.tile = {shape.rows, shape.columns, step_bytes, shape.row_warps, shape.column_warps};
      // A grid that leaves the GPU half empty is bound by latency, and has shared memory to spare. Long steps
      // put more of its loads in flight at once.
      const bool is_sparse =
          tiles_of(config, product.args) <= 2 * device.multiprocessors && shape.rows + shape.columns <= 128;
      if (step_bytes > 64 && (2 * depth_bytes <= step_bytes || (step_bytes > 128 && !is_sparse))) continue;
      const int deepest = loads_through_registers(config) ? 2 : config.tile.stage_bytes() > 16384 ? 3 : 4;
      config.tile.stages = std::clamp(static_cast<int>(std::ceil(depth_bytes / step_bytes)) + 1, 2, deepest);
      if (loaders_fit(config) && registers_of(config) <= 232)
        propose_splits(problem, device, product, candidates);
    }
  }
}

}  // namespace convolt
