// How families that work a box of outputs at a time cut an output up.
#pragma once

#include <string>

#include "cuda/common/patch.hpp"
#include "host/families/problem.hpp"

namespace convolt {

/// Positions of the window along an axis. In a transposed convolution each gives an output in every phase.
Offset positions_along(const Problem& problem, int axis);

/// The least multiple of `unit` that covers `length` in as few parts as `most` would.
int even_share(Offset length, int most, int unit = 1);

/// A box `width` wide with at most `strips` strips of `stack` lines, shaped to overhang the output little.
Box box_of_lines(const Problem& problem, int width, int strips, int stack = 1);

/// Fills `counts`, for `box_corner`, and returns the number of boxes in the whole batch.
Offset count_boxes(const Problem& problem, const Box& positions, Divisor (&counts)[3]);

/// Whether the box is made of whole windows of the problem's fused pool.
bool holds_whole_pools(const Problem& problem, const Box& outputs);

/// The successive pixels of a box that may be stored together in a channels-first output.
int pixel_run(const Problem& problem, const Box& outputs);

/// What storing a box of so many channels moves, with the sectors that it fills only in part.
double stored_bytes(const Problem& problem, const Box& outputs, int channels);

/// As in "1x1x8x56": samples, then the three axes.
std::string to_string(const Box& box);

}  // namespace convolt
