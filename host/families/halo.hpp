// The geometry of the halo tiles that cuda/core/halo.cuh loads, and the counts of that work.
#pragma once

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
  bool skips_unread = false;  ///< Leaves out the pixels that a window of one tap strides over.
};

/// For the window of one phase. Nothing if the halo tile is far past any shared memory.
std::optional<HaloConfig> plan_halo(const Problem& problem, const HaloRequest& request);

/// The same halo tile of `chunks`, for a DeepHaloLoader.
HaloConfig deepened(HaloConfig halo);

/// Adds so many loads of a halo tile.
void count_halo_loads(Counts& counts, const Problem& problem, const HaloConfig& halo, double times);

/// Adds the loads of a block that waits for a halo tile and so many bytes of weights, and then loads each
/// further K block, or the next output tile's halo, behind its arithmetic. `work` has its blocks.
void count_halo_pipeline(Work& work, const Problem& problem, const HaloConfig& halo, int weight_bytes,
                         int k_blocks = 1);

/// What a loader keeps of its place in the halo tile.
constexpr int halo_thread_map_words = 16;

/// What a loader holds in registers, as it fills the first halo tile and if it prefetches others.
LiveValues halo_loader_values(const HaloConfig& halo, bool prefetches);

}  // namespace convolt
