// The first pointwise layer: a GEMM from the box of input pixels to one slice of the halo tile.
#pragma once

#include "cuda/kernels/block/loaders.cuh"
#include "cuda/kernels/block/tiles.cuh"

namespace convolt {

template <const BlockConfig& config>
class Expansion {
 public:
  /// Zeroes the padding, which no slice then writes.
  __forceinline__ Expansion(const Pointers& pointers, const BlockArgs& args,
                            const BlockPlace<config>& place) {
    const unsigned halo = ptx::shared_base() + config.halo_at();
    const int top = place.box_start(args, 0) - place.halo_start(0);
    const int left = place.box_start(args, 1) - place.halo_start(1);
    if (top != 0 || left != 0 || config.box_pixels() < config.halo(0) * config.halo(1) ||
        !place.is_in_map(args, config.box_pixels() - 1)) {
      constexpr int step = config.threads() * chunk_bytes;
      const int own = thread_index() * chunk_bytes;
#pragma unroll
      for (int at = 0; at < config.halo_bytes(); at += step) {
        if (at + step <= config.halo_bytes() || own < config.halo_bytes() - at)
          ptx::store_shared(halo + own + at, Words<4>{});
      }
    }
#pragma unroll
    for (int row = 0; row < 2 * m; ++row) {
      const unsigned pixel = Warp::first_row(row / 2) + fragment_row(row % 2);
      const int y = top + pixel / tile.box[1];
      const int x = left + pixel % tile.box[1];
      const bool wanted = (row < 2 * m - 2 || pixel < config.box_pixels()) && within(y, config.halo(0)) &&
                          within(x, config.halo(1)) && place.is_in_map(args, pixel);
      targets_[row] = wanted ? halo + y * config.line_bytes() + x * config.pixel_bytes() +
                                   halo_channel_offset<config>(first_channel())
                             : 0;
    }
    operands_.load_scalars(pointers);
  }

  /// With wgmma, `start` and `wait` multiply, and `run` is left the epilogue.
  __forceinline__ void start(unsigned stage) {
    const OperandTile input = a();
    Background::template start<k_steps>(ahead_, input, b(stage), false);
  }
  __forceinline__ void wait() { Background::wait(ahead_); }

  __forceinline__ void read_operands(unsigned stage) {
    // With a copy of the bias for each of a lane's two rows, the first mma.sync takes them as its C operand.
    constexpr int doubled = tile.wgmma ? 0 : config.expansion.bias();
    lower_rows_ = operands_;
    operands_.load_varying([&](auto i) {
      constexpr int at = config.expand_operands_at() + config.expansion.varying(i) * config.operand_bytes();
      const unsigned address = stage + at + 4 * first_channel();
      if constexpr (i + 1 == doubled) lower_rows_.at[i] = read_channels<2 * n, vector, 2>(address);
      return read_channels<2 * n, vector, (i + 1 == doubled || vector == 2 ? 2 : 4)>(address);
    });
  }

  __forceinline__ void run(unsigned stage) {
    Words<2> fragments[k_steps][n];
    repeat<ceil_div(m, group)>([&](auto nth) {
      constexpr int first = nth * group;
      constexpr int count = lesser(+group, m - first);
      if (first == m - 1 && Warp::first_row(first) >= config.box_pixels()) return;
      Accumulators<count, n> acc;
#pragma unroll
      for (int e = 0; e < 4 * count * n; ++e) {
        const int row = e / (2 * n);
        const int column = e % (2 * n);
        float& sum = acc(row, column) = (row % 2 == 0 || tile.wgmma ? operands_ : lower_rows_).start(column);
        if constexpr (tile.wgmma) sum += ahead_(2 * first + row, column);
      }
      repeat<tile.wgmma ? 0 : k_steps>([&](auto k) {
        constexpr int chunks = lesser(config.input_chunks() - 2 * k, 2);
        if (first == 0 || !config.holds_b())
          b(stage).template load_b<chunks>(Warp::first_column(), k, fragments[k]);
#pragma unroll
        for (int i = 0; i < count; ++i)
          multiply(acc.at[i], a().template load_a<chunks>(Warp::first_row(first + i), k), fragments[k]);
      });
#pragma unroll
      for (int row = 0; row < 2 * count; ++row) store_row(acc, row, targets_[2 * first + row]);
    });
  }

 private:
  static constexpr BlockTile tile = config.tile;
  static constexpr Storage type = config.x.type;
  static constexpr int m = config.expand_m();
  static constexpr int n = config.expand_n();
  static constexpr int group = config.expand_group();
  static constexpr int vector = config.expand_vector();
  static constexpr int k_steps = ceil_div(config.in_channels, 16);
  static_assert(tile.warps % tile.expand_warps_n == 0 && n * 8 * tile.expand_warps_n == tile.channels);
  using Warp = WarpPlace<config.expand_warps_m(), n>;
  using Background = BackgroundGemm<type, config.expand_warps_m(), m, n>;

  __forceinline__ static OperandTile a() {
    return {ptx::shared_base() + config.input_at(), config.input_column_bytes()};
  }
  __forceinline__ static OperandTile b(unsigned stage) { return {stage, tile.channels * chunk_bytes}; }
  __forceinline__ static unsigned first_channel() { return Warp::first_column() + lane_in_quad() * vector; }

  template <int words>
  __forceinline__ static void multiply(float* acc, const Words<words>& a, const Words<2> (&b)[n]) {
#pragma unroll
    for (int j = 0; j < n; ++j)
      mma_sync<type, words / 2>(acc + 4 * j, a, generate_words<words / 2>([&](int i) { return b[j].at[i]; }));
  }

  template <int count>
  __forceinline__ void store_row(Accumulators<count, n>& acc, int row, unsigned target) const {
#pragma unroll
    for (int first = 0; first < 2 * n; first += vector) {
      const auto words = generate_words<vector / 2>([&](int i) {
        return operands_.template activate_pair<type>(&acc(row, first + 2 * i), first + 2 * i);
      });
      if (target != 0) ptx::store_shared(target + halo_channel_offset<config>(4 * first), words);
    }
  }

  unsigned targets_[2 * m];  ///< Of the lane's rows in the halo tile. Zero for those that lie outside it.
  ChannelOperands<config.expansion, 2 * n> operands_;
  ChannelOperands<config.expansion, 2 * n> lower_rows_;
  Accumulators<m, n> ahead_;
};

}  // namespace convolt
