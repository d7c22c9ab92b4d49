// The way from a consumer's registers to the output.
#pragma once

#include "cuda/core/epilogue_tile.cuh"
#include "cuda/core/non_finite.cuh"
#include "cuda/core/warpgroup_mma.cuh"
#include "cuda/kernels/wgmma/moments.cuh"
#include "cuda/kernels/wgmma/store_batch.hpp"

namespace convolt {

/// One consumer's rows of the columns that its block stores.
template <const WgmmaConfig& config>
class WgmmaEpilogue {
 public:
  static constexpr int m = config.tile.accumulators();
  using Acc = Accumulators<m, config.stored_n() / 8>;

  __forceinline__ WgmmaEpilogue(const Pointers& pointers, const LayerArgs& args, const TileView<config>& view)
      : pointers_(pointers), args_(args), view_(view), n0_(view.n0() + view.split() * config.stored_n()) {
#pragma unroll
    for (int r = 0; r < (locates_early ? 2 * m : 0); ++r) {
      rows_[r] = row(r);
      ptx::pin(rows_[r].pixel.sample);
      ptx::pin(rows_[r].pixel.pixel);
    }
  }

  /// Starts a channels-last residual on its way to the L2 cache, for the main loop to hide.
  __forceinline__ void prefetch_operands() const {
    repeat<config.layer.epilogue.operand_count>([&](auto i) {
      constexpr TensorConfig operand = config.layer.epilogue.operands[i];
      if constexpr (operand.channels_last() && operand.strides.pixel != 0 && config.fold == 1) {
        const TensorView<config.layer.epilogue.operands[i], int> tensor(pointers_.operands[i],
                                                                        args_.operands[i]);
        constexpr int in_sector = sector_bytes / bytes_of(operand.type);
#pragma unroll
        for (int r = 0; r < 2 * m; ++r) {
#pragma unroll
          for (int first = 0; first < config.stored_n(); first += 4 * in_sector) {
            const int column = first + lane_in_quad() * in_sector;
            const OutputCoord<int> at{row(r).pixel, first_channel() + n0_ + column,
                                      column < config.stored_n() && n0_ + column < config.layer.out_channels};
            if (at.valid()) ptx::prefetch_to_l2(tensor.at(tensor.offset(at.coord())));
          }
        }
      }
    });
  }

  __forceinline__ void store(Acc& acc) const {
    // By TMA, a group's last K block takes in channels of the next, which meet zeros.
    constexpr bool overruns = config.layer.groups > 1 && config.a_stage.load == ALoad::tma &&
                              config.layer.in_channels % config.block_k() != 0;
    if constexpr (is_split(config.layer.math) || overruns)
      repair_non_finite<config>(pointers_, args_, acc,
                                [&](int r, int column) { return output(row(r), column); });
    if constexpr (config.is_staged) {
      store_staged(acc);
    } else if constexpr (config.layer.takes_moments) {
      TileMoments<config>::of_warp(acc, store_directly(acc));
      TileMoments<config>::join(pointers_, view_, first_channel() + n0_,
                                lesser(config.stored_n(), end() - n0_));
    } else {
      store_directly(acc);
    }
  }

 private:
  static constexpr int mmas = config.tile.mmas;
  static constexpr int vector = config.store_vector;

  /// Where registers are to spare, the rows are located while the first loads are on their way.
  static constexpr bool locates_early =
      m == 1 && config.tile.n <= 64 && config.tile.consumers < 3 && !config.is_staged;

  struct Row {
    PixelCoord<int> pixel;  ///< If folded, of phase 0, which may lie before the start of its line.
    int x;                  ///< Where that is in the line.
  };

  __forceinline__ int first_channel() const { return view_.group() * config.layer.out_channels; }

  /// Of the tile's channels, in their group.
  __forceinline__ int end() const { return lesser(config.layer.out_channels, view_.n0() + config.tile.n); }

  __forceinline__ Row row(int nth) const {
    Row row{view_.stored_coord(16 * mmas * warp_index() + fragment_row(nth % (2 * mmas)), nth / (2 * mmas))};
    if constexpr (config.fold > 1) {
      int line = row.pixel.pixel;
      const int folded = divmod(line, args_.out[2]);
      row.x = folded * config.fold - config.fold_shift();
      row.pixel.pixel += row.x - folded;
    }
    return row;
  }

  __forceinline__ OutputCoord<int> output(const Row& row, int column) const {
    OutputCoord<int> at{row.pixel, n0_ + fragment_column<config.column_vector()>(column), true};
    if constexpr (config.tile.n % config.stored_n() != 0)
      at.has_channel = at.channel < view_.n0() + config.tile.n;
    int phase = 0;
    if constexpr (config.phases_are_inner()) {
      phase = divmod(at.channel, config.fold);
    } else if constexpr (config.fold > 1) {
      phase = at.channel;
      at.channel = divmod(phase, config.padded_out_channels());
    }
    if constexpr (config.gemm_n() % config.tile.n != 0 ||
                  config.layer.out_channels != config.padded_out_channels())
      at.has_channel &= at.channel < config.layer.out_channels;
    if constexpr (config.gemm_n() % config.tile.n != 0) at.row.valid &= phase < config.fold;
    if constexpr (config.fold > 1) at.row.valid &= within(row.x + phase, args_.out[2].value);
    at.row.pixel += phase;
    at.channel += first_channel();
    return at;
  }

  /// For moments, it leaves the outputs in `acc` and gives a bit for each row that it stored.
  __forceinline__ unsigned store_directly(Acc& acc) const {
    unsigned stored = 0;
    constexpr int count = config.stored_n() / 4 / vector;
    constexpr StoreBatch batch = store_batch(config);
    constexpr int rows = batch.rows;
    constexpr StoreLoop loop{.vector = vector,
                             .count = rows * count,
                             .in_flight = rows * batch.columns,
                             .biases_in_flight = rows * batch.bias_columns};
#pragma unroll
    for (int first = 0; first < 2 * m; first += rows) {
      Row own[rows];
      repeat<rows>([&](int r) { own[r] = locates_early ? rows_[first + r] : row(first + r); });
      store_outputs<config.layer, loop>(
          pointers_, args_, [&](int i) { return output(own[i % rows], i / rows * vector); },
          [&](int i, int) {
            return generate_floats<vector>(
                [&](int e) { return acc(first + i % rows, i / rows * vector + e); });
          },
          [&](int i, int e, float value, bool is_stored) {
            acc(first + i % rows, i / rows * vector + e) = value;
            if (is_stored && i < rows) stored |= 1U << (first + i);
          });
    }
    return stored;
  }

  // Only taking columns out of the registers needs a copy of the code for each epilogue tile.
  __forceinline__ void store_staged(Acc& acc) const {
    constexpr int n = config.epilogue_n();
    const int consumer = warpgroup_index();
    static constexpr EpilogueShape shape{
        64 * m, n, warpgroup_size, vector, no_pool, stores_in_flight(config, 1), true, true};
    const EpilogueTile<config.layer, shape> tile(ptx::shared_base() + config.epilogue_at() +
                                                 consumer * config.epilogue_bytes());
#pragma unroll 1
    for (int nth = 0; nth < config.stored_n() / n; ++nth) {
      ptx::sync_threads(warpgroup_barriers + consumer, warpgroup_size);
      repeat<config.stored_n() / n>([&](int i) {
        if (nth == i)
          tile.template store<n, config.is_stacked() ? 64 : 16>(acc, warp_index() % 4 * 16 * mmas, 0, i * n);
      });
      ptx::sync_threads(warpgroup_barriers + consumer, warpgroup_size);
      const int first = n0_ + nth * n;
      constexpr bool is_whole =
          config.layer.out_channels % config.tile.n == 0 && config.tile.n % config.stored_n() == 0;
      const int count = is_whole ? n : end() - first;
      tile.copy_to_global(pointers_, args_, thread_index() % warpgroup_size, {first_channel() + first, count},
                          [&](int line) {
                            const int row = config.is_stacked() ? divmod(line, 64) : line;
                            return view_.stored_coord(64 * mmas * consumer + row, line);
                          });
    }
  }

  const Pointers& pointers_;
  const LayerArgs& args_;
  const TileView<config>& view_;
  int n0_;
  Row rows_[2 * m];
};

}  // namespace convolt
