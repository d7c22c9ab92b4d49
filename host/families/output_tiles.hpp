// How families that work on a tile of outputs at a time cut an output into tiles.
#pragma once

#include <string>

#include "cuda/core/halo.hpp"
#include "host/cost/cost.hpp"
#include "host/families/problem.hpp"

namespace convolt {

/// Positions of the window along an axis. In a transposed convolution each gives an output in every phase.
Offset positions_along(const Problem& problem, int axis);

/// The least multiple of `unit` that covers `length` in as few parts as `most` would.
int even_share(Offset length, int most, int unit = 1);

/// A tile `width` wide with at most `stacks` stacks of `stack` lines, shaped to overhang the output little.
TileShape tile_of_lines(const Problem& problem, int width, int stacks, int stack = 1);

/// Fills `counts`, for `tile_corner`, and returns the number of tiles in the whole batch.
Offset count_tiles(const Problem& problem, const TileShape& positions, FastDivisor (&counts)[3]);
Offset count_tiles(const Problem& problem, const TileShape& positions);

/// Shares the tiles out, where `n_blocks` blocks work on each. If persistent, there are as many blocks as
/// the device holds at once. Sets `work.blocks` and `work.tiles`.
void schedule_tiles(Work& work, const DeviceFacts& device, Offset tiles, Offset n_blocks, bool persistent);

/// What a persistent block keeps of the tile at hand and the next.
constexpr int tile_scheduler_words = 16;

TileSchedule tile_schedule(const Problem& problem, const TileShape& positions, Offset blocks);

/// The bytes in a segment of the output that a tile of so many channels fills.
double stored_segment(const Problem& problem, const TileShape& outputs, int channels);

/// Whether the tile is made of whole windows of the problem's fused pool.
bool holds_whole_pools(const Problem& problem, const TileShape& outputs);

/// What the pixels in every segment of a tile that is contiguous in a channels-first output are a multiple
/// of.
Offset segment_unit(const Problem& problem, const TileShape& outputs);

/// Adds the epilogue of a tile of so many channels, which leaves in stores of `vector` elements.
void count_tile_stores(Counts& counts, const Problem& problem, const TileShape& outputs, int channels,
                       int vector);

/// As in "1x1x8x56": samples, then the three axes.
std::string to_string(const TileShape& shape);

}  // namespace convolt
