#pragma once

#include "cuda/core/epilogue_tile.cuh"
#include "cuda/core/halo.cuh"

namespace convolt {

/// Takes a position in `shape` apart. Past the last, `sample` counts on.
template <const TileShape& shape>
__forceinline__ Corner<int> corner_in(int number) {
  const Point<int> point = divmod_point<3>(number, shape.size);
  return {number, point};
}

/// A box of a convolution's outputs as the rows of a tile: in row-major order, but for keeping each window of
/// a fused pool together.
template <const LayerConfig& layer, const TileShape& shape, const FusedPool& pool>
class OutputTile {
 public:
  using Index = IndexType<layer.wide>;

  __forceinline__ OutputTile(const LayerArgs& args, const Corner<Index>& corner)
      : args_(args), corner_(corner) {}

  __forceinline__ static int row_of(Corner<int> in_tile) {
    int window = in_tile.sample;
    int in_window = 0;
    repeat<3>([&](auto a) {
      in_window = in_window * pool.window[a] + divmod(in_tile.point.at[a], pool.window[a]);
      window = window * windows.size[a] + in_tile.point.at[a];
    });
    return window * pool.size() + in_window;
  }

  /// Where a row, or with a pool a window of rows, is stored.
  __forceinline__ PixelCoord<Index> stored_coord(int window) const {
    const Corner<int> in_tile = corner_in<windows>(window);
    PixelCoord<Index> place = start(in_tile.sample);
    repeat<3, 3 - layer.rank>([&](auto a) {
      extend(place, corner_.point.at[a] / pool.window[a] + in_tile.point.at[a],
             static_cast<Index>(args_.out[a].value) / pool.window[a]);
    });
    return place;
  }

  /// The convolution's own output for a row, before any pool.
  __forceinline__ PixelCoord<Index> unpooled_coord(int row) const {
    const Point<int> in_window = divmod_point<3>(row, pool.window);
    const Corner<int> in_tile = corner_in<windows>(row);
    PixelCoord<Index> place = start(in_tile.sample);
    repeat<3, 3 - layer.rank>([&](auto a) {
      extend(place, corner_.point.at[a] + in_tile.point.at[a] * pool.window[a] + in_window.at[a],
             static_cast<Index>(args_.out[a].value));
    });
    return place;
  }

 private:
  static constexpr TileShape windows{
      shape.samples,
      {shape.size[0] / pool.window[0], shape.size[1] / pool.window[1], shape.size[2] / pool.window[2]}};

  __forceinline__ PixelCoord<Index> start(int sample) const {
    if constexpr (shape.samples == 1) return {sample == 0, corner_.sample, 0};
    return {sample < shape.samples && within(corner_.sample + sample, args_.batch), corner_.sample + sample,
            0};
  }

  __forceinline__ static void extend(PixelCoord<Index>& place, Index position, Index size) {
    place.valid &= position < size;
    place.pixel = place.pixel * size + position;
  }

  const LayerArgs& args_;
  Corner<Index> corner_;
};

}  // namespace convolt
