// A halo tile is the input that a tile of outputs reads, padding included, held in shared memory.
#pragma once

#include "cuda/core/layer.hpp"

namespace convolt {

struct TileShape {
  int samples;
  int size[3];  ///< 1 on the axes that a layer does not use.
  CONVOLT_FIELDS(samples, size)

  constexpr bool operator==(const TileShape&) const = default;
  constexpr int lines() const { return samples * size[0] * size[1]; }
  constexpr int pixels() const { return lines() * size[2]; }
};

/// The output tiles of a launch. Persistent block `b` takes tiles `b`, `b + blocks`, and so on.
struct TileSchedule {
  FastDivisor counts[3];  ///< Of tiles along each axis.
  int blocks;             ///< That share an N tile.
  int tiles_per_block;
  int remainder;  ///< The first so many blocks take one more.

  constexpr int tiles_of(int block) const { return tiles_per_block + (block < remainder ? 1 : 0); }
};

CONVOLT_ENUM(HaloOrder,
             /// [chunk of channels][pixel][channel], from either layout. One chunk of eight successive pixels
             /// covers every bank, and is a matrix for ldmatrix.
             chunks,
             /// [channel][line][pixel], from channels-first, or from channels-last if its type has 16 bits.
             planes,
             /// [line][pixel][channel], from channels-last: all of a few channels, or a block of many.
             pixels)

/// Made by `plan_halo`. A kernel may then raise `line_bytes` (not of `chunks`) and `plane_bytes` by whole
/// accesses, to avoid bank conflicts in its reads.
struct HaloConfig {
  HaloOrder order;
  Storage type;
  bool transposes;  ///< In registers: channels-first into `chunks`, or channels-last into `planes`.
  TileShape shape;
  int channels;
  int threads;  ///< That load it.
  int vector;   ///< Elements in one global access.
  int lead;     ///< Pixels that a line holds before its first window, so that accesses are aligned.
  /// Of `chunks`: pixels that agree modulo this lie together, so that a strided read is contiguous.
  int phases;
  int line_bytes;
  int plane_bytes;             ///< From one channel, or chunk of channels, to the next.
  unsigned fill;               ///< The word that stands for padding.
  int spacing[3] = {1, 1, 1};  ///< In the input, between the tile's pixels.
  int pixel_threads = 0;       ///< If positive, a DeepHaloLoader loads it, with so many threads to a pixel.
  CONVOLT_FIELDS(order, type, transposes, shape, channels, threads, vector, lead, phases, line_bytes,
                 plane_bytes, fill, spacing, pixel_threads)

  constexpr int chunk() const { return chunk_elements(type); }
  constexpr int planes() const {
    return order == HaloOrder::chunks ? channels / chunk() : order == HaloOrder::planes ? channels : 1;
  }
  constexpr int bytes() const { return round_up(planes() * plane_bytes, 128); }
  /// Pixels from one phase to the next.
  constexpr int phase_pixels() const { return round_up(shape.pixels() / phases, phases > 1 ? 8 : 1); }

  /// Of a line: `sample`, `z` and `y` count from the tile's corner.
  constexpr int line_offset(int sample, int z, int y) const {
    return ((sample * shape.size[0] + z) * shape.size[1] + y) * line_bytes;
  }
  /// Of a pixel in its line. The first window starts at `x == lead`. Offsets add up, provided that all
  /// but one of the `x` are multiples of `phases`.
  constexpr int pixel_offset(unsigned x) const {
    if (order == HaloOrder::chunks)
      return static_cast<int>(x % phases * phase_pixels() + x / phases) * chunk_bytes;
    return static_cast<int>(x) * bytes_of(type) * (order == HaloOrder::pixels ? channels : 1);
  }
  constexpr int channel_offset(unsigned channel) const {
    const unsigned in_plane = channels / planes();
    return static_cast<int>(channel / in_plane * plane_bytes + channel % in_plane * bytes_of(type));
  }

  /// cp.async takes no less than 4 bytes, and cannot transpose.
  constexpr bool through_registers() const { return transposes || vector * bytes_of(type) < 4; }
  /// An item is what a thread moves in one iteration.
  constexpr int item_elements() const {
    return transposes ? vector * (order == HaloOrder::planes ? 2 : chunk())
                      : greater(vector, 4 / bytes_of(type));
  }
  /// Whether the input is channels-first.
  constexpr bool loads_planes() const { return transposes != (order == HaloOrder::planes); }
  constexpr int line_items() const {
    return shape.size[2] * (loads_planes() ? channels / planes() : channels) / item_elements();
  }
  /// In channels-first, those of every plane.
  constexpr int loaded_lines() const { return shape.lines() * (loads_planes() ? planes() : 1); }
  constexpr int items() const { return loaded_lines() * line_items(); }
  /// The thread map of cp.async: `lines_at_once()` lines by `pass_items()` items, in so many passes a line.
  constexpr int passes() const { return ceil_div(line_items(), threads); }
  constexpr int pass_items() const {
    return passes() == 1 ? line_items() : round_up(ceil_div(line_items(), passes()), 8);
  }
  constexpr int lines_at_once() const { return threads / pass_items(); }
  /// The thread map of a DeepHaloLoader: the items along channels and along pixels, and a thread's share of
  /// each.
  constexpr int item_channels() const { return transposes ? chunk() : item_elements(); }
  constexpr int channel_items() const { return channels / item_channels(); }
  constexpr int pixel_items() const { return shape.pixels() / (transposes ? vector : 1); }
  constexpr int channel_passes() const { return ceil_div(channel_items(), pixel_threads); }
  constexpr int pixel_passes() const { return ceil_div(pixel_items(), threads / pixel_threads); }
  constexpr int iterations() const {
    return pixel_threads > 0 ? pixel_passes() * channel_passes() : ceil_div(items(), threads);
  }
  constexpr int item_registers() const {
    return through_registers() ? item_elements() / vector * ceil_div(vector * bytes_of(type), 4) : 0;
  }
  /// That `HaloLoader::load` holds in registers at once.
  constexpr int iterations_in_flight() const {
    if (pixel_threads > 0) return iterations();
    return even_part(iterations(), through_registers() ? greater(48 / item_registers(), 1) : 4);
  }
};

}  // namespace convolt
