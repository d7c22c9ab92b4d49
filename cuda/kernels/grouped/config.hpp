#pragma once

#include "cuda/core/patch.hpp"
#include "cuda/core/staging.hpp"

namespace convolt {

/// A bundle is a group, or a few narrow groups whose filters make one block-diagonal matrix.
struct GroupedTile {
  Box positions;  ///< Of the window. In a transposed convolution each gives an output in every phase.
  int stack;      ///< Positions, one above another, that a row of a fragment stands for in turn.
  int merged;     ///< Groups in a bundle.
  int bundles;    ///< In a block. Several are each taken whole, in one step.
  int channels;   ///< Of a bundle, in a step.
  int filters;    ///< Of a bundle, in a block.
  int column_warps;
  bool walks;  ///< A block keeps its filters, which take one step, and works through several boxes.
  CONVOLT_FIELDS(positions, stack, merged, bundles, channels, filters, column_warps, walks)
};

/// The filter is packed as [bundle][filter tile][step][tap][chunk][phase][filter][channel in the chunk].
struct GroupedConfig {
  LayerConfig layer;
  AxisConfig window[3];  ///< The layer's own, or what the phases of a transposed convolution read together.
  GroupedTile tile;
  PatchConfig patch;
  FusedPool pool;
  int run;  ///< Outputs that may be stored together.
  CONVOLT_FIELDS(layer, window, tile, patch, pool, run)

  constexpr int phase_count(int axis) const { return layer.transposed ? layer.axes[axis].stride : 1; }
  constexpr int phases() const { return phase_count(0) * phase_count(1) * phase_count(2); }
  /// The tap of a transposed convolution that phase 0 applies at the start of `window`.
  constexpr int last_tap(int axis) const {
    return layer.axes[axis].pad + phase_count(axis) * window[axis].pad;
  }
  constexpr Box outputs() const {
    const int* size = tile.positions.size;
    return {tile.positions.samples,
            {size[0] * phase_count(0), size[1] * phase_count(1), size[2] * phase_count(2)}};
  }

  constexpr int bundle_channels() const { return tile.merged * layer.channels; }
  constexpr int bundle_filters() const { return tile.merged * layer.filters; }
  constexpr int bundle_tiles() const { return ceil_div(layer.groups, tile.merged * tile.bundles); }
  constexpr int filter_tiles() const { return ceil_div(bundle_filters(), tile.filters); }
  constexpr int steps() const { return ceil_div(bundle_channels(), tile.channels); }
  constexpr int chunks() const { return tile.channels / chunk_elements(layer.x.type); }
  constexpr int columns() const { return phases() * tile.filters; }
  constexpr int taps() const { return window[0].kernel * window[1].kernel * window[2].kernel; }

  /// A strip is `stack` lines. With one spatial axis, those are the parts of the box's only line.
  constexpr int strip_width() const { return tile.positions.size[2] / (layer.rank < 2 ? tile.stack : 1); }
  constexpr int strips() const { return tile.positions.lines() / (layer.rank < 2 ? 1 : tile.stack); }
  constexpr int row_warps() const { return ceil_div(strips() * ceil_div(strip_width(), 8), 2); }
  constexpr int warp_bundles() const { return greater(tile.bundles / tile.column_warps, 1); }
  constexpr int warp_columns() const { return tile.bundles * columns() / tile.column_warps / warp_bundles(); }

  /// Lines of the window that are unrolled together, and so share fragments of the input. Wide tiles of split
  /// products have no registers for that, and time enough to read them again.
  constexpr int lines_together() const {
    return window[1].kernel > 8 || (layer.math == Math::tf32x3 && warp_columns() > 16) ? 1 : window[1].kernel;
  }
  /// Of split products, as for WarpProduct::add.
  constexpr int chain() const {
    return layer.math == Math::tf32x3 && lines_together() <= 3 ? lines_together() : 1;
  }

  /// Whether a sum that is not finite may be wrong: see plain_sum.cuh.
  constexpr bool repairs() const { return layer.math == Math::tf32x3 || tile.merged > 1 || layer.transposed; }
  constexpr int staged_columns() const {
    return lesser(tile.bundles * tile.filters, layer.groups * layer.filters);
  }

  /// Of one bundle, in a step.
  constexpr int filter_bytes() const { return taps() * chunks() * columns() * chunk_bytes; }
  constexpr int block_filter_bytes() const { return tile.bundles * filter_bytes(); }
  constexpr int stage_bytes() const { return block_filter_bytes() + patch.bytes(); }
  /// Sums are staged where the patch was, and over the filters too unless those are needed again.
  constexpr int sum_bytes() const {
    const int rows = outputs().pixels();
    return round_up(layer.y.channels_last() ? staged_bytes(true, rows, staged_columns())
                                            : 4 * staged_columns() * padded_line(rows),
                    128);
  }
  constexpr int walk_pitch() const { return greater(patch.bytes(), sum_bytes()); }

  constexpr int threads() const { return row_warps() * tile.column_warps * warp_size; }
  constexpr int shared_bytes() const {
    return tile.walks ? block_filter_bytes() + 2 * walk_pitch()
                      : greater(lesser(steps(), 2) * stage_bytes(), sum_bytes());
  }
};

struct GroupedArgs {
  LayerArgs layer;
  BoxGrid grid;
};

}  // namespace convolt
