// What the families that run a layer as a GEMM share: its geometry, split-K, and the counts of their work.
#pragma once

#include <span>

#include "host/families/family.hpp"

namespace convolt {

/// The share of the outermost axis's taps that fall inside the input, roughly. A tile spans little of that
/// axis, so it is where whole taps can be skipped.
double share_inside(const Problem& problem);

/// In how many parts K is worth splitting, up to `most`: only while multiprocessors would be idle.
std::span<const int> split_counts(const DeviceFacts& device, Offset tiles, double most);

/// Makes the call's blocks those of one split, and gives each a workspace for so many accumulators.
void add_split_k(Call& call, const Work& work, int accumulators);

/// Adds the sum of a tile's accumulators over `work.splits` blocks, through the workspace.
void count_split_k(Work& work, int accumulators);

/// Adds so many m16n8 products, of fragments that fill so many registers. 3xTF32 adds to its accumulators
/// after each `chain` of them.
void count_mmas(Counts& counts, Math math, double products, double operand_registers, int chain = 2);

/// Roughly, for one output.
int instructions_in(const StaticExpression& expression);

/// Adds the epilogue of so many outputs, in stores of `vector` elements.
void count_stores(Counts& counts, const LayerConfig& layer, double outputs, int vector);

}  // namespace convolt
