// A tile of an implicit product, cut into strips of the input.
//
// Positions count through a grid in row-major order, sample by sample. Along most axes the grid has a
// position for each output, and each tap needs a strip of its own. Along the halo's axes it has one for each
// input that a window touches, padding included, so there a tap only shifts where a row lies in the strip.
// Either way a tile's rows are successive outputs, whatever the size of the image, and need one run of
// positions.
#pragma once

#include "cuda/core/gemm_view.cuh"
#include "cuda/kernels/wgmma/config.hpp"
#include "cuda/ptx/cluster.cuh"

namespace convolt {

struct Strip {
  int channel_block;
  int shift[3];  ///< Of its tap, from the lowest. Zero along the halo.
  int tap;       ///< In the filter, with the halo's axes at zero.
};

template <const WgmmaConfig& config>
class TileView {
 public:
  static constexpr int rank = config.layer.rank;

  /// Where a position lies in the input, before a strip's shift.
  struct Corner {
    int sample;
    Point<int> point;
  };

  /// Tiles that read the same pixels are neighbours, so they meet in the L2 cache.
  __forceinline__ TileView(const Pointers& pointers, const WgmmaArgs& args, int tile)
      : args_(args),
        first_column_(divmod(tile, config.n_tiles()) * config.tile.n),
        phase_(divmod(tile, config.phases())),
        first_row_(tile * config.multicast * config.tile.m()),
        product_(pointers, args.gemm, 0, phase_, first_row_) {}

  __forceinline__ static int multicast_rank() { return config.multicast > 1 ? ptx::rank_in_cluster() : 0; }
  __forceinline__ static int split() { return config.split_k > 1 ? ptx::rank_in_cluster() : 0; }
  __forceinline__ int first_column() const { return first_column_; }
  __forceinline__ const auto& x() const { return product_.x; }

  /// Rows past the end of the product lie where its last does.
  __forceinline__ int position(int row) const {
    int rest = lesser(first_row_ + in_cluster(row), static_cast<int>(args_.gemm.m) - 1);
    if constexpr (config.a_stage.halo_axes == 0) return rest;
    Point<int> point = divmod_point<rank>(rest, args_.gemm.grid);
    repeat<3>([&](auto a) { point.at[a] *= Constant<config.read_stride(a)>{}; });
    return rest * pitch<-1>() + pixel_of<rank>(point, args_.positions);
  }

  __forceinline__ Corner corner(int position) const {
    Point<int> point = divmod_point<rank>(position, args_.positions);
    repeat<3>([&](auto a) {
      point.at[a] = point.at[a] * Constant<config.load_stride(a)>{} + Constant<config.axis(a).lowest()>{};
    });
    return {position, point};
  }

  __forceinline__ PixelCoord<int> output(int row) const { return product_.output(in_cluster(row)); }

  /// Whether this block's part of the depth has no strip.
  __forceinline__ bool is_empty() const {
    return config.skips_taps && first_strip(split()) == first_strip(split() + 1);
  }

  /// Calls `body(strip)` for that part, which is not empty. A path around these loops would make the
  /// assembler copy sums that are in flight, and so serialise the products.
  template <class Body>
  __forceinline__ void for_each_strip(const Body& body) const {
    int index = first_strip(split());
#pragma unroll 1
    do {
      body(strip(index));
    } while (++index < first_strip(split() + 1));
  }

  /// Calls `body(shift, tap)` for the taps that share a strip: how many positions on each finds its inputs,
  /// and what it adds to the strip's tap.
  template <int a = 3 - config.a_stage.halo_axes, class Body>
  __forceinline__ void for_each_tap(const Body& body, int shift = 0, int tap = 0) const {
    if constexpr (a == 3) {
      body(shift, tap);
    } else {
      int nth = 0;
#pragma unroll 1
      do {
        for_each_tap<a + 1>(body, shift + shift_of<a>(nth) * pitch<a>(), tap + tap_of<a>(nth));
      } while (++nth < product_.taps(a));
    }
  }

 private:
  static constexpr GemmConfig product = config.gemm();
  template <int a>
  static constexpr bool in_halo = config.in_halo(a);

  __forceinline__ static int in_cluster(int row) { return multicast_rank() * config.tile.m() + row; }

  /// Positions between neighbours along an axis; along axis -1, between samples.
  template <int a>
  __forceinline__ int pitch() const {
    if constexpr (a == 2) {
      return 1;
    } else {
      return static_cast<int>(args_.positions[a + 1].value) * pitch<a + 1>();
    }
  }

  template <int a>
  __forceinline__ int shift_of(int nth) const {
    return product_.template input<a>(nth) - Constant<config.axis(a).lowest()>{};
  }

  template <int a>
  __forceinline__ int tap_of(int nth) const {
    constexpr int later_taps = (a < 1 ? config.axis(1).kernel : 1) * (a < 2 ? config.axis(2).kernel : 1);
    return product_.template tap<a>(nth) * later_taps;
  }

  __forceinline__ int first_strip(int of_split) const {
    unsigned count = config.channel_blocks();
    repeat<3>([&](auto a) { count *= in_halo<a> ? product_.taps(a) > 0 : product_.taps(a); });
    return static_cast<int>(count * of_split / config.split_k);
  }

  __forceinline__ Strip strip(int index) const {
    Strip strip{.channel_block = divmod(index, config.channel_blocks())};
    repeat<rank, config.a_stage.halo_axes>([&](auto i) {
      constexpr int a = 2 - i;
      const int nth = i == rank - 1 ? index : divmod(index, product_.taps(a));
      strip.shift[a] = shift_of<a>(nth);
      strip.tap += tap_of<a>(nth);
    });
    return strip;
  }

  const WgmmaArgs& args_;
  int first_column_;
  int phase_;
  int first_row_;
  GemmView<product> product_;
};

}  // namespace convolt
