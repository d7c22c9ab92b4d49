// The geometry and cost of the patches that cuda/core/patch.cuh loads.
#pragma once

#include "host/cost/cost.hpp"
#include "host/families/boxes.hpp"

namespace convolt {

struct PatchRequest {
  /// `pixels` needs channels-last, and `planes` needs channels-first or a 16-bit type.
  PatchOrder order = PatchOrder::chunks;
  Box outputs{};     ///< Such boxes tile the output from its corner.
  int channels = 0;  ///< Whole chunks for `chunks`.
  /// Divides each PatchSource's first channel, and its count where that is below `channels`.
  int channel_multiple = 8;
  int threads = 0;
  int phases = 1;
};

/// `axes` is the window, if it is not the layer's own. Nothing if the patch is far past any shared memory.
std::optional<PatchConfig> plan_patch(const Problem& problem, const PatchRequest& request);
std::optional<PatchConfig> plan_patch(const Problem& problem, const PatchRequest& request,
                                      const AxisConfig (&axes)[3]);

/// Adds the instructions, L2 bytes and wavefronts of loading a patch `times` times. `work` has its blocks.
void add_patch_loads(Work& work, const Problem& problem, const PatchConfig& patch, double times = 1);

/// The round trips that a block waits for its first patch and so many bytes of filters.
double first_wait(const PatchConfig& patch, int filter_bytes);

}  // namespace convolt
