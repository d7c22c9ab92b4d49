#pragma once

#include "cuda/core/epilogue.cuh"
#include "cuda/core/halo.cuh"

namespace convolt {

/// The position numbered so in `shape`. Past the last, `sample` counts on.
template <const TileShape& shape>
__forceinline__ Corner<int> position_in(int number) {
  const Point<int> point = divmod_point<3>(number, shape.size);
  return {number, point};
}

/// A tile of outputs as rows of an EpilogueTile: row-major, but with each window of a fused pool together.
/// Its lines lie `line_step` apart in the output.
template <const LayerConfig& layer, const TileShape& shape, const FusedPool& pool = no_pool,
          int line_step = 1>
struct OutputTile {
  using Index = IndexType<layer.wide>;
  static constexpr TileShape windows{
      shape.samples,
      {shape.size[0] / pool.window[0], shape.size[1] / pool.window[1], shape.size[2] / pool.window[2]}};

  const LayerArgs& args;
  Corner<Index> corner;

  __forceinline__ static int row_of(Corner<int> in_tile) {
    int window = in_tile.sample;
    int in_window = 0;
    repeat<3>([&](auto a) {
      in_window = in_window * pool.window[a] + divmod(in_tile.point.at[a], pool.window[a]);
      window = window * windows.size[a] + in_tile.point.at[a];
    });
    return window * pool.size() + in_window;
  }

  /// Where a position of the tile lies in the convolution's output, or a window in that of the pool `by`.
  template <const FusedPool& by = no_pool>
  __forceinline__ PixelCoord<Index> coord(const Corner<int>& in_tile) const {
    const Index sample = corner.sample + (shape.samples == 1 ? 0 : in_tile.sample);
    PixelCoord<Index> at{in_tile.sample < shape.samples && (shape.samples == 1 || within(sample, args.batch)),
                         sample, 0};
    repeat<3, 3 - layer.rank>([&](auto a) {
      const Index position =
          corner.point.at[a] / by.window[a] + in_tile.point.at[a] * (a == 1 ? line_step : 1);
      const Index size = static_cast<Index>(args.out[a].value) / by.window[a];
      at.valid &= position < size;
      at.pixel = at.pixel * size + position;
    });
    return at;
  }

  /// Where a row, or with a pool a window of rows, is stored.
  __forceinline__ PixelCoord<Index> stored_coord(int window) const {
    return coord<pool>(position_in<windows>(window));
  }
};

}  // namespace convolt
