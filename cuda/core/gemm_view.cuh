// A convolution seen as a matrix product: which pixel a row is, and which tap and channel a depth is.
//
// A transposed convolution is one product for each phase, the outputs that agree modulo the stride. Only
// every so-many-th tap reaches a phase, and it walks the input backwards, so no inserted zero is ever
// multiplied.
#pragma once

#include "cuda/core/epilogue_tile.cuh"
#include "cuda/core/gemm.hpp"

namespace convolt {

template <const auto& config>
constexpr GemmConfig gemm_of = config.gemm();

template <const GemmConfig& config>
class GemmView {
 public:
  static constexpr int rank = config.layer.rank;
  using Index = IndexType<config.layer.wide>;

  /// Where a row's window starts.
  struct Row {
    Point<Index> corner;
    Index offset;  ///< In the input, with the group's first channel.
    bool valid;
  };

  /// Where a depth lies from the start of a window.
  struct KCoord {
    Point<Index> reach;
    Index offset;       ///< In the input.
    int weight_offset;  ///< In a packed filter.
    bool valid;
  };

  __forceinline__ GemmView(const Pointers& pointers, const GemmArgs& args, int group, int phase,
                           Index first_row)
      : x(pointers.x, args.layer.x),
        args_(args),
        first_row_(first_row),
        first_channel_(Index{group} * config.layer.in_channels) {
    repeat<3>([&](auto i) {
      constexpr int a = 2 - i;
      phase_[a] = divmod(phase, config.phase_count(a));
      first_tap_[a] = 0;
      taps_[a] = config.layer.axes[a].kernel;
      origin_[a] = -config.layer.axes[a].pad;
      if constexpr (config.layer.transposed) keep_taps_of_phase<a>();
    });
    if constexpr (banded) origin_[2] += phase_[2] * band_width() * config.layer.axes[2].stride;
    if constexpr (config.skips_taps && !config.layer.transposed) drop_taps_in_padding();
  }

  __forceinline__ int gemm_k() const { return taps_[0] * taps_[1] * taps_[2] * config.k_per_tap; }

  /// How many taps the tile visits along an axis.
  __forceinline__ int taps(int a) const { return taps_[a]; }
  /// Where the `nth` of them lies in the filter, and which input it reads for output 0.
  template <int a>
  __forceinline__ int tap(int nth) const {
    return first_tap_[a] + nth * Constant<tap_step(a)>{};
  }
  template <int a>
  __forceinline__ int input(int nth) const {
    return origin_[a] + nth * Constant<input_step(a)>{};
  }

  __forceinline__ Row row(int in_tile) const {
    Index rest = first_row_ + in_tile;
    Row row{.valid = rest < static_cast<Index>(args_.m)};
    const Point<Index> point = divmod_output(rest);
    repeat<3>([&](auto a) { row.corner.at[a] = point.at[a] * input_stride(a) + origin_[a]; });
    row.offset = x.offset({rest, first_channel_, pixel_of<rank>(row.corner, args_.layer.in)});
    return row;
  }

  __forceinline__ KCoord at_k(int k) const {
    KCoord depth{.valid = k < this->gemm_k()};
    int rest = k;
    const int channel = divmod(rest, config.k_per_tap);
    int tap[3] = {};
    repeat<rank>([&](auto i) {
      constexpr int a = 2 - i;
      constexpr bool single = config.layer.axes[a].kernel <= tap_step(a);
      const int nth = single ? 0 : i == rank - 1 ? rest : divmod(rest, taps_[a]);
      depth.reach.at[a] = Index{nth} * input_step(a);
      tap[a] = first_tap_[a] + nth * tap_step(a);
    });
    if constexpr (config.k_per_tap != config.layer.in_channels)
      depth.valid &= channel < config.layer.in_channels;
    depth.offset = x.offset({0, channel, pixel_of<rank>(depth.reach, args_.layer.in)});
    const int flat_tap =
        (tap[0] * config.layer.axes[1].kernel + tap[1]) * config.layer.axes[2].kernel + tap[2];
    depth.weight_offset = config.skips_taps ? flat_tap * config.k_per_tap + channel : k;
    return depth;
  }

  /// Whether the element exists, rather than being padding.
  __forceinline__ bool holds(const Row& row, const KCoord& depth) const {
    bool inside = row.valid & depth.valid;
    repeat<3>([&](auto a) {
      if constexpr (config.layer.axes[a].clipped) {
        inside &= within(row.corner.at[a] + depth.reach.at[a], args_.layer.in[a].value);
      }
    });
    return inside;
  }

  /// Where a row, or with a fused pool a window of rows, is stored.
  __forceinline__ PixelCoord<Index> output(int in_tile) const {
    Index rest = first_row_ / config.pool.size() + in_tile;
    bool valid = rest < static_cast<Index>(args_.m / config.pool.size());
    Point<Index> point = divmod_point<rank>(rest, args_.grid);
    if constexpr (config.layer.transposed) {
      repeat<3>([&](auto a) {
        point.at[a] = point.at[a] * config.phase_count(a) + phase_[a];
        valid &= point.at[a] < static_cast<Index>(args_.layer.out[a].value);
      });
    } else if constexpr (banded) {
      point.at[2] += phase_[2] * band_width();
      valid &= point.at[2] < static_cast<Index>(args_.layer.out[2].value);
    }
    return {valid, rest,
            pixel_of<rank>(point, config.layer.transposed || banded ? args_.layer.out : args_.grid)};
  }

  /// The convolution's own output for a row, before any pool.
  __forceinline__ PixelCoord<Index> unpooled_coord(int in_tile) const {
    if constexpr (config.pool.size() == 1) return output(in_tile);
    Index rest = first_row_ + in_tile;
    const bool valid = rest < static_cast<Index>(args_.m);
    const Point<Index> point = divmod_output(rest);
    return {valid, rest, pixel_of<rank>(point, args_.layer.out)};
  }

  const TensorView<config.layer.x, Index> x;

 private:
  static constexpr bool banded = config.bands > 1;
  __forceinline__ int band_width() const { return static_cast<int>(args_.grid[2].value); }

  static constexpr int tap_step(int a) {
    const AxisConfig axis = config.layer.axes[a];
    return config.layer.transposed ? axis.stride / gcd(axis.stride, axis.dilation) : 1;
  }
  static constexpr int input_step(int a) {
    const AxisConfig axis = config.layer.axes[a];
    return config.layer.transposed ? -axis.dilation / gcd(axis.stride, axis.dilation) : axis.dilation;
  }
  static constexpr int input_stride(int a) {
    return config.layer.transposed ? 1 : config.layer.axes[a].stride;
  }

  /// Leaves the sample in `rest`.
  __forceinline__ Point<Index> divmod_output(Index& rest) const {
    const Point<Index> in_window =
        divmod_point<rank>(rest, {config.pool.window[0], config.pool.window[1], config.pool.window[2]});
    Point<Index> point = divmod_point<rank>(rest, args_.grid);
    repeat<3>([&](auto a) { point.at[a] = point.at[a] * config.pool.window[a] + in_window.at[a]; });
    return point;
  }

  template <int a>
  __forceinline__ void keep_taps_of_phase() {
    constexpr AxisConfig axis = config.layer.axes[a];
    constexpr int candidates = lesser(tap_step(a), axis.kernel);
    const auto distance = [&](int tap) { return phase_[a] + axis.pad - tap * axis.dilation; };
    int tap = 0;
    while (tap < candidates && distance(tap) % axis.stride != 0) ++tap;
    first_tap_[a] = tap;
    taps_[a] = tap == candidates ? 0 : ceil_div(axis.kernel - tap, tap_step(a));
    origin_[a] = distance(tap) / axis.stride;
  }

  // The tile's rows span a range on the outermost axis along which they differ, and on the axes inside that
  // one they may be anywhere.
  __forceinline__ void drop_taps_in_padding() {
    Index low_sample = first_row_;
    Index high_sample = lesser(first_row_ + config.tile_m, static_cast<Index>(args_.m)) - 1;
    const Point<Index> low = divmod_output(low_sample);
    const Point<Index> high = divmod_output(high_sample);
    bool ordered = low_sample == high_sample;
    repeat<3>([&](auto a) {
      constexpr AxisConfig axis = config.layer.axes[a];
      if (axis.clipped && axis.kernel > 1 && (ordered || (banded && a == 2))) {
        const Index lowest = ordered ? low.at[a] : 0;
        const Index highest = ordered ? high.at[a] : band_width() - 1;
        const Index before = greater(-origin_[a] - highest * axis.stride, 0);
        const Index room = static_cast<Index>(args_.layer.in[a].value) - origin_[a] - lowest * axis.stride;
        const Index end = lesser(ceil_div(greater(room, 0), axis.dilation), axis.kernel);
        first_tap_[a] = static_cast<int>(lesser(ceil_div(before, axis.dilation), end));
        taps_[a] = static_cast<int>(end) - first_tap_[a];
        origin_[a] += first_tap_[a] * axis.dilation;
      }
      ordered &= low.at[a] == high.at[a];
    });
  }

  const GemmArgs& args_;
  Index first_row_;
  Index first_channel_;
  int phase_[3];
  int first_tap_[3];
  int taps_[3];
  int origin_[3];  ///< The input that the first tap of output 0 reads.
};

}  // namespace convolt
