// Splitting floats into f16 terms costs about as much as multiplying them. Where several taps share an A
// stage, producers do it once. A stage with a float out of range is flagged, and its consumers split the
// floats for themselves, in as many passes as that takes.
#pragma once

#include "cuda/core/warpgroup_split_mma.cuh"
#include "cuda/kernels/wgmma/readers.cuh"

namespace convolt {

/// A warp's share of a stage. A lane takes a position, whose row gets 32 high terms and then 32 low ones.
template <const WgmmaConfig& config>
__forceinline__ void split_floats(unsigned stage, int warp) {
  constexpr int length = config.a_stage.length - (config.a_stage.skew == 0 ? 0 : config.a_stage.vector - 1);
  bool leaves_out = false;
#pragma unroll 1
  for (int position = warp * warp_size + lane_index(); position < length;
       position += config.splitting_warps() * warp_size) {
    const auto load = [&](int c) {
      if constexpr (config.has_planes()) {
        return generate_words<4>([&](int i) {
          return ptx::load_shared<1>(stage + config.plane_offset(4 * c + i) + 4 * position).at[0];
        });
      } else {
        return ptx::load_shared<4>(stage + swizzled<128>(position, c));
      }
    };
    Words<4> chunks[8];
    repeat<8>([&](int c) { chunks[c] = load(c); });
    const F16Range range = F16Range::of(
        chunks, [](unsigned highest) { return ptx::max_halves(highest, __byte_perm(highest, 0, 0x1032)); });
    leaves_out |= range.leaves_out;
    const float scale = range.scale(0);
    ptx::store_shared<1>(stage + config.factors_at() + 4 * position, {__float_as_uint(range.unscale(0))});
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      if (c > 0 && config.budget.producer_registers < WgmmaBudget::to_keep_floats)
        repeat<2>([&](int i) { chunks[2 * c + i] = load(2 * c + i); });
      Words<4> high, low;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        split_into_f16(scale * __uint_as_float(chunks[2 * c].at[i]),
                       scale * __uint_as_float(chunks[2 * c + 1].at[i]), high.at[i], low.at[i]);
      }
      ptx::store_shared(stage + config.loaded_bytes() + swizzled<128>(position, c), high);
      ptx::store_shared(stage + config.loaded_bytes() + swizzled<128>(position, 4 + c), low);
    }
  }
  const unsigned flag = ptx::any_lane(leaves_out);
  if (lane_index() == 0) ptx::store_shared<1>(stage + config.flags_at() + 4 * warp, {flag});
}

/// An AReader that also reads the terms, if its stages have them.
template <const WgmmaConfig& config>
class StageReader : public AReader<config> {
 public:
  static constexpr bool may_have_terms = config.a_stage.is_split;

  __forceinline__ explicit StageReader(const TileView<config>& view) : AReader<config>(view) {
#pragma unroll
    for (int i = 0; i < (may_have_terms ? 3 : 0); ++i)
      positions_[i] =
          view.position(16 * warp_index() + (i < 2 ? fragment_row(i) : ldmatrix_row())) - view.position(0);
  }

  __forceinline__ void start(const ABlock& block, unsigned stage) {
    AReader<config>::start(block, stage);
    stage_ = stage;
    if constexpr (may_have_terms) {
      const unsigned flag =
          stage + config.flags_at() + 4 * lesser(lane_index(), config.splitting_warps() - 1);
      has_terms_ = !ptx::any_lane(ptx::load_shared<1>(flag).at[0] != 0);
    }
  }

  __forceinline__ bool has_terms() const { return has_terms_; }

  __forceinline__ Words<4> term(bool low, int k_step) const {
    const unsigned first = swizzled<128>(positions_[2] + this->shift(), ldmatrix_half());
    return ptx::load_matrices<4>(stage_ + config.loaded_bytes() + (first ^ (2 * low + k_step) * mma_k_bytes));
  }

  /// What undoes the scales of the lane's rows. Zero masks a row, but for non-finite sums, which are
  /// repaired.
  __forceinline__ Floats<2> factors() const {
    return generate_floats<2>([&](int row) {
      Words<1> factor{};
      ptx::load_if<4>(this->is_unmasked(row),
                      stage_ + config.factors_at() + 4 * (positions_[row] + this->shift()), factor);
      return __uint_as_float(factor.at[0]);
    });
  }

 private:
  unsigned stage_;
  bool has_terms_ = false;
  int positions_[3];  ///< Of the lane's two rows, and of the one that it names to ldmatrix.
};

}  // namespace convolt
