#pragma once

#include "cuda/core/epilogue_tile.hpp"
#include "cuda/core/halo.hpp"
#include "cuda/core/weight_layout.hpp"

namespace convolt {

/// Each warp takes a part of M and of N, and a slice of K.
struct SlicedTile {
  TileShape positions;  ///< Of the window: M. In a transposed convolution a block takes one phase of them.
  int n;
  int warps_m;
  int warps_n;
  int channel_slices;
  int sliced_axes;  ///< The taps of this many outer axes lie in different slices too.
  CONVOLT_FIELDS(positions, n, warps_m, warps_n, channel_slices, sliced_axes)
};

struct SlicedConfig {
  LayerConfig layer;
  AxisConfig window[3];  ///< PhasedAxis::window of each axis.
  SlicedTile tile;
  HaloConfig halo;
  int prefetch;  ///< K steps whose weights a warp has asked for and not yet used.
  int unroll;    ///< K steps in an iteration of the main loop: all, or as many as `prefetch`.
  int store_vector;
  CONVOLT_FIELDS(layer, window, tile, halo, prefetch, unroll, store_vector)

  constexpr int phase_count(int axis) const { return layer.phased(axis).phases(); }
  /// Of one phase, along an axis and on the axes from `first` on.
  constexpr int taps(int axis) const { return layer.axes[axis].kernel / phase_count(axis); }
  constexpr int taps_from(int first) const { return first == 3 ? 1 : taps(first) * taps_from(first + 1); }
  constexpr int slices() const { return tile.channel_slices * taps_from(0) / taps_from(tile.sliced_axes); }

  constexpr int step_channels() const { return 2 * chunk_elements(layer.x.type); }
  /// K steps of a slice: in one tap, and in all.
  constexpr int tap_steps() const {
    return ceil_div(layer.in_channels, step_channels() * tile.channel_slices);
  }
  constexpr int steps() const { return taps_from(tile.sliced_axes) * tap_steps(); }
  constexpr int padded_channels() const { return tile.channel_slices * tap_steps() * step_channels(); }
  /// The K steps in a 3xTF32 chain: see cuda/core/warp_mma.cuh.
  constexpr int chain() const { return unroll % 2 == 0 ? 2 : unroll % 3 == 0 ? 3 : 1; }

  /// Rows of M in a line of positions. Eight never span two lines, which keeps ldmatrix free of conflicts.
  constexpr int line_rows() const { return round_up(tile.positions.size[2], 8); }
  constexpr int m() const { return round_up(tile.positions.lines() * line_rows(), 16); }
  constexpr int warp_m() const { return m() / tile.warps_m; }
  constexpr int warp_n() const { return tile.n / tile.warps_n; }
  constexpr int n_tiles() const { return ceil_div(layer.out_channels, tile.n); }

  /// [group][first tap of a phase][8 output channels][tap of the phase][K step][lane][the lane's B fragment]
  constexpr WeightLayout weight_layout() const {
    using enum WeightAxis;
    const int in_word = 4 / bytes_of(layer.x.type);
    return {.modes = {{layer.groups, group},
                      {phase_count(0), depth},
                      {phase_count(1), height},
                      {phase_count(2), width},
                      {n_tiles() * tile.n / 8, out_channel, 8},
                      {taps(0), depth, phase_count(0)},
                      {taps(1), height, phase_count(1)},
                      {taps(2), width, phase_count(2)},
                      {padded_channels() / step_channels(), in_channel, step_channels()},
                      {8, out_channel},
                      {4, in_channel, in_word},
                      {2, in_channel, 4 * in_word},
                      {in_word, in_channel}},
            .type = layer.x.type};
  }

  /// A slice's partial sums lie in lines along the output's contiguous axis, so many floats apart. The stores
  /// of a fragment then cover every bank.
  constexpr int sums_pitch() const { return layer.y.channels_last() ? tile.n | 8 : padded_pitch(m()); }
  constexpr int sums_bytes() const { return 4 * sums_pitch() * (layer.y.channels_last() ? m() : tile.n); }
  /// Of a thread.
  constexpr int stores() const {
    return ceil_div(tile.positions.pixels() * tile.n / store_vector, threads());
  }

  constexpr int threads() const { return slices() * tile.warps_m * tile.warps_n * warp_size; }
  constexpr int shared_bytes() const { return halo.bytes() + slices() * sums_bytes(); }
};

struct SlicedArgs {
  LayerArgs layer;
  FastDivisor counts[3];  ///< Of tiles along each axis.
};

}  // namespace convolt
