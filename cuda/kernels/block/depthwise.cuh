// The depthwise layer, on one slice of the halo tile. A thread slides down its patch with two channels, and
// spends each input on every output whose window holds it.
#pragma once

#include "cuda/kernels/block/loaders.cuh"

namespace convolt {

template <const BlockConfig& config>
class Depthwise {
 public:
  __forceinline__ Depthwise(const Pointers& pointers, const BlockArgs& args, const BlockPlace<config>& place)
      : pointers_(pointers), args_(args), place_(place) {
    operands_.load_scalars(pointers);
  }

  __forceinline__ void run(unsigned stage, int slice) {
    if (tile.patch_count() * lanes < config.threads() && patch() >= tile.patch_count()) return;
    if (!BlockLoader<config>::has_channel(slice * tile.channels + channel())) {
      // Whatever else it held would meet the projection's zeros, and might be NaN.
      if constexpr (config.projects) repeat<lines * columns>([&](int nth) { store_for_projection(nth, 0); });
      return;
    }
    operands_.load_varying([&](auto i) {
      constexpr int at = config.filter_operands_at() + config.depthwise.varying(i) * config.operand_bytes();
      return read_channels<2, 2, 2>(stage + at + 4 * channel());
    });
    Floats<2> filter[config.taps()];
#pragma unroll
    for (int tap = 0; tap < config.taps(); ++tap)
      filter[tap] =
          widen(ptx::load_shared<1>(stage + config.filters_at() + 2 * (tap * tile.channels + channel())));

    const unsigned source =
        (config.expands() ? ptx::shared_base() + config.halo_at() : stage + config.streamed_at()) +
        first_line() * down.stride * config.line_bytes() +
        first_column() * across.stride * config.pixel_bytes() + halo_channel_offset<config>(channel());
    // No load can pass a store to shared memory, so each line is asked for while the one before is in use.
    Words<1> inputs[2][span];
    const auto load_line = [&](int y) {
#pragma unroll
      for (int x = 0; x < span; ++x)
        inputs[y % 2][x] = ptx::load_shared<1>(source + y * config.line_bytes() + x * config.pixel_bytes());
    };
    Floats<2> acc[lines][columns];
    Floats<2> sums{};
    load_line(0);
#pragma unroll
    for (int y = 0; y < height; ++y) {
      if (y + 1 < height) load_line(y + 1);
#pragma unroll
      for (int line = 0; line < lines; ++line) {
        const int tap = y - line * down.stride;
        if (tap < 0 || tap >= down.kernel) continue;
        accumulate(acc[line], inputs[y % 2], filter + tap * across.kernel, tap == 0);
        if (tap == down.kernel - 1) finish_line(acc[line], line, slice, sums);
      }
    }
    if constexpr (config.sums) store_shared_floats<2>(sums_at(patch(), channel()), sums.at);
  }

  /// A barrier after `run`, this adds up the patches' sums in a fixed order.
  __forceinline__ void store_sums(int slice) const {
#pragma unroll
    for (int first = 0; first < tile.channels; first += config.threads()) {
      const int nth = first + thread_index();
      const int channel = slice * tile.channels + nth;
      if (nth >= tile.channels || !BlockLoader<config>::has_channel(channel)) return;
      float total = 0;
#pragma unroll
      for (int i = 0; i < tile.patch_count(); ++i)
        total += __uint_as_float(ptx::load_shared<1>(sums_at(i, nth)).at[0]);
      store_floats<Storage::f32, 1>(pointers_.later_y + 4 * Offset{place_.tile * config.channels + channel},
                                    0, Floats<1>{total * args_.sum_scale});
    }
  }

 private:
  static constexpr BlockTile tile = config.tile;
  static constexpr Storage type = config.x.type;
  static constexpr AxisConfig down = config.axes[0];
  static constexpr AxisConfig across = config.axes[1];
  static constexpr int lines = tile.patch[0];
  static constexpr int columns = tile.patch[1];
  static constexpr int height = config.reach(0, lines);
  static constexpr int span = config.reach(1, columns);
  static constexpr int lanes = tile.channels / 2;
  static_assert(tile.patch_count() * lanes <= config.threads(), "a thread has one patch");

  // Patches count downwards first: the padding of a line can then put neighbours in different banks.
  __forceinline__ static int patch() { return static_cast<int>(threadIdx.x / lanes); }
  __forceinline__ static int channel() { return static_cast<int>(threadIdx.x % lanes * 2); }
  __forceinline__ static int first_line() {
    return static_cast<int>(threadIdx.x / lanes % tile.patches[0] * lines);
  }
  __forceinline__ static int first_column() {
    return static_cast<int>(threadIdx.x / lanes / tile.patches[0] * columns);
  }

  __forceinline__ static unsigned sums_at(int patch, int channel) {
    return ptx::shared_base() + config.sums_at() + 4 * (patch * tile.channels + channel);
  }
  __forceinline__ static Floats<2> widen(const Words<1>& pair) {
    return {unpack<type>(pair, 0), unpack<type>(pair, 1)};
  }

  __forceinline__ void accumulate(Floats<2> (&acc)[columns], const Words<1> (&inputs)[span],
                                  const Floats<2>* filter, bool starts) const {
#pragma unroll
    for (int tap = 0; tap < across.kernel; ++tap) {
#pragma unroll
      for (int column = 0; column < columns; ++column) {
        const Floats<2> input = widen(inputs[column * across.stride + tap]);
        acc[column] = generate_floats<2>([&](int e) {
          return fmaf(input.at[e], filter[tap].at[e],
                      starts && tap == 0 ? operands_.start(e) : acc[column].at[e]);
        });
      }
    }
  }

  /// The rows of A count through patches first, which keeps a warp's stores in different banks.
  __forceinline__ static void store_for_projection(int nth, unsigned pair) {
    const unsigned at = channel();
    const unsigned first = ptx::shared_base() + config.a_at() + at / 8 * config.a_column_bytes() +
                           at % 8 * 2 + patch() * chunk_bytes;
    ptx::store_shared(first + nth * tile.patch_count() * chunk_bytes, Words<1>{pair});
  }

  __forceinline__ void finish_line(const Floats<2> (&acc)[columns], int line, int slice,
                                   Floats<2>& sums) const {
    constexpr int pixel_stride = config.last.y.strides.pixel;
    const int y = place_.out[0] + first_line() + line;
    const int x = place_.out[1] + first_column();
    const int offset = place_.sample * static_cast<int>(args_.last.y.batch) +
                       (y * args_.out[1] + x) * pixel_stride + slice * tile.channels + channel();
#pragma unroll
    for (int column = 0; column < columns; ++column) {
      const unsigned pair = operands_.template activate_pair<type>(acc[column].at, 0);
      if constexpr (config.projects) {
        store_for_projection(line * columns + column, pair);
      } else {
        const bool inside =
            (!config.overhangs[0] || y < args_.out[0]) && (!config.overhangs[1] || x + column < args_.out[1]);
        const auto values =
            generate_floats<2>([&](int e) { return operands_.activate(acc[column].at[e], e); });
        if (inside) store_global<4>(pointers_.y + 2 * Offset{offset} + 2 * column * pixel_stride, {pair});
        if (inside) reduce_into<Fn::sum_over>(sums, values);
      }
    }
  }

  const Pointers& pointers_;
  const BlockArgs& args_;
  const BlockPlace<config>& place_;
  ChannelOperands<config.depthwise, 2> operands_;
};

}  // namespace convolt
