#pragma once

#include "cuda/core/halo.cuh"
#include "cuda/kernels/sliced/config.hpp"

namespace convolt {

/// Loads a halo tile of few pixels and many channels to the start of shared memory. A thread keeps its pixel,
/// so one bounds check and one address serve all its loads.
template <const SlicedConfig& config, const HaloConfig& halo = config.halo>
class DeepHaloLoader : HaloLoader<config.layer, halo> {
  using Base = HaloLoader<config.layer, halo>;

 public:
  using Base::Base;

  __forceinline__ void start_load(const typename Base::Source& source) {
#pragma unroll
    for (int pass = 0; pass < config.pixel_passes(); ++pass) {
      bool inside = true;
      const char* first = this->find(source, first_element(pass), inside);
      const auto from = [&](int channel) {
        return first + Offset{this->x_.channel_stride()} * (channel * Base::bytes);
      };
      if constexpr (!halo.through_registers()) {
        for_items(pass, [&](int, int channel, unsigned target) {
          ptx::copy_async<Base::access_bytes>(target, from(channel), inside && has_channel(channel));
        });
      } else if ((inside_[pass] = inside)) {
        for_items(pass, [&](int i, int channel, unsigned) {
#pragma unroll
          for (int nth = 0; nth < Base::accesses; ++nth) {
            held_[pass][i].at[nth] = {};
            if (has_channel(channel + nth))
              held_[pass][i].at[nth] = load_global<Base::access_bytes>(from(channel + nth));
          }
        });
      }
    }
  }

  /// Stores what went through registers.
  __forceinline__ void finish_load() const {
    if constexpr (halo.through_registers()) {
#pragma unroll
      for (int pass = 0; pass < config.pixel_passes(); ++pass) {
        if (!inside_[pass]) for_items(pass, [&](int, int, unsigned target) { store(pass, target, {}); });
      }
#pragma unroll
      for (int pass = 0; pass < config.pixel_passes(); ++pass) {
        if (inside_[pass])
          for_items(pass, [&](int i, int, unsigned target) { store(pass, target, held_[pass][i]); });
      }
    }
  }

 private:
  using Element = typename Base::Element;
  static constexpr unsigned pixels_at_once =
      lesser(config.threads() / config.pixel_threads, config.pixel_items());

  // Neighbouring threads follow the input's contiguous axis.
  __forceinline__ static unsigned channel_item() {
    return halo.transposes ? threadIdx.x / pixels_at_once : threadIdx.x % config.pixel_threads;
  }
  __forceinline__ static unsigned pixel_item(int pass) {
    return pass * pixels_at_once +
           (halo.transposes ? threadIdx.x % pixels_at_once : threadIdx.x / config.pixel_threads);
  }

  __forceinline__ static Element first_element(int pass) {
    constexpr unsigned in_line = config.pixel_items() / halo.shape.lines();
    return {channel_item() * config.item_channels(), pixel_item(pass) / in_line,
            pixel_item(pass) % in_line * (halo.transposes ? halo.vector : 1)};
  }

  /// `channel` counts from the thread's first.
  __forceinline__ static bool has_channel(int channel) {
    return halo.channels == config.layer.in_channels ||
           channel + static_cast<int>(first_element(0).channel) < config.layer.in_channels;
  }

  /// Calls `visit(i, channel, target)` for each of the thread's items in a pixel.
  template <class Visit>
  __forceinline__ static void for_items(int pass, const Visit& visit) {
    constexpr unsigned active = pixels_at_once * config.pixel_threads;
    if (active < config.threads() && threadIdx.x >= active) return;
    if ((pass + 1) * pixels_at_once > config.pixel_items() && pixel_item(pass) >= config.pixel_items())
      return;
    const unsigned first = ptx::shared_base() + first_element(pass).offset();
#pragma unroll
    for (int i = 0; i < config.channel_passes(); ++i) {
      const int item = i * config.pixel_threads;
      if (item + config.pixel_threads > config.channel_items() &&
          item + channel_item() >= config.channel_items())
        break;
      visit(i, item * config.item_channels(), first + halo.channel_offset(item * config.item_channels()));
    }
  }

  __forceinline__ void store(int pass, unsigned target, const typename Base::Held& held) const {
    if constexpr (halo.transposes) {
      this->store_transposed(target - first_element(pass).offset(), first_element(pass), held);
    } else {
      ptx::store_shared<1>(target, {pair_of(held.at[0].at[0], held.at[1].at[0])});
    }
  }

  typename Base::Held held_[config.pixel_passes()][config.channel_passes()];
  bool inside_[config.pixel_passes()];
};

}  // namespace convolt
