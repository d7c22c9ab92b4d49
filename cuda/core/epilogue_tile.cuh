// Tensor cores leave each thread a scatter of sums. A trip through shared memory turns them into runs along
// the output's contiguous axis, whichever that is.
#pragma once

#include "cuda/core/epilogue.cuh"
#include "cuda/core/epilogue_tile.hpp"
#include "cuda/core/non_finite.cuh"

namespace convolt {

/// The output pixel that a row of a tile stands for.
template <class Index>
struct PixelCoord {
  bool valid;
  Index sample;
  Index pixel;
};

/// The output channels that a tile's columns stand for: `first` and the next `count - 1`.
template <class Index>
struct ChannelRange {
  Index first;
  int count;
};

/// Activates the sums that `read(tap)` gives for each tap of a pool's window, and joins them.
template <const FusedPool& pool, class Output, class Read>
__forceinline__ auto pooled(const Output& output, const Read& read) {
  constexpr Fn reduce = pool.average ? Fn::sum_over : Fn::max_over;
  auto values = output.activate(read(0));
#pragma unroll
  for (int tap = 1; tap < pool.size(); ++tap) {
    const auto more = output.activate(read(tap));
#pragma unroll
    for (unsigned i = 0; i < sizeof values / sizeof(float); ++i)
      values.at[i] = compute<reduce>(values.at[i], more.at[i]);
  }
  if constexpr (pool.average) {
#pragma unroll
    for (float& value : values.at) value /= pool.size();
  }
  return values;
}

struct EpilogueShape {
  int rows;     ///< Pixels.
  int columns;  ///< Channels.
  int threads;  ///< That share the tile.
  /// Outputs that a thread stores together. Such a run must be wholly inside or outside the output,
  /// and contiguous there.
  int vector;
  FusedPool pool;     ///< Each window is that many successive rows.
  int in_flight = 4;  ///< At most so many runs load their operands at once, which takes registers.
  /// For channels-first: lines have `padded_pitch`, so that rows at any distance are a constant offset apart.
  bool padded = false;
};

template <const LayerConfig& layer, const EpilogueShape& shape>
class EpilogueTile {
 public:
  using Index = IndexType<layer.wide>;

  __forceinline__ explicit EpilogueTile(unsigned base) : base_(base) {}

  /// Takes a WarpMma's sums, whose corner is at `row` and `column`.
  template <int m, int n>
  __forceinline__ void store(const float (&acc)[m][n][4], int row, int column) const {
    row += lane_index() / 4;
    column += lane_index() % 4 * 2;
#pragma unroll
    for (int i = 0; i < 2 * m; ++i) {
#pragma unroll
      for (int j = 0; j < n; ++j) store_pair(row + 8 * i, column + 8 * j, acc[i / 2][j] + i % 2 * 2);
    }
  }

  /// Takes the sums of an even column and the next.
  __forceinline__ void store_pair(int row, int column, const float* pair) const {
    if constexpr (channels_last && shape.columns > 1) {
      store_shared_floats<2>(address(row, column), pair);
    } else {
      store_shared_floats<1>(address(row, column), pair);
      if (shape.columns % 2 == 0 || column + 1 < shape.columns)
        store_shared_floats<1>(address(row, column + 1), pair + 1);
    }
  }

  /// The block's barrier between the last `store` and `copy_to_global`. If it `repairs` and some thread is
  /// `suspicious`, sums that are not finite are computed again. `locate(row)` gives the PixelCoord of a sum,
  /// before any pool, and `weight` the address of what direct_convolution asks for.
  template <bool repairs, class Locate, class Weight>
  __forceinline__ void settle(const Pointers& pointers, const LayerArgs& args, bool suspicious,
                              ChannelRange<Index> columns, const Locate& locate, const Weight& weight) const {
    if constexpr (repairs) {
      if (!ptx::sync_block_any(suspicious)) return;
      repair(thread_index(), [&](int row, int column) {
        const PixelCoord<Index> place = locate(row);
        if (!place.valid || column >= columns.count) return 0.0F;
        return direct_convolution<layer>(
            pointers, args, Coord<Index>{place.sample, columns.first + column, place.pixel},
            [&](Index filter, int tap, int channel) {
              return load_floats<layer.x.type, 1, 1>(weight(filter, tap, channel), 0).at[0];
            });
      });
    }
    ptx::sync_block();
  }

  /// Replaces each sum that is not finite by `again(row, column)`. Needs a barrier on either side.
  template <class Again>
  __forceinline__ void repair(int thread, const Again& again) const {
#pragma unroll 1
    for (int index = thread; index < shape.rows * shape.columns; index += shape.threads) {
      const int row = index / shape.columns;
      const int column = index % shape.columns;
      float sum;
      load_shared_floats<1>(address(row, column), &sum);
      if (is_finite(sum)) continue;
      sum = again(row, column);
      store_shared_floats<1>(address(row, column), &sum);
    }
  }

  /// Sends the tile through the epilogue. `locate(row)` gives a PixelCoord; with a pool, `row` counts
  /// windows. Needs a barrier after the last `store`.
  template <class Locate>
  __forceinline__ void copy_to_global(const Pointers& pointers, const LayerArgs& args, int thread,
                                      ChannelRange<Index> columns, const Locate& locate) const {
    constexpr int rows = shape.rows / shape.pool.size();
    constexpr int vectors_in_line = (channels_last ? shape.columns : rows) / shape.vector;
    // Eight threads that each read two chunks of padded lines cover every bank if they take two lines in
    // turn.
    constexpr int woven = shape.padded && shape.vector == 8 ? 2 : 1;
    constexpr int vectors = rows * round_up(shape.columns, woven) / shape.vector;
    constexpr int iterations = ceil_div(vectors, shape.threads);
    constexpr int in_flight = ceil_div(iterations, ceil_div(iterations, shape.in_flight));
#pragma unroll 1
    for (int iteration = 0; iteration < iterations; iteration += in_flight) {
      struct {
        Output output;
        int row;
        int column;
        bool valid;
      } items[in_flight];
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        const unsigned index = (iteration + i) * shape.threads + thread;
        // Said this way, the compiler sees that a thread keeps its place in the line.
        const int minor = (shape.threads % (woven * vectors_in_line) == 0 ? thread : index) / woven %
                          vectors_in_line * shape.vector;
        const int major = static_cast<int>(index / (woven * vectors_in_line) * woven + index % woven);
        auto& item = items[i];
        item.row = channels_last ? major : minor;
        item.column = channels_last ? minor : major;
        const PixelCoord<Index> row = locate(item.row);
        const bool row_valid = row.valid && item.row < rows;
        const bool column_valid = item.column < lesser(columns.count, shape.columns);
        item.valid = row_valid && column_valid;
        // A run outside the output reads the first one's operands, which needs no branch.
        item.output = Output(pointers, args,
                             {row_valid ? row.sample : 0, column_valid ? columns.first + item.column : 0,
                              row_valid ? row.pixel : 0});
      }
#pragma unroll
      for (const auto& item : items) {
        const auto acc = [&](int tap) { return read(item.row * shape.pool.size() + tap, item.column); };
        if (item.valid) item.output.store(pointers, args, pooled<shape.pool>(item.output, acc));
      }
    }
  }

 private:
  static constexpr bool channels_last = layer.y.channels_last();
  using Output = OutputVector<layer, contiguous_axis(layer.y), shape.vector>;

  // Chunks are exchanged in pairs between the four lines that a fragment touches, and within a pair between
  // the two 128-byte stretches that eight threads read when each takes two chunks.
  __forceinline__ unsigned address(unsigned row, unsigned column) const {
    if constexpr (shape.padded) return base_ + 4 * (column * padded_pitch(shape.rows) + row);
    constexpr unsigned line = swizzled_pitch(channels_last ? shape.columns : shape.rows);
    constexpr unsigned pairs = greater(lesser(line, 32U) / 8, 1U);
    const unsigned word = channels_last ? row * line + column : column * line + row;
    if constexpr (line < 8) return base_ + 4 * word;
    const unsigned pair = (channels_last ? row / (4 / pairs) : column / 2) % pairs;
    if constexpr (!channels_last && line % 64 == 0) {
      // The same, said so that the compiler sees the columns as constant offsets from a few addresses.
      return base_ + 4 * (row ^ (pair * 8 + row / 32 % 2 * 4)) + 4 * line * column;
    }
    return base_ + 4 * (word ^ (pair * 8 + word / 32 % 2 * 4));
  }

  __forceinline__ Floats<shape.vector> read(int row, int column) const {
    constexpr int width = !channels_last && shape.pool.size() > 1 ? 1 : lesser(shape.vector, 4);
    Floats<shape.vector> acc;
#pragma unroll
    for (int i = 0; i < shape.vector; i += width) {
      const unsigned from =
          channels_last ? address(row, column + i) : address(row + i * shape.pool.size(), column);
      load_shared_floats<width>(from, acc.at + i);
    }
    return acc;
  }

  unsigned base_;
};

/// Whether any of a WarpMma's sums is not finite.
template <int m, int n>
__forceinline__ bool any_non_finite(const float (&acc)[m][n][4]) {
  // Zero times a sum is zero unless the sum is not finite.
  float probe = 0;
#pragma unroll
  for (int e = 0; e < 4 * m * n; ++e) probe = fmaf(acc[e / 4 / n][e / 4 % n][e % 4], 0.0F, probe);
  return isnan(probe);
}

/// Replaces each of a thread's sums that is not finite by `again(row, column)`, which count through the
/// thread's own `2 * m` rows and `2 * n` columns.
template <int m, int n, class Again>
__forceinline__ void repair_non_finite(float (&acc)[m][n][4], const Again& again) {
  if (!any_non_finite(acc)) return;
  // A register cannot be chosen at run time, so the sums pass through the first in turn.
  const auto at = [&](int e) -> float& { return acc[e / 4 / n][e / 4 % n][e % 4]; };
#pragma unroll 1
  for (int e = 0; e < 4 * m * n; ++e) {
    float sum = at(0);
    if (!is_finite(sum)) sum = again(e / 4 / n * 2 + e / 2 % 2, e / 4 % n * 2 + e % 2);
#pragma unroll
    for (int i = 1; i < 4 * m * n; ++i) at(i - 1) = at(i);
    at(4 * m * n - 1) = sum;
  }
}

}  // namespace convolt
