// The host side of the wgmma family. candidates.cpp tries tilings, and takes each through the steps below.
#pragma once

#include "cuda/kernels/wgmma/config.hpp"
#include "host/families/gemm.hpp"

namespace convolt {

struct WgmmaLaunch {
  WgmmaConfig config;
  WgmmaArgs args;
  bool is_aligned;    ///< Each sample of the input starts a chunk.
  bool batch_varies;  ///< These are the problem's.
  bool pixels_vary;
  Extents out_grain;
  Offset least_width;       ///< Of the grid. A stage has room for the halos of lines so short.
  int persistent_clusters;  ///< Zero if each has one tile, however many there are.
  int clusters;
  int stage_taps;        ///< B stages for each A block,
  int a_blocks;          ///< and the A blocks that a tile loads, at most.
  double visited_share;  ///< Of all taps, by an average tile that skips what it can.
};

// fit.cpp fills in a launch, in this order. False means that the choices so far lead to none.

/// The phases that can be folded into N.
int fold_of(const LayerConfig& layer);
WgmmaLaunch wgmma_gemm(const Problem& problem, int fold, int bands, int stack);
/// Given the tile's M. No chunk of moments may span two samples, and no tile whose prologue differs between
/// them.
bool keep_samples_apart(WgmmaLaunch& launch);
/// Given its K too, picks the loader and the A stage's length.
bool choose_a_stage(WgmmaLaunch& launch, int halo_axes);
/// Likewise, for a span and for lines.
bool choose_span(WgmmaLaunch& launch, int halo_axes);
bool choose_lines(WgmmaLaunch& launch, int halo_axes);
/// Given its N too, and the occupancy and producers, shares out the registers.
bool fit_registers(WgmmaConfig& config);
/// Given the cluster too.
bool choose_stores(WgmmaLaunch& launch);
/// Sizes the grid and the pipelines.
bool fit_stages(WgmmaLaunch& launch, const DeviceFacts& device, bool resident_b);
/// Sizes the grid of a finished launch again, for other sizes of its class.
bool resize_grid(WgmmaLaunch& launch, const Problem& problem, const DeviceFacts& device);

// work.cpp

Work wgmma_work(const Problem& problem, const WgmmaLaunch& launch);

// call.cpp

/// The im2col map that loads A, if TMA can.
std::optional<MapRecipe> input_map(const WgmmaLaunch& launch);
Call wgmma_call(const Problem& problem, const WgmmaLaunch& launch, const Work& work);

}  // namespace convolt
