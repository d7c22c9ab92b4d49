#pragma once

#include "cuda/core/patch.cuh"
#include "cuda/core/staged_tile.cuh"

namespace convolt {

/// Takes a position in `box` apart. Past the last, `sample` counts on.
template <const Box& box>
__forceinline__ Corner<int> corner_in(int number) {
  const Point<int> point = divmod_point<3>(number, box.size);
  return {number, point};
}

/// A box of a convolution's outputs as the rows of a tile: in row-major order, but for keeping each window of
/// a fused pool together.
template <const LayerConfig& layer, const Box& box, const FusedPool& pool>
class OutputBox {
 public:
  using Index = IndexType<layer.wide>;

  __forceinline__ OutputBox(const LayerArgs& args, const Corner<Index>& corner)
      : args_(args), corner_(corner) {}

  __forceinline__ static int row_of(Corner<int> in_box) {
    int window = in_box.sample;
    int in_window = 0;
    repeat<3>([&](auto a) {
      in_window = in_window * pool.window[a] + divmod(in_box.point.at[a], pool.window[a]);
      window = window * windows.size[a] + in_box.point.at[a];
    });
    return window * pool.size() + in_window;
  }

  /// Where a row, or with a pool a window of rows, is stored.
  __forceinline__ RowPlace<Index> stored_place(int window) const {
    const Corner<int> in_box = corner_in<windows>(window);
    RowPlace<Index> place = start(in_box.sample);
    repeat<3, 3 - layer.rank>([&](auto a) {
      extend(place, corner_.point.at[a] / pool.window[a] + in_box.point.at[a],
             static_cast<Index>(args_.out[a].value) / pool.window[a]);
    });
    return place;
  }

  /// The convolution's own output for a row, before any pool.
  __forceinline__ RowPlace<Index> sum_place(int row) const {
    const Point<int> in_window = divmod_point<3>(row, pool.window);
    const Corner<int> in_box = corner_in<windows>(row);
    RowPlace<Index> place = start(in_box.sample);
    repeat<3, 3 - layer.rank>([&](auto a) {
      extend(place, corner_.point.at[a] + in_box.point.at[a] * pool.window[a] + in_window.at[a],
             static_cast<Index>(args_.out[a].value));
    });
    return place;
  }

 private:
  static constexpr Box windows{
      box.samples,
      {box.size[0] / pool.window[0], box.size[1] / pool.window[1], box.size[2] / pool.window[2]}};

  __forceinline__ RowPlace<Index> start(int sample) const {
    if constexpr (box.samples == 1) return {sample == 0, corner_.sample, 0};
    return {sample < box.samples && within(corner_.sample + sample, args_.batch), corner_.sample + sample, 0};
  }

  __forceinline__ static void extend(RowPlace<Index>& place, Index position, Index size) {
    place.valid &= position < size;
    place.pixel = place.pixel * size + position;
  }

  const LayerArgs& args_;
  Corner<Index> corner_;
};

}  // namespace convolt
