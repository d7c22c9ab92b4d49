// The way from a consumer's registers to the output.
#pragma once

#include "cuda/core/non_finite.cuh"
#include "cuda/core/warpgroup_mma.cuh"
#include "cuda/kernels/wgmma/view.cuh"

namespace convolt {

/// One consumer's rows of the columns that its block stores.
template <const WgmmaConfig& config>
class WgmmaEpilogue {
 public:
  static constexpr int m = config.tile.mmas;
  using Sums = float[m][config.stored_n() / 2];

  __forceinline__ WgmmaEpilogue(const Pointers& pointers, const LayerArgs& args, const TileView<config>& view)
      : pointers_(pointers),
        args_(args),
        view_(view),
        first_column_(view.first_column() + view.split() * config.stored_n()) {}

  __forceinline__ void store(Sums& acc) const {
    if constexpr (config.layer.math == Math::tf32x3) repair(acc);
    if constexpr (config.is_staged()) {
      store_staged(acc);
    } else {
      store_directly(acc);
    }
  }

 private:
  static constexpr int column_vector = config.column_vector();
  static constexpr int run_registers =
      2 + config.layer.epilogue.operand_count * words_in(config.store_vector * bytes_of(config.layer.y.type));
  /// So many runs load their operands at once, in the registers that fragments had.
  static constexpr int together = run_registers <= 4    ? 8
                                  : run_registers <= 10 ? 4
                                  : run_registers <= 20 ? 2
                                                        : 1;

  struct Row {
    PixelCoord<int> place;  ///< If folded, of phase 0, which may lie before the start of its line.
    int along;              ///< Where that is in the line.
  };

  struct Output {
    Coord<int> place;
    bool valid;
  };

  /// A thread has two rows in each product.
  __forceinline__ Row row(int nth) const {
    Row row{view_.output(16 * m * warp_index() + 8 * nth + lane_index() / 4)};
    if constexpr (config.fold > 1) {
      int line = row.place.pixel;
      const int folded = divmod(line, args_.out[2]);
      row.along = folded * config.fold - config.fold_shift();
      row.place.pixel += row.along - folded;
    }
    return row;
  }

  /// The output that a thread's `nth` sum in a row stands for.
  __forceinline__ Output output(const Row& row, int nth) const {
    int filter =
        first_column_ + (nth / column_vector * 4 + lane_index() % 4) * column_vector + nth % column_vector;
    int phase = 0;
    if constexpr (config.phases_are_inner()) {
      phase = divmod(filter, config.fold);
    } else if constexpr (config.fold > 1) {
      phase = filter;
      filter = divmod(phase, config.padded_out_channels());
    }
    bool valid = row.place.valid;
    if constexpr (config.layer.out_channels * config.fold % config.tile.n != 0 ||
                  config.layer.out_channels != config.padded_out_channels())
      valid &= filter < config.layer.out_channels && phase < config.fold;
    if constexpr (config.fold > 1) valid &= within(row.along + phase, args_.out[2].value);
    return {{row.place.sample, filter, row.place.pixel + phase}, valid};
  }

  __forceinline__ void store_directly(const Sums& acc) const {
    constexpr int run = config.store_vector;
    constexpr int runs = config.stored_n() / 4 / run;
    constexpr int batch = power_of_two_in(runs, together);
    using Run = OutputVector<config.layer, contiguous_axis(config.layer.y), run>;
#pragma unroll
    for (int r = 0; r < 2 * m; ++r) {
      const Row own = row(r);
#pragma unroll
      for (int first = 0; first < runs; first += batch) {
        Run outputs[batch];
        bool valid[batch];
#pragma unroll
        for (int i = 0; i < batch; ++i) {
          const Output to = output(own, (first + i) * run);
          valid[i] = to.valid;
          // A run outside the output reads the first one's operands, which needs no branch.
          const bool is_safe = to.valid || config.layer.epilogue.operand_count == 0;
          outputs[i] = Run(pointers_, args_, is_safe ? to.place : Coord<int>{});
        }
#pragma unroll
        for (int i = 0; i < batch; ++i) {
          Floats<run> values;
#pragma unroll
          for (int e = 0; e < run; ++e) {
            const int nth = (first + i) * run + e;
            values.at[e] = acc[r / 2][nth / 2 * 4 + r % 2 * 2 + nth % 2];
          }
          if (valid[i]) outputs[i].finish(pointers_, args_, values);
        }
      }
    }
  }

  // Only taking a piece out of the registers needs a copy of the code for each piece.
  __forceinline__ void store_staged(const Sums& acc) const {
    constexpr int width = config.epilogue_n();
    constexpr int pieces = config.stored_n() / width;
    const int consumer = thread_index() / warpgroup_size;
    const EpilogueTile<config.layer, constant<EpilogueShape{64 * m, width, warpgroup_size,
                                                            config.store_vector, no_pool, together}>>
        epilogue(ptx::shared_base() + config.epilogue_at() + consumer * config.epilogue_bytes());
#pragma unroll 1
    for (int piece = 0; piece < pieces; ++piece) {
      ptx::sync_threads(epilogue_barriers + consumer, warpgroup_size);
      repeat<pieces>([&](auto p) {
        if (piece != p) return;
        float part[m][width / 8][4];
#pragma unroll
        for (int at = 0; at < m * width / 2; ++at) {
          const int e = at % (width / 2);
          part[at / (width / 2)][e / 4][e % 4] = acc[at / (width / 2)][p * width / 2 + e];
        }
        epilogue.store(part, warp_index() % 4 * 16 * m, 0);
      });
      ptx::sync_threads(epilogue_barriers + consumer, warpgroup_size);
      const int first = first_column_ + piece * width;
      epilogue.copy_to_global(pointers_, args_, thread_index() % warpgroup_size,
                              {first, config.layer.out_channels - first},
                              [&](int in_piece) { return view_.output(64 * m * consumer + in_piece); });
    }
  }

  /// See direct_convolution.cuh.
  __forceinline__ void repair(Sums& acc) const {
    repair_non_finite(reinterpret_cast<float (&)[m][config.stored_n() / 8][4]>(acc),
                      [&](int nth_row, int nth) { return recompute(nth_row, nth); });
  }

  __forceinline__ float recompute(int nth_row, int nth) const {
    const Output to = output(row(nth_row), nth);
    if (!to.valid) return 0;
    const int column = first_column_ + nth / 2 * 8 + lane_index() % 4 * 2 + nth % 2;
    return direct_convolution<config.layer>(
        pointers_, args_, to.place, [&](int /*filter*/, int tap, int channel) {
          constexpr Offset step = Offset{config.gemm_n()} * config.block_k();
          const int in_block = divmod(channel, config.block_k());
          const float* high = reinterpret_cast<const float*>(pointers_.w) +
                              (tap / config.fold * config.channel_blocks() + channel) * step +
                              column * config.block_k() + in_block;
          return high[0] + high[config.taps() * config.channel_blocks() * step];
        });
  }

  const Pointers& pointers_;
  const LayerArgs& args_;
  const TileView<config>& view_;
  int first_column_;
};

}  // namespace convolt
