// A patch is the padded box of the input that a box of outputs reads, held in shared memory.
#pragma once

#include "cuda/core/layer.hpp"

namespace convolt {

struct Box {
  int samples;
  int size[3];  ///< 1 on the axes that a layer does not use.
  CONVOLT_FIELDS(samples, size)

  constexpr bool operator==(const Box&) const = default;
  constexpr int lines() const { return samples * size[0] * size[1]; }
  constexpr int pixels() const { return lines() * size[2]; }
};

/// The boxes of a launch, and how blocks share them.
struct BoxGrid {
  FastDivisor counts[3];  ///< Along each axis.
  int walkers;            ///< Blocks that take the same filters.
  int turns;              ///< Boxes that each of them takes.
  int longer_walks;       ///< The first so many take one more.
};

enum class PatchOrder {
  /// [chunk of channels][pixel][channel], from either layout. One chunk of eight successive pixels covers
  /// every bank, and is a matrix for ldmatrix or an unswizzled core matrix for wgmma.
  chunks,
  /// [channel][line][pixel], from channels-first, or from channels-last if its type has 16 bits.
  planes,
  /// [line][pixel][channel], from channels-last: all of a few channels, or a slab of many.
  pixels,
};

/// Made by `plan_patch`. A kernel may then raise `line_bytes` (not of `chunks`) and `plane_bytes` by whole
/// accesses, to suit the way that it reads.
struct PatchConfig {
  PatchOrder order;
  Storage type;
  /// Channels-first into `chunks`, or channels-last into `planes`: a thread turns a small matrix in its
  /// registers.
  bool turns;
  Box box;
  int channels;
  int threads;  ///< That load it.
  int run;      ///< Elements in one global access.
  int lead;     ///< Pixels that a line holds before its first window, so that accesses are aligned.
  /// Of `chunks`: pixels that agree modulo this lie together, so that a stride reads neighbours.
  int phases;
  int line_bytes;
  int plane_bytes;  ///< From one channel, or chunk of channels, to the next.
  unsigned fill;    ///< The word that stands for padding.
  CONVOLT_FIELDS(order, type, turns, box, channels, threads, run, lead, phases, line_bytes, plane_bytes, fill)

  constexpr int chunk() const { return chunk_elements(type); }
  constexpr int planes() const {
    return order == PatchOrder::chunks ? channels / chunk() : order == PatchOrder::planes ? channels : 1;
  }
  constexpr int bytes() const { return round_up(planes() * plane_bytes, 128); }
  /// Pixels from one phase to the next.
  constexpr int phase_pixels() const { return round_up(box.pixels() / phases, phases > 1 ? 8 : 1); }

  /// Of a line: `sample`, `z` and `y` count from the patch's corner.
  constexpr int line_offset(int sample, int z, int y) const {
    return ((sample * box.size[0] + z) * box.size[1] + y) * line_bytes;
  }
  /// Of a pixel in its line. The first window starts at `x == lead`. Offsets add up, provided that all
  /// but one of the `x` are multiples of `phases`.
  constexpr int pixel_offset(unsigned x) const {
    if (order == PatchOrder::chunks)
      return static_cast<int>(x % phases * phase_pixels() + x / phases) * chunk_bytes;
    return static_cast<int>(x) * bytes_of(type) * (order == PatchOrder::pixels ? channels : 1);
  }
  constexpr int channel_offset(unsigned channel) const {
    const unsigned together = channels / planes();
    return static_cast<int>(channel / together * plane_bytes + channel % together * bytes_of(type));
  }

  /// cp.async takes no less than 4 bytes, and turns nothing.
  constexpr bool through_registers() const { return turns || run * bytes_of(type) < 4; }
  /// An item is what a thread moves at a time.
  constexpr int item_elements() const {
    return turns ? run * (order == PatchOrder::planes ? 2 : chunk()) : greater(run, 4 / bytes_of(type));
  }
  /// Whether the input is channels-first.
  constexpr bool loads_planes() const { return turns != (order == PatchOrder::planes); }
  constexpr int line_items() const {
    return box.size[2] * (loads_planes() ? channels / planes() : channels) / item_elements();
  }
  /// Lines that are loaded one after another: in channels-first, those of every plane.
  constexpr int loaded_lines() const { return box.lines() * (loads_planes() ? planes() : 1); }
  constexpr int items() const { return loaded_lines() * line_items(); }
  /// An asynchronous copy takes a line in this many passes, in each of which a thread keeps its place.
  constexpr int passes() const { return ceil_div(line_items(), threads); }
  constexpr int pass_items() const {
    return passes() == 1 ? line_items() : round_up(ceil_div(line_items(), passes()), 8);
  }
  constexpr int lines_together() const { return threads / pass_items(); }
  constexpr int rounds() const { return ceil_div(items(), threads); }
  constexpr int item_registers() const {
    return through_registers() ? item_elements() / run * ceil_div(run * bytes_of(type), 4) : 0;
  }
  /// Rounds that `PatchLoader::load` keeps in flight through registers.
  constexpr int rounds_together() const {
    const int most = through_registers() ? greater(48 / item_registers(), 1) : 4;
    return ceil_div(rounds(), ceil_div(rounds(), most));
  }
};

}  // namespace convolt
