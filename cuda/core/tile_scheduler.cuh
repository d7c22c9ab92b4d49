#pragma once

#include "cuda/core/halo.cuh"
#include "cuda/core/pipeline.cuh"

namespace convolt {

/// Calls `work(box, buffer)` for box `first`, with the patch from `source(box)` in `buffer`. A block that
/// `persistent` goes on to every `schedule.blocks`-th box, loading each while it works on the one before,
/// into two buffers that lie `pitch` apart. Copies that were started earlier have landed when the work
/// begins.
template <bool persistent, class Loader, class Source, class Work>
__forceinline__ void for_each_tile(Loader& loader, const TileSchedule& schedule, int first, unsigned buffer,
                                   int pitch, const Source& source, const Work& work) {
  if constexpr (persistent) {
    int tile = first;
    run_pipeline<2>(
        0, schedule.tiles_per_block + (first < schedule.remainder ? 1 : 0),
        [&](int iteration, int stage) {
          loader.start_load(source(first + iteration * schedule.blocks), buffer + stage * pitch);
        },
        [&](int stage) { loader.finish_load(buffer + stage * pitch); },
        [&](int stage) {
          work(tile, buffer + stage * pitch);
          tile += schedule.blocks;
        });
  } else {
    loader.load(source(first), buffer);
    await_copies();
    work(first, buffer);
  }
}

}  // namespace convolt
