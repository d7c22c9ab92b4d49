// The way from a consumer's registers to the output.
#pragma once

#include "cuda/core/plain_sum.cuh"
#include "cuda/core/warpgroup_product.cuh"
#include "cuda/kernels/wgmma/view.cuh"

namespace convolt {

/// One consumer's rows of the columns that its block stores.
template <const WgmmaConfig& config>
class Panel {
 public:
  static constexpr int m = config.tile.products;
  using Sums = float[m][config.panel() / 2];

  __forceinline__ Panel(const Pointers& pointers, const LayerArgs& args, const StripView<config>& view)
      : pointers_(pointers),
        args_(args),
        view_(view),
        first_column_(view.first_column() + view.part() * config.panel()) {}

  __forceinline__ void store(Sums& sums) const {
    if constexpr (config.layer.math == Math::tf32x3) repair(sums);
    if constexpr (config.is_staged()) {
      store_staged(sums);
    } else {
      store_directly(sums);
    }
  }

 private:
  static constexpr int column_run = config.column_run();
  static constexpr int run_registers =
      2 + config.layer.epilogue.operand_count * words_in(config.store_run * bytes_of(config.layer.y.type));
  /// So many runs load their operands at once, in the registers that fragments had.
  static constexpr int together = run_registers <= 4    ? 8
                                  : run_registers <= 10 ? 4
                                  : run_registers <= 20 ? 2
                                                        : 1;

  struct Row {
    RowPlace<int> place;  ///< If folded, of phase 0, which may lie before the start of its line.
    int along;            ///< Where that is in the line.
  };

  struct Output {
    Place<int> place;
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
    int filter = first_column_ + (nth / column_run * 4 + lane_index() % 4) * column_run + nth % column_run;
    int phase = 0;
    if constexpr (config.phases_are_inner()) {
      phase = divmod(filter, config.fold);
    } else if constexpr (config.fold > 1) {
      phase = filter;
      filter = divmod(phase, config.padded_filters());
    }
    bool valid = row.place.valid;
    if constexpr (config.layer.filters * config.fold % config.tile.columns != 0 ||
                  config.layer.filters != config.padded_filters())
      valid &= filter < config.layer.filters && phase < config.fold;
    if constexpr (config.fold > 1) valid &= within(row.along + phase, args_.out[2].value);
    return {{row.place.sample, filter, row.place.pixel + phase}, valid};
  }

  __forceinline__ void store_directly(const Sums& sums) const {
    constexpr int run = config.store_run;
    constexpr int runs = config.panel() / 4 / run;
    constexpr int batch = power_of_two_in(runs, together);
    using Run = OutputRun<config.layer, contiguous_axis(config.layer.y), run>;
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
          outputs[i] = Run(pointers_, args_, is_safe ? to.place : Place<int>{});
        }
#pragma unroll
        for (int i = 0; i < batch; ++i) {
          Floats<run> values;
#pragma unroll
          for (int e = 0; e < run; ++e) {
            const int nth = (first + i) * run + e;
            values.at[e] = sums[r / 2][nth / 2 * 4 + r % 2 * 2 + nth % 2];
          }
          if (valid[i]) outputs[i].finish(pointers_, args_, values);
        }
      }
    }
  }

  // Only taking a piece out of the registers needs a copy of the code for each piece.
  __forceinline__ void store_staged(const Sums& sums) const {
    constexpr int width = config.piece();
    constexpr int pieces = config.panel() / width;
    const int consumer = thread_index() / warpgroup_size;
    const StagedTile<config.layer, constant<StagedShape{64 * m, width, warpgroup_size, config.store_run,
                                                        no_pool, together}>>
        staged(ptx::shared_base() + config.staging_at() + consumer * config.staging_bytes());
#pragma unroll 1
    for (int piece = 0; piece < pieces; ++piece) {
      ptx::sync_threads(own_barriers + consumer, warpgroup_size);
      repeat<pieces>([&](auto p) {
        if (piece != p) return;
        float part[m][width / 8][4];
#pragma unroll
        for (int at = 0; at < m * width / 2; ++at) {
          const int e = at % (width / 2);
          part[at / (width / 2)][e / 4][e % 4] = sums[at / (width / 2)][p * width / 2 + e];
        }
        staged.put(part, warp_index() % 4 * 16 * m, 0);
      });
      ptx::sync_threads(own_barriers + consumer, warpgroup_size);
      const int first = first_column_ + piece * width;
      staged.flush(pointers_, args_, thread_index() % warpgroup_size, {first, config.layer.filters - first},
                   [&](int in_piece) { return view_.output(64 * m * consumer + in_piece); });
    }
  }

  /// See plain_sum.cuh.
  __forceinline__ void repair(Sums& sums) const {
    repair_sums(reinterpret_cast<float (&)[m][config.panel() / 8][4]>(sums),
                [&](int nth_row, int nth) { return recompute(nth_row, nth); });
  }

  __forceinline__ float recompute(int nth_row, int nth) const {
    const Output to = output(row(nth_row), nth);
    if (!to.valid) return 0;
    const int column = first_column_ + nth / 2 * 8 + lane_index() % 4 * 2 + nth % 2;
    return plain_sum<config.layer>(pointers_, args_, to.place, [&](int /*filter*/, int tap, int channel) {
      constexpr Offset step = Offset{config.columns()} * config.slab_channels();
      const int in_slab = divmod(channel, config.slab_channels());
      const float* high = reinterpret_cast<const float*>(pointers_.w) +
                          (tap / config.fold * config.slabs() + channel) * step +
                          column * config.slab_channels() + in_slab;
      return high[0] + high[config.taps() * config.slabs() * step];
    });
  }

  const Pointers& pointers_;
  const LayerArgs& args_;
  const StripView<config>& view_;
  int first_column_;
};

}  // namespace convolt
