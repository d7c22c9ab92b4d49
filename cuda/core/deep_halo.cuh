#pragma once

#include "cuda/core/halo.cuh"

namespace convolt {

/// A HaloLoader for `chunks` of many channels. A thread keeps its pixel and steps through the channels, so
/// one bounds check and one address serve many loads. It holds all that goes through registers at once.
template <const LayerConfig& layer, const HaloConfig& halo>
class DeepHaloLoader : HaloLoader<layer, halo> {
  using Base = HaloLoader<layer, halo>;

 public:
  using Base::Base;
  using Source = typename Base::Source;

  __forceinline__ void load(const Source& source, unsigned target) {
    start_load(source, target);
    finish_load(target);
  }

  __forceinline__ void start_load(const Source& source, unsigned target) {
#pragma unroll
    for (int pass = 0; pass < halo.pixel_passes(); ++pass) {
      const Element first = first_element(pass);
      bool inside = true;
      const char* pixel = this->find(source, first, inside);
      const auto from = [&](int channel) {
        return pixel + Offset{this->x_.channel_stride()} * (channel * Base::bytes);
      };
      const auto exists = [&](int channel) { return Base::has_channel(source, {first.channel + channel}); };
      if constexpr (!halo.through_registers()) {
        for_items(pass, [&](int, int channel) {
          ptx::copy_async<Base::access_bytes>(target + first.offset() + halo.channel_offset(channel),
                                              from(channel), inside && exists(channel));
        });
      } else {
        inside_[pass] = inside;
        if (!inside) continue;
        for_items(pass, [&](int i, int channel) {
#pragma unroll
          for (int nth = 0; nth < Base::accesses; ++nth) {
            held_[pass][i].at[nth] = {};
            if (exists(channel + nth))
              held_[pass][i].at[nth] = load_global<Base::access_bytes>(from(channel + nth));
          }
        });
      }
    }
  }

  __forceinline__ void finish_load(unsigned target) const {
    if constexpr (halo.through_registers()) {
#pragma unroll
      for (int pass = 0; pass < halo.pixel_passes(); ++pass) {
        if (!inside_[pass]) for_items(pass, [&](int, int channel) { store(target, pass, channel, {}); });
      }
#pragma unroll
      for (int pass = 0; pass < halo.pixel_passes(); ++pass) {
        if (inside_[pass])
          for_items(pass, [&](int i, int channel) { store(target, pass, channel, held_[pass][i]); });
      }
    }
  }

 private:
  using Element = typename Base::Element;
  static_assert(halo.order == HaloOrder::chunks && halo.fill == 0, "it pads chunks with zeros");
  static constexpr unsigned pixels_at_once = lesser(halo.threads / halo.pixel_threads, halo.pixel_items());

  // Neighbouring threads follow the input's contiguous axis.
  __forceinline__ static unsigned channel_item() {
    return halo.transposes ? threadIdx.x / pixels_at_once : threadIdx.x % halo.pixel_threads;
  }
  __forceinline__ static unsigned pixel_item(int pass) {
    return pass * pixels_at_once +
           (halo.transposes ? threadIdx.x % pixels_at_once : threadIdx.x / halo.pixel_threads);
  }

  __forceinline__ static Element first_element(int pass) {
    constexpr unsigned in_line = halo.pixel_items() / halo.shape.lines();
    return {channel_item() * halo.item_channels(), pixel_item(pass) / in_line,
            pixel_item(pass) % in_line * (halo.transposes ? halo.vector : 1)};
  }

  /// Calls `visit(i, channel)` for each of the thread's items in a pixel. Channels count from its first.
  template <class Visit>
  __forceinline__ static void for_items(int pass, const Visit& visit) {
    constexpr unsigned active = pixels_at_once * halo.pixel_threads;
    if (active < halo.threads && threadIdx.x >= active) return;
    if ((pass + 1) * pixels_at_once > halo.pixel_items() && pixel_item(pass) >= halo.pixel_items()) return;
#pragma unroll
    for (int i = 0; i < halo.channel_passes(); ++i) {
      const int item = i * halo.pixel_threads;
      if (item + halo.pixel_threads > halo.channel_items() && item + channel_item() >= halo.channel_items())
        break;
      visit(i, item * halo.item_channels());
    }
  }

  __forceinline__ void store(unsigned target, int pass, int channel, const typename Base::Held& held) const {
    Base::store_held(target + halo.channel_offset(channel), first_element(pass), held);
  }

  typename Base::Held held_[halo.pixel_passes()][halo.channel_passes()];
  bool inside_[halo.pixel_passes()];
};

/// The loader that a halo tile was planned for.
template <const LayerConfig& layer, const HaloConfig& halo>
__forceinline__ auto loader_of(const Pointers& pointers, const LayerArgs& args) {
  if constexpr (halo.pixel_threads > 0) {
    return DeepHaloLoader<layer, halo>(pointers, args);
  } else {
    return HaloLoader<layer, halo>(pointers, args);
  }
}

}  // namespace convolt
