// Brings a patch into shared memory, from either layout. See cuda/common/patch.hpp for where things land.
#pragma once

#include "cuda/common/patch.hpp"
#include "cuda/tile/tensor.cuh"

namespace convolt {

/// A sample, and a position in it.
template <class Index>
struct Corner {
  Index sample;
  Point<Index> point;
};

/// The first output of box number `number`, where boxes tile each axis `counts` times.
template <int rank, Box box, class Index>
__forceinline__ Corner<Index> box_corner(Index number, const Divisor (&counts)[3]) {
  Point<Index> point = peel_point<rank>(number, counts);
  repeat<3>([&](auto a) { point.at[a] *= box.size[a]; });
  return {number * box.samples, point};
}

/// Where the window of an output starts in the input.
template <class Index>
__forceinline__ Corner<Index> window_corner(Corner<Index> output, const AxisConfig (&axes)[3]) {
#pragma unroll
  for (int a = 0; a < 3; ++a) output.point.at[a] = output.point.at[a] * axes[a].stride - axes[a].pad;
  return output;
}

/// What a patch is filled from. Channels from `channel_count` on, and all that lies outside the input, are
/// padding.
template <class Index>
struct PatchSource {
  Corner<Index> corner;  ///< Of the first window.
  Index first_channel;
  int channel_count;
};

/// The caller commits and waits for the asynchronous copies, and then needs a barrier.
template <LayerConfig layer, PatchConfig patch>
class PatchLoader {
 public:
  using Index = IndexType<layer.wide>;
  using Source = PatchSource<Index>;

  __forceinline__ PatchLoader(const Pointers& pointers, const LayerArgs& args, int thread = thread_index())
      : x_(pointers.x, args.x), args_(args), thread_(thread) {}

  /// All of it, with a bounded number of registers.
  __forceinline__ void load(const Source& source, unsigned target) const {
    constexpr int together = patch.rounds_together();
#pragma unroll 1
    for (int round = 0; round < patch.rounds(); round += together) {
      Held held[together];
#pragma unroll
      for (int i = 0; i < together; ++i) fetch_item(source, target, round + i, held[i]);
#pragma unroll
      for (int i = 0; i < together; ++i) deposit_item(target, round + i, held[i]);
    }
  }

  /// The two halves of `load`, for run_pipeline. Between them a thread holds `rounds() * item_registers()`.
  __forceinline__ void fetch(const Source& source, unsigned target) {
    if constexpr (patch.through_registers()) {
#pragma unroll
      for (int round = 0; round < patch.rounds(); ++round) fetch_item(source, target, round, held_[round]);
    } else {
      load(source, target);
    }
  }

  __forceinline__ void deposit(unsigned target) const {
    if constexpr (patch.through_registers()) {
#pragma unroll
      for (int round = 0; round < patch.rounds(); ++round) deposit_item(target, round, held_[round]);
    }
  }

 private:
  static constexpr int bytes = bytes_of(patch.type);
  static constexpr int run_bytes = patch.run * bytes;
  static constexpr int accesses = patch.item_elements() / patch.run;
  using Access = Words<words_in(run_bytes)>;

  struct Held {
    Access at[accesses];
  };

  /// An element of the patch.
  struct Spot {
    unsigned channel;
    unsigned line;
    unsigned x;

    __forceinline__ unsigned offset(unsigned shift = 0) const {
      return patch.channel_offset(channel) + line * patch.line_bytes + patch.pixel_offset(x + shift);
    }
  };

  /// Where access `nth` of an item starts. Neighbouring items are neighbours in global memory.
  __forceinline__ static Spot spot_of(unsigned item, unsigned nth) {
    constexpr unsigned width = patch.box.size[2];
    constexpr unsigned pixels = patch.box.pixels();
    if constexpr (patch.turns && patch.order == PatchOrder::planes) {
      const unsigned pixel = item / (patch.channels / patch.run) * 2;
      return {item % (patch.channels / patch.run) * patch.run, pixel / width, pixel % width + nth};
    } else if constexpr (patch.turns) {
      const unsigned pixel = item % (pixels / patch.run) * patch.run;
      return {item / (pixels / patch.run) * patch.chunk() + nth, pixel / width, pixel % width};
    } else if constexpr (patch.order == PatchOrder::planes) {
      const unsigned element = item * patch.item_elements();
      return {element / pixels, element % pixels / width, element % width + nth};
    } else if constexpr (patch.order == PatchOrder::pixels) {
      constexpr unsigned in_line = width * patch.channels / patch.item_elements();
      const unsigned element = item % in_line * patch.item_elements() + nth;
      return {element % patch.channels, item / in_line, element / patch.channels};
    } else {
      // Taking pixels in the order that they are stored in keeps the stores free of conflicts.
      constexpr unsigned in_pixel = patch.channels / patch.item_elements();
      const unsigned phase = patch.phases == 1 ? 0 : item / in_pixel / patch.phase_pixels();
      const unsigned slot = item / in_pixel - phase * patch.phase_pixels();
      return {item % in_pixel * patch.item_elements() + nth, slot / (width / patch.phases),
              slot % (width / patch.phases) * patch.phases + phase};
    }
  }

  __forceinline__ static bool exists(unsigned item) {
    constexpr bool has_gaps = !patch.turns && patch.phases * patch.phase_pixels() != patch.box.pixels();
    constexpr bool overhangs = patch.items() % (patch.threads * patch.rounds_together()) != 0;
    return (!overhangs || item < patch.items()) && (!has_gaps || spot_of(item, 0).line < patch.box.lines());
  }

  /// Where a spot lies in the input, and whether its pixel does.
  __forceinline__ const char* find(const Source& source, const Spot& spot, bool& inside) const {
    Corner<Index> at = source.corner;
    int rest = static_cast<int>(spot.line);
    repeat<2>([&](auto i) {
      constexpr int a = 1 - i;
      constexpr bool last = patch.box.samples == 1 && (a == 0 || patch.box.size[0] == 1);
      if constexpr (patch.box.size[a] > 1) at.point.at[a] += last ? rest : peel(rest, patch.box.size[a]);
    });
    at.point.at[2] += static_cast<int>(spot.x) - patch.lead;
    if constexpr (patch.box.samples > 1) {
      at.sample += rest;
      inside &= within(at.sample, args_.batch);
    }
    repeat<3, 3 - layer.rank>([&](auto a) { inside &= within(at.point.at[a], args_.in[a].value); });
    return x_.at(x_.offset({at.sample, source.first_channel + static_cast<int>(spot.channel),
                            pixel_of<layer.rank>(at.point, args_.in)}));
  }

  __forceinline__ void fetch_item(const Source& source, unsigned target, int round, Held& held) const {
    const unsigned item = round * patch.threads + thread_;
#pragma unroll
    for (int nth = 0; nth < accesses; ++nth) {
      const Spot spot = spot_of(item, nth);
      bool inside = exists(item);
      const char* from = find(source, patch.turns ? spot_of(item, 0) : spot, inside);
      if constexpr (patch.turns) from += Offset{x_.channel_stride()} * (nth * bytes);
      if (source.channel_count < patch.channels)
        inside &= static_cast<int>(spot.channel) < source.channel_count;
      if constexpr (patch.through_registers()) {
        held.at[nth] = padding();
        if (inside) held.at[nth] = load_global<run_bytes>(from);
      } else if (exists(item)) {
        if (patch.fill == 0 || inside) {
          ptx::copy_async<run_bytes>(target + spot.offset(), from, inside);
        } else {
          ptx::store_shared(target + spot.offset(), padding());
        }
      }
    }
  }

  __forceinline__ void deposit_item(unsigned target, int round, const Held& held) const {
    const unsigned item = round * patch.threads + thread_;
    if (!patch.through_registers() || !exists(item)) return;
    if constexpr (patch.turns && patch.order == PatchOrder::planes) {
      deposit_pairs(target, spot_of(item, 0), held);
    } else if constexpr (patch.turns) {
      deposit_turned(target, spot_of(item, 0), held);
    } else if constexpr (patch.through_registers()) {
      ptx::store_shared<1>(target + spot_of(item, 0).offset(),
                           {__byte_perm(held.at[0].at[0], held.at[1].at[0], 0x5410)});
    }
  }

  // Planes `run` apart share banks, so every other thread starts with its second channel.
  __forceinline__ void deposit_pairs(unsigned target, const Spot& spot, const Held& held) const {
    const unsigned twist = patch.run == 1 ? 0 : spot.channel / patch.run % 2;
#pragma unroll
    for (unsigned channel = 0; channel < patch.run; ++channel) {
      const unsigned halves = (channel ^ twist) % 2 == 0 ? 0x5410 : 0x7632;
      ptx::store_shared<1>(target + spot.offset() + (channel ^ twist) * patch.plane_bytes,
                           {__byte_perm(held.at[0].at[channel / 2], held.at[1].at[channel / 2], halves)});
    }
  }

  // Threads hold pixels `run` apart, whose chunks share banks. So each stores its pixels in another order.
  __forceinline__ void deposit_turned(unsigned target, const Spot& spot, Held held) const {
    constexpr int in_word = 4 / bytes;
    constexpr int words = words_in(run_bytes);
    const unsigned twist = thread_ / (8 / patch.run) % patch.run;
#pragma unroll
    for (int bit = 1; bit < words; bit *= 2) {
#pragma unroll
      for (Access& access : held.at) {
        const Access before = access;
#pragma unroll
        for (int i = 0; i < words; ++i)
          access.at[i] = (twist & bit * in_word) != 0 ? before.at[i ^ bit] : before.at[i];
      }
    }
#pragma unroll
    for (unsigned pixel = 0; pixel < patch.run; ++pixel) {
      const unsigned halves = (pixel ^ twist) % 2 == 0 ? 0x5410 : 0x7632;
      Words<4> chunk;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if constexpr (bytes == 4) {
          chunk.at[i] = held.at[i].at[pixel];
        } else {
          chunk.at[i] = __byte_perm(held.at[2 * i].at[pixel / 2], held.at[2 * i + 1].at[pixel / 2], halves);
        }
      }
      constexpr bool adds_up = patch.run % patch.phases == 0;
      ptx::store_shared(
          target + (adds_up ? spot.offset() + patch.pixel_offset(pixel ^ twist) : spot.offset(pixel ^ twist)),
          chunk);
    }
  }

  __forceinline__ static Access padding() {
    Access words;
#pragma unroll
    for (unsigned& word : words.at) word = patch.fill;
    return words;
  }

  TensorView<layer.x, Index> x_;
  const LayerArgs& args_;
  unsigned thread_;
  Held held_[patch.through_registers() ? patch.rounds() : 1];
};

}  // namespace convolt
