// A GEMM with a small M, which takes as long as reading its weights. Both operands go from global memory
// straight into fragments: any order of K will do if A and B agree, so a lane's 16 bytes serve as they are.
// Warps split K, and add their partial sums in a fixed order.
#pragma once

#include "cuda/core/non_finite.cuh"
#include "cuda/core/split_k.cuh"
#include "cuda/core/warp_mma.cuh"
#include "cuda/kernels/linear/config.hpp"

namespace convolt {

/// The chunk at `first` of a row that is `length` long, or empty, with zeros past its end.
template <Storage type, int vector>
__forceinline__ Words<4> load_chunk(const char* row, int first, int length) {
  constexpr int bytes = vector * bytes_of(type);
  Words<4> chunk{};
#pragma unroll
  for (int i = 0; i < chunk_bytes / bytes; ++i) {
    Words<words_in(bytes)> words{};
    if (first + i * vector < length) words = load_global<bytes>(advance<type>(row, first) + i * bytes);
#pragma unroll
    for (int w = 0; w < words_in(bytes); ++w) chunk.at[i * bytes / 4 + w] |= words.at[w] << i * bytes % 4 * 8;
  }
  return chunk;
}

/// Adds up the accumulators of a block's warps. Warp `f` is left with fragment `f`.
template <int warps, int m, int n>
__forceinline__ Accumulators<1, 1> reduce_warps(Accumulators<m, n>& acc) {
  const auto address = [](int warp, int fragment) {
    return ptx::shared_base() + ((warp * m * n + fragment) * warp_size + lane_index()) * chunk_bytes;
  };
#pragma unroll
  for (int f = 0; f < m * n; ++f) store_shared_floats<4>(address(warp_index(), f), acc.fragment(f));
  ptx::sync_block();
  Accumulators<1, 1> total;
  if (warp_index() >= m * n) return total;
#pragma unroll
  for (int warp = 0; warp < warps; ++warp)
    add_floats(total.fragment(0), ptx::load_shared<4>(address(warp, warp_index())));
  return total;
}

template <const LinearConfig& config>
__forceinline__ void linear(const Pointers& pointers, const LinearArgs& args) {
  using Index = IndexType<config.layer.wide>;
  using Split = SplitK<config.split_k>;
  constexpr LinearTile tile = config.tile;
  constexpr Storage type = config.layer.x.type;
  static_assert(config.layer.groups == 1 && !config.layer.transposed, "a row of A is one contiguous range");
  static_assert((tile.m == 8 || tile.m % 16 == 0) && tile.n % 8 == 0,
                "a tile is whole fragments, or half of one");
  static_assert(config.fragments() <= tile.warps, "each fragment needs a warp to reduce it");
  constexpr int m = ceil_div(tile.m, 16);
  constexpr int n = tile.n / 8;
  constexpr int lane_rows = tile.m / 8;

  int block = block_index();
  const int n0 = divmod(block, config.n_tiles()) * tile.n;
  const auto pixel_of_row = [&](int nth) {
    const Index row = Index{block} * tile.m + fragment_row(nth);
    const bool valid = row < static_cast<Index>(args.m);
    Index sample = valid ? row : 0;
    const Index pixel = config.layer.rank == 0 || config.layer.taps() > 1 ? 0 : divmod(sample, args.pixels);
    return PixelCoord<Index>{valid, sample, pixel};
  };
  const TensorView<config.layer.x, Index> x(pointers.x, args.layer.x);

  pdl_wait();
  Accumulators<m, n> acc;
  // The main loop. Each iteration, each warp loads `prefetch` K blocks and then multiplies them.
#pragma unroll 1
  for (int iteration = Split::index(); iteration < config.iterations(); iteration += Split::count()) {
    Words<4> a[tile.prefetch][2 * m] = {};
    Words<4> b[tile.prefetch][n];
#pragma unroll
    for (int k_block = 0; k_block < tile.prefetch; ++k_block) {
      const int k = ((iteration * tile.warps + warp_index()) * tile.prefetch + k_block) * config.block_k() +
                    lane_in_quad() * config.chunk();
#pragma unroll
      for (int j = 0; j < n; ++j) {
        const Offset channel = lesser(n0 + 8 * j + quad_index(), config.layer.out_channels - 1);
        b[k_block][j] = load_chunk<type, config.chunk()>(
            advance<type>(pointers.w, channel * config.packed_k()), k, config.packed_k());
      }
#pragma unroll
      for (int i = 0; i < lane_rows; ++i) {
        const auto [valid, sample, pixel] = pixel_of_row(i);
        a[k_block][i] = load_chunk<type, config.load_vector>(x.at(x.offset({sample, 0, pixel})), k,
                                                             valid ? config.gemm_k() : 0);
      }
    }
    WarpMma<config.layer, m, n, 2> mma;
#pragma unroll
    for (int k_step = 0; k_step < 2 * tile.prefetch; ++k_step) {
      const int word = k_step % 2 * 2;
      Fragments<m, n> fragments;
#pragma unroll
      for (int i = 0; i < m; ++i)
        fragments.a[i] =
            generate_words<4>([&](int e) { return a[k_step / 2][2 * i + e % 2].at[word + e / 2]; });
#pragma unroll
      for (int j = 0; j < n; ++j) fragments.b[j] = {b[k_step / 2][j].at[word], b[k_step / 2][j].at[word + 1]};
      mma.add(acc, fragments, k_step);
    }
  }

  Accumulators<1, 1> total = reduce_warps<tile.warps>(acc);
  if (!Split::template reduce<m * n * warp_size, config.threads()>(pointers, total)) return;

  const auto locate = [&](int row, int column) {
    const int channel = n0 + warp_index() % n * 8 + fragment_column(column);
    return OutputCoord<Index>{pixel_of_row(warp_index() / n * 2 + row), channel,
                              row < lane_rows && channel < config.layer.out_channels};
  };
  if constexpr (config.layer.math == Math::tf32x3)
    repair_non_finite<config>(pointers, args.layer, total, locate);
  constexpr int vector = power_of_two_in(config.layer.out_channels, 2);
  store_outputs<config.layer, StoreLoop{vector, 4 / vector, 4 / vector}, Along::channels>(
      pointers, args.layer, [&](int i) { return locate(i * vector / 2, i * vector % 2); },
      [&](int i, int) {
        return generate_floats<vector>([&](int e) { return total.at[0][i * vector + e]; });
      });
}

}  // namespace convolt
