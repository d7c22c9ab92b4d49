// A span of 16-bit planes that producers transpose where it lies, so that consumers read it with ldmatrix as
// they would a channels-last stage.
//
// Eight channels by eight pixels are a matrix. Its chunks are copied to the eight slots that its transpose
// will have, so no matrix needs room of its own or waits for another.
#pragma once

#include "cuda/core/warpgroup_mma.cuh"
#include "cuda/kernels/wgmma/view.cuh"

namespace convolt {

/// The `nth` slot of the matrix with a span's `chunk` of pixels and `group` of eight rows. A group that is
/// `late` starts before position 0, which is therefore row 8 of a stage with any skew.
template <const WgmmaConfig& config>
__forceinline__ unsigned matrix_slot(int chunk, int group, int late, int nth) {
  return 8 * chunk * config.tile.k_bytes +
         swizzled<config.tile.k_bytes>(config.lead_rows() - late + nth, group);
}

/// The slot to which a channel's pixels are copied. Neighbouring chunks of one channel lie in different
/// banks.
__forceinline__ int slot_of_channel(int chunk, int channel) { return (chunk ^ channel) & 7; }

/// A warp's share of a stage. It takes four groups of a chunk at a time.
template <const WgmmaConfig& config>
__forceinline__ void transpose_span(unsigned stage, int warp) {
  constexpr int chunks = config.a_stage.length / 8;
  constexpr int warps = config.a_warps();
  constexpr int halves = config.block_k() / 32;
  constexpr int in_flight = lesser(ceil_div(chunks, warps), 4 / halves);
  const auto slot = [&](int chunk, int half, int nth) {
    const int group = 4 * half + lane_index() / 8;
    return stage + matrix_slot<config>(chunk, group, group * config.a_stage.skew % 8, nth);
  };
#pragma unroll 1
  for (int first = warp * in_flight; first < chunks; first += warps * in_flight) {
    Words<4> matrices[in_flight * halves];
    const auto each = [&](const auto& visit) {
      repeat<in_flight * halves>([&](int i) {
        if (chunks % in_flight == 0 || first + i / halves < chunks)
          visit(matrices[i], first + i / halves, i % halves);
      });
    };
    each([&](Words<4>& words, int chunk, int half) {
      words = ptx::load_matrices_transposed(slot(chunk, half, slot_of_channel(chunk, lane_index())));
    });
    ptx::sync_warp();
    each([&](Words<4>& words, int chunk, int half) {
      ptx::store_matrices(slot(chunk, half, lane_index() % 8), words);
    });
  }
}

/// A lane whose row finds padding at a tap names a row of zeros instead, in the same banks.
template <const WgmmaConfig& config>
class TransposedReader {
 public:
  __forceinline__ explicit TransposedReader(const TileView<config>& view) : view_(view) {
#pragma unroll
    for (int i = 0; i < mmas; ++i) {
      const int row = 16 * (mmas * warp_index() + i) + ldmatrix_row();
      positions_[i] = view.position(row) - first_position_ + config.lead_rows();
      outputs_[i] = view.place(row).point;
    }
  }

  __forceinline__ void start(const ABlock& block, unsigned stage) {
    stage_ = stage;
    lead_ = (first_position_ + view_.span_start(block)) & 7;
  }

  __forceinline__ void seek(const Point<int>& tap) {
#pragma unroll
    for (int i = 0; i < mmas; ++i) {
      const unsigned offset =
          swizzled<config.tile.k_bytes>(positions_[i] + lead_ + view_.shift_in_stage(tap), ldmatrix_half());
      addresses_[i] = view_.is_inside(outputs_[i], tap)
                          ? stage_ + offset
                          : ptx::shared_base() + config.zeros_at() + offset % 128;
    }
  }

  __forceinline__ Words<4> fragment(int i, int k_step) const {
    return ptx::load_matrices<4>(addresses_[i] ^ k_step * mma_k_bytes);
  }

 private:
  static constexpr int mmas = config.tile.mmas;

  const TileView<config>& view_;
  int first_position_ = view_.first_position();
  unsigned stage_;
  int lead_;  ///< Positions that the stage holds before the span, to start at a chunk.
  int positions_[mmas];
  Point<int> outputs_[mmas];
  unsigned addresses_[mmas];
};

}  // namespace convolt
