// What a launch asks of the GPU, as plain counts. A family fills them in, and cost.hpp weighs them.
#pragma once

#include "cuda/core/layer.hpp"

namespace convolt {

/// Of one block, in one stage of its kernel.
struct Counts {
  // Instructions, summed over the block's warps.
  double mmas = 0;             ///< m16n8, with 32 bytes of K.
  double wgmma_columns = 0;    ///< The N of each m64 instruction.
  double arithmetic = 0;       ///< Multiply-adds, sums, maxima and shuffles.
  double conversions = 0;      ///< Of type, or of a value's place in its register.
  double split_operands = 0;   ///< Registers that 3xTF32 splits into a high and a low term.
  double scaled_operands = 0;  ///< Likewise for 3xF16, which finds their range and scales them too.
  double shared_loads = 0;
  double global_loads = 0;
  double async_copies = 0;
  double stores = 0;
  double coordinates = 0;   ///< Worked out from a flat index, or checked against a bound.
  double iterations = 0;    ///< Of loops that are not unrolled.
  double accumulators = 0;  ///< That the epilogue takes,
  double staged = 0;        ///< and those that it passes through shared memory.

  double wavefronts = 0;   ///< Of 128 bytes, through shared memory.
  double conflicts = 0;    ///< Further wavefronts, for lanes that meet in a bank.
  double cache_lines = 0;  ///< That global accesses look up in the L1 cache.
  double loaded_bytes = 0;
  double reloaded_bytes = 0;  ///< Asked for again, which the L1 cache may still hold.
  double stored_bytes = 0;
  double unfilled_bytes = 0;  ///< Of the sectors that stores fill in part, which the L2 cache must read.
  double segments = 0;        ///< Contiguous pieces of global memory.

  // What the block waits for, one after another.
  double k_blocks = 0;         ///< Each has a barrier.
  double drains = 0;           ///< Waits for all of a warpgroup's MMAs.
  double barriers = 0;         ///< Outside the main loop.
  double multicasts = 0;       ///< K blocks whose barrier spans a cluster.
  double round_trips = 0;      ///< To memory, with nothing else to do.
  double residual_trips = 0;   ///< Likewise, in an epilogue, when the main loops of others keep memory busy.
  double dependent_steps = 0;  ///< Instructions of an activation, in one warp.
  double pipelined_trips = 0;  ///< To memory, behind the block's other work.
  double producer_loads = 0;   ///< That one producer warp issues.
  double producer_steps = 0;   ///< Instructions of a prologue, on the scheduler that has the most.
  double producer_splits = 0;  ///< Passes in which one splits 32 pixels into f16 terms,
  double awaited_splits = 0;   ///< and such passes with nothing else to do.
  double reductions = 0;       ///< Of split-K, where blocks wait for each other,
  double reduced_bytes = 0;    ///< and what one of them then reads.
};

struct Work {
  Offset blocks = 0;
  Offset tiles = blocks;  ///< More, if blocks are persistent.
  int splits = 1;         ///< Of K. Each split of a tile counts as a block and a tile.
  int cluster = 1;
  int threads = 0;
  int producer_threads = 0;  ///< Those that only load.
  int shared_bytes = 0;
  int registers = 0;  ///< Of a thread: see registers.hpp.
  /// For the launch bounds. With zero, the compiler is held to the occupancy that `registers` allows.
  int min_blocks = 0;
  double memory_bytes = 0;  ///< Of the whole launch.
  double earlier_us = 0;    ///< Of a launch that must come first.

  Counts prologue{};   ///< Once, until the first operands are in.
  Counts main_loop{};  ///< For each tile,
  Counts epilogue{};   ///< and so is this.

  double warps() const { return static_cast<double>(threads - producer_threads) / warp_size; }
  double tiles_per_block() const { return static_cast<double>(ceil_div(tiles, blocks)); }
};

}  // namespace convolt
