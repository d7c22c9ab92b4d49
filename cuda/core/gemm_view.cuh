// The im2col view of a tile: which pixel an index along M is, and which tap and channel an index along K is.
// A transposed convolution is one GEMM for each phase: see PhasedAxis.
#pragma once

#include "cuda/core/epilogue.cuh"
#include "cuda/core/gemm.hpp"

namespace convolt {

template <const GemmConfig& config>
class GemmView {
 public:
  static constexpr int rank = config.layer.rank;
  using Index = IndexType<config.layer.wide>;

  /// Along M, where a window starts in the input. Along K, where an element lies from there. A's element is
  /// at the sum of the two.
  struct Term {
    Point<Index> point;
    Index offset;
    bool valid;
    int packed_k;  ///< Along K, where the element lies in B.
  };

  __forceinline__ GemmView(const Pointers& pointers, const GemmArgs& args, int group, int phase,
                           Index first_m)
      : x(pointers.x, args.layer.x),
        args_(args),
        first_m_(first_m),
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

  /// How many taps the tile visits along an axis, and the K that they make.
  __forceinline__ int taps(int a) const { return taps_[a]; }
  __forceinline__ int gemm_k() const { return taps_[0] * taps_[1] * taps_[2] * config.k_per_tap; }
  /// What the `nth` of them adds to a tap's number in the weights, and which input it reads at position 0.
  template <int a>
  __forceinline__ int tap(int nth) const {
    constexpr int later_taps =
        (a < 1 ? config.layer.axes[1].kernel : 1) * (a < 2 ? config.layer.axes[2].kernel : 1);
    return (first_tap_[a] + nth * Constant<config.layer.phased(a).tap_step()>{}) * later_taps;
  }
  template <int a>
  __forceinline__ int input(int nth) const {
    return origin_[a] + nth * Constant<config.layer.phased(a).input_step()>{};
  }

  __forceinline__ Term at_m(int row) const {
    Index rest = first_m_ + row;
    Term m{.valid = rest < static_cast<Index>(args_.m)};
    const Point<Index> point = divmod_position(rest);
    repeat<3>(
        [&](auto a) { m.point.at[a] = point.at[a] * config.layer.phased(a).input_stride() + origin_[a]; });
    m.offset = x.offset({rest, first_channel_, pixel_of<rank>(m.point, args_.layer.in)});
    return m;
  }

  __forceinline__ Term at_k(int index) const {
    Term k{.valid = index < gemm_k()};
    int rest = index;
    const int channel = divmod(rest, config.k_per_tap);
    int packed_tap = 0;
    repeat<rank>([&](auto i) {
      constexpr int a = 2 - i;
      constexpr bool single = config.layer.axes[a].kernel <= config.layer.phased(a).tap_step();
      const int nth = single ? 0 : i == rank - 1 ? rest : divmod(rest, taps_[a]);
      k.point.at[a] = Index{nth} * Constant<config.layer.phased(a).input_step()>{};
      packed_tap += tap<a>(nth);
    });
    if constexpr (config.k_per_tap != config.layer.in_channels) k.valid &= channel < config.layer.in_channels;
    k.offset = x.offset({0, channel, pixel_of<rank>(k.point, args_.layer.in)});
    k.packed_k = config.skips_taps ? packed_tap * config.k_per_tap + channel : index;
    return k;
  }

  /// Whether the element exists, rather than being padding.
  __forceinline__ bool holds(const Term& m, const Term& k) const {
    bool inside = m.valid & k.valid;
    repeat<3>([&](auto a) {
      if constexpr (config.layer.axes[a].clipped)
        inside &= within(m.point.at[a] + k.point.at[a], args_.layer.in[a].value);
    });
    return inside;
  }

  /// Where a row, or with a fused pool a window of rows, is stored.
  __forceinline__ PixelCoord<Index> stored_coord(int row) const {
    Index rest = first_m_ / config.pool.size() + row;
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
  __forceinline__ PixelCoord<Index> coord(int row) const {
    if constexpr (config.pool.size() == 1) return stored_coord(row);
    Index rest = first_m_ + row;
    const bool valid = rest < static_cast<Index>(args_.m);
    const Point<Index> point = divmod_position(rest);
    return {valid, rest, pixel_of<rank>(point, args_.layer.out)};
  }

  const TensorView<config.layer.x, Index> x;

 private:
  static constexpr bool banded = config.bands > 1;
  __forceinline__ int band_width() const { return static_cast<int>(args_.grid[2].value); }

  /// M counts through [sample][window of the pool][position in it]. Leaves the sample in `rest`.
  __forceinline__ Point<Index> divmod_position(Index& rest) const {
    const Point<Index> in_window =
        divmod_point<rank>(rest, {config.pool.window[0], config.pool.window[1], config.pool.window[2]});
    Point<Index> point = divmod_point<rank>(rest, args_.grid);
    repeat<3>([&](auto a) { point.at[a] = point.at[a] * config.pool.window[a] + in_window.at[a]; });
    return point;
  }

  template <int a>
  __forceinline__ void keep_taps_of_phase() {
    constexpr AxisConfig axis = config.layer.axes[a];
    constexpr int step = config.layer.phased(a).tap_step();
    constexpr int candidates = lesser(step, axis.kernel);
    const auto distance = [&](int tap) { return phase_[a] + axis.pad - tap * axis.dilation; };
    int tap = 0;
    while (tap < candidates && distance(tap) % axis.stride != 0) ++tap;
    first_tap_[a] = tap;
    taps_[a] = tap == candidates ? 0 : ceil_div(axis.kernel - tap, step);
    origin_[a] = distance(tap) / axis.stride;
  }

  // The tile's rows span a range on the outermost axis along which they differ, and on the axes inside that
  // one they may be anywhere.
  __forceinline__ void drop_taps_in_padding() {
    Index low_sample = first_m_;
    Index high_sample = lesser(first_m_ + config.tile_m, static_cast<Index>(args_.m)) - 1;
    const Point<Index> low = divmod_position(low_sample);
    const Point<Index> high = divmod_position(high_sample);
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
  Index first_m_;
  Index first_channel_;
  int phase_[3];
  int first_tap_[3];
  int taps_[3];
  int origin_[3];  ///< The input that the first tap reads at position 0.
};

}  // namespace convolt
