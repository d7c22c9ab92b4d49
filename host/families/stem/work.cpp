#include "cuda/kernels/stem/config.hpp"
#include "host/families/gemm.hpp"
#include "host/families/halo.hpp"

namespace convolt {

Work stem_work(const Request& request, const StemConfig& config, Offset tiles) {
  const LayerConfig& layer = config.layer;
  const StemTile& tile = config.tile;
  const int m = tile.warp_m / 16;
  const int n = tile.warp_n / 8;
  const int cells = 2 * m / config.cell().pixels();
  const int gathers = 2 * m * config.reads();
  LiveValues live = halo_loader_values(config.halo, tile.persistent);
  live.accumulators = 4 * m * n;
  const bool splits = layer.math == Math::tf32x3;
  const int block_steps = tile.k_bytes / 32;
  // wgmma holds a chain's sums and terms, or else half a K block's gathers, and no B.
  const int operands = config.uses_wgmma() ? (splits ? 4 * n + 8 * block_steps : block_steps * gathers / 2)
                                           : (splits ? 8 * (m + n) : gathers + 2 * n);
  live.operands = greater(cells + operands, 3 * cells + 4 * tile.store_vector * layer.epilogue.operand_count);
  Work work{.threads = config.threads(),
            .shared_bytes = config.shared_bytes(),
            .registers = registers_for(scalar_registers::stem, layer.wide, live),
            .memory_bytes = request.problem.traffic_bytes};
  schedule_tiles(work, request.device, tiles, config.n_tiles(), tile.persistent);
  count_halo_pipeline(work, request.problem, config.halo, config.weight_bytes());

  Counts& loop = work.main_loop;
  const double warp_tiles = round_up(config.warp_tiles_m() * config.warp_tiles_n(), tile.warps);
  const double k_steps = warp_tiles * config.k_steps();
  // Cells that lie a multiple of 32 bytes apart share banks.
  const int between_cells = config.halo.pixel_offset(config.cell().size[2] * layer.axes[2].stride);
  loop.iterations = warp_tiles;
  loop.coordinates += warp_tiles * cells * (layer.rank + 1);
  loop.arithmetic += k_steps * cells * config.reads();
  loop.shared_loads = k_steps * (1 + gathers);
  loop.wavefronts += k_steps * (1 + gathers);
  if (config.uses_wgmma()) {
    const double wgmmas = k_steps / config.team() * m * (splits ? 3 : 1);
    const double k_blocks = k_steps / block_steps;
    // However narrow an instruction is, its rows take as long to leave the registers.
    loop.wgmma_columns = wgmmas * greater(tile.warp_n, 32);
    loop.wavefronts += wgmmas * 2 * n;
    loop.drains = k_blocks / tile.warps * (splits ? m : 2);
    loop.iterations += k_blocks;
    if (splits) {
      loop.split_operands = k_steps * 4 * m;
      loop.arithmetic += k_blocks * live.accumulators;
    }
  } else {
    count_mmas(loop, layer.math, k_steps * m * n, k_steps * (4 * m + 2 * n), 1);
    loop.shared_loads += k_steps * n / 2.0;
    loop.wavefronts += k_steps * 2 * n;
  }
  loop.conflicts = k_steps * gathers * greater(power_of_two_in(between_cells, 128) / 16 - 1, 0);

  // Warps store as they go, from their accumulators: 8 pieces at once if the output is channels-last, else 4.
  const double outputs = warp_tiles * tile.warp_m * tile.warp_n / config.pool.size();
  const int piece = (layer.y.channels_last() ? 4 : 8) * tile.store_vector * bytes_of(layer.y.type);
  const Offset pitch =
      layer.y.channels_last() ? layer.y.strides.pixel : segment_unit(request.problem, tile.outputs);
  const double pieces = outputs * bytes_of(layer.y.type) / piece;
  count_stores(loop, layer, outputs, tile.store_vector);
  loop.accumulators = warp_tiles * live.accumulators;
  loop.cache_lines += pieces;
  loop.unfilled_bytes =
      pieces * (sector_bytes - power_of_two_in(pitch * bytes_of(layer.y.type) | piece, sector_bytes));
  loop.segments += outputs * bytes_of(layer.y.type) / stored_segment(request.problem, tile.outputs, tile.n);
  return work;
}

}  // namespace convolt
