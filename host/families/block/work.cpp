#include "host/families/block/block.hpp"
#include "host/families/gemm.hpp"

namespace convolt {
namespace {

constexpr double wavefront_bytes = 128;

int registers_of(const BlockConfig& config) {
  const BlockTile& tile = config.tile;
  const int n = config.expand_n();
  int expanding = 0;
  if (config.expands()) {
    const int b = 2 * n * (config.holds_b() ? ceil_div(config.in_channels, 16) : 2);
    expanding = 2 * n * config.expansion.varying() +
                (tile.wgmma ? 8 : (4 * n + 4) * config.expand_group() + b + 2 * n);
  }
  const int open_lines = lesser(tile.patch[0], config.axes[0].kernel);
  const int filtering = config.gates() ? 0
                                       : 2 * config.taps() + 3 * config.reach(1, tile.patch[1]) +
                                             2 * open_lines * tile.patch[1];
  const int m = config.projects ? config.project_m() : 0;
  const int projecting = !tile.wgmma      ? 4 * m + 2 * tile.project_n
                         : config.gates() ? m * tile.channels / 4
                                          : 0;
  const int accumulators = 4 * m * tile.project_n;
  return registers_for(
      scalar_registers::block, false,
      {.accumulators = accumulators + (config.expands_ahead() ? 4 * config.expand_m() * n : 0),
       .operands = std::max({expanding, filtering, projecting}),
       .indices = config.expands() ? 2 * config.expand_m() : 0,
       .epilogue = accumulators + lesser(accumulators, 24) * config.last.epilogue.operand_count});
}

void count_copies(Counts& counts, double bytes) {
  counts.async_copies += bytes / chunk_bytes / warp_size;
  counts.wavefronts += bytes / wavefront_bytes;
  counts.loaded_bytes += bytes;
}

/// Of so many fragments of A and of B.
void count_fragment_loads(Counts& counts, double a, double b) {
  counts.shared_loads += a + b / 2;
  counts.wavefronts += 4 * a + 2 * b;
}

/// So many, each of `n` fragments along N.
void count_wgmmas(Counts& counts, double wgmmas, int n, bool reads_a) {
  counts.wgmma_columns += wgmmas * greater(8 * n, 32);
  counts.arithmetic += wgmmas * 4 * 3;
  counts.wavefronts += wgmmas * (2 * n + (reads_a ? 16 : 0));
  counts.drains += 1;
}

void count_expansion(Counts& slice, const BlockFacts& facts, const BlockConfig& config) {
  const BlockTile& tile = config.tile;
  // The warps that have fewer fragments wait for the others.
  const double m =
      std::lerp(ceil_div(config.box_pixels(), 16), config.expand_m() * config.expand_warps_m(), 0.5);
  const double k_steps = config.in_channels / 16.0;
  const double elements = m * 16 * tile.channels / warp_size;
  const int passes = config.holds_b() ? 1 : ceil_div(config.expand_m(), config.expand_group());
  if (tile.wgmma) {
    count_wgmmas(slice, std::ceil(k_steps) * config.expand_m() * tile.warps / 4, config.expand_n(), true);
    slice.arithmetic += elements;
  } else {
    slice.mmas += m * k_steps * tile.channels / 8;
    count_fragment_loads(slice, m * k_steps * tile.expand_warps_n,
                         k_steps * passes * tile.warps * config.expand_n());
  }
  slice.arithmetic += elements * facts.expansion_instructions;
  slice.shared_loads += 2 * elements / config.expand_vector() + tile.warps * config.expand_n() / 2.0;
  slice.wavefronts += elements / 2 * config.plane_channels() / (4 * config.expand_vector());
}

void count_depthwise(Counts& slice, const BlockFacts& facts, const BlockConfig& config) {
  const BlockTile& tile = config.tile;
  const double warps = ceil_div(tile.patch_count() * tile.channels / 2, warp_size);
  // Warps with no patch wait for the others.
  slice.accumulators += (tile.warps - warps) * tile.patch[0] * tile.patch[1] * config.taps();
  const double pairs = warps * tile.patch[0] * tile.patch[1];
  const double inputs = warps * config.reach(0, tile.patch[0]) * config.reach(1, tile.patch[1]);
  const double loads = inputs + warps * config.taps();
  slice.arithmetic += 2 * pairs * (config.taps() + facts.depthwise_instructions + (config.sums ? 1 : 0));
  slice.conversions += 2 * loads;
  slice.shared_loads += loads + pairs;
  slice.wavefronts += loads + pairs + inputs * (halo_wavefronts(config) - 1);
  if (config.projects) return;
  slice.cache_lines += pairs * ceil_div(64, tile.channels);
  slice.stored_bytes += 2.0 * tile.pixels() * tile.channels;
}

void count_projection(Work& work, Counts& slice, const BlockConfig& config) {
  const BlockTile& tile = config.tile;
  const double warps = tile.project_warps[0] * tile.project_warps[1];
  const double k_steps = warps * tile.channels / 16;
  const int m = config.project_m();
  if (tile.wgmma) {
    count_wgmmas(slice, k_steps * m / 4, tile.project_n, !config.gates());
    if (config.gates()) count_fragment_loads(slice, k_steps * m, 0);
  } else {
    slice.mmas += k_steps * m * tile.project_n;
    count_fragment_loads(slice, k_steps * m, k_steps * tile.project_n);
  }
  if (config.gates()) slice.arithmetic += k_steps * (4 * m + 2);

  Counts& end = work.epilogue;
  const double outputs = warps * 16 * 8 * m * config.stored_n();
  count_stores(end, config.last, outputs, config.store_vector());
  end.coordinates += 4 * warps * m;
  end.cache_lines += outputs / (4 * config.store_vector()) * (1 + config.last.epilogue.operand_count / 2.0);
  end.round_trips += config.last.epilogue.operand_count == 0 ? 0 : 0.4 * ceil_div(m * config.stored_n(), 6);
  const int accumulators = 4 * m * tile.project_n * config.project_threads();
  if (!config.in_cluster) return count_split_k(work, accumulators);
  // Another multiprocessor's memory takes a quarter of what the L2 cache does.
  end.stored_bytes += 4 * 4.0 * accumulators * (tile.splits - 1) / tile.splits;
  end.staged += 1.0 * accumulators / warp_size;
  end.round_trips += 0.5;
}

}  // namespace

double halo_wavefronts(const BlockConfig& config) {
  const BlockTile& tile = config.tile;
  const int in_warp = 128 / config.pixel_bytes();
  if (tile.channels >= 64) return 1;
  const int down = tile.patch[0] * config.axes[0].stride * config.line_bytes();
  const int across = tile.patch[1] * config.axes[1].stride * config.pixel_bytes();
  int total = 0;
  for (int first = 0; first < tile.patch_count(); first += in_warp) {
    int in_banks[8] = {};
    for (int patch = first; patch < lesser(first + in_warp, tile.patch_count()); ++patch) {
      const int start = (patch % tile.patches[0] * down + patch / tile.patches[0] * across) / chunk_bytes;
      for (int chunk = 0; chunk < 8 / in_warp; ++chunk) ++in_banks[(start + chunk) % 8];
    }
    total += std::ranges::max(in_banks);
  }
  return 1.0 * total / ceil_div(tile.patch_count(), in_warp);
}

Work block_work(const BlockFacts& facts, const BlockConfig& config) {
  const BlockTile& tile = config.tile;
  Work work{.blocks = facts.blocks(config),
            .splits = tile.splits,
            .cluster = config.in_cluster ? tile.splits : 1,
            .threads = config.threads(),
            .shared_bytes = config.shared_bytes(),
            .registers = registers_of(config),
            .memory_bytes = facts.memory_bytes};

  Counts slice{.iterations = 4.0 * tile.warps, .k_blocks = config.gates() ? 1.0 : 2.0};
  count_copies(slice, config.streamed_at());
  if (config.expands()) {
    count_copies(work.prologue, 2.0 * config.box_pixels() * config.in_channels);
    work.prologue.coordinates = 4.0 * tile.warps * config.expand_m();
    count_expansion(slice, facts, config);
  } else {
    const int pixels = config.gates() ? tile.pixels() : config.halo(0) * config.halo(1);
    count_copies(slice, 2.0 * pixels * tile.channels);
    if (!config.gates()) slice.coordinates = 2.0 * pixels * tile.channels / 8 / warp_size;
  }
  if (!config.gates()) count_depthwise(slice, facts, config);
  if (config.projects) count_projection(work, slice, config);
  // Each layer is a chain of a load, arithmetic and a store, which nothing in its own block overlaps.
  slice.barriers =
      (config.expands() ? 1 : 0) + (config.gates() ? 0 : 1) + (config.projects || config.sums ? 1 : 0);

  work.prologue.round_trips = 1;
  const int slices = config.slices_per_block();
  Counts& loop = work.main_loop;
  for (const auto count :
       {&Counts::mmas, &Counts::wgmma_columns, &Counts::drains, &Counts::arithmetic, &Counts::conversions,
        &Counts::shared_loads, &Counts::async_copies, &Counts::coordinates, &Counts::wavefronts,
        &Counts::cache_lines, &Counts::loaded_bytes, &Counts::stored_bytes, &Counts::k_blocks,
        &Counts::barriers, &Counts::accumulators, &Counts::iterations})
    loop.*count = slices * slice.*count;
  if (slices > tile.stages) loop.pipelined_trips = 1.0 * (slices - tile.stages) / (tile.stages - 1);
  return work;
}

}  // namespace convolt
