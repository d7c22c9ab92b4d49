// How families that work a box of outputs at a time cut an output up.
#pragma once

#include <string>

#include "cuda/core/patch.hpp"
#include "host/cost/cost.hpp"
#include "host/families/problem.hpp"

namespace convolt {

/// Positions of the window along an axis. In a transposed convolution each gives an output in every phase.
Offset positions_along(const Problem& problem, int axis);

/// The least multiple of `unit` that covers `length` in as few parts as `most` would.
int even_share(Offset length, int most, int unit = 1);

/// A box `width` wide with at most `strips` strips of `stack` lines, shaped to overhang the output little.
Box box_of_lines(const Problem& problem, int width, int strips, int stack = 1);

/// Fills `counts`, for `box_corner`, and returns the number of boxes in the whole batch.
Offset count_boxes(const Problem& problem, const Box& positions, FastDivisor (&counts)[3]);

/// Shares the boxes out, where `column_blocks` blocks work on each. If they walk, there are as many blocks as
/// the device holds at once. Sets `work.blocks` and returns the boxes that a block takes, on the busiest
/// multiprocessor.
double share_boxes(Work& work, const DeviceFacts& device, Offset boxes, Offset column_blocks, bool walks);

BoxGrid box_grid(const Problem& problem, const Box& positions, Offset walkers);

/// Adds what it costs a block that `bytes` of its traffic come in separate stretches of `length` bytes.
void add_stretches(Work& work, double bytes, double length);

/// The bytes in a stretch of the output that a box of so many channels fills.
double stored_stretch(const Problem& problem, const Box& outputs, int channels);

/// Whether the box is made of whole windows of the problem's fused pool.
bool holds_whole_pools(const Problem& problem, const Box& outputs);

/// What the pixels in every stretch of a box that is contiguous in a channels-first output are a multiple of.
Offset stretch_unit(const Problem& problem, const Box& outputs);

/// The successive pixels of a box that may be stored together in a channels-first output.
int pixel_run(const Problem& problem, const Box& outputs);

/// What storing a box of so many channels moves, with the sectors that it fills only in part.
double stored_bytes(const Problem& problem, const Box& outputs, int channels);

/// As in "1x1x8x56": samples, then the three axes.
std::string to_string(const Box& box);

}  // namespace convolt
