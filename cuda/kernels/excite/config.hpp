#pragma once

#include "cuda/core/channel_epilogue.hpp"
#include "cuda/core/weight_layout.hpp"

namespace convolt {

/// A sum over pixels, times a scale, and two linear layers: from `channels` to `hidden` to `out_channels`.
struct ExciteConfig {
  TensorConfig x;
  Storage y;
  Storage type;  ///< Of the weights, and of what they multiply.
  int channels;
  int hidden;
  int out_channels;
  ChannelEpilogue first;
  ChannelEpilogue second;
  int warps;
  int pixel_groups;  ///< Threads that share the pixels of a channel.
  int second_m;      ///< Each warp's fragments of 16 output channels.
  CONVOLT_FIELDS(x, y, type, channels, hidden, out_channels, first, second, warps, pixel_groups, second_m)

  constexpr int threads() const { return warps * warp_size; }
  /// The first layer's fragments along M, and the second's K steps.
  constexpr int hidden_m() const { return ceil_div(hidden, 16); }
  /// Each warp's K steps of the first layer.
  constexpr int first_k() const { return ceil_div(channels, 16 * warps); }
  constexpr int n_tiles() const { return ceil_div(out_channels, 16 * second_m * warps); }
  constexpr int weight_registers() const { return 4 * hidden_m() * (first_k() + second_m); }

  // In shared memory, the pixel groups' sums come first.
  constexpr int means_at() const { return pixel_groups * channels * 4; }
  constexpr int partials_at() const { return means_at() + first_k() * warps * 16 * 2; }
  constexpr int hidden_at() const { return partials_at() + warps * hidden_m() * 16 * 4; }
  constexpr int shared_bytes() const { return hidden_at() + hidden_m() * 16 * 2; }

  /// A fragments, in which lane `t` of a quad has channels `4t` to `4t + 3` of a K step.
  constexpr WeightLayout fragment_layout(int m, int k_steps) const {
    using enum WeightAxis;
    return {{{m, out_channel, 16},
             {k_steps, in_channel, 16},
             {8, out_channel},
             {8, in_channel, 2},
             {2, out_channel, 8},
             {2, in_channel}},
            type};
  }
  constexpr WeightLayout first_layout() const { return fragment_layout(hidden_m(), first_k() * warps); }
  constexpr WeightLayout second_layout() const {
    return fragment_layout(n_tiles() * warps * second_m, hidden_m());
  }
};

struct ExciteArgs {
  int pixels;
  int x_batch_stride;
  int y_batch_stride;
  float scale;
};

}  // namespace convolt
