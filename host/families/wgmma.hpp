// The host side of the wgmma family: wgmma.cpp chooses configs, and wgmma_call.cpp makes a launch of one.
#pragma once

#include "cuda/kernels/wgmma.hpp"
#include "host/families/call.hpp"

namespace convolt {

struct WgmmaLaunch {
  WgmmaConfig config;
  WgmmaArgs args;
  int clusters;
};

/// The im2col map that loads the strips, if TMA can.
std::optional<MapRecipe> input_map(const WgmmaLaunch& launch);

Call wgmma_call(const WgmmaLaunch& launch);

}  // namespace convolt
