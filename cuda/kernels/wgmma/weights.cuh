// A tile's columns of the packed weights.
#pragma once

#include "cuda/core/fragment.cuh"
#include "cuda/kernels/wgmma/view.cuh"
#include "cuda/ptx/tma.cuh"

namespace convolt {

/// A whole warp makes one. For 3xF16 that is the range guard: if any column does not fit, the tile runs on
/// 3xTF32. Every warp of the cluster finds the same.
template <const WgmmaConfig& config>
class TileWeights {
 public:
  __forceinline__ TileWeights(const Pointers& pointers, const TileView<config>& view)
      : packed_(pointers.w), n0_(view.packed_n0()) {
    if constexpr (config.layer.math == Math::f16x3) {
      float least = 0;
#pragma unroll
      for (int first = 0; first < config.tile.n; first += 2 * warp_size) {
        const Floats<2> pair = scales(lesser(first + 2 * lane_index(), config.tile.n - 2));
        least = fminf(least, fminf(pair.at[0], pair.at[1]));
      }
      fit_f16_ = ptx::from_first_lane(ptx::any_lane(least < 0)) == 0;
    }
  }

  __forceinline__ bool fit_f16() const { return fit_f16_; }
  /// The B stages of a K block.
  __forceinline__ int parts() const { return fit_f16_ ? 1 : config.b_parts(); }

  /// By a whole warp. A tile that overhangs N reads on into other rows, and those accumulators are dropped.
  __forceinline__ void load(const ptx::TensorMap& map, int k_block, int part, unsigned stage,
                            unsigned full) const {
    const int share = TileView<config>::multicast_rank() * (config.tile.n / config.multicast);
    const int row = (k_block * parts() + part) * config.columns() + n0_ + share;
    if (!ptx::elect_one()) return;
    ptx::arrive_expecting(full, config.b_stage_bytes());
    // A stage has several terms or several taps, never both.
    repeat<config.b_terms() * config.b_taps()>([&](auto i) {
      constexpr int f16_row = static_cast<int>(layout.f16_row(i));
      constexpr int apart =
          config.is_stacked() ? config.channel_blocks() * config.columns() : config.weight_rows();
      const int at[] = {0, row + (fit_f16_ ? f16_row : i * apart)};
      const unsigned target = stage + i * config.term_bytes() + share * config.b_row_bytes();
      ptx::load_box<(config.multicast > 1)>({target, full, (1 << config.multicast) - 1}, map, at);
    });
  }

  /// Takes the scales of the f16 terms out of a consumer's sums.
  __forceinline__ void unscale(Accumulators<1, config.tile.n / 8>& acc) const {
#pragma unroll
    for (int column = 0; column < config.tile.n / 4; column += 2) {
      const Floats<2> pair = scales(fragment_column(column));
#pragma unroll
      for (int e = 0; e < 4; ++e) acc(e / 2, column + e % 2) *= pair.at[e % 2];
    }
  }

 private:
  static constexpr F16x3Layout layout{config.weight_rows()};

  /// Of an even column of the tile and the next.
  __forceinline__ Floats<2> scales(int column) const {
    constexpr Offset first = layout.scales_at();
    column += n0_;
    if constexpr (config.gemm_n() % config.tile.n != 0) column = lesser(column, config.columns() - 2);
    return load_floats<Storage::f32, 2, 2>(advance<Storage::f32>(packed_ + first, column), 1);
  }

  const char* packed_;
  int n0_;
  bool fit_f16_ = false;
};

}  // namespace convolt
