// Where a block's tile lies, and its copies into shared memory.
#pragma once

#include "cuda/core/channel_epilogue.cuh"
#include "cuda/core/pipeline.cuh"
#include "cuda/kernels/block/config.hpp"

namespace convolt {

template <const BlockConfig& config>
struct BlockPlace {
  int n_tile;
  int split;
  int tile;  ///< Counts through all samples.
  int sample;
  int out[2];  ///< The tile's first output.

  __forceinline__ explicit BlockPlace(const BlockArgs& args) : tile(block_index()) {
    split = config.in_cluster        ? divmod(tile, config.tile.splits)
            : config.tile.splits > 1 ? static_cast<int>(blockIdx.y)
                                     : 0;
    n_tile = divmod(tile, config.n_tiles());
    sample = tile;
    out[1] = divmod(sample, args.tiles[1]) * config.tile.size(1);
    out[0] = divmod(sample, args.tiles[0]) * config.tile.size(0);
  }

  __forceinline__ int halo_start(int axis) const {
    return axis == 0 ? out[0] * config.axes[0].stride - config.axes[0].pad
                     : out[1] * config.axes[1].stride - config.axes[1].pad;
  }
  /// The box slides into the map, so that no padding is loaded or expanded.
  __forceinline__ int box_start(const BlockArgs& args, int axis) const {
    const int size = axis == 0 ? config.tile.box[0] : config.tile.box[1];
    return greater(lesser(halo_start(axis), args.in[axis] - size), 0);
  }
  /// Whether a pixel of the box lies in the map. A box that is larger than the map starts where that does.
  __forceinline__ static bool is_in_map(const BlockArgs& args, unsigned pixel) {
    return !config.box_overhangs || (within(static_cast<int>(pixel / config.tile.box[1]), args.in[0]) &&
                                     within(static_cast<int>(pixel % config.tile.box[1]), args.in[1]));
  }
  __forceinline__ int first_slice() const { return split * config.slices_per_block(); }
  __forceinline__ int slice_count() const {
    constexpr int most = config.slices_per_block();
    return config.slices() % most == 0 ? most : lesser(most, config.slices() - first_slice());
  }
};

/// Where a channel of a slice lies within a pixel of the halo tile.
template <const BlockConfig& config>
__forceinline__ unsigned halo_channel_offset(unsigned channel) {
  return channel / config.plane_channels() * config.plane_bytes() + channel % config.plane_channels() * 2;
}

template <const BlockConfig& config>
class BlockLoader {
 public:
  __forceinline__ BlockLoader(const Pointers& pointers, const BlockArgs& args,
                              const BlockPlace<config>& place)
      : pointers_(pointers), args_(args), place_(place) {}

  __forceinline__ void load_expand_weights(unsigned stage, int slice) const {
    copy_part<config.expand_weight_bytes(), pointwise_copiers>(stage, pointers_.w, slice);
  }

  /// A slice's other weights, and the operands of its epilogues.
  __forceinline__ void load_constants(unsigned stage, int slice) const {
    const auto weights = [&](int nth) { return nth == 0 ? pointers_.w : pointers_.later_w[nth - 1]; };
    constexpr int filters = config.expands() ? 1 : 0;
    if constexpr (config.projects) {
      copy_part<config.project_weight_bytes(), pointwise_copiers>(stage + config.project_weights_at(),
                                                                  weights(config.gates() ? 0 : filters + 1),
                                                                  slice * config.n_tiles() + place_.n_tile);
    }
    if (!is_last_warp()) return;
    if constexpr (!config.gates())
      copy_part<config.filter_bytes(), warp_size>(stage + config.filters_at(), weights(filters), slice);
    load_operands<config.expansion>(stage + config.expand_operands_at(), slice);
    load_operands<config.depthwise>(stage + config.filter_operands_at(), slice);
  }

  /// The expansion's A, which serves every slice.
  __forceinline__ void load_box() const {
    const int top = place_.box_start(args_, 0);
    const int left = place_.box_start(args_, 1);
    const unsigned first = offset_of(top, left, 0);
    for_chunks<config.box_pixels(), config.input_chunks()>([&](unsigned pixel, unsigned chunk) {
      const int apart = pixel / tile.box[1] * (args_.in[1] - tile.box[1]) + pixel;
      ptx::copy_async<chunk_bytes>(
          ptx::shared_base() + config.input_at() + chunk * config.input_column_bytes() + pixel * chunk_bytes,
          input_at(first + chunk * 8 + apart * pixel_stride),
          chunk < config.in_channels / 8 && place_.is_in_map(args_, pixel));
    });
  }

  /// With no expansion, the input is the wide tensor, and comes a slice at a time.
  __forceinline__ void load_slice(unsigned stage, int slice) const {
    const int channel = slice * tile.channels;
    const unsigned target = stage + config.streamed_at();
    if constexpr (config.gates()) {
      const char* const gate = pointers_.operands[config.last.epilogue.operand_count];
      if (warp_index() == 0) {
        copy_channels<type>(stage + config.gate_at(),
                            advance<type>(gate, place_.sample * args_.gate_batch_stride), slice);
      }
      const unsigned first = offset_of(0, place_.out[1], channel);
      for_chunks<tile.pixels(), tile.channels / 8>([&](unsigned pixel, unsigned chunk) {
        const bool inside = !config.overhangs[1] || place_.out[1] + static_cast<int>(pixel) < args_.in[1];
        ptx::copy_async<chunk_bytes>(target + chunk * config.a_column_bytes() + pixel * chunk_bytes,
                                     input_at(first + chunk * 8) + pixel * (2 * pixel_stride),
                                     inside && has_channel(channel + 8 * chunk));
      });
    } else {
      for_chunks<config.halo(0) * config.halo(1), tile.channels / 8>([&](unsigned pixel, unsigned chunk) {
        const int line = pixel / config.halo(1);
        const int y = place_.halo_start(0) + line;
        const int x = place_.halo_start(1) + pixel % config.halo(1);
        ptx::copy_async<chunk_bytes>(
            target + line * tile.line_padding + pixel * config.pixel_bytes() +
                halo_channel_offset<config>(8 * chunk),
            input_at(offset_of(y, x, channel + 8 * chunk)),
            within(y, args_.in[0]) && within(x, args_.in[1]) && has_channel(channel + 8 * chunk));
      });
    }
  }

  /// The last slice may overhang the wide tensor.
  __forceinline__ static bool has_channel(int channel) {
    return config.channels % tile.channels == 0 || channel < config.channels;
  }

 private:
  static constexpr BlockTile tile = config.tile;
  static constexpr Storage type = config.x.type;
  static constexpr int threads = config.threads();
  static constexpr int pixel_stride = config.x.strides.pixel;

  static constexpr int pointwise_copiers = config.one_warp_loads() ? warp_size : threads;

  /// A small copy is mostly the work on its address, so one warp makes it. The last is the likeliest to be
  /// idle.
  __forceinline__ static bool is_last_warp() { return thread_index() >= threads - warp_size; }

  __forceinline__ unsigned offset_of(unsigned y, unsigned x, unsigned channel) const {
    return place_.sample * args_.x_batch_stride + (y * args_.in[1] + x) * pixel_stride + channel;
  }
  __forceinline__ const char* input_at(unsigned offset) const { return advance<type>(pointers_.x, offset); }

  /// Each thread keeps to one chunk of a pixel, so that only the pixel changes from one copy to the next.
  template <int pixels, int chunks, class Copy>
  __forceinline__ static void for_chunks(const Copy& copy) {
    constexpr int step = threads / chunks;
    static_assert(step > 0, "a pixel is one pass of the block at most");
    const unsigned thread = thread_index();
    if (threads % chunks != 0 && thread >= step * chunks) return;
#pragma unroll 8
    for (int first = 0; first < pixels; first += step) {
      const unsigned pixel = first + thread / chunks;
      if (first + step <= pixels || pixel < pixels) copy(pixel, thread % chunks);
    }
  }

  /// By the whole block, or by its last warp.
  template <int bytes, int copiers>
  __forceinline__ static void copy_part(unsigned target, const char* packed, unsigned part) {
    if (copiers < threads && !is_last_warp()) return;
    const unsigned own = (copiers == threads ? thread_index() : lane_index()) * chunk_bytes;
    const char* const source = packed + (part * bytes + own);
#pragma unroll
    for (int first = 0; first < bytes; first += copiers * chunk_bytes) {
      if (first + copiers * chunk_bytes <= bytes || own < bytes - first)
        ptx::copy_weights_async(target + own + first, source + first);
    }
  }

  /// One warp copies a slice of a vector over the wide channels.
  template <Storage stored>
  __forceinline__ static void copy_channels(unsigned target, const char* source, int slice) {
    static_assert(tile.channels <= warp_size * chunk_elements(stored));
    const int nth = lane_index() * chunk_elements(stored);
    const int channel = slice * tile.channels + nth;
    if (nth < tile.channels) {
      ptx::copy_weights_async(target + lane_index() * chunk_bytes, advance<stored>(source, channel),
                              has_channel(channel));
    }
  }

  template <const ChannelEpilogue& epilogue>
  __forceinline__ void load_operands(unsigned target, int slice) const {
    repeat<epilogue.count>([&](auto i) {
      constexpr int at = epilogue.varying(i) * config.operand_bytes();
      if constexpr (epilogue.per_channel[i])
        copy_channels<Storage::f32>(target + at, pointers_.operands[epilogue.first + i], slice);
    });
  }

  const Pointers& pointers_;
  const BlockArgs& args_;
  const BlockPlace<config>& place_;
};

/// Reads `width` floats that lie `vector` in a row and then `4 * vector` apart, `access` at a time.
template <int width, int vector, int access>
__forceinline__ Floats<width> read_channels(unsigned address) {
  Floats<width> values;
#pragma unroll
  for (int e = 0; e < width; e += access)
    load_shared_floats<access>(address + 4 * (e / vector * 4 * vector + e % vector), values.at + e);
  return values;
}

}  // namespace convolt
