// Bring one step of an implicit product's operands into shared memory. See run_pipeline for `fetch` and
// `deposit`. What lies outside the input or the filter arrives as zero.
#pragma once

#include "cuda/core/gemm_view.cuh"
#include "cuda/core/warp_product.cuh"

namespace convolt {

/// Deals the `lines` x `across` items of a tile to `threads` threads, neighbours to neighbours. A thread
/// keeps its place in the line.
template <int lines, int across, int threads>
struct Deal {
  static_assert(threads % across == 0);
  static constexpr int turns = ceil_div(lines * across, threads);

  __forceinline__ static int place() { return static_cast<int>(threadIdx.x % across); }
  __forceinline__ static int line(int turn) {
    return static_cast<int>(threadIdx.x / across) + turn * (threads / across);
  }
  __forceinline__ static bool has(int turn) { return lines * across % threads == 0 || line(turn) < lines; }
};

/// A chunk that is collected in registers, an element at a time.
template <Storage type>
struct GatheredChunk {
  unsigned elements[chunk_elements(type)];

  __forceinline__ void load(int i, const char* source, bool valid) {
    elements[i] = valid ? load_global<bytes_of(type)>(source).at[0] : 0;
  }
  __forceinline__ void store(unsigned target) const {
    Words<4> words;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      words.at[i] =
          type == Storage::f32 ? elements[i] : __byte_perm(elements[2 * i], elements[2 * i + 1], 0x5410);
    }
    ptx::store_shared(target, words);
  }
};

template <const IgemmConfig& config>
class FilterLoader {
 public:
  __forceinline__ FilterLoader(const char* filters, int count) : filters_(filters), count_(count) {}

  __forceinline__ void fetch(const GemmView<config>& view, int step, unsigned tile) const {
    const auto depth = view.at_depth(step * config.step_depth() + Items::place() * config.chunk());
#pragma unroll
    for (int turn = 0; turn < Items::turns; ++turn) {
      const int filter = Items::line(turn);
      const bool valid = depth.valid && (config.layer.filters % config.tile.columns == 0 || filter < count_);
      const Offset offset = Offset{filter} * config.filter_depth() + depth.filter_offset;
      if (Items::has(turn)) {
        ptx::copy_async<chunk_bytes>(tile + Tile::offset(filter, Items::place()),
                                     filters_ + offset * bytes_of(config.layer.x.type), valid);
      }
    }
  }

 private:
  using Tile = SwizzledRows<config.tile.depth_bytes>;
  using Items = Deal<config.tile.columns, Tile::chunks, config.threads()>;

  const char* filters_;
  int count_;
};

template <const IgemmConfig& config, Gather gather = config.gather>
class InputLoader;

template <const IgemmConfig& config>
class InputLoader<config, Gather::channels> {
 public:
  __forceinline__ explicit InputLoader(const GemmView<config>& view) {
#pragma unroll
    for (int turn = 0; turn < Items::turns; ++turn) rows_[turn] = view.row(Items::line(turn));
  }

  __forceinline__ void fetch(const GemmView<config>& view, int step, unsigned tile) {
#pragma unroll
    for (int first = 0; first < config.chunk(); first += run) {
      const auto depth = view.at_depth(step * config.step_depth() + Items::place() * config.chunk() + first);
#pragma unroll
      for (int turn = 0; turn < Items::turns; ++turn) {
        const char* source = view.x.at(rows_[turn].offset + depth.offset);
        const bool valid = view.holds(rows_[turn], depth);
        if constexpr (asynchronous) {
          ptx::copy_async<run * bytes_of(type)>(target(tile, turn) + first * bytes_of(type), source, valid);
        } else {
          chunks_[turn].load(first, source, valid);
        }
      }
    }
  }

  __forceinline__ void deposit(unsigned tile) const {
    if constexpr (!asynchronous) {
#pragma unroll
      for (int turn = 0; turn < Items::turns; ++turn) chunks_[turn].store(target(tile, turn));
    }
  }

  __forceinline__ static Words<4> fragment(unsigned tile, int row, int slice) {
    return load_row_fragment<config.tile.depth_bytes>(tile, row, slice);
  }

 private:
  static constexpr Storage type = config.layer.x.type;
  static constexpr int run = power_of_two_in(config.layer.channels, config.layer.x.vector);
  static constexpr bool asynchronous = run * bytes_of(type) >= 4;
  using Tile = SwizzledRows<config.tile.depth_bytes>;
  using Items = Deal<config.tile.rows, Tile::chunks, config.threads()>;
  static_assert(config.tile.rows * Tile::chunks % config.threads() == 0);

  __forceinline__ static unsigned target(unsigned tile, int turn) {
    return tile + Tile::offset(Items::line(turn), Items::place());
  }

  typename GemmView<config>::Row rows_[Items::turns];
  GatheredChunk<type> chunks_[Items::turns];
};

// Neighbouring threads take neighbouring pixels, so each load is coalesced although it is one element wide.
template <const IgemmConfig& config>
class InputLoader<config, Gather::pixels> {
 public:
  __forceinline__ explicit InputLoader(const GemmView<config>& view) : row_(view.row(Items::place())) {}

  __forceinline__ void fetch(const GemmView<config>& view, int step, unsigned /*tile*/) {
    constexpr int run = power_of_two_in(config.layer.channels, config.chunk());
#pragma unroll
    for (int turn = 0; turn < Items::turns; ++turn) {
#pragma unroll
      for (int first = 0; first < config.chunk(); first += run) {
        const auto depth =
            view.at_depth(step * config.step_depth() + Items::line(turn) * config.chunk() + first);
        const bool valid = view.holds(row_, depth);
#pragma unroll
        for (int i = 0; i < run; ++i) {
          chunks_[turn].load(first + i, view.x.at(row_.offset + depth.offset + i * view.x.channel_stride()),
                             valid);
        }
      }
    }
  }

  __forceinline__ void deposit(unsigned tile) const {
#pragma unroll
    for (int turn = 0; turn < Items::turns; ++turn)
      chunks_[turn].store(tile + Tile::offset(Items::place(), Items::line(turn)));
  }

  __forceinline__ static Words<4> fragment(unsigned tile, int row, int slice) {
    return load_row_fragment<config.tile.depth_bytes>(tile, row, slice);
  }

 private:
  using Tile = SwizzledRows<config.tile.depth_bytes>;
  using Items = Deal<Tile::chunks, config.tile.rows, config.threads()>;
  static_assert(config.tile.rows * Tile::chunks % config.threads() == 0);

  typename GemmView<config>::Row row_;
  GatheredChunk<config.layer.x.type> chunks_[Items::turns];
};

// The tile has a row for each channel. ldmatrix turns 16-bit elements as it reads them; floats are read
// singly.
template <const IgemmConfig& config>
class InputLoader<config, Gather::planes> {
 public:
  __forceinline__ explicit InputLoader(const GemmView<config>& view) : row_(view.row(Items::place() * run)) {}

  __forceinline__ void fetch(const GemmView<config>& view, int step, unsigned tile) const {
#pragma unroll
    for (int turn = 0; turn < Items::turns; ++turn) {
      const auto depth = view.at_depth(step * config.step_depth() + Items::line(turn));
      ptx::copy_async<run * bytes>(tile + offset(Items::line(turn), Items::place() * run),
                                   view.x.at(row_.offset + depth.offset), view.holds(row_, depth));
    }
  }

  __forceinline__ void deposit(unsigned /*tile*/) const {}

  __forceinline__ static Words<4> fragment(unsigned tile, int row, int slice) {
    const int lane = lane_index();
    if constexpr (bytes == 2) {
      return ptx::load_matrices_transposed(
          tile + offset(16 * slice + lane / 16 * 8 + lane % 8, row + lane / 8 % 2 * 8));
    } else {
      Words<4> words;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        words.at[i] =
            ptx::load_shared<1>(tile + offset(8 * slice + i / 2 * 4 + lane % 4, row + i % 2 * 8 + lane / 4))
                .at[0];
      }
      return words;
    }
  }

 private:
  static constexpr int bytes = bytes_of(config.layer.x.type);
  static constexpr int run = config.layer.x.vector;
  using Items = Deal<config.step_depth(), config.tile.rows / run, config.threads()>;
  static_assert(config.step_depth() * config.tile.rows / run % config.threads() == 0);

  // A fragment of floats reads two chunks of four channels, so those four go to every other row.
  __forceinline__ static unsigned offset(unsigned channel, unsigned pixel) {
    const unsigned row = bytes == 2 ? channel : channel / 8 * 8 + channel % 4 * 2 + channel / 4 % 2;
    return SwizzledRows<config.tile.rows * bytes>::offset(row, pixel / config.chunk()) +
           pixel % config.chunk() * bytes;
  }

  typename GemmView<config>::Row row_;
};

}  // namespace convolt
