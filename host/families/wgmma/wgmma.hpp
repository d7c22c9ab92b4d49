// The host side of the wgmma family. wgmma.cpp tries tilings, and takes each through the steps below.
#pragma once

#include "cuda/kernels/wgmma/config.hpp"
#include "host/cost/cost.hpp"
#include "host/families/call.hpp"
#include "host/families/problem.hpp"

namespace convolt {

struct WgmmaLaunch {
  WgmmaConfig config;
  WgmmaArgs args;
  int clusters;
};

// wgmma_fit.cpp fills in a launch, in this order. False means that the choices so far lead to none.

WgmmaLaunch wgmma_product(const Problem& problem, int bands);
/// Given the tile's rows and depth, picks the loader and the strip's length.
bool choose_strip(WgmmaLaunch& launch, int halo);
/// Given its columns too, and the blocks and producers, shares out the registers.
bool fit_registers(WgmmaConfig& config);
/// Given the cluster too.
bool choose_stores(WgmmaLaunch& launch);
/// Sizes the grid and the rings.
bool fit_stages(WgmmaLaunch& launch, const DeviceFacts& device, bool keeps_filters);

/// How many taps share a strip, and how many strips a tile has, at most.
std::pair<int, int> taps_and_strips(const WgmmaConfig& config);

// wgmma_work.cpp

/// The share of the last axis's taps that an average band needs, counting what the last band overhangs.
double band_share(const WgmmaLaunch& launch);
/// The share of all taps that an average tile visits if it skips what it can.
double visited_share(const WgmmaLaunch& launch);
Work wgmma_work(const Problem& problem, const DeviceFacts& device, const WgmmaLaunch& launch);

// wgmma_call.cpp

/// The im2col map that loads the strips, if TMA can.
std::optional<MapRecipe> input_map(const WgmmaLaunch& launch);
Call wgmma_call(const WgmmaLaunch& launch);

}  // namespace convolt
