#pragma once

#include "cuda/core/epilogue_tile.hpp"
#include "cuda/core/halo.hpp"
#include "cuda/core/weight_layout.hpp"

namespace convolt {

/// A block holds a halo tile and the weights of `n` channels. Its warps loop over the warp tiles of those.
struct StemTile {
  TileShape outputs;
  int n;
  int warp_m;
  int warp_n;
  int warps;
  int store_vector;  ///< Along the output's contiguous axis.
  bool pairs;        ///< Two 16-bit elements of a window are read at a time.
  bool persistent;   ///< A block keeps its weights for several output tiles.
  int k_bytes;       ///< Of a K block for wgmma. With zero, warps multiply alone, on mma.sync.
  CONVOLT_FIELDS(outputs, n, warp_m, warp_n, warps, store_vector, pairs, persistent, k_bytes)
};

/// K counts through a window as it lies in the halo tile: [plane][line][element of the line].
struct StemConfig {
  LayerConfig layer;
  StemTile tile;
  HaloConfig halo;
  FusedPool pool;
  CONVOLT_FIELDS(layer, tile, halo, pool)

  constexpr int element_bytes() const { return bytes_of(layer.x.type); }
  constexpr int in_pixel() const { return layer.in_channels / halo.planes(); }
  /// Pairs are aligned, so a line may start and end with an element that meets a weight of zero.
  constexpr int skipped() const { return tile.pairs ? halo.lead * in_pixel() % 2 : 0; }
  constexpr int line_k() const {
    return round_up(skipped() + layer.axes[2].kernel * in_pixel(), tile.pairs ? 2 : 1);
  }
  constexpr int gemm_k() const {
    return halo.planes() * layer.axes[0].kernel * layer.axes[1].kernel * line_k();
  }
  constexpr int mma_k() const { return 2 * chunk_elements(layer.x.type); }
  constexpr bool uses_wgmma() const { return tile.k_bytes > 0; }
  constexpr int k_steps() const {
    return round_up(gemm_k(), greater(tile.k_bytes / element_bytes(), mma_k())) / mma_k();
  }
  /// A K-major column is whole chunks.
  constexpr int packed_k() const {
    const int unit = uses_wgmma() ? chunk_elements(layer.x.type) : 1;
    return round_up(k_steps() * mma_k(), gemm_k() * (unit / power_of_two_in(gemm_k(), unit)));
  }
  /// Of each weight. wgmma reads B from shared memory, so 3xTF32 must find it split.
  constexpr int terms() const { return uses_wgmma() && layer.math == Math::tf32x3 ? 2 : 1; }

  /// That a lane makes for one row of an A fragment.
  constexpr int reads() const { return tile.pairs ? 2 : 8 / element_bytes(); }
  /// Where read `entry`, counted through [K step][lane of four][read], lies from the corner of a window. Past
  /// the end of K, where weights are zero, the last read is repeated.
  constexpr int read_offset(unsigned entry) const {
    const unsigned in_word = 4 / element_bytes();
    const unsigned in_half = reads() / 2;
    const unsigned word = entry / reads() / 4 * 8 + entry % reads() / in_half * 4 + entry / reads() % 4;
    const unsigned k = lesser(word * in_word + entry % in_half, gemm_k() - (tile.pairs ? 2U : 1U));
    const unsigned line = k / line_k();
    const unsigned height = layer.axes[1].kernel;
    const unsigned element = k % line_k();
    const int in_line = halo.pixel_offset(halo.lead + element / in_pixel() * layer.axes[2].dilation) +
                        (static_cast<int>(element % in_pixel()) - skipped()) * element_bytes();
    return in_line + static_cast<int>(line / height / layer.axes[0].kernel) * halo.plane_bytes +
           halo.line_offset(0,
                            static_cast<int>(line / height % layer.axes[0].kernel) * layer.axes[0].dilation,
                            static_cast<int>(line % height) * layer.axes[1].dilation);
  }

  /// A cell is the pixels behind one stored vector: those along it, times a fused pool's window. They are all
  /// rows of one lane, and neighbouring rows of a fragment belong to neighbouring cells.
  constexpr int pixel_vector() const { return layer.y.channels_last() ? 1 : tile.store_vector; }
  constexpr TileShape cell() const {
    return {1, {pool.window[0], pool.window[1], pool.window[2] * pixel_vector()}};
  }
  constexpr TileShape cells() const {
    const int* size = tile.outputs.size;
    return {tile.outputs.samples,
            {size[0] / cell().size[0], size[1] / cell().size[1], size[2] / cell().size[2]}};
  }
  /// Where the window of position `number` of `grid` lies in the halo tile, if they are `step` outputs apart.
  constexpr int window_offset(unsigned number, const TileShape& grid, const TileShape& step) const {
    int at[3] = {};
    for (int a = 2; a >= 0; --a) {
      at[a] = static_cast<int>(number % grid.size[a]) * step.size[a] * layer.axes[a].stride;
      number /= grid.size[a];
    }
    return halo.line_offset(static_cast<int>(number), at[0], at[1]) + halo.pixel_offset(at[2]);
  }

  /// The warps that multiply together.
  constexpr int team() const { return uses_wgmma() ? warpgroup_size / warp_size : 1; }
  constexpr int warp_tiles_m() const {
    return round_up(ceil_div(tile.outputs.pixels(), tile.warp_m), team());
  }
  constexpr int warp_tiles_n() const { return tile.n / tile.warp_n; }
  constexpr int n_tiles() const { return ceil_div(layer.out_channels, tile.n); }

  /// The packing permutes N, so that a lane's accumulators are this many successive output channels.
  constexpr int column_vector() const { return layer.y.channels_last() ? greater(tile.store_vector, 2) : 2; }
  /// [n8 fragment][K][column], or for wgmma [n8 fragment][column][K].
  constexpr WeightLayout weight_layout() const {
    using enum WeightAxis;
    const int vector = column_vector();
    WeightLayout layout{.modes = {{Offset{n_tiles()} * tile.n / (4 * vector), out_channel, 4 * vector},
                                  {vector / 2, out_channel, 2}},
                        .type = layer.x.type,
                        .math = uses_wgmma() ? layer.math : Math::native,
                        .flat_channels = in_pixel(),
                        .line_start = -skipped()};
    LayoutMode* column = layout.modes + (uses_wgmma() ? 2 : 7);
    column[0] = {4, out_channel, vector};
    column[1] = {2, out_channel};
    LayoutMode* k = layout.modes + (uses_wgmma() ? 4 : 2);
    k[0] = {packed_k() / gemm_k(), group};  // There is one group, so this pads K with zeros.
    k[1] = {halo.planes(), in_channel};
    k[2] = {layer.axes[0].kernel, depth};
    k[3] = {layer.axes[1].kernel, height};
    k[4] = {line_k(), line};
    return layout;
  }
  /// Of 8 channels' weights in shared memory.
  constexpr int n8_bytes() const { return 8 * terms() * k_steps() * mma_k() * element_bytes(); }
  constexpr int weight_bytes() const { return tile.n / 8 * n8_bytes(); }
  constexpr int entries() const { return k_steps() * 4 * reads(); }

  constexpr int threads() const { return tile.warps * warp_size; }
  constexpr int shared_bytes() const {
    return weight_bytes() + (tile.persistent ? 2 : 1) * halo.bytes() + 4 * entries();
  }
};

struct StemArgs {
  LayerArgs layer;
  TileSchedule schedule;
};

}  // namespace convolt
