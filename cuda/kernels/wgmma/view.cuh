// A tile of the implicit GEMM, with its K cut into A blocks: what one A stage holds.
//
// Positions count through a grid in row-major order, sample by sample. Along most axes the grid has a
// position for each output, and each tap needs an A block of its own. Along the halo's axes it has one for
// each input, padding included, so there a tap only shifts where a row lies in the stage. With 3 taps on
// lines of 4:
//
//   stage    0 a b c d 0 0 e f g h 0 ...
//   tap 0    r r r r . . r r r r           r: a row of the tile
//   tap 1      r r r r . . r r r r
//
// Either way a tile's rows are successive outputs, whatever the size of the image.
#pragma once

#include "cuda/core/gemm_view.cuh"
#include "cuda/kernels/wgmma/config.hpp"
#include "cuda/ptx/cluster.cuh"

namespace convolt {

struct ABlock {
  int channel_block;
  int shift[3];  ///< Of its tap, in inputs from the lowest. Zero along the halo.
  int tap;       ///< In the weights, with the halo's axes at zero.
};

template <const WgmmaConfig& config>
class TileView {
 public:
  static constexpr int rank = config.layer.rank;

  /// Tiles that read the same pixels are neighbours, so they meet in the L2 cache.
  __forceinline__ TileView(const Pointers& pointers, const WgmmaArgs& args, int tile)
      : args_(args),
        n0_(divmod(tile, config.n_tiles()) * config.tile.n),
        phase_(divmod(tile, config.phases())),
        cluster_m0_(tile * config.multicast * config.tile.m()),
        gemm_(pointers, args.gemm, 0, phase_, cluster_m0_) {}

  __forceinline__ static int multicast_rank() { return config.multicast > 1 ? ptx::rank_in_cluster() : 0; }
  __forceinline__ static int split() { return config.split_k > 1 ? ptx::rank_in_cluster() : 0; }
  __forceinline__ int n0() const { return n0_; }
  __forceinline__ const auto& x() const { return gemm_.x; }
  __forceinline__ PixelCoord<int> stored_coord(int row) const { return gemm_.stored_coord(in_cluster(row)); }

  /// Rows past the end of M lie where its last does.
  __forceinline__ int position(int row) const {
    int rest = lesser(cluster_m0_ + in_cluster(row), static_cast<int>(args_.gemm.m) - 1);
    if constexpr (halo_axes == 0) return rest;
    Point<int> point = divmod_point<rank>(rest, args_.gemm.grid);
    repeat<3>([&](auto a) { point.at[a] *= Constant<config.read_stride(a)>{}; });
    return rest * pitch<-1>() + pixel_of<rank>(point, args_.positions);
  }

  /// Where a position lies in the input, before an A block's shift.
  __forceinline__ Corner<int> corner(int position) const {
    Point<int> point = divmod_point<rank>(position, args_.positions);
    repeat<3>([&](auto a) {
      point.at[a] = point.at[a] * Constant<config.load_stride(a)>{} + Constant<config.axis(a).lowest()>{};
    });
    return {position, point};
  }

  /// This block's share of K is the A blocks from the first up to the end.
  __forceinline__ int first_a_block() const { return a_blocks_before(split()); }
  __forceinline__ int end_a_block() const { return a_blocks_before(split() + 1); }
  __forceinline__ bool is_empty() const { return config.skips_taps && first_a_block() == end_a_block(); }

  __forceinline__ ABlock a_block(int index) const {
    ABlock block{.channel_block = divmod(index, config.channel_blocks())};
    repeat<rank, halo_axes>([&](auto i) {
      constexpr int a = 2 - i;
      const int nth = i == rank - 1 ? index : divmod(index, gemm_.taps(a));
      block.shift[a] = shift_of<a>(nth);
      block.tap += gemm_.template tap<a>(nth);
    });
    return block;
  }

  /// Counts through the taps that share an A block, from zeros. False after the last.
  __forceinline__ bool next_tap(Point<int>& nth) const {
    bool carries = true;
    repeat<halo_axes>([&](auto i) {
      nth.at[2 - i] += carries;
      carries = nth.at[2 - i] == gemm_.taps(2 - i);
      if (carries && i < halo_axes - 1) nth.at[2 - i] = 0;
    });
    return !carries;
  }

  /// How many positions on such a tap finds its inputs,
  __forceinline__ int shift(const Point<int>& nth) const {
    int sum = 0;
    repeat<3, 3 - halo_axes>([&](auto a) { sum += shift_of<a>(nth.at[a]) * pitch<a>(); });
    return sum;
  }

  /// and its K block in the packed weights.
  __forceinline__ int k_block(const ABlock& block, const Point<int>& nth) const {
    int tap = block.tap;
    repeat<3, 3 - halo_axes>([&](auto a) { tap += gemm_.template tap<a>(nth.at[a]); });
    return tap * config.channel_blocks() + block.channel_block;
  }

 private:
  static constexpr GemmConfig gemm = config.gemm();
  static constexpr int halo_axes = config.a_stage.halo_axes;

  __forceinline__ static int in_cluster(int row) { return multicast_rank() * config.tile.m() + row; }

  /// Positions between neighbours along an axis; along axis -1, between samples.
  template <int a>
  __forceinline__ int pitch() const {
    int product = 1;
    repeat<3, a + 1>([&](int inner) { product *= static_cast<int>(args_.positions[inner].value); });
    return product;
  }

  template <int a>
  __forceinline__ int shift_of(int nth) const {
    return gemm_.template input<a>(nth) - Constant<config.axis(a).lowest()>{};
  }

  __forceinline__ int a_blocks_before(int of_split) const {
    unsigned count = config.channel_blocks();
    repeat<3>([&](int a) { count *= a >= 3 - halo_axes ? gemm_.taps(a) > 0 : gemm_.taps(a); });
    return static_cast<int>(count * of_split / config.split_k);
  }

  const WgmmaArgs& args_;
  int n0_;
  int phase_;
  int cluster_m0_;
  GemmView<gemm> gemm_;
};

}  // namespace convolt
