// Depthwise convolutions with wide filters, on tensor cores. A is the lines of one channel as they lie, and B
// is one line of the filter, repeated down a diagonal band. docs/kernels/README.md has a diagram.
#pragma once

#include "cuda/core/non_finite.cuh"
#include "cuda/core/output_tile.cuh"
#include "cuda/core/pipeline.cuh"
#include "cuda/core/warp_mma.cuh"
#include "cuda/kernels/toeplitz/config.hpp"

namespace convolt {

/// A warp's tile of one channel.
template <const ToeplitzConfig& config>
class BandMma {
 public:
  Accumulators<config.m, config.n> acc;

  /// The main loop, over the filter's lines. `plane` is the channel's part of the halo tile.
  __forceinline__ void multiply(unsigned plane, unsigned weights) {
    constexpr HaloConfig halo = config.halo;
    unsigned rows[config.m];
#pragma unroll
    for (int i = 0; i < config.m; ++i) {
      // Rows past the tile repeat its last one.
      int line = lesser(16 * i + (ldmatrix_row() & 8) + config.row_of(ldmatrix_row() % 8),
                        config.outputs.lines() * config.segments - 1);
      const int segment = divmod(line, config.segments);
      const int y = divmod(line, config.outputs.size[1]);
      rows[i] = plane + halo.line_offset(line, 0, y * config.layer.axes[1].stride) +
                segment * config.n * stride * chunk_bytes;
    }

    // Given more lines of a large tile at once, the compiler hoists loads until it spills.
    constexpr int unroll = config.m * config.n >= 8 ? 1 : 2;
#pragma unroll unroll
    for (int line = 0; line < config.window_lines(); ++line) {
      int z = line;
      const int y = divmod(z, config.layer.axes[1].kernel);
      const int offset =
          halo.line_offset(0, z * config.layer.axes[0].dilation, y * config.layer.axes[1].dilation);
      const Band band = load_band(weights + 2 * line * config.packed_line());
#pragma unroll
      for (int i = 0; i < config.m; ++i) add(i, rows[i] + offset, band);
    }
  }

 private:
  static constexpr Storage type = config.layer.x.type;
  static constexpr int stride = config.layer.axes[2].stride;
  static constexpr int band_chunks = config.last_chunk() - config.first_chunk() + 1;

  /// The 8 x 8 blocks of B under the first eight outputs. They repeat along the diagonal.
  using Band = Words<band_chunks>;

  __forceinline__ static Band load_band(unsigned line) {
    // A lane wants two successive taps, which start in either half of a word.
    const int tap = lane_in_quad() * 2 + (7 - quad_index()) * stride;
    return generate_words<band_chunks>([&](int c) {
      const unsigned address = line + c * chunk_bytes + tap / 2 * 4;
      const unsigned word = ptx::load_shared<1>(address).at[0];
      if (stride % 2 == 0) return word;
      return __byte_perm(word, ptx::load_shared<1>(address + 4).at[0], tap % 2 == 0 ? 0x3210 : 0x5432);
    });
  }

  /// Chunks are loaded in pairs. Pairing them otherwise would take moves, so where the band holds only one of
  /// a pair, the MMA is half a K step.
  __forceinline__ void add(int i, unsigned row, const Band& band) {
#pragma unroll
    for (int c = 0; c < config.chunks; c += 2) {
      const Words<4> a = c + 1 < config.chunks ? load_a_chunks<2>(row + (c + ldmatrix_half()) * chunk_bytes)
                                               : load_a_chunks<1>(row + c * chunk_bytes);
#pragma unroll
      for (int j = 0; j < config.n; ++j) {
        float* into = acc.fragment(i * config.n + j);
        const int block = c - config.first_chunk() - j * stride;
        const bool first = within(block, band_chunks);
        const bool second = within(block + 1, band_chunks) && c + 1 < config.chunks;
        if (first && second) mma_sync<type, 2>(into, a, {band.at[block], band.at[block + 1]});
        if (first && !second) mma_sync<type, 1>(into, {a.at[0], a.at[1]}, {band.at[block]});
        if (second && !first) mma_sync<type, 1>(into, {a.at[2], a.at[3]}, {band.at[block + 1]});
      }
    }
  }
};

/// A block's output tile and channels, and its loads and stores.
template <const ToeplitzConfig& config>
class ToeplitzBlock {
 public:
  // Blocks that share the cache lines of a pixel are neighbours, so they meet in the L2 cache.
  __forceinline__ ToeplitzBlock(const Pointers& pointers, const ToeplitzArgs& args, int block)
      : pointers_(pointers),
        first_group_(divmod(block, ceil_div(config.layer.groups, config.halo.channels)) *
                     config.halo.channels),
        outputs_{args.layer, tile_corner<config.layer.rank, config.outputs>(Index{block}, args.tile_counts)} {
  }

  __forceinline__ void start_loads(unsigned halo, unsigned weights) const {
    copy_chunks<config.planes() * config.weight_bytes(), config.threads()>(
        weights, pointers_.w + Offset{first_group_ * config.layer.out_channels} * config.weight_bytes());
    HaloSource<Index> source{window_corner<config.layer.axes>(outputs_.corner), first_group_,
                             config.layer.groups - first_group_};
    if constexpr (config.whole_rows) source.corner.point.at[2] = 0;
    if constexpr (config.halo.transposes || config.layer.out_channels > 1) {
      HaloLoader<config.layer, config.halo>(pointers_, outputs_.args).load(source, halo);
    } else {
      // A warp that loads its own plane, a sample at a time, has half as much to work out for each access.
      const HaloLoader<config.layer, constant<config.own_plane()>> loader(pointers_, outputs_.args,
                                                                          lane_index());
      const bool exists = warp_index() < source.channel_count;
      source.first_channel += warp_index();
#pragma unroll 1
      for (int sample = 0; sample < config.halo.shape.samples; ++sample, ++source.corner.sample) {
        source.channel_count = exists && within(source.corner.sample, outputs_.args.batch) ? 1 : 0;
        loader.load(source,
                    halo + config.halo.channel_offset(warp_index()) + config.halo.line_offset(sample, 0, 0));
      }
    }
  }

  /// Through an epilogue tile with a plane for each channel, which overwrites the halo tile.
  __forceinline__ void store(Accumulators<config.m, config.n>& acc) const {
    const auto line_of = [](int row) { return 8 * row + config.row_of(quad_index()); };
    const auto offset = [&](int row, int column, int pitch) {
      return line_of(row) * (config.segments == 1 ? pitch : 8 * config.n) + fragment_column(column);
    };
    // The zeros around the band carry a NaN beyond its window.
    repair_non_finite<config>(pointers_, outputs_.args, acc, [&](int row, int column) {
      return output(outputs_.stored_coord(offset(row, column, width)), warp_index());
    });
    ptx::sync_block();
#pragma unroll
    for (int e = 0; e < 2 * config.m * config.n; ++e) {
      const int row = e / config.n;
      const int column = e % config.n * 2;
      if (line_of(row) < config.outputs.lines() * config.segments && fragment_column(column) < width)
        store_shared_floats<2>(address(warp_index(), offset(row, column, config.epilogue_line())),
                               &acc(row, column));
    }
    ptx::sync_block();
    copy_to_global();
  }

 private:
  using Index = IndexType<config.layer.wide>;
  static constexpr bool channels_last = config.layer.y.channels_last();
  static constexpr int width = config.outputs.size[2];
  static constexpr int sample_pixels = config.outputs.pixels() / config.outputs.samples;

  __forceinline__ static unsigned address(int plane, int word) {
    return ptx::shared_base() + 4 * (plane * config.epilogue_plane() + word);
  }

  __forceinline__ OutputCoord<Index> output(const PixelCoord<Index>& pixel, int plane) const {
    const Index channel = first_group_ * config.layer.out_channels + plane;
    return {pixel, channel, channel < config.layer.total_out_channels()};
  }

  __forceinline__ PixelCoord<Index> locate(int sample, int pixel) const {
    if constexpr (!config.is_contiguous) return outputs_.stored_coord(sample * sample_pixels + pixel);
    const auto& [args, corner] = outputs_;
    const auto line = static_cast<Index>(args.out[2].value);
    const bool valid =
        corner.point.at[1] * line + corner.point.at[2] + pixel < static_cast<Index>(args.out[1].value) * line;
    return {valid && (sample == 0 || within(corner.sample + sample, args.batch)), corner.sample + sample,
            pixel_of<config.layer.rank>(corner.point, args.out) + pixel};
  }

  // A thread keeps its channels, so that most of each address is a constant.
  __forceinline__ void copy_to_global() const {
    constexpr int vector = config.store_vector;
    constexpr int per_sample = ceil_div(sample_pixels, warp_size * vector);
    constexpr unsigned across = config.planes() / vector;
    const int plane = channels_last ? threadIdx.x % across * vector : warp_index();
    const int first = channels_last ? threadIdx.x / across : lane_index() * vector;
    const auto pixel = [&](int i) { return first + i % per_sample * warp_size * vector; };
    if (!output({}, plane).has_channel) return;
    store_outputs<config.layer, StoreLoop{vector, config.outputs.samples * per_sample, 1, 16}>(
        pointers_, outputs_.args,
        [&](int i) {
          PixelCoord<Index> at = locate(i / per_sample, pixel(i));
          at.valid &= pixel(i) < sample_pixels;
          return output(at, plane);
        },
        [&](int i, int) {
          const int nth = i / per_sample * sample_pixels + pixel(i);
          const int word = nth + nth / width * (config.epilogue_line() - width);
          constexpr int in_load = channels_last ? 1 : vector;
          Floats<vector> values;
#pragma unroll
          for (int e = 0; e < vector; e += in_load)
            load_shared_floats<in_load>(address(plane + e, word), values.at + e);
          return values;
        });
  }

  const Pointers& pointers_;
  int first_group_;
  OutputTile<config.layer, config.outputs> outputs_;
};

template <const ToeplitzConfig& config>
__forceinline__ void toeplitz(const Pointers& pointers, const ToeplitzArgs& args) {
  static_assert(config.layer.in_channels == 1 && !config.layer.transposed, "the layer is depthwise");
  static_assert(config.layer.math == Math::native, "the band is made of 16-bit elements");
  static_assert(config.layer.axes[2].dilation == 1, "the band's taps are neighbours");
  static_assert(config.outputs.lines() * config.segments <= 16 * config.m,
                "each line or segment needs a row");
  const unsigned halo = ptx::shared_base();
  const unsigned weights = halo + config.halo.bytes();
  const ToeplitzBlock<config> block(pointers, args, block_index());

  pdl_wait();
  block.start_loads(halo, weights);
  await_copies();
  BandMma<config> mma;
  mma.multiply(halo + config.halo.channel_offset(warp_index() / config.layer.out_channels),
               weights + warp_index() * config.weight_bytes());
  ToeplitzBlock<config>(pointers, args, ptx::block_index_again()).store(mma.acc);
}

}  // namespace convolt
