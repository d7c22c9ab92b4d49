// Bring one step of an implicit product's operands into shared memory. See run_pipeline for `start_load` and
// `finish_load`. What lies outside the input or the filter arrives as zero.
#pragma once

#include "cuda/core/channels_first.cuh"
#include "cuda/core/gemm_view.cuh"
#include "cuda/core/warp_mma.cuh"
#include "cuda/kernels/igemm/config.hpp"

namespace convolt {

/// Deals the `lines` x `across` items of a tile to `threads` threads, neighbours to neighbours. A thread
/// keeps its place in the line.
template <int lines, int across, int threads>
struct ThreadMap {
  static_assert(threads % across == 0);
  static constexpr int iterations = ceil_div(lines * across, threads);

  __forceinline__ static int place() { return static_cast<int>(threadIdx.x % across); }
  __forceinline__ static int line(int iteration) {
    return static_cast<int>(threadIdx.x / across) + iteration * (threads / across);
  }
  __forceinline__ static bool has(int iteration) {
    return lines * across % threads == 0 || line(iteration) < lines;
  }
};

template <const IgemmConfig& config>
class BLoader {
 public:
  __forceinline__ BLoader(const char* filters, int count) : filters_(filters), count_(count) {}

  __forceinline__ void start_load(const GemmView<gemm_of<config>>& view, int k_block, unsigned tile) const {
    const auto depth = view.at_k(k_block * config.block_k() + Map::place() * config.chunk());
#pragma unroll
    for (int iteration = 0; iteration < Map::iterations; ++iteration) {
      const int filter = Map::line(iteration);
      const bool valid = depth.valid && (config.layer.out_channels % config.tile.n == 0 || filter < count_);
      const Offset offset = Offset{filter} * config.packed_k() + depth.weight_offset;
      if (Map::has(iteration)) {
        ptx::copy_async<chunk_bytes>(tile + Tile::offset(filter, Map::place()),
                                     filters_ + offset * bytes_of(config.layer.x.type), valid);
      }
    }
  }

 private:
  using Tile = SwizzledRows<config.tile.k_bytes>;
  using Map = ThreadMap<config.tile.n, Tile::chunks, config.threads()>;

  const char* filters_;
  int count_;
};

template <const IgemmConfig& config, ALoad load = config.a_load>
class ALoader;

template <const IgemmConfig& config>
class ALoader<config, ALoad::channels> {
 public:
  __forceinline__ explicit ALoader(const GemmView<gemm_of<config>>& view) {
#pragma unroll
    for (int iteration = 0; iteration < Map::iterations; ++iteration)
      rows_[iteration] = view.row(Map::line(iteration));
  }

  __forceinline__ void start_load(const GemmView<gemm_of<config>>& view, int k_block, unsigned tile) {
#pragma unroll
    for (int first = 0; first < config.chunk(); first += vector) {
      const auto depth = view.at_k(k_block * config.block_k() + Map::place() * config.chunk() + first);
#pragma unroll
      for (int iteration = 0; iteration < Map::iterations; ++iteration) {
        const char* source = view.x.at(rows_[iteration].offset + depth.offset);
        const bool valid = view.holds(rows_[iteration], depth);
        if constexpr (asynchronous) {
          ptx::copy_async<vector * bytes_of(type)>(target(tile, iteration) + first * bytes_of(type), source,
                                                   valid);
        } else {
          chunks_[iteration].load(first, source, valid);
        }
      }
    }
  }

  __forceinline__ void finish_load(unsigned tile) const {
    if constexpr (!asynchronous) {
#pragma unroll
      for (int iteration = 0; iteration < Map::iterations; ++iteration)
        chunks_[iteration].store(target(tile, iteration));
    }
  }

  __forceinline__ static Words<4> fragment(unsigned tile, int row, int k_step) {
    return load_a_fragment<config.tile.k_bytes>(tile, row, k_step);
  }

 private:
  static constexpr Storage type = config.layer.x.type;
  static constexpr int vector = power_of_two_in(config.layer.in_channels, config.layer.x.vector);
  static constexpr bool asynchronous = vector * bytes_of(type) >= 4;
  using Tile = SwizzledRows<config.tile.k_bytes>;
  using Map = ThreadMap<config.tile.m, Tile::chunks, config.threads()>;
  static_assert(config.tile.m * Tile::chunks % config.threads() == 0);

  __forceinline__ static unsigned target(unsigned tile, int iteration) {
    return tile + Tile::offset(Map::line(iteration), Map::place());
  }

  typename GemmView<gemm_of<config>>::Row rows_[Map::iterations];
  GatheredChunk<type> chunks_[Map::iterations];
};

// Neighbouring threads take neighbouring pixels, so each load is coalesced although it is one element wide.
template <const IgemmConfig& config>
class ALoader<config, ALoad::gather> {
 public:
  __forceinline__ explicit ALoader(const GemmView<gemm_of<config>>& view) : row_(view.row(Map::place())) {}

  __forceinline__ void start_load(const GemmView<gemm_of<config>>& view, int k_block, unsigned /*tile*/) {
    constexpr int vector = power_of_two_in(config.layer.in_channels, config.chunk());
#pragma unroll
    for (int iteration = 0; iteration < Map::iterations; ++iteration) {
#pragma unroll
      for (int first = 0; first < config.chunk(); first += vector) {
        const auto depth =
            view.at_k(k_block * config.block_k() + Map::line(iteration) * config.chunk() + first);
        const bool valid = view.holds(row_, depth);
#pragma unroll
        for (int i = 0; i < vector; ++i) {
          chunks_[iteration].load(first + i,
                                  view.x.at(row_.offset + depth.offset + i * view.x.channel_stride()), valid);
        }
      }
    }
  }

  __forceinline__ void finish_load(unsigned tile) const {
#pragma unroll
    for (int iteration = 0; iteration < Map::iterations; ++iteration)
      chunks_[iteration].store(tile + Tile::offset(Map::place(), Map::line(iteration)));
  }

  __forceinline__ static Words<4> fragment(unsigned tile, int row, int k_step) {
    return load_a_fragment<config.tile.k_bytes>(tile, row, k_step);
  }

 private:
  using Tile = SwizzledRows<config.tile.k_bytes>;
  using Map = ThreadMap<Tile::chunks, config.tile.m, config.threads()>;
  static_assert(config.tile.m * Tile::chunks % config.threads() == 0);

  typename GemmView<gemm_of<config>>::Row row_;
  GatheredChunk<config.layer.x.type> chunks_[Map::iterations];
};

// The tile has a row for each channel. ldmatrix turns 16-bit elements as it reads them; floats are read
// singly.
template <const IgemmConfig& config>
class ALoader<config, ALoad::planes> {
 public:
  __forceinline__ explicit ALoader(const GemmView<gemm_of<config>>& view)
      : row_(view.row(Map::place() * vector)) {}

  __forceinline__ void start_load(const GemmView<gemm_of<config>>& view, int k_block, unsigned tile) const {
#pragma unroll
    for (int iteration = 0; iteration < Map::iterations; ++iteration) {
      const auto depth = view.at_k(k_block * config.block_k() + Map::line(iteration));
      ptx::copy_async<vector * bytes>(tile + offset(Map::line(iteration), Map::place() * vector),
                                      view.x.at(row_.offset + depth.offset), view.holds(row_, depth));
    }
  }

  __forceinline__ void finish_load(unsigned /*tile*/) const {}

  __forceinline__ static Words<4> fragment(unsigned tile, int row, int k_step) {
    const int lane = lane_index();
    if constexpr (bytes == 2) {
      return ptx::load_matrices_transposed(
          tile + offset(16 * k_step + lane / 16 * 8 + lane % 8, row + lane / 8 % 2 * 8));
    } else {
      Words<4> words;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        words.at[i] =
            ptx::load_shared<1>(tile + offset(8 * k_step + i / 2 * 4 + lane % 4, row + i % 2 * 8 + lane / 4))
                .at[0];
      }
      return words;
    }
  }

 private:
  static constexpr int bytes = bytes_of(config.layer.x.type);
  static constexpr int vector = config.layer.x.vector;
  using Map = ThreadMap<config.block_k(), config.tile.m / vector, config.threads()>;
  static_assert(config.block_k() * config.tile.m / vector % config.threads() == 0);

  // A fragment of floats reads two chunks of four channels, so those four go to every other row.
  __forceinline__ static unsigned offset(unsigned channel, unsigned pixel) {
    const unsigned row = bytes == 2 ? channel : channel / 8 * 8 + channel % 4 * 2 + channel / 4 % 2;
    return SwizzledRows<config.tile.m * bytes>::offset(row, pixel / config.chunk()) +
           pixel % config.chunk() * bytes;
  }

  typename GemmView<gemm_of<config>>::Row row_;
};

}  // namespace convolt
