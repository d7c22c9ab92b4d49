// Bring one K block of each operand into a stage. What lies outside the input or the weights arrives as zero.
// A `View` is a GemmView.
#pragma once

#include "cuda/core/channels_first.cuh"
#include "cuda/kernels/igemm/config.hpp"

namespace convolt {

/// Neighbouring threads take neighbouring items of a line, and keep their place from iteration to iteration.
template <int lines, int line_items, int threads>
struct ThreadMap {
  static_assert(threads % line_items == 0, "an iteration covers whole lines");
  static constexpr int iterations = ceil_div(lines * line_items, threads);
  static constexpr bool is_exact = lines * line_items % threads == 0;

  __forceinline__ static int item() { return static_cast<int>(threadIdx.x % line_items); }
  __forceinline__ static int line(int i) {
    return static_cast<int>(threadIdx.x / line_items) + i * (threads / line_items);
  }
};

/// `weights` is the tile's first output channel's, and `channels` counts those from there on.
template <const IgemmConfig& config, class View>
__forceinline__ void start_b_load(const View& view, const char* weights, int channels, int k_block,
                                  unsigned stage) {
  using Map = ThreadMap<config.tile.n, config.tile.k_bytes / chunk_bytes, config.threads()>;
  const auto k = view.at_k(k_block * config.block_k() + Map::item() * config.chunk());
#pragma unroll
  for (int i = 0; i < Map::iterations; ++i) {
    const int n = Map::line(i);
    const char* source = advance<config.layer.x.type>(weights, Offset{n} * config.packed_k() + k.packed_k);
    const bool valid = k.valid && (config.layer.out_channels % config.tile.n == 0 || n < channels);
    if (Map::is_exact || n < config.tile.n)
      ptx::copy_async<chunk_bytes>(stage + swizzled<config.tile.k_bytes>(n, Map::item()), source, valid);
  }
}

/// Fills a K-major stage. Threads follow the input's contiguous axis: K for ALoad::channels, else M.
template <const IgemmConfig& config, class View, bool by_planes = config.a_load == ALoad::planes>
class ALoader {
 public:
  __forceinline__ explicit ALoader(const View& view) : view_(view) {
#pragma unroll
    for (int i = 0; i < Map::iterations; ++i) rows_[i] = view.at_m(row(i));
  }

  __forceinline__ void start_load(int k_block, unsigned stage) {
#pragma unroll
    for (int first = 0; first < config.chunk(); first += vector) {
#pragma unroll
      for (int i = 0; i < Map::iterations; ++i) {
        const auto k = view_.at_k(k_block * config.block_k() + chunk(i) * config.chunk() + first);
        const auto source = [&](int e) {
          return view_.x.at(rows_[i].offset + k.offset + e * view_.x.channel_stride());
        };
        const bool valid = view_.holds(rows_[i], k);
        if constexpr (is_async) {
          ptx::copy_async<vector * bytes_of(type)>(advance<type>(target(stage, i), first), source(0), valid);
        } else {
#pragma unroll
          for (int e = 0; e < vector; ++e) chunks_[i].load(first + e, source(e), valid);
        }
      }
    }
  }

  /// Stores what went through registers.
  __forceinline__ void finish_load(unsigned stage) const {
#pragma unroll
    for (int i = 0; i < (is_async ? 0 : Map::iterations); ++i) chunks_[i].store(target(stage, i));
  }

  __forceinline__ static Words<4> fragment(unsigned stage, int m0, int k_step) {
    return ptx::load_matrices<4>(
        stage + swizzled<config.tile.k_bytes>(m0 + ldmatrix_row(), 2 * k_step + ldmatrix_half()));
  }

 private:
  static constexpr Storage type = config.layer.x.type;
  static constexpr bool gathers = config.a_load == ALoad::gather;
  /// Channels that share a tap, and so a bounds check.
  static constexpr int vector =
      power_of_two_in(config.layer.in_channels, gathers ? config.chunk() : config.layer.x.vector);
  static constexpr bool is_async = !gathers && vector * bytes_of(type) >= 4;
  static constexpr int chunks = config.tile.k_bytes / chunk_bytes;
  using Map = ThreadMap<gathers ? chunks : config.tile.m, gathers ? config.tile.m : chunks, config.threads()>;
  static_assert(Map::is_exact, "every thread loads as much of A");

  __forceinline__ static int row(int i) { return gathers ? Map::item() : Map::line(i); }
  __forceinline__ static int chunk(int i) { return gathers ? Map::line(i) : Map::item(); }
  __forceinline__ static unsigned target(unsigned stage, int i) {
    return stage + swizzled<config.tile.k_bytes>(row(i), chunk(i));
  }

  const View& view_;
  typename View::Term rows_[Map::iterations];
  GatheredChunk<type> chunks_[Map::iterations];
};

/// Fills an M-major stage.
template <const IgemmConfig& config, class View>
class ALoader<config, View, true> {
 public:
  __forceinline__ explicit ALoader(const View& view) : view_(view), row_(view.at_m(Map::item() * vector)) {}

  __forceinline__ void start_load(int k_block, unsigned stage) const {
#pragma unroll
    for (int i = 0; i < Map::iterations; ++i) {
      const auto k = view_.at_k(k_block * config.block_k() + Map::line(i));
      ptx::copy_async<vector * bytes>(stage + offset(Map::line(i), Map::item() * vector),
                                      view_.x.at(row_.offset + k.offset), view_.holds(row_, k));
    }
  }

  __forceinline__ void finish_load(unsigned /*stage*/) const {}

  __forceinline__ static Words<4> fragment(unsigned stage, int m0, int k_step) {
    using A = MMajorA<config.layer.x.type>;
    return A::load(k_step, [&](int channel, int nth) { return stage + offset(channel, m0 + A::row(nth)); });
  }

 private:
  static constexpr int bytes = bytes_of(config.layer.x.type);
  static constexpr int vector = config.layer.x.vector;
  using Map = ThreadMap<config.block_k(), config.tile.m / vector, config.threads()>;
  static_assert(Map::is_exact && config.layer.taps() == 1, "planes are copied evenly, and cannot be shifted");

  // A fragment of floats reads two chunks of four channels, so those four go to every other row.
  __forceinline__ static unsigned offset(unsigned channel, unsigned pixel) {
    const unsigned row = bytes == 2 ? channel : channel / 8 * 8 + channel % 4 * 2 + channel / 4 % 2;
    return swizzled<config.tile.m * bytes>(row, pixel / config.chunk()) + pixel % config.chunk() * bytes;
  }

  const View& view_;
  typename View::Term row_;
};

}  // namespace convolt
