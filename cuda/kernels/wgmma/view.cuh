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
// A span has the inputs themselves along every axis, and no padding: a row that reaches into it reads
// whatever lies there, and is masked. In each case a tile's rows are successive outputs, whatever the size of
// the image.
//
// In a stack, a row stands for several lines of outputs. Its A block is then a stage for each input line of
// their windows, with a halo along it. With 3 taps and a stack of 4:
//
//   stage            0  1  2  3  4  5
//   output line 0    w0 w1 w2
//               1       w0 w1 w2
//               2          w0 w1 w2
//               3             w0 w1 w2
#pragma once

#include "cuda/core/gemm_view.cuh"
#include "cuda/kernels/wgmma/config.hpp"
#include "cuda/ptx/cluster.cuh"
#include "cuda/ptx/wgmma.cuh"

namespace convolt {

struct ABlock {
  int channel_block;
  Point<int> tap;  ///< Counts the taps that the tile visits along each axis. Zero along the halo.
  int left;        ///< A blocks from this one to the end of the block's share of K.
};

/// A consumer's place in the table of moments.
struct MomentChunk {
  bool exists;
  int sample;
  int number;
  int count;  ///< In a sample.
};

template <const WgmmaConfig& config>
class TileView {
 public:
  static constexpr int rank = config.layer.rank;

  /// Tiles that read the same pixels are neighbours, so they meet in the L2 cache.
  __forceinline__ TileView(const Pointers& pointers, const WgmmaArgs& args, int tile)
      : args_(args),
        n0_(divmod(tile, config.n_tiles()) * config.tile.n),
        group_(divmod(tile, config.layer.groups)),
        phase_(divmod(tile, config.phases())),
        cluster_m0_(tile * config.multicast * config.tile.m()),
        gemm_(pointers, args.gemm, 0, phase_, cluster_m0_) {}

  __forceinline__ static int multicast_rank() { return config.multicast > 1 ? ptx::rank_in_cluster() : 0; }
  __forceinline__ static int split() { return config.split_k > 1 ? ptx::rank_in_cluster() : 0; }
  __forceinline__ int group() const { return group_; }
  /// The first column, in its group and in the packed weights.
  __forceinline__ int n0() const { return n0_; }
  __forceinline__ int packed_n0() const { return group_ * config.gemm_n() + n0_; }
  /// Near the first output channel, if phases are folded in.
  __forceinline__ int first_channel() const {
    return group_ * config.layer.out_channels + (config.phases_are_inner() ? n0_ / config.fold
                                                 : config.fold > 1 ? n0_ % config.padded_out_channels()
                                                                   : n0_);
  }
  __forceinline__ const auto& x() const { return gemm_.x; }

  /// Where a row, or one `line` of its stack, is stored.
  __forceinline__ PixelCoord<int> stored_coord(int row, int line) const {
    if constexpr (!config.is_stacked()) return gemm_.stored_coord(in_cluster(row));
    const auto& out = args_.gemm.layer.out;
    Corner<int> at = place(row);
    at.point.at[1] *= config.tile.stack;
    const int lines =
        cluster_m0_ + in_cluster(row) < args_.gemm.m ? static_cast<int>(out[1].value) - at.point.at[1] : 0;
    return {line < lines, at.sample, pixel_of<rank>(at.point, out) + line * static_cast<int>(out[2].value)};
  }

  __forceinline__ MomentChunk chunk_of(int consumer) const {
    constexpr int rows = 64 * config.tile.mmas;
    const int first = cluster_m0_ + in_cluster(rows * consumer);
    int sample = first / rows;
    const int in_phase = divmod(sample, args_.chunks);
    return {first < args_.gemm.m, sample, in_phase * config.phases() + phase_,
            static_cast<int>(args_.chunks.value) * config.phases()};
  }

  /// The sample of a row, and its place in the grid of outputs. Rows past the end of M lie where its last
  /// does.
  __forceinline__ Corner<int> place(int row) const {
    int rest = index_of(row);
    const Point<int> point = divmod_point<rank>(rest, args_.gemm.grid);
    return {rest, point};
  }

  __forceinline__ int position(int row) const {
    if constexpr (!config.follows_input(2)) return index_of(row);
    Corner<int> at = place(row);
    repeat<3>([&](auto a) { at.point.at[a] *= Constant<config.read_stride(a)>{}; });
    return at.sample * static_cast<int>(args_.in_sample.value) + pixel_of<rank>(at.point, args_.positions);
  }

  /// Of row 0. Unless it is pinned, the compiler works it out again for each A block.
  __forceinline__ int first_position() const {
    int first = position(0);
    if constexpr (config.follows_input(2)) ptx::pin(first);
    return first;
  }

  /// Positions that a stage of lines holds before row 0's, so as to start at a chunk.
  __forceinline__ int lead() const {
    return config.a_stage.load == ALoad::lines ? (position(0) - config.chunk_phase()) & 7 : 0;
  }

  /// Where a position lies in the input, before any `shift`.
  __forceinline__ Corner<int> corner(int position) const {
    Point<int> point = divmod_point<rank>(position, args_.positions);
    repeat<3>([&](auto a) {
      point.at[a] = point.at[a] * Constant<config.load_stride(a)>{} + Constant<config.axis(a).lowest()>{};
    });
    return {position, point};
  }

  /// The first of this block's share of K.
  __forceinline__ ABlock first_a_block() const {
    unsigned count = config.channel_blocks();
    repeat<3>([&](int a) { count *= a >= 3 - block_axes ? gemm_.taps(a) > 0 : gemm_.taps(a); });
    int first = static_cast<int>(count * split() / config.split_k);
    ABlock block{.left = static_cast<int>(count * (split() + 1) / config.split_k) - first};
    if (config.split_k == 1 || is_empty(block)) return block;
    block.channel_block = divmod(first, config.channel_blocks());
    repeat<rank, block_axes>(
        [&](auto i) { block.tap.at[2 - i] = i == rank - 1 ? first : divmod(first, gemm_.taps(2 - i)); });
    return block;
  }
  __forceinline__ static bool is_empty(const ABlock& block) { return config.skips_taps && block.left == 0; }

  /// False after the last.
  __forceinline__ bool advance(ABlock& block) const {
    const bool wraps = ++block.channel_block == config.channel_blocks();
    if (wraps) block.channel_block = 0;
    carry<block_axes, rank>(block.tap, wraps);
    return --block.left > 0;
  }

  /// Likewise, but through each line of a stack first.
  __forceinline__ void advance_stage(ABlock& block) const {
    if constexpr (config.is_stacked()) {
      if (++block.tap.at[1] < config.block_lines()) return;
      block.tap.at[1] = 0;
    }
    advance(block);
  }

  /// Calls `visit` with the first tap of each B stage of an A block. There is at least one.
  template <class Visit>
  __forceinline__ void for_taps(const ABlock& block, const Visit& visit) const {
    if constexpr (config.is_stacked()) return visit(block.tap);
    constexpr int unrolled = config.unrolled_taps();
    Point<int> tap = block.tap;
#pragma unroll 1
    do {
#pragma unroll
      for (int i = 0; i < unrolled; ++i) {
        if constexpr (unrolled > 1) tap.at[2] = i;
        visit(tap);
      }
    } while (!carry<(unrolled > 1 ? 1 : 0), halo_axes>(tap, true));
  }

  /// Whether a tap finds an input for a place in the grid of outputs, and not padding.
  __forceinline__ bool is_inside(const Point<int>& output, const Point<int>& tap) const {
    bool inside = true;
    repeat<3>([&](auto a) {
      constexpr PhasedAxis axis = config.axis(a);
      if constexpr (axis.clipped) {
        inside &= within(output.at[a] * Constant<axis.input_stride()>{} + gemm_.template input<a>(tap.at[a]),
                         args_.gemm.layer.in[a].value);
      }
    });
    return inside;
  }

  /// Inputs from the lowest to an A block's own. Zero along the halo.
  __forceinline__ Point<int> shift(const ABlock& block) const {
    Point<int> shift{};
    repeat<3 - halo_axes>([&](auto a) { shift.at[a] = from_lowest<a>(block.tap); });
    return shift;
  }

  /// How many positions on in its A stage a tap finds its inputs,
  __forceinline__ int shift_in_stage(const Point<int>& tap) const {
    Point<int> shift{};
    repeat<3, 3 - halo_axes>([&](auto a) { shift.at[a] = from_lowest<a>(tap); });
    return pixel_of<halo_axes>(shift, args_.positions);
  }

  /// and its K block in the packed weights.
  __forceinline__ int k_block(const ABlock& block, const Point<int>& tap) const {
    int number = 0;
    repeat<3>([&](auto a) { number += gemm_.template tap<a>(tap.at[a]); });
    if constexpr (config.is_stacked()) number = number / config.block_lines() * config.layer.axes[1].kernel;
    return number * config.channel_blocks() + block.channel_block;
  }

  /// Positions from the tile's first row to the start of an A block's span, which may lie before the input.
  __forceinline__ int span_start(const ABlock& block) const {
    Point<int> lowest = shift(block);
    repeat<3>([&](auto a) { lowest.at[a] += Constant<config.axis(a).lowest()>{}; });
    return pixel_of<rank>(lowest, args_.positions);
  }

 private:
  static constexpr GemmConfig gemm = config.gemm();
  static constexpr int halo_axes = config.a_stage.halo_axes;
  static constexpr int block_axes = config.block_axes();

  __forceinline__ static int in_cluster(int row) { return multicast_rank() * config.tile.m() + row; }

  __forceinline__ int index_of(int row) const {
    return lesser(cluster_m0_ + in_cluster(row), static_cast<int>(args_.gemm.m) - 1);
  }

  template <int a>
  __forceinline__ int from_lowest(const Point<int>& tap) const {
    return gemm_.template input<a>(tap.at[a]) - Constant<config.axis(a).lowest()>{};
  }

  /// Counts on through the axes from `first` up to `end`, the last axis being 0. True if they overflow.
  template <int first, int end>
  __forceinline__ bool carry(Point<int>& tap, bool carries) const {
    repeat<end, first>([&](auto i) {
      constexpr PhasedAxis axis = config.axis(2 - i);
      if constexpr (axis.kernel <= axis.tap_step()) return;
      tap.at[2 - i] += carries;
      carries = tap.at[2 - i] == gemm_.taps(2 - i);
      if (carries && i < end - 1) tap.at[2 - i] = 0;
    });
    return carries;
  }

  const WgmmaArgs& args_;
  int n0_;
  int group_;
  int phase_;
  int cluster_m0_;
  GemmView<gemm> gemm_;
};

}  // namespace convolt
