// A product with few rows, which takes as long as reading its weights. Both operands go from global memory
// straight into fragments: a sum does not care in which order its depth comes, so a thread's 16 bytes serve
// as they are. Warps share the depth, and add their parts in a fixed order.
#pragma once

#include "cuda/core/epilogue_tile.cuh"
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
    if (first + i * vector < length)
      words = load_global<bytes>(row + Offset{first} * bytes_of(type) + i * bytes);
#pragma unroll
    for (int w = 0; w < words_in(bytes); ++w) chunk.at[i * bytes / 4 + w] |= words.at[w] << i * bytes % 4 * 8;
  }
  return chunk;
}

/// Adds up the sums of a block's warps. Warp `f` is left with fragment `f`.
template <int warps, int m, int n>
__forceinline__ void reduce_warps(const float (&acc)[m][n][4], float (&total)[4]) {
  const auto address = [](int warp, int fragment) {
    return ptx::shared_base() + ((warp * m * n + fragment) * warp_size + lane_index()) * chunk_bytes;
  };
#pragma unroll
  for (int f = 0; f < m * n; ++f) store_shared_floats<4>(address(warp_index(), f), acc[f / n][f % n]);
  ptx::sync_block();
  if (warp_index() >= m * n) return;
#pragma unroll
  for (int warp = 0; warp < warps; ++warp) {
    float split[4];
    load_shared_floats<4>(address(warp, warp_index()), split);
#pragma unroll
    for (int e = 0; e < 4; ++e) total[e] += split[e];
  }
}

template <const LinearConfig& config>
__forceinline__ void linear(const Pointers& pointers, const LinearArgs& args) {
  using Index = IndexType<config.layer.wide>;
  constexpr LinearTile tile = config.tile;
  constexpr Storage type = config.layer.x.type;
  constexpr int m = ceil_div(tile.m, 16);
  constexpr int n = tile.n / 8;
  constexpr int held_rows = tile.m / 8;

  int block = block_index();
  const int first_filter = divmod(block, config.n_tiles()) * tile.n;
  const Index first_row = Index{block} * tile.m + lane_index() / 4;
  const auto place_of = [&](Index row) {
    const bool valid = row < static_cast<Index>(args.m);
    Index sample = valid ? row : 0;
    const Index pixel = config.layer.rank == 0 || config.layer.taps() > 1 ? 0 : divmod(sample, args.pixels);
    return PixelCoord<Index>{valid, sample, pixel};
  };
  const auto filter_at = [&](Index filter) {
    return pointers.w + Offset{filter} * config.packed_k() * bytes_of(type);
  };

  const TensorView<config.layer.x, Index> x(pointers.x, args.layer.x);
  const char* rows[held_rows];
  int lengths[held_rows];
#pragma unroll
  for (int i = 0; i < held_rows; ++i) {
    const PixelCoord<Index> place = place_of(first_row + 8 * i);
    rows[i] = x.at(x.offset({place.sample, 0, place.pixel}));
    lengths[i] = place.valid ? config.gemm_k() : 0;
  }
  const int split = config.split_k ? static_cast<int>(blockIdx.y) : 0;
  const int splits = config.split_k ? static_cast<int>(gridDim.y) : 1;

  pdl_wait();
  WarpMma<type, config.layer.math, m, n> product;
#pragma unroll 1
  for (int iteration = split; iteration < config.iterations(); iteration += splits) {
    Words<4> inputs[tile.prefetch][2 * m] = {};
    Words<4> weights[tile.prefetch][n];
#pragma unroll
    for (int k_block = 0; k_block < tile.prefetch; ++k_block) {
      const int first =
          ((iteration * tile.warps + warp_index()) * tile.prefetch + k_block) * config.block_k() +
          lane_index() % 4 * config.chunk();
#pragma unroll
      for (int j = 0; j < n; ++j) {
        const int filter = lesser(first_filter + 8 * j + lane_index() / 4, config.layer.out_channels - 1);
        weights[k_block][j] = load_chunk<type, config.chunk()>(filter_at(filter), first, config.packed_k());
      }
#pragma unroll
      for (int i = 0; i < held_rows; ++i)
        inputs[k_block][i] = load_chunk<type, config.load_vector>(rows[i], first, lengths[i]);
    }
    product.template add<2 * tile.prefetch>([&](int k_step, Fragments<m, n>& fragments) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int word = k_step % 2 * 2 + half;
#pragma unroll
        for (int i = 0; i < 2 * m; ++i)
          fragments.a[i / 2].at[i % 2 + 2 * half] = inputs[k_step / 2][i].at[word];
#pragma unroll
        for (int j = 0; j < n; ++j) fragments.b[j].at[half] = weights[k_step / 2][j].at[word];
      }
    });
  }

  float total[1][1][4] = {};
  reduce_warps<tile.warps>(product.acc, total[0][0]);
  if constexpr (config.split_k) {
    if (!reduce_split_k<m * n * warp_size, 1, config.threads()>(pointers, block_index(), split, splits,
                                                                total[0]))
      return;
  }
  if (warp_index() >= m * n) return;

  const int filter = first_filter + warp_index() % n * 8 + lane_index() % 4 * 2;
  const auto output = [&](int half) { return place_of(first_row + warp_index() / n * 16 + 8 * half); };
  const auto exists = [&](int half, int nth) {
    return half < held_rows && output(half).valid && filter + nth < config.layer.out_channels;
  };
  const auto place = [&](int half, int nth) {
    return Coord<Index>{output(half).sample, exists(half, nth) ? filter + nth : 0, output(half).pixel};
  };
  if constexpr (config.layer.math == Math::tf32x3) {
    repair_non_finite(total, [&](int half, int nth) {
      if (!exists(half, nth)) return 0.0F;
      return direct_convolution<config.layer>(
          pointers, args.layer, place(half, nth), [&](Index of, int tap, int channel) {
            const int k = config.layer.x.channels_last() ? tap * config.layer.in_channels + channel
                                                         : channel * config.layer.taps() + tap;
            return reinterpret_cast<const float*>(filter_at(of))[k];
          });
    });
  }
  constexpr int vector = power_of_two_in(config.layer.out_channels, 2);
  OutputVector<config.layer, Along::channels, vector> vectors[4 / vector];
#pragma unroll
  for (int e = 0; e < 4; e += vector) vectors[e / vector] = {pointers, args.layer, place(e / 2, e % 2)};
#pragma unroll
  for (int e = 0; e < 4; e += vector) {
    Floats<vector> acc;
#pragma unroll
    for (int i = 0; i < vector; ++i) acc.at[i] = total[0][0][e + i];
    if (exists(e / 2, e % 2)) vectors[e / vector].finish(pointers, args.layer, acc);
  }
}

}  // namespace convolt
