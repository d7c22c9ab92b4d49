// Depthwise convolutions with wide filters, on tensor cores. One line of a filter, repeated down a diagonal
// band, is a matrix that convolves the rows it multiplies; the lines of the filter then add up.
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
  float acc[config.m][config.n][4] = {};

  /// `plane` is the channel's input in the patch, and `filter` its packed filter.
  __forceinline__ BandMma(unsigned plane, unsigned filter) {
    constexpr HaloConfig halo = config.halo;
    unsigned rows[config.m];
#pragma unroll
    for (int i = 0; i < config.m; ++i) {
      // Rows past the box repeat its last one.
      int line = lesser(16 * i + (lane_index() & 8) + config.row_of(lane_index() % 8),
                        config.outputs.lines() * config.segments - 1);
      const int segment = divmod(line, config.segments);
      const int y = divmod(line, config.outputs.size[1]);
      rows[i] = plane + halo.line_offset(line, 0, y * config.layer.axes[1].stride) +
                segment * config.n * stride * chunk_bytes;
    }

    // Given more lines of a large tile at once, the compiler hoists loads until it spills.
    constexpr int unrolled = config.m * config.n >= 8 ? 1 : 2;
#pragma unroll unrolled
    for (int line = 0; line < config.window_lines(); ++line) {
      int z = line;
      const int y = divmod(z, config.layer.axes[1].kernel);
      const int offset =
          halo.line_offset(0, z * config.layer.axes[0].dilation, y * config.layer.axes[1].dilation);
      const Band band = load_band(filter + 2 * line * config.packed_line());
#pragma unroll
      for (int i = 0; i < config.m; ++i) add(acc[i], rows[i] + offset, band);
    }
  }

 private:
  static constexpr int stride = config.layer.axes[2].stride;
  static constexpr int band_chunks = config.last_chunk() - config.first_chunk() + 1;

  /// The blocks of eight inputs by eight outputs, from `first_chunk` on. They repeat along the diagonal.
  using Band = Words<band_chunks>;

  __forceinline__ static Band load_band(unsigned line) {
    // A lane wants two successive taps, which start in either half of a word.
    const int tap = lane_index() % 4 * 2 + (7 - lane_index() / 4) * stride;
    Band band;
#pragma unroll
    for (int c = 0; c < band_chunks; ++c) {
      const unsigned address = line + c * chunk_bytes + tap / 2 * 4;
      band.at[c] = ptx::load_shared<1>(address).at[0];
      if constexpr (stride % 2 != 0)
        band.at[c] =
            __byte_perm(band.at[c], ptx::load_shared<1>(address + 4).at[0], tap % 2 == 0 ? 0x3210 : 0x5432);
    }
    return band;
  }

  template <int depth>
  __forceinline__ static void multiply(float (&tile)[4], const Words<2 * depth>& a, const Words<depth>& b) {
    if constexpr (config.layer.x.type == Storage::f16) {
      ptx::mma_f16(tile, a, b);
    } else {
      ptx::mma_bf16(tile, a, b);
    }
  }

  /// Chunks are loaded in pairs. Pairing them otherwise would take moves, so a band that holds only one of a
  /// pair takes a product of half the depth.
  __forceinline__ static void add(float (&tiles)[config.n][4], unsigned row, const Band& band) {
#pragma unroll
    for (int c = 0; c < config.chunks; c += 2) {
      Words<4> a{};
      if (c + 1 < config.chunks) {
        a = ptx::load_matrices<4>(row + (c + lane_index() / 16) * chunk_bytes);
      } else {
        const Words<2> half = ptx::load_matrices<2>(row + c * chunk_bytes);
        a = {half.at[0], half.at[1]};
      }
#pragma unroll
      for (int j = 0; j < config.n; ++j) {
        const int block = c - config.first_chunk() - j * stride;
        const bool first = within(block, band_chunks);
        const bool second = within(block + 1, band_chunks) && c + 1 < config.chunks;
        if (first && second) {
          multiply<2>(tiles[j], a, {band.at[block], band.at[block + 1]});
        } else if (first) {
          multiply<1>(tiles[j], {a.at[0], a.at[1]}, {band.at[block]});
        } else if (second) {
          multiply<1>(tiles[j], {a.at[2], a.at[3]}, {band.at[block + 1]});
        }
      }
    }
  }
};

/// The box of outputs and the groups that a block computes.
template <const ToeplitzConfig& config>
struct BlockShare {
  using Index = IndexType<config.layer.wide>;

  int first_group;
  Corner<Index> corner;

  // Blocks that share the lines of a pixel are neighbours, so they meet in the L2 cache.
  __forceinline__ BlockShare(const ToeplitzArgs& args, int block)
      : first_group(divmod(block, ceil_div(config.layer.groups, config.halo.channels)) *
                    config.halo.channels),
        corner(tile_corner<config.layer.rank, config.outputs>(Index{block}, args.tile_counts)) {}

  __forceinline__ int first_channel() const { return first_group * config.layer.out_channels; }
};

/// A block's sums in shared memory, a plane for each channel.
template <const ToeplitzConfig& config>
class EpiloguePlanes {
 public:
  using Index = IndexType<config.layer.wide>;

  __forceinline__ EpiloguePlanes(const LayerArgs& args, const BlockShare<config>& share)
      : args_(args), corner_(share.corner), first_channel_(share.first_channel()) {}

  __forceinline__ void store(const float (&acc)[config.m][config.n][4]) const {
    constexpr int pitch = config.segments == 1 ? config.epilogue_line() : 8 * config.n;
#pragma unroll
    for (int e = 0; e < 2 * config.m * config.n; ++e) {
      const int row = e / config.n * 8 + config.row_of(lane_index() / 4);
      const int column = e % config.n * 8 + lane_index() % 4 * 2;
      if (row < config.outputs.lines() * config.segments && column < config.outputs.size[2])
        store_shared_floats<2>(address(warp_index(), row * pitch + column),
                               acc[e / config.n / 2][e % config.n] + e / config.n % 2 * 2);
    }
  }

  /// Computes again each sum that is not finite: the zeros around a band carry a NaN beyond its window.
  __forceinline__ void repair(const Pointers& pointers) const {
    const auto weight = [&](Index channel, int tap, int) {
      const int x = divmod(tap, config.layer.axes[2].kernel);
      const char* filter = pointers.w + Offset{channel} * config.weight_bytes();
      return load_floats<config.layer.x.type, 1, 1>(
                 filter +
                     2 * (tap * config.packed_line() + x - Constant<config.weight_layout().first_tap[2]>{}),
                 0)
          .at[0];
    };
    for_runs<1, 1>([&](const Coord<Index>& place, unsigned at) {
      float sum;
      load_shared_floats<1>(at, &sum);
      if (is_finite(sum)) return;
      sum = direct_convolution<config.layer>(pointers, args_, place, weight);
      store_shared_floats<1>(at, &sum);
    });
  }

  __forceinline__ void copy_to_global(const Pointers& pointers) const {
    for_runs<config.store_vector, 16>([&](const Coord<Index>& place, unsigned from) {
      const OutputVector<config.layer, contiguous_axis(config.layer.y), config.store_vector> output(
          pointers, args_, place);
      constexpr int piece = channels_last ? 1 : config.store_vector;
      Floats<config.store_vector> acc;
#pragma unroll
      for (int e = 0; e < config.store_vector; e += piece)
        load_shared_floats<piece>(from + 4 * e * config.epilogue_plane(), acc.at + e);
      output.finish(pointers, args_, acc);
    });
  }

 private:
  static constexpr bool channels_last = config.layer.y.channels_last();

  __forceinline__ static unsigned address(int plane, int word) {
    return ptx::shared_base() + 4 * (plane * config.epilogue_plane() + word);
  }

  /// Calls `use(place, address)` for each run of `run` outputs that exists. A thread keeps its channels, so
  /// that most of each address is a constant.
  template <int run, int unrolled, class Use>
  __forceinline__ void for_runs(const Use& use) const {
    constexpr int pixels = config.outputs.pixels() / config.outputs.samples;
    constexpr int rounds = ceil_div(pixels, warp_size * run);
    constexpr unsigned across = config.planes() / run;
    const int plane = channels_last ? threadIdx.x % across * run : warp_index();
    const int first = channels_last ? threadIdx.x / across : lane_index() * run;
    const Index channel = first_channel_ + plane;
    if (channel >= config.layer.groups * config.layer.out_channels) return;
#pragma unroll unrolled
    for (int round = 0; round < config.outputs.samples * rounds; ++round) {
      const int sample = round / rounds;
      const int pixel = first + round % rounds * warp_size * run;
      const PixelCoord<Index> row = locate(sample, pixel);
      const int nth = sample * pixels + pixel;
      const int gaps = nth / config.outputs.size[2] * (config.epilogue_line() - config.outputs.size[2]);
      if (pixel < pixels && row.valid)
        use(Coord<Index>{row.sample, channel, row.pixel}, address(plane, nth + gaps));
    }
  }

  __forceinline__ PixelCoord<Index> locate(int sample, int pixel) const {
    if constexpr (config.is_contiguous) {
      const auto width = static_cast<Index>(args_.out[2].value);
      const bool valid = corner_.point.at[1] * width + corner_.point.at[2] + pixel <
                         static_cast<Index>(args_.out[1].value) * width;
      return {valid && (sample == 0 || within(corner_.sample + sample, args_.batch)), corner_.sample + sample,
              pixel_of<config.layer.rank>(corner_.point, args_.out) + pixel};
    } else {
      return OutputTile<config.layer, config.outputs, no_pool>(args_, corner_)
          .stored_coord(sample * (config.outputs.pixels() / config.outputs.samples) + pixel);
    }
  }

  const LayerArgs& args_;
  Corner<Index> corner_;
  int first_channel_;
};

template <const ToeplitzConfig& config>
__forceinline__ void load_planes(const Pointers& pointers, const LayerArgs& args,
                                 const BlockShare<config>& share) {
  constexpr LayerConfig layer = config.layer;
  constexpr HaloConfig halo = config.halo;
  HaloSource<IndexType<layer.wide>> source{window_corner(share.corner, layer.axes), share.first_group,
                                           layer.groups - share.first_group};
  if constexpr (config.whole_rows) source.corner.point.at[2] = 0;
  if constexpr (halo.transposes || config.layer.out_channels > 1) {
    HaloLoader<config.layer, config.halo>(pointers, args).load(source, ptx::shared_base());
  } else {
    // A warp that loads its own plane, a sample at a time, has half as much to work out for each access.
    const HaloLoader<config.layer, constant<config.own_plane()>> loader(pointers, args, lane_index());
    const bool exists = warp_index() < source.channel_count;
    source.first_channel += warp_index();
#pragma unroll 1
    for (int sample = 0; sample < halo.shape.samples; ++sample, ++source.corner.sample) {
      source.channel_count = exists && within(source.corner.sample, args.batch) ? 1 : 0;
      loader.load(source,
                  ptx::shared_base() + halo.channel_offset(warp_index()) + halo.line_offset(sample, 0, 0));
    }
  }
}

template <const ToeplitzConfig& config>
__forceinline__ void toeplitz(const Pointers& pointers, const ToeplitzArgs& args) {
  constexpr HaloConfig halo = config.halo;
  const BlockShare<config> share(args, block_index());
  const unsigned filters = ptx::shared_base() + halo.bytes();

  pdl_wait();
  copy_chunks<config.planes() * config.weight_bytes(), config.threads()>(
      filters, pointers.w + Offset{share.first_channel()} * config.weight_bytes());
  load_planes(pointers, args.layer, share);
  await_copies();

  const BandMma<config> product(
      ptx::shared_base() + halo.channel_offset(warp_index() / config.layer.out_channels),
      filters + warp_index() * config.weight_bytes());
  const bool spoilt = ptx::sync_block_any(any_non_finite(product.acc));
  const EpiloguePlanes<config> epilogue(args.layer, {args, ptx::block_index_again()});
  epilogue.store(product.acc);
  ptx::sync_block();
  if (spoilt) {
    epilogue.repair(pointers);
    ptx::sync_block();
  }
  epilogue.copy_to_global(pointers);
}

}  // namespace convolt
