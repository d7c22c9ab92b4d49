// A consumer's rows of one tile are a chunk of the table in cuda/core/moments.hpp.
#pragma once

#include "cuda/core/moments.hpp"
#include "cuda/core/warpgroup_mma.cuh"
#include "cuda/kernels/wgmma/view.cuh"

namespace convolt {

/// Gives each lane the sums of its columns.
template <int count>
__forceinline__ void sum_over_quads(Floats<count>& values) {
#pragma unroll
  for (int mask = 4; mask < warp_size; mask *= 2) {
#pragma unroll
    for (float& value : values.at) value += ptx::shuffle_xor(value, mask);
  }
}

/// Each warp takes its own rows in two passes over its registers, and then a thread joins the four warps for
/// each column.
template <const WgmmaConfig& config>
class TileMoments {
  static_assert(config.layer.y.channels_last() && config.fold == 1,
                "a column is a channel, and a row a pixel");

 public:
  /// `stored` has a bit for each of the lane's rows that is an output. The others hold zeros.
  template <class Acc>
  __forceinline__ static void of_warp(Acc& values, unsigned stored) {
    constexpr int rows = 2 * config.tile.accumulators();
    constexpr int width = divisor_up_to(config.stored_n() / 4, 8);
    const Floats<rows> weights = generate_floats<rows>([&](int r) { return stored >> r & 1 ? 1.0F : 0.0F; });
    Floats<1> count{count_of_nothing};
    repeat<rows>([&](int r) { count.at[0] += weights.at[r]; });
    sum_over_quads(count);
    const float share = ptx::divide(1.0F, count.at[0]);
    // The last tile's have been joined.
    sync();
#pragma unroll
    for (int first = 0; first < config.stored_n() / 4; first += width) {
      Floats<width> sums = generate_floats<width>([&](int c) {
        float sum = values(0, first + c);
        repeat<rows, 1>([&](int r) { sum += values(r, first + c); });
        return sum;
      });
      sum_over_quads(sums);
      Floats<width> squares = generate_floats<width>([&](int c) {
        float sum = 0;
        repeat<rows>([&](int r) {
          const float deviation = fmaf(sums.at[c] * -share, weights.at[r], values(r, first + c));
          sum = fmaf(deviation, deviation, sum);
        });
        return sum;
      });
      sum_over_quads(squares);
      // Each quad stores one of the columns.
      float moments[] = {sums.at[0], squares.at[0], count.at[0], share};
      repeat<width, 1>([&](int c) {
        if (quad_index() != c) return;
        moments[0] = sums.at[c];
        moments[1] = squares.at[c];
      });
      if (quad_index() < width)
        store_shared_floats<4>(
            slot(warp_index() % 4, fragment_column<config.column_vector()>(first + quad_index())), moments);
    }
    sync();
  }

  /// For `columns` from `first_channel` on.
  __forceinline__ static void join(const Pointers& pointers, const TileView<config>& view, int first_channel,
                                   int columns) {
    const auto [exists, sample, chunk, chunks] = view.chunk_of(warpgroup_index());
    if (!exists) return;
#pragma unroll 1
    for (int column = thread_index() % warpgroup_size; column < columns; column += warpgroup_size) {
      float warps[4][4];
      float sum = 0, squares = 0, count = 0;
      repeat<4>([&](int warp) {
        load_shared_floats<4>(slot(warp, column), warps[warp]);
        sum += warps[warp][0];
        count += warps[warp][2];
      });
      repeat<4>([&](int warp) {
        const float apart = warps[warp][0] * warps[warp][3] - ptx::divide(sum, count);
        squares += warps[warp][1] + apart * warps[warp][2] * apart;
      });
      const Offset row = sample * config.layer.total_out_channels() + first_channel + column;
      store_floats<Storage::f32, 1, moment_count>(
          pointers.workspace + 4 * (row * moment_count * chunks + chunk), chunks, {sum, squares, count});
    }
  }

 private:
  __forceinline__ static void sync() {
    ptx::sync_threads(warpgroup_barriers + warpgroup_index(), warpgroup_size);
  }

  __forceinline__ static unsigned slot(int warp, int column) {
    return ptx::shared_base() + config.epilogue_at() + warpgroup_index() * config.epilogue_bytes() +
           (warp * config.stored_n() + column) * chunk_bytes;
  }
};

}  // namespace convolt
