// MMAs leave each thread a scatter of accumulators. A trip through shared memory makes them vectors along the
// output's contiguous axis, whichever that is.
#pragma once

#include "cuda/core/epilogue.cuh"
#include "cuda/core/fragment.cuh"

namespace convolt {

/// The output channels that a tile's columns stand for: `first` and the next `count - 1`.
template <class Index>
struct ChannelRange {
  Index first;
  int count;

  __forceinline__ OutputCoord<Index> at(const PixelCoord<Index>& row, int column) const {
    return {row, first + column, column < count};
  }
};

struct EpilogueShape {
  int m;
  int n;
  int threads;     ///< That share the tile.
  int vector;      ///< As in StoreLoop.
  FusedPool pool;  ///< Each window is that many successive rows.
  int most_in_flight = 4;
  /// For channels-first: lines have `padded_pitch`, so that rows at any distance are a constant offset apart.
  bool padded = false;
  bool unrolled = false;  ///< For a kernel with too few warps to hide the latency of a loop.
};

template <const LayerConfig& layer, const EpilogueShape& shape>
class EpilogueTile {
 public:
  using Index = IndexType<layer.wide>;

  __forceinline__ explicit EpilogueTile(unsigned base) : base_(base) {}

  /// Stores `columns` of a warp's accumulators, from its column `first` on, with their corner at `m0`, `n0`.
  /// Each fragment of 16 rows lies `pitch` rows after the last.
  template <int columns, int pitch = 16, int m, int n>
  __forceinline__ void store(Accumulators<m, n>& acc, int m0, int n0, int first = 0) const {
#pragma unroll
    for (int i = 0; i < 2 * m; ++i) {
#pragma unroll
      for (int j = 0; j < columns / 4; j += 2)
        store_pair(m0 + i / 2 * pitch + fragment_row(i % 2), n0 + fragment_column(j), &acc(i, first / 4 + j));
    }
  }

  /// Stores an even column and the next.
  __forceinline__ void store_pair(int row, int column, const float* pair) const {
    if constexpr (channels_last && shape.n > 1) {
      store_shared_floats<2>(address(row, column), pair);
    } else {
      store_shared_floats<1>(address(row, column), pair);
      if (shape.n % 2 == 0 || column + 1 < shape.n)
        store_shared_floats<1>(address(row, column + 1), pair + 1);
    }
  }

  /// Sends the tile through the epilogue, after a barrier. `locate(row)` gives a PixelCoord; with a pool,
  /// `row` counts windows.
  template <class Locate>
  __forceinline__ void copy_to_global(const Pointers& pointers, const LayerArgs& args, int thread,
                                      ChannelRange<Index> channels, const Locate& locate) const {
    constexpr int rows = shape.m / shape.pool.size();
    constexpr int line_vectors = (channels_last ? shape.n : rows) / shape.vector;
    // Eight threads that each read two chunks of padded lines cover every bank if they alternate between two.
    constexpr int woven = shape.padded && shape.vector == 8 ? 2 : 1;
    constexpr int count = ceil_div(rows * round_up(shape.n, woven) / shape.vector, shape.threads);
    const auto slot = [&](int iteration) {
      const unsigned index = iteration * shape.threads + thread;
      // Said this way, the compiler sees that a thread keeps its place in the line.
      const int minor = (shape.threads % (woven * line_vectors) == 0 ? thread : index) / woven %
                        line_vectors * shape.vector;
      const int major = static_cast<int>(index / (woven * line_vectors) * woven + index % woven);
      return channels_last ? Slot{major, minor} : Slot{minor, major};
    };
    channels.count = lesser(channels.count, shape.n);
    store_outputs<layer, StoreLoop{shape.vector, count, even_part(count, shape.most_in_flight),
                                   shape.unrolled ? count : 1, shape.pool}>(
        pointers, args,
        [&](int i) {
          PixelCoord<Index> pixel = locate(slot(i).row);
          pixel.valid &= slot(i).row < rows;
          return channels.at(pixel, slot(i).column);
        },
        [&](int i, int tap) { return read(slot(i).row * shape.pool.size() + tap, slot(i).column); });
  }

 private:
  static constexpr bool channels_last = layer.y.channels_last();

  struct Slot {
    int row;
    int column;
  };

  // The swizzle exchanges pairs of chunks between the four lines that a fragment touches, and the chunks of a
  // pair between the two 128-byte segments that eight threads read when each takes two chunks.
  __forceinline__ unsigned address(unsigned row, unsigned column) const {
    if constexpr (shape.padded) return base_ + 4 * (column * padded_pitch(shape.m) + row);
    constexpr unsigned line = swizzled_pitch(channels_last ? shape.n : shape.m);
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
    Floats<shape.vector> values;
#pragma unroll
    for (int i = 0; i < shape.vector; i += width) {
      const unsigned from =
          channels_last ? address(row, column + i) : address(row + i * shape.pool.size(), column);
      load_shared_floats<width>(from, values.at + i);
    }
    return values;
  }

  unsigned base_;
};

}  // namespace convolt
