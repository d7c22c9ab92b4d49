// A consumer's view of an A stage. After `start` and `seek`, `fragment` loads the rows of one of its warp's
// MMAs.
#pragma once

#include "cuda/core/channels_first.cuh"
#include "cuda/core/warpgroup_mma.cuh"
#include "cuda/kernels/wgmma/view.cuh"

namespace convolt {

/// Each lane names its own row, so any shift will do, which a matrix descriptor does not promise.
template <const WgmmaConfig& config, bool is_span = config.a_stage.load == ALoad::span>
class AReader {
 public:
  __forceinline__ explicit AReader(const TileView<config>& view) : view_(view) {
#pragma unroll
    for (int i = 0; i < config.tile.mmas * per_lane; ++i) {
      const int row = 16 * (config.tile.mmas * warp_index() + i / per_lane) +
                      (config.has_planes() ? Planes::row(i % per_lane) : ldmatrix_row());
      positions_[i] =
          config.a_stage.halo_axes == 0 ? row : view.position(row) - view.position(0) + view.lead();
    }
  }

  __forceinline__ void start(const ABlock& /*block*/, unsigned stage) { stage_ = stage; }
  __forceinline__ void seek(const Point<int>& tap) { shift_ = view_.shift_in_stage(tap); }

  /// Positions from a row's own to the one that it reads, and whether that holds an input or a zero.
  __forceinline__ int shift() const { return shift_; }
  __forceinline__ static bool is_unmasked(int /*row*/) { return true; }

  /// The warpgroup's rows, for a descriptor.
  __forceinline__ unsigned rows() const { return stage_ + first_row_ * config.tile.k_bytes; }

  __forceinline__ Words<4> fragment(int i, int k_step) const {
    if constexpr (config.has_planes()) {
      static_assert(per_lane == 2 || config.a_stage.halo_axes == 0,
                    "ldmatrix transposes aligned pixels only");
      return Planes::load(k_step, [&](int channel, int nth) {
        return advance<config.layer.x.type>(stage_ + channel * config.plane_bytes(),
                                            positions_[per_lane * i + nth] + shift_);
      });
    } else {
      // In a stack, K steps count on through the taps along the line.
      constexpr int steps = config.tile.k_bytes / mma_k_bytes;
      const int shift = shift_ + k_step / steps * Constant<config.layer.axes[2].dilation>{};
      const unsigned first = swizzled<config.tile.k_bytes>(positions_[i] + shift, ldmatrix_half());
      return ptx::load_matrices<4>(stage_ + (first ^ k_step % steps * mma_k_bytes));
    }
  }

 private:
  using Planes = MMajorA<config.layer.x.type>;
  static constexpr int per_lane = config.has_planes() ? Planes::rows : 1;

  const TileView<config>& view_;
  int first_row_ = config.tile.consumers == 1 ? 0 : 64 * ptx::from_first_lane(warpgroup_index());
  unsigned stage_;
  int shift_;
  int positions_[config.tile.mmas * per_lane];
};

/// Reads a span an element at a time, and puts zeros for those that a tap finds in padding.
template <const WgmmaConfig& config>
class AReader<config, true> {
 public:
  __forceinline__ explicit AReader(const TileView<config>& view) : view_(view) {
#pragma unroll
    for (int r = 0; r < rows; ++r) {
      const int row = 8 * rows * warp_index() + fragment_row(r);
      offsets_[r] =
          (view.position(row) - first_position_) * bytes + lane_in_quad() * in_word * config.plane_bytes();
      outputs_[r] = view.place(row).point;
    }
  }

  __forceinline__ void start(const ABlock& block, unsigned stage) {
    stage_ = stage;
    lead_ = (first_position_ + view_.span_start(block)) & (config.a_stage.vector - 1);
  }

  __forceinline__ int shift() const { return shift_; }
  __forceinline__ bool is_unmasked(int row) const { return inside_[row]; }

  __forceinline__ void seek(const Point<int>& tap) {
    shift_ = lead_ + view_.shift_in_stage(tap);
#pragma unroll
    for (int r = 0; r < rows; ++r) inside_[r] = view_.is_inside(outputs_[r], tap);
  }

  __forceinline__ Words<4> fragment(int i, int k_step) const {
    return generate_words<4>([&](int w) {
      const int r = 2 * i + w % 2;
      const int plane = (8 * k_step + w / 2 * 4) * in_word;
      const unsigned address = stage_ + shift_ * bytes + offsets_[r] + config.plane_offset(plane);
      if constexpr (bytes == 2) {
        // Byte 2 of such a load is zero.
        return __byte_perm(ptx::load_shared_half(address),
                           ptx::load_shared_half(address + config.plane_bytes()),
                           inside_[r] ? 0x5410 : 0x2222);
      } else if constexpr (config.axis(0).clipped || config.axis(1).clipped || config.axis(2).clipped) {
        Words<1> word{};
        ptx::load_if<4>(inside_[r], address, word);
        return word.at[0];
      } else {
        return ptx::load_shared<1>(address).at[0];
      }
    });
  }

 private:
  static constexpr int bytes = bytes_of(config.layer.x.type);
  static constexpr int in_word = 4 / bytes;
  static constexpr int rows = 2 * config.tile.mmas;

  const TileView<config>& view_;
  int first_position_ = view_.first_position();
  unsigned stage_;
  int lead_;  ///< Positions that the stage holds before the span, to start at a chunk.
  int shift_;
  unsigned offsets_[rows];
  Point<int> outputs_[rows];
  bool inside_[rows];
};

}  // namespace convolt
