// A product with few rows, which takes as long as reading its weights. Both operands go from global memory
// straight into fragments: a sum does not care in which order its depth comes, so a thread's 16 bytes serve
// as they are. Warps share the depth, and add their parts in a fixed order.
#pragma once

#include "cuda/core/split_sum.cuh"
#include "cuda/core/staged_tile.cuh"
#include "cuda/core/warp_product.cuh"
#include "cuda/kernels/linear/config.hpp"

namespace convolt {

/// The chunk at `first` of a row that is `length` long, or empty, with zeros past its end.
template <Storage type, int run>
__forceinline__ Words<4> load_chunk(const char* row, int first, int length) {
  constexpr int bytes = run * bytes_of(type);
  Words<4> chunk{};
#pragma unroll
  for (int i = 0; i < chunk_bytes / bytes; ++i) {
    Words<words_in(bytes)> words{};
    if (first + i * run < length)
      words = load_global<bytes>(row + Offset{first} * bytes_of(type) + i * bytes);
#pragma unroll
    for (int w = 0; w < words_in(bytes); ++w) chunk.at[i * bytes / 4 + w] |= words.at[w] << i * bytes % 4 * 8;
  }
  return chunk;
}

/// Adds up the sums of a block's warps. Warp `f` is left with fragment `f`.
template <int warps, int m, int n>
__forceinline__ void join_warps(const float (&sums)[m][n][4], float (&total)[4]) {
  const auto address = [](int warp, int fragment) {
    return ptx::shared_base() + ((warp * m * n + fragment) * warp_size + lane_index()) * chunk_bytes;
  };
#pragma unroll
  for (int f = 0; f < m * n; ++f) store_shared_floats<4>(address(warp_index(), f), sums[f / n][f % n]);
  ptx::sync_block();
  if (warp_index() >= m * n) return;
#pragma unroll
  for (int warp = 0; warp < warps; ++warp) {
    float part[4];
    load_shared_floats<4>(address(warp, warp_index()), part);
#pragma unroll
    for (int e = 0; e < 4; ++e) total[e] += part[e];
  }
}

template <const LinearConfig& config>
__forceinline__ void linear(const Pointers& pointers, const LinearArgs& args) {
  using Index = IndexType<config.layer.wide>;
  constexpr LinearTile tile = config.tile;
  constexpr Storage type = config.layer.x.type;
  constexpr int m = ceil_div(tile.rows, 16);
  constexpr int n = tile.columns / 8;
  constexpr int held_rows = tile.rows / 8;

  int block = block_index();
  const int first_filter = divmod(block, config.column_tiles()) * tile.columns;
  const Index first_row = Index{block} * tile.rows + lane_index() / 4;
  const auto place_of = [&](Index row) {
    const bool valid = row < static_cast<Index>(args.rows);
    Index sample = valid ? row : 0;
    const Index pixel = config.layer.rank == 0 || config.layer.taps() > 1 ? 0 : divmod(sample, args.pixels);
    return RowPlace<Index>{valid, sample, pixel};
  };
  const auto filter_at = [&](Index filter) {
    return pointers.w + Offset{filter} * config.filter_depth() * bytes_of(type);
  };

  const TensorView<config.layer.x, Index> x(pointers.x, args.layer.x);
  const char* rows[held_rows];
  int lengths[held_rows];
#pragma unroll
  for (int i = 0; i < held_rows; ++i) {
    const RowPlace<Index> place = place_of(first_row + 8 * i);
    rows[i] = x.at(x.offset({place.sample, 0, place.pixel}));
    lengths[i] = place.valid ? config.depth() : 0;
  }
  const int part = config.splits ? static_cast<int>(blockIdx.y) : 0;
  const int parts = config.splits ? static_cast<int>(gridDim.y) : 1;

  pdl_wait();
  WarpProduct<type, config.layer.math, m, n> product;
#pragma unroll 1
  for (int round = part; round < config.rounds(); round += parts) {
    Words<4> inputs[tile.ahead][2 * m] = {};
    Words<4> weights[tile.ahead][n];
#pragma unroll
    for (int step = 0; step < tile.ahead; ++step) {
      const int first = ((round * tile.warps + warp_index()) * tile.ahead + step) * config.step_depth() +
                        lane_index() % 4 * config.chunk();
#pragma unroll
      for (int j = 0; j < n; ++j) {
        const int filter = lesser(first_filter + 8 * j + lane_index() / 4, config.layer.filters - 1);
        weights[step][j] = load_chunk<type, config.chunk()>(filter_at(filter), first, config.filter_depth());
      }
#pragma unroll
      for (int i = 0; i < held_rows; ++i)
        inputs[step][i] = load_chunk<type, config.run>(rows[i], first, lengths[i]);
    }
    product.template add<2 * tile.ahead>([&](int slice, Fragments<m, n>& fragments) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int word = slice % 2 * 2 + half;
#pragma unroll
        for (int i = 0; i < 2 * m; ++i)
          fragments.a[i / 2].at[i % 2 + 2 * half] = inputs[slice / 2][i].at[word];
#pragma unroll
        for (int j = 0; j < n; ++j) fragments.b[j].at[half] = weights[slice / 2][j].at[word];
      }
    });
  }

  float total[1][1][4] = {};
  join_warps<tile.warps>(product.sums, total[0][0]);
  if constexpr (config.splits) {
    if (!join_parts<m * n * warp_size, 1, config.threads()>(pointers, block_index(), part, parts, total[0]))
      return;
  }
  if (warp_index() >= m * n) return;

  const int filter = first_filter + warp_index() % n * 8 + lane_index() % 4 * 2;
  const auto output = [&](int half) { return place_of(first_row + warp_index() / n * 16 + 8 * half); };
  const auto exists = [&](int half, int nth) {
    return half < held_rows && output(half).valid && filter + nth < config.layer.filters;
  };
  const auto place = [&](int half, int nth) {
    return Place<Index>{output(half).sample, exists(half, nth) ? filter + nth : 0, output(half).pixel};
  };
  if constexpr (config.layer.math == Math::tf32x3) {
    repair_sums(total, [&](int half, int nth) {
      if (!exists(half, nth)) return 0.0F;
      return plain_sum<config.layer>(
          pointers, args.layer, place(half, nth), [&](Index of, int tap, int channel) {
            const int k = config.layer.x.channels_last() ? tap * config.layer.channels + channel
                                                         : channel * config.layer.taps() + tap;
            return reinterpret_cast<const float*>(filter_at(of))[k];
          });
    });
  }
  constexpr int run = power_of_two_in(config.layer.filters, 2);
  OutputRun<config.layer, Along::channels, run> runs[4 / run];
#pragma unroll
  for (int e = 0; e < 4; e += run) runs[e / run] = {pointers, args.layer, place(e / 2, e % 2)};
#pragma unroll
  for (int e = 0; e < 4; e += run) {
    Floats<run> sums;
#pragma unroll
    for (int i = 0; i < run; ++i) sums.at[i] = total[0][0][e + i];
    if (exists(e / 2, e % 2)) runs[e / run].finish(pointers, args.layer, sums);
  }
}

}  // namespace convolt
