#pragma once

#include "cuda/core/patch.hpp"
#include "cuda/core/staging.hpp"

namespace convolt {

/// A block holds a patch and some filters, and its warps take turns at the tiles of its box.
struct StemTile {
  Box outputs;
  int filters;       ///< Of a block.
  int warp_rows;     ///< Pixels of a tile.
  int warp_columns;  ///< Filters of a tile.
  int warps;
  int run;     ///< Outputs that a thread stores together, along the contiguous axis.
  bool pairs;  ///< Two 16-bit elements of a window are read at a time.
  bool walks;  ///< A block works through several boxes.
  CONVOLT_FIELDS(outputs, filters, warp_rows, warp_columns, warps, run, pairs, walks)
};

/// The depth runs over the stretches of a window: what it reads of each line of the patch. The filter is
/// packed as [tile of 8 filters][depth][filter], with the filters in the order that `filter_of` gives.
struct StemConfig {
  LayerConfig layer;
  StemTile tile;
  PatchConfig patch;
  FusedPool pool;
  CONVOLT_FIELDS(layer, tile, patch, pool)

  constexpr int element_bytes() const { return bytes_of(layer.x.type); }
  constexpr int in_pixel() const { return layer.channels / patch.planes(); }
  /// Pairs are aligned, so a stretch may start and end with an element that meets a weight of zero.
  constexpr int skipped() const { return tile.pairs ? patch.lead * in_pixel() % 2 : 0; }
  constexpr int stretch() const {
    return round_up(skipped() + layer.axes[2].kernel * in_pixel(), tile.pairs ? 2 : 1);
  }
  constexpr int depth() const {
    return patch.planes() * layer.axes[0].kernel * layer.axes[1].kernel * stretch();
  }
  constexpr int slice_depth() const { return 2 * chunk_elements(layer.x.type); }
  constexpr int slices() const { return ceil_div(depth(), slice_depth()); }
  constexpr int packed_depth() const { return round_up(slices() * slice_depth(), depth()); }

  /// Of one pixel's fragment in one slice, by each of the four threads that share it.
  constexpr int reads() const { return tile.pairs ? 2 : 8 / element_bytes(); }
  /// Where read `entry`, counted through [slice][thread][read], lies from the corner of a window. Past the
  /// depth, where weights are zero, the last read is repeated.
  constexpr int read_offset(unsigned entry) const {
    const unsigned in_word = 4 / element_bytes();
    const unsigned in_half = reads() / 2;
    const unsigned word = entry / reads() / 4 * 8 + entry % reads() / in_half * 4 + entry / reads() % 4;
    const unsigned k = lesser(word * in_word + entry % in_half, depth() - (tile.pairs ? 2U : 1U));
    const unsigned line = k / stretch();
    const unsigned height = layer.axes[1].kernel;
    const unsigned element = k % stretch();
    const int in_line = patch.pixel_offset(patch.lead + element / in_pixel() * layer.axes[2].dilation) +
                        (static_cast<int>(element % in_pixel()) - skipped()) * element_bytes();
    return in_line + static_cast<int>(line / height / layer.axes[0].kernel) * patch.plane_bytes +
           patch.line_offset(0,
                             static_cast<int>(line / height % layer.axes[0].kernel) * layer.axes[0].dilation,
                             static_cast<int>(line % height) * layer.axes[1].dilation);
  }

  /// A cell is the pixels that one thread needs for a run of outputs. Eight neighbouring cells make one row
  /// of as many fragments as a cell has pixels.
  constexpr int pixel_run() const { return layer.y.channels_last() ? 1 : tile.run; }
  constexpr Box cell() const { return {1, {pool.window[0], pool.window[1], pool.window[2] * pixel_run()}}; }
  constexpr Box cells() const {
    const int* size = tile.outputs.size;
    return {tile.outputs.samples,
            {size[0] / cell().size[0], size[1] / cell().size[1], size[2] / cell().size[2]}};
  }
  /// Where the window of position `number` of `grid` lies in the patch, if they are `step` outputs apart.
  constexpr int window_offset(unsigned number, const Box& grid, const Box& step) const {
    int at[3] = {};
    for (int a = 2; a >= 0; --a) {
      at[a] = static_cast<int>(number % grid.size[a]) * step.size[a] * layer.axes[a].stride;
      number /= grid.size[a];
    }
    return patch.line_offset(static_cast<int>(number), at[0], at[1]) + patch.pixel_offset(at[2]);
  }

  /// A thread holds columns `2 * thread` and the next of each tile of 8. They stand for this many filters in
  /// a row.
  constexpr int filter_run() const { return layer.y.channels_last() ? greater(tile.run, 2) : 2; }
  /// The filter of a thread's column `nth`.
  constexpr int filter_of(int thread, int nth) const {
    return (nth / filter_run() * 4 + thread) * filter_run() + nth % filter_run();
  }

  constexpr int row_tiles() const { return ceil_div(tile.outputs.pixels(), tile.warp_rows); }
  constexpr int column_tiles() const { return tile.filters / tile.warp_columns; }
  constexpr int filter_tiles() const { return ceil_div(layer.filters, tile.filters); }
  /// Of 8 filters in shared memory.
  constexpr int column_bytes() const { return 8 * slices() * slice_depth() * element_bytes(); }
  constexpr int filter_bytes() const { return tile.filters / 8 * column_bytes(); }
  constexpr int entries() const { return slices() * 4 * reads(); }

  constexpr int threads() const { return tile.warps * warp_size; }
  constexpr int shared_bytes() const {
    return filter_bytes() + (tile.walks ? 2 : 1) * patch.bytes() + 4 * entries();
  }
};

struct StemArgs {
  LayerArgs layer;
  BoxGrid grid;
};

}  // namespace convolt
