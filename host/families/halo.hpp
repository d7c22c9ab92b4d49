// The geometry and cost of the halo tiles that cuda/core/halo.cuh loads.
#pragma once

#include "host/cost/cost.hpp"
#include "host/families/output_tiles.hpp"

namespace convolt {

struct HaloRequest {
  /// `pixels` needs channels-last, and `planes` needs channels-first or a 16-bit type.
  HaloOrder order = HaloOrder::chunks;
  TileShape outputs{};  ///< Such tiles tile the output from its corner.
  int channels = 0;     ///< Whole chunks for `chunks`.
  /// Divides each HaloSource's first channel, and its count where that is below `channels`.
  int channel_multiple = 8;
  int threads = 0;
  int phases = 1;
};

/// `axes` is the window, if it is not the layer's own. Nothing if the halo tile is far past any shared
/// memory.
std::optional<HaloConfig> plan_halo(const Problem& problem, const HaloRequest& request);
std::optional<HaloConfig> plan_halo(const Problem& problem, const HaloRequest& request,
                                    const AxisConfig (&axes)[3]);

/// Adds the instructions, L2 bytes and wavefronts of loading a halo tile `times` times. `work` has its
/// blocks.
void add_halo_loads(Work& work, const Problem& problem, const HaloConfig& halo, double times = 1);

/// The round trips that a block waits for its first halo tile and so many bytes of weights.
double first_wait(const HaloConfig& halo, int weight_bytes);

}  // namespace convolt
