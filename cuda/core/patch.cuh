// Brings a patch into shared memory, from either layout. See cuda/core/patch.hpp for where things land.
#pragma once

#include "cuda/core/patch.hpp"
#include "cuda/core/tensor.cuh"

namespace convolt {

/// A sample, and a position in it.
template <class Index>
struct Corner {
  Index sample;
  Point<Index> point;
};

/// The first output of box number `number`, where boxes tile each axis `counts` times.
template <int rank, const Box& box, class Index>
__forceinline__ Corner<Index> box_corner(Index number, const FastDivisor (&counts)[3]) {
  Point<Index> point = divmod_point<rank>(number, counts);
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
template <const LayerConfig& layer, const PatchConfig& patch>
class PatchLoader {
 public:
  using Index = IndexType<layer.wide>;
  using Source = PatchSource<Index>;

  __forceinline__ PatchLoader(const Pointers& pointers, const LayerArgs& args, int thread = thread_index())
      : x_(pointers.x, args.x), args_(args), thread_(thread) {}

  /// All of it, with a bounded number of registers.
  __forceinline__ void load(const Source& source, unsigned target) const {
    if constexpr (patch.through_registers()) {
      constexpr int together = patch.rounds_together();
#pragma unroll 1
      for (int round = 0; round < patch.rounds(); round += together) {
        Held held[together];
#pragma unroll
        for (int i = 0; i < together; ++i) fetch_item(source, round + i, held[i]);
#pragma unroll
        for (int i = 0; i < together; ++i) deposit_item(target, round + i, held[i]);
      }
    } else {
      copy_lines(source, target);
    }
  }

  /// The two halves of `load`, for run_pipeline. Between them a thread holds `rounds() * item_registers()`.
  __forceinline__ void fetch(const Source& source, unsigned target) {
    if constexpr (patch.through_registers()) {
#pragma unroll
      for (int round = 0; round < patch.rounds(); ++round) fetch_item(source, round, held_[round]);
    } else {
      copy_lines(source, target);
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

  /// Where access `nth` of an item of a loaded line starts. Neighbouring items are neighbours in global
  /// memory.
  __forceinline__ static Spot spot_of(unsigned line, unsigned item, unsigned nth) {
    constexpr unsigned lines = patch.box.lines();
    const unsigned element = item * patch.item_elements() + nth;
    if constexpr (patch.turns && patch.order == PatchOrder::planes) {
      constexpr unsigned in_pixel = patch.channels / patch.run;
      return {item % in_pixel * patch.run, line, item / in_pixel * 2 + nth};
    } else if constexpr (patch.turns) {
      return {line / lines * patch.chunk() + nth, line % lines, item * patch.run};
    } else if constexpr (patch.order == PatchOrder::planes) {
      return {patch.channels == 1 ? 0 : line / lines, patch.channels == 1 ? line : line % lines, element};
    } else {
      // Taking pixels in the order that they are stored in keeps the stores free of conflicts.
      constexpr unsigned in_phase = patch.box.size[2] / patch.phases;
      const unsigned slot = element / patch.channels;
      return {element % patch.channels, line,
              patch.phases == 1 ? slot : slot % in_phase * patch.phases + slot / in_phase};
    }
  }

  __forceinline__ static Spot spot_of(unsigned item, unsigned nth) {
    return spot_of(item / patch.line_items(), item % patch.line_items(), nth);
  }

  __forceinline__ static bool exists(unsigned item) {
    return patch.items() % (patch.threads * patch.rounds_together()) == 0 || item < patch.items();
  }

  __forceinline__ static bool has_channel(const Source& source, const Spot& spot) {
    return source.channel_count >= patch.channels || static_cast<int>(spot.channel) < source.channel_count;
  }

  /// Where a spot lies in the input, and whether its pixel does.
  __forceinline__ const char* find(const Source& source, const Spot& spot, bool& inside) const {
    Corner<Index> at = source.corner;
    int rest = static_cast<int>(spot.line);
    repeat<2>([&](auto i) {
      constexpr int a = 1 - i;
      constexpr bool last = patch.box.samples == 1 && (a == 0 || patch.box.size[0] == 1);
      if constexpr (patch.box.size[a] > 1) at.point.at[a] += last ? rest : divmod(rest, patch.box.size[a]);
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

  // A thread keeps its place in the line, so that little is left to work out for each copy.
  __forceinline__ void copy_lines(const Source& source, unsigned target) const {
    constexpr int together = patch.lines_together();
    const unsigned first_line = together == 1 ? 0 : thread_ / patch.pass_items();
    if (thread_ >= together * patch.pass_items()) return;
#pragma unroll 1
    for (unsigned item = thread_ - first_line * patch.pass_items(); item < patch.line_items();
         item += patch.pass_items()) {
#pragma unroll 8
      for (int line = 0; line < patch.loaded_lines(); line += together) {
        if (line + together > patch.loaded_lines() && line + first_line >= patch.loaded_lines()) break;
        const Spot spot = spot_of(line + first_line, item, 0);
        bool inside = has_channel(source, spot);
        const char* from = find(source, spot, inside);
        if (patch.fill == 0 || inside) {
          ptx::copy_async<run_bytes>(target + spot.offset(), from, inside);
        } else {
          ptx::store_shared(target + spot.offset(), padding());
        }
      }
    }
  }

  __forceinline__ void fetch_item(const Source& source, int round, Held& held) const {
    const unsigned item = round * patch.threads + thread_;
#pragma unroll
    for (int nth = 0; nth < accesses; ++nth) {
      const Spot spot = spot_of(item, nth);
      bool inside = exists(item) & has_channel(source, spot);
      constexpr bool across_planes = patch.turns && patch.loads_planes();
      const char* from = find(source, across_planes ? spot_of(item, 0) : spot, inside);
      if constexpr (across_planes) from += Offset{x_.channel_stride()} * (nth * bytes);
      held.at[nth] = padding();
      if (inside) held.at[nth] = load_global<run_bytes>(from);
    }
  }

  __forceinline__ void deposit_item(unsigned target, int round, const Held& held) const {
    const unsigned item = round * patch.threads + thread_;
    if (!exists(item)) return;
    if constexpr (patch.turns && patch.order == PatchOrder::planes) {
      deposit_pairs(target, spot_of(item, 0), held);
    } else if constexpr (patch.turns) {
      deposit_turned(target, spot_of(item, 0), held);
    } else {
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
