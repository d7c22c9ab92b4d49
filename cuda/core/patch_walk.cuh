#pragma once

#include "cuda/core/patch.cuh"
#include "cuda/core/pipeline.cuh"

namespace convolt {

/// Calls `work(box, buffer)` for box `first`, with the patch from `source(box)` in `buffer`. A block that
/// `walks` goes on to every `grid.walkers`-th box, loading each while it works on the one before, into two
/// buffers that lie `pitch` apart. Copies that were started earlier have landed when the work begins.
template <bool walks, class Loader, class Source, class Work>
__forceinline__ void for_each_patch(Loader& loader, const BoxGrid& grid, int first, unsigned buffer,
                                    int pitch, const Source& source, const Work& work) {
  if constexpr (walks) {
    int box = first;
    run_pipeline<2>(
        0, grid.turns + (first < grid.longer_walks ? 1 : 0),
        [&](int turn, int stage) {
          loader.fetch(source(first + turn * grid.walkers), buffer + stage * pitch);
        },
        [&](int stage) { loader.deposit(buffer + stage * pitch); },
        [&](int stage) {
          work(box, buffer + stage * pitch);
          box += grid.walkers;
        });
  } else {
    loader.load(source(first), buffer);
    await_copies();
    work(first, buffer);
  }
}

}  // namespace convolt
