// The first pointwise layer: a GEMM from the box of input pixels to one slice of the halo tile.
#pragma once

#include "cuda/core/warp_mma.cuh"
#include "cuda/kernels/block/loaders.cuh"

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
    if (top != 0 || left != 0 || config.box_pixels() < config.halo(0) * config.halo(1)) {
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
      const unsigned pixel = first_row(row / 2) + fragment_row(row % 2);
      const int y = top + pixel / tile.box[1];
      const int x = left + pixel % tile.box[1];
      const bool wanted = (row < 2 * m - 2 || pixel < config.box_pixels()) && within(y, config.halo(0)) &&
                          within(x, config.halo(1));
      targets_[row] = wanted ? halo + y * config.line_bytes() + x * config.pixel_bytes() +
                                   halo_channel_offset<config>(first_channel())
                             : 0;
    }
    operands_.load_scalars(pointers);
  }

  __forceinline__ void run(unsigned stage) {
    // With a copy of the bias for each of a lane's two rows, the first MMA takes them as its C operand.
    constexpr int bias = config.expansion.bias();
    auto lower_rows = operands_;
    operands_.load_varying([&](auto i) {
      constexpr int at = config.expand_operands_at() + config.expansion.varying(i) * config.operand_bytes();
      const unsigned address = stage + at + 4 * first_channel();
      if constexpr (i + 1 == bias) lower_rows.at[i] = read_channels<2 * n, vector, 2>(address);
      return read_channels<2 * n, vector, (i + 1 == bias || vector == 2 ? 2 : 4)>(address);
    });
    Words<2> b[k_steps][n];
    repeat<ceil_div(m, group)>([&](auto nth) {
      constexpr int first = nth * group;
      constexpr int count = lesser(+group, m - first);
      if (first == m - 1 && first_row(first) >= config.box_pixels()) return;
      Accumulators<count, n> acc;
#pragma unroll
      for (int e = 0; e < 4 * count * n; ++e)
        acc(e / (2 * n), e % (2 * n)) = (e / (2 * n) % 2 == 0 ? operands_ : lower_rows).start(e % (2 * n));
      repeat<k_steps>([&](auto k) {
        if (first == 0 || !config.holds_b()) load_b<k>(stage, b[k]);
#pragma unroll
        for (int i = 0; i < count; ++i) multiply<k>(acc.at[i], first + i, b[k]);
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
  static constexpr int pitch = odd_pitch(config.in_channels);
  static constexpr int k_steps = ceil_div(config.in_channels, 16);
  static_assert(tile.warps % tile.expand_warps_n == 0 && n * 8 * tile.expand_warps_n == tile.channels);

  /// The last K step may be half of one.
  static constexpr int chunks_in(int k) { return lesser(config.in_channels / 8 - 2 * k, 2); }
  __forceinline__ static unsigned first_row(int fragment) {
    return 16 * (fragment * config.expand_warps_m() + threadIdx.x / warp_size / tile.expand_warps_n);
  }
  __forceinline__ static unsigned first_column() {
    return threadIdx.x / warp_size % tile.expand_warps_n * 8 * n;
  }
  __forceinline__ static unsigned first_channel() { return first_column() + lane_in_quad() * vector; }

  template <int k>
  __forceinline__ static void load_b(unsigned stage, Words<2> (&b)[n]) {
    load_b_fragments(
        [&](int column, int half) {
          return stage + (first_column() + column) * pitch + (2 * k + half % chunks_in(k)) * chunk_bytes;
        },
        b);
  }

  template <int k>
  __forceinline__ static void multiply(float* acc, int fragment, const Words<2> (&b)[n]) {
    constexpr int chunks = chunks_in(k);
    unsigned row = first_row(fragment) + ldmatrix_row();
    if (fragment == m - 1) row = lesser(row, config.box_pixels() - 1U);
    const Words<2 * chunks> a =
        ptx::load_matrices<2 * chunks>(ptx::shared_base() + config.input_at() + row * pitch +
                                       (2 * k + ldmatrix_half() % chunks) * chunk_bytes);
#pragma unroll
    for (int j = 0; j < n; ++j)
      mma_sync<type, chunks>(acc + 4 * j, a, generate_words<chunks>([&](int i) { return b[j].at[i]; }));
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
};

}  // namespace convolt
