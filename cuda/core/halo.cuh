// Brings a halo tile into shared memory, from either layout. See cuda/core/halo.hpp for where things land.
#pragma once

#include "cuda/core/halo.hpp"
#include "cuda/core/tensor.cuh"

namespace convolt {

/// The first output of tile `number`, of `counts` along each axis.
template <int rank, const TileShape& shape, class Index>
__forceinline__ Corner<Index> tile_corner(Index number, const FastDivisor (&counts)[3]) {
  Point<Index> point = divmod_point<rank>(number, counts);
  repeat<3>([&](auto a) { point.at[a] *= shape.size[a]; });
  return {number * shape.samples, point};
}

/// Where the window of an output starts in the input.
template <const AxisConfig (&axes)[3], class Index>
__forceinline__ Corner<Index> window_corner(Corner<Index> output) {
  repeat<3>([&](auto a) { output.point.at[a] = output.point.at[a] * axes[a].stride - axes[a].pad; });
  return output;
}

/// Channels from `channel_count` on, and all that lies outside the input, are padding.
template <class Index>
struct HaloSource {
  Corner<Index> corner;  ///< Of the first window.
  Index first_channel;
  int channel_count;
};

/// The caller commits and waits for the asynchronous copies, and then needs a barrier.
template <const LayerConfig& layer, const HaloConfig& halo>
class HaloLoader {
 public:
  using Index = IndexType<layer.wide>;
  using Source = HaloSource<Index>;

  __forceinline__ HaloLoader(const Pointers& pointers, const LayerArgs& args, int thread = thread_index())
      : x_(pointers.x, args.x), args_(args), thread_(thread) {}

  /// All of it, with a bounded number of registers.
  __forceinline__ void load(const Source& source, unsigned target) const {
    if constexpr (halo.through_registers()) {
      constexpr int at_once = halo.iterations_in_flight();
#pragma unroll 1
      for (int iteration = 0; iteration < halo.iterations(); iteration += at_once) {
        Held held[at_once];
#pragma unroll
        for (int i = 0; i < at_once; ++i) load_item(source, iteration + i, held[i]);
#pragma unroll
        for (int i = 0; i < at_once; ++i) store_item(target, iteration + i, held[i]);
      }
    } else {
      copy_lines(source, target);
    }
  }

  /// The two halves of `load`, for a Pipeline. Between them, what goes through registers is all held.
  __forceinline__ void start_load(const Source& source, unsigned target) {
    if constexpr (halo.through_registers()) {
#pragma unroll
      for (int iteration = 0; iteration < halo.iterations(); ++iteration)
        load_item(source, iteration, held_[iteration]);
    } else {
      copy_lines(source, target);
    }
  }

  __forceinline__ void finish_load(unsigned target) const {
    if constexpr (halo.through_registers()) {
#pragma unroll
      for (int iteration = 0; iteration < halo.iterations(); ++iteration)
        store_item(target, iteration, held_[iteration]);
    }
  }

 protected:
  static constexpr int bytes = bytes_of(halo.type);
  static constexpr int access_bytes = halo.vector * bytes;
  static constexpr int accesses = halo.item_elements() / halo.vector;
  using Access = Words<words_in(access_bytes)>;

  struct Held {
    Access at[accesses];
  };

  /// An element of the halo tile.
  struct Element {
    unsigned channel;
    unsigned line;
    unsigned x;

    __forceinline__ unsigned offset(unsigned shift = 0) const {
      return halo.channel_offset(channel) + line * halo.line_bytes + halo.pixel_offset(x + shift);
    }
  };

  /// Where access `nth` of an item of a loaded line starts. Neighbouring items are neighbours in global
  /// memory.
  __forceinline__ static Element element_of(unsigned line, unsigned item, unsigned nth) {
    constexpr unsigned lines = halo.shape.lines();
    const unsigned element = item * halo.item_elements() + nth;
    if constexpr (halo.transposes && halo.order == HaloOrder::planes) {
      constexpr unsigned in_pixel = halo.channels / halo.vector;
      return {item % in_pixel * halo.vector, line, item / in_pixel * 2 + nth};
    } else if constexpr (halo.transposes) {
      return {line / lines * halo.chunk() + nth, line % lines, item * halo.vector};
    } else if constexpr (halo.order == HaloOrder::planes) {
      return {halo.channels == 1 ? 0 : line / lines, halo.channels == 1 ? line : line % lines, element};
    } else {
      // Taking pixels in the order that they are stored in keeps the stores free of conflicts.
      constexpr unsigned in_phase = halo.shape.size[2] / halo.phases;
      const unsigned slot = element / halo.channels;
      return {element % halo.channels, line,
              halo.phases == 1 ? slot : slot % in_phase * halo.phases + slot / in_phase};
    }
  }

  __forceinline__ static Element element_of(unsigned item, unsigned nth) {
    return element_of(item / halo.line_items(), item % halo.line_items(), nth);
  }

  __forceinline__ static bool exists(unsigned item) {
    return halo.items() % (halo.threads * halo.iterations_in_flight()) == 0 || item < halo.items();
  }

  __forceinline__ static bool has_channel(const Source& source, const Element& where) {
    return source.channel_count >= halo.channels || static_cast<int>(where.channel) < source.channel_count;
  }

  /// Where an element lies in the input, and whether its pixel does.
  __forceinline__ const char* find(const Source& source, const Element& where, bool& inside) const {
    Corner<Index> at = source.corner;
    int rest = static_cast<int>(where.line);
    repeat<2>([&](auto i) {
      constexpr int a = 1 - i;
      constexpr bool last = halo.shape.samples == 1 && (a == 0 || halo.shape.size[0] == 1);
      if constexpr (halo.shape.size[a] > 1)
        at.point.at[a] += (last ? rest : divmod(rest, halo.shape.size[a])) * halo.spacing[a];
    });
    at.point.at[2] += static_cast<int>(where.x) * halo.spacing[2] - halo.lead;
    if constexpr (halo.shape.samples > 1) {
      at.sample += rest;
      inside &= within(at.sample, args_.batch);
    }
    repeat<3, 3 - layer.rank>([&](auto a) { inside &= within(at.point.at[a], args_.in[a].value); });
    return x_.at(x_.offset({at.sample, source.first_channel + static_cast<int>(where.channel),
                            pixel_of<layer.rank>(at.point, args_.in)}));
  }

  // A thread keeps its place in the line, so that little is left to work out for each copy.
  __forceinline__ void copy_lines(const Source& source, unsigned target) const {
    constexpr int at_once = halo.lines_at_once();
    const unsigned first_line = at_once == 1 ? 0 : thread_ / halo.pass_items();
    if (thread_ >= at_once * halo.pass_items()) return;
#pragma unroll 1
    for (unsigned item = thread_ - first_line * halo.pass_items(); item < halo.line_items();
         item += halo.pass_items()) {
#pragma unroll 8
      for (int line = 0; line < halo.loaded_lines(); line += at_once) {
        if (line + at_once > halo.loaded_lines() && line + first_line >= halo.loaded_lines()) break;
        const Element where = element_of(line + first_line, item, 0);
        bool inside = has_channel(source, where);
        const char* from = find(source, where, inside);
        if (halo.fill == 0 || inside) {
          ptx::copy_async<access_bytes>(target + where.offset(), from, inside);
        } else {
          ptx::store_shared(target + where.offset(), padding());
        }
      }
    }
  }

  __forceinline__ void load_item(const Source& source, int iteration, Held& held) const {
    const unsigned item = iteration * halo.threads + thread_;
#pragma unroll
    for (int nth = 0; nth < accesses; ++nth) {
      const Element where = element_of(item, nth);
      bool inside = exists(item) & has_channel(source, where);
      constexpr bool across_planes = halo.transposes && halo.loads_planes();
      const char* from = find(source, across_planes ? element_of(item, 0) : where, inside);
      if constexpr (across_planes) from += Offset{x_.channel_stride()} * (nth * bytes);
      held.at[nth] = padding();
      if (inside) held.at[nth] = load_global<access_bytes>(from);
    }
  }

  __forceinline__ void store_item(unsigned target, int iteration, const Held& held) const {
    const unsigned item = iteration * halo.threads + thread_;
    if (exists(item)) store_held(target, element_of(item, 0), held);
  }

  __forceinline__ void store_held(unsigned target, const Element& where, const Held& held) const {
    if constexpr (halo.transposes && halo.order == HaloOrder::planes) {
      store_pairs(target, where, held);
    } else if constexpr (halo.transposes) {
      store_transposed(target, where, held);
    } else {
      ptx::store_shared<1>(target + where.offset(), {pair_of(held.at[0].at[0], held.at[1].at[0])});
    }
  }

  // Planes `vector` apart share banks, so every other thread starts with its second channel.
  __forceinline__ void store_pairs(unsigned target, const Element& where, const Held& held) const {
    const unsigned twist = halo.vector == 1 ? 0 : where.channel / halo.vector % 2;
#pragma unroll
    for (unsigned channel = 0; channel < halo.vector; ++channel) {
      const bool high = (channel ^ twist) % 2 != 0;
      ptx::store_shared<1>(target + where.offset() + (channel ^ twist) * halo.plane_bytes,
                           {pair_of(held.at[0].at[channel / 2], held.at[1].at[channel / 2], high)});
    }
  }

  // Threads hold pixels `vector` apart, whose chunks share banks. So each stores its pixels in another order.
  __forceinline__ void store_transposed(unsigned target, const Element& where, Held held) const {
    constexpr int in_word = 4 / bytes;
    constexpr int words = words_in(access_bytes);
    const unsigned twist = thread_ / (8 / halo.vector) % halo.vector;
#pragma unroll
    for (int bit = 1; bit < words; bit *= 2) {
#pragma unroll
      for (Access& access : held.at) {
        access = generate_words<words>(
            [&](int i) { return (twist & bit * in_word) != 0 ? access.at[i ^ bit] : access.at[i]; });
      }
    }
#pragma unroll
    for (unsigned pixel = 0; pixel < halo.vector; ++pixel) {
      const Words<4> chunk = generate_words<4>([&](int i) {
        if (bytes == 4) return held.at[i].at[pixel];
        return pair_of(held.at[2 * i].at[pixel / 2], held.at[2 * i + 1].at[pixel / 2],
                       (pixel ^ twist) % 2 != 0);
      });
      constexpr bool adds_up = halo.vector % halo.phases == 0;
      ptx::store_shared(target + (adds_up ? where.offset() + halo.pixel_offset(pixel ^ twist)
                                          : where.offset(pixel ^ twist)),
                        chunk);
    }
  }

  __forceinline__ static Access padding() {
    return generate_words<words_in(access_bytes)>([](int) { return halo.fill; });
  }

  TensorView<layer.x, Index> x_;

 private:
  const LayerArgs& args_;
  unsigned thread_;
  Held held_[halo.through_registers() ? halo.iterations() : 1];
};

}  // namespace convolt
