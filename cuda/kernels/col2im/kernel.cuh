// A transposed convolution with very few output channels, which would leave most of N empty. So the taps go
// along N too: a GEMM multiplies each input pixel by all the weights, and each output then adds up the
// products that fall on it. The input goes from global memory straight into fragments, once.
#pragma once

#include "cuda/core/halo.cuh"
#include "cuda/core/non_finite.cuh"
#include "cuda/core/pipeline.cuh"
#include "cuda/core/warp_mma.cuh"
#include "cuda/kernels/col2im/config.hpp"

namespace convolt {

/// A lane's share of a K block of A: a chunk of channels of each of its pixels.
template <const Col2imConfig& config>
class LaneChunks {
 public:
  using Index = IndexType<config.layer.wide>;

  /// `offset` is that of the first pixel's chunk.
  __forceinline__ void load(const TensorView<config.layer.x, Index>& x, Index offset) {
#pragma unroll
    for (int i = 0; i < accesses; ++i)
      at_[i] = load_global<access_bytes>(
          x.at(offset) + Offset{channels_last ? x.pixel_stride() : x.channel_stride()} * (i * bytes));
  }

  __forceinline__ unsigned word(int pixel, int nth) const {
    if constexpr (channels_last) return at_[pixel].at[nth];
    if constexpr (bytes == 4) return at_[nth].at[pixel];
    return pair_of(at_[2 * nth].at[pixel / 2], at_[2 * nth + 1].at[pixel / 2], pixel % 2 != 0);
  }

 private:
  static constexpr bool channels_last = config.layer.x.channels_last();
  static constexpr int bytes = bytes_of(config.layer.x.type);
  static constexpr int access_bytes = channels_last ? chunk_bytes : config.lane_pixels * bytes;
  static constexpr int accesses = config.lane_pixels * chunk_bytes / access_bytes;

  Words<words_in(access_bytes)> at_[accesses];
};

/// Adds a K block to fragments `j` along N. Any order of K will do if A and B agree, so a lane's chunk serves
/// as two K steps.
template <const Col2imConfig& config, int m, int n>
__forceinline__ void add_k_block(Accumulators<m, n>& acc, const LaneChunks<config>& a, int k_block, int j) {
  const int column =
      8 * j + (8 * j + 8 <= config.n() ? quad_index() : lesser(quad_index(), config.n() % 8 - 1));
  const Words<4> b =
      ptx::load_shared<4>(ptx::shared_base() + (k_block * config.n() + column) * config.block_k_bytes +
                          lane_in_quad() * chunk_bytes);
  WarpMma<config.layer, m, 1, 2> mma;
#pragma unroll
  for (int k_step = 0; k_step < 2; ++k_step) {
    Fragments<m, 1> fragments{.b = {{b.at[2 * k_step], b.at[2 * k_step + 1]}}};
#pragma unroll
    for (int i = 0; i < m; ++i)
      fragments.a[i] = generate_words<4>([&](int e) { return a.word(2 * i + e % 2, 2 * k_step + e / 2); });
    mma.add(acc, fragments, k_step, j);
  }
}

/// Leaves in shared memory the products of the pixels that reach a tile. Those outside the input are zero.
template <const Col2imConfig& config, class Index>
__forceinline__ void multiply_pixels(const Pointers& pointers, const LayerArgs& args,
                                     const Corner<Index>& corner) {
  constexpr int m = config.lane_pixels / 2;
  constexpr int n = ceil_div(config.n(), 8);
  constexpr int blocks = config.round_blocks();
  const int first_row = thread_index() / 4 * config.lane_pixels;
  int line = first_row;
  const Index in_x = corner.point.at[2] + config.first_x + divmod(line, config.line_pixels);
  const Point<Index> point{0, corner.point.at[1] + Constant<config.layer.phased(1).lowest()>{} + line, in_x};
  const bool inside = line < config.lines() && is_inside<2>(point, args.in);
  const TensorView<config.layer.x, Index> x(pointers.x, args.x);
  const Index first = x.offset(
      {corner.sample, lane_in_quad() * config.block_k() / 4, inside ? pixel_of<2>(point, args.in) : 0});
  LaneChunks<config> next[blocks];
  const auto load_a = [&](int round) {
#pragma unroll
    for (int i = 0; i < blocks; ++i)
      next[i].load(x, first + (round * blocks + i) * config.block_k() * x.channel_stride());
  };
  const auto store_products = [&](int nth, const Floats<config.lane_pixels>& products) {
    store_shared_floats<config.lane_pixels>(ptx::shared_base() + config.weight_bytes() +
                                                fragment_column(nth) * config.column_bytes() + 4 * first_row,
                                            products.at);
  };

  pdl_wait();
  copy_chunks<config.weight_bytes(), config.threads()>(ptx::shared_base(), pointers.w);
  ptx::sync_block();  // No weights may queue behind the input, since every warp waits for them.
  load_a(0);
  if (!inside) repeat<2 * n>([&](int nth) { store_products(nth, {}); });
  ptx::sync_warp();  // Or ptxas moves the loads past the wait for the weights.
  await_copies();

  Accumulators<m, n> acc;
  const auto store_fragments = [&](int j) {
#pragma unroll
    for (int nth = 2 * j; nth < 2 * j + 2; ++nth) {
      if (inside)
        store_products(nth, generate_floats<config.lane_pixels>([&](int row) { return acc(row, nth); }));
    }
  };
  // The main loop, over rounds of K blocks.
#pragma unroll 1
  for (int round = 0; round < config.rounds(); ++round) {
    LaneChunks<config> a[blocks];
    repeat<blocks>([&](int i) { a[i] = next[i]; });
    if (round + 1 < config.rounds()) load_a(round + 1);
    repeat<n>([&](int j) {
      repeat<blocks>([&](int i) { add_k_block<config>(acc, a[i], round * blocks + i, j); });
      if constexpr (config.rounds() == 1) store_fragments(j);
    });
  }
  if constexpr (config.rounds() > 1) repeat<n>(store_fragments);
}

/// Adds up and stores one channel of one column of the tile's outputs.
template <const Col2imConfig& config, class Index>
__forceinline__ void gather_column(const Pointers& pointers, const LayerArgs& args,
                                   const Corner<Index>& corner, int out_x, int channel) {
  constexpr AxisConfig height = config.layer.axes[1];
  constexpr AxisConfig width = config.layer.axes[2];
  constexpr int lines = config.out_lines();
  constexpr int tap_bytes = config.layer.out_channels * config.column_bytes();
  constexpr int n = ceil_div(lines, 4);
  Accumulators<1, n> sums;
  const auto sum = [&](int line) -> float& { return sums(line / (2 * n), line % (2 * n)); };

  // From one of an output's taps to the next, the input steps back by one.
  int in_x = out_x + width.pad;
  const int first_tap = divmod(in_x, width.stride);
#pragma unroll
  for (int nth = 0; nth < ceil_div(width.kernel, width.stride); ++nth) {
    const int tap_x = first_tap + nth * width.stride;
    const int pixel = in_x - nth - config.first_x;
    if ((width.kernel % width.stride != 0 && tap_x >= width.kernel) || !within(pixel, config.line_pixels))
      continue;
    const unsigned first = ptx::shared_base() + config.weight_bytes() + tap_x * tap_bytes +
                           channel * config.column_bytes() + 4 * pixel;
#pragma unroll
    for (int line = 0; line < lines; ++line) {
#pragma unroll
      for (int tap_y = (line + height.pad) % height.stride; tap_y < height.kernel; tap_y += height.stride) {
        const int in_y =
            (line + height.pad - tap_y) / height.stride - Constant<config.layer.phased(1).lowest()>{};
        float product;
        load_shared_floats<1>(first + tap_y * width.kernel * tap_bytes + 4 * in_y * config.line_pixels,
                              &product);
        sum(line) += product;
      }
    }
  }

  const Point<Index> top{0, corner.point.at[1] * height.stride, corner.point.at[2] * width.stride + out_x};
  if (!is_inside<2>(top, args.out)) return;
  const Index lines_left = static_cast<Index>(args.out[1].value) - top.at[1];
  const auto locate = [&](int line) {
    const Index pixel = pixel_of<2>(top, args.out) + line * static_cast<Index>(args.out[2].value);
    return OutputCoord<Index>{{line < lines && line < lines_left, corner.sample, pixel}, channel, true};
  };
  if constexpr (config.layer.math == Math::tf32x3)
    repair_non_finite<config>(pointers, args, sums,
                              [&](int row, int column) { return locate(2 * n * row + column); });
  store_outputs<config.layer, StoreLoop{1, 4 * n, 4}>(pointers, args, locate,
                                                      [&](int line, int) { return Floats<1>{sum(line)}; });
}

template <const Col2imConfig& config>
__forceinline__ void col2im(const Pointers& pointers, const Col2imArgs& args) {
  using Index = IndexType<config.layer.wide>;
  static_assert(config.layer.transposed && config.layer.rank == 2 && config.layer.groups == 1, "one image");
  static_assert(config.layer.in_channels % config.block_k() == 0, "K is whole K blocks");
  static_assert(config.first_x % config.lane_pixels == 0 && config.line_pixels % config.lane_pixels == 0,
                "a lane's pixels are aligned, and lie in one line");
  const Corner<Index> corner = tile_corner<2, config.positions>(Index{block_index()}, args.counts);
  multiply_pixels<config>(pointers, args.layer, corner);
  ptx::sync_block();

  // Neighbouring threads follow the output's contiguous axis.
  constexpr bool channels_last = config.layer.y.channels_last();
#pragma unroll 1
  for (int item = thread_index(); item < config.out_width() * config.layer.out_channels;
       item += config.threads()) {
    int major = item;
    const int minor = divmod(major, channels_last ? config.layer.out_channels : config.out_width());
    gather_column<config>(pointers, args.layer, corner, channels_last ? major : minor,
                          channels_last ? minor : major);
  }
}

}  // namespace convolt
