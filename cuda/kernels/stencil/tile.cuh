// A thread's tile of a depthwise convolution or a pool. Each input is read once and serves every output of
// the tile whose window holds it.
#pragma once

#include "cuda/core/epilogue.cuh"
#include "cuda/core/pool_window.cuh"
#include "cuda/kernels/stencil/config.hpp"

namespace convolt {

/// One channel of the input, in global memory (`const char*`) or shared (`unsigned`). Pixel `p` is at element
/// `origin + p[0] * steps[0] + ...` from `base`.
template <class Address, class Index>
struct Lattice {
  Address base;
  Index origin;
  Index steps[3];
};

template <const StencilConfig& config>
class StencilTile {
 public:
  using Index = IndexType<config.layer.wide>;

  /// `number` counts tiles along each axis.
  __forceinline__ StencilTile(const LayerArgs& args, Index sample, Index channel, const Point<Index>& number)
      : args_(args), sample_(sample), channel_(channel) {
    repeat<3, 3 - config.layer.rank>([&](auto a) {
      constexpr TileAxis axis = config.tile[a];
      if constexpr (axis.alone()) return;
      Index period = number.at[a];
      corner_.at[a] = divmod(period, axis.pitch);
      if constexpr (axis.length == 0) corner_.at[a] += period * axis.period();
    });
  }

  /// A block's share may reach past the output.
  __forceinline__ bool is_empty() const {
    bool inside = config.layer.total_out_channels() % config.channel_block == 0 ||
                  channel_ < config.layer.total_out_channels();
    repeat<3, 3 - config.layer.rank>([&](auto a) {
      inside &= config.tile[a].alone() || corner_.at[a] < static_cast<Index>(args_.out[a].value);
    });
    return !inside;
  }

  /// The main loop, over rows of weights. `packed` points to those of the tile's first channel.
  template <class Address, class Step>
  __forceinline__ void compute(const Lattice<Address, Step>& input, Address packed) {
#pragma unroll
    for (auto& sum : acc_) sum = broadcast<channels>(identity_of<reduce>());
    // Unrolling keeps several iterations of a short loop in flight.
    constexpr int unroll = config.row_taps() * outputs * channels <= 32 ? 4 : 1;
#pragma unroll unroll
    for (int row = 0; row < config.weight_rows(); ++row) {
      Point<Index> start{};
      bool reaches = true;
      int rest = row;
      repeat<config.layer.rank>([&](auto i) {
        constexpr int a = 2 - i;
        constexpr AxisConfig axis = config.layer.axes[a];
        start.at[a] = corner_.at[a] * axis.stride - axis.pad;
        if constexpr (a < config.rolled) {
          constexpr int spread = (config.tile[a].lines() - 1) * config.tile[a].spacing;
          start.at[a] += divmod(rest, axis.kernel) * axis.dilation;
          if constexpr (axis.clipped) reaches &= within(start.at[a] + spread, args_.in[a].value + spread);
        }
      });
      if (reaches) add_window(input, start, packed + row * config.weight_row_bytes());
    }
  }

  /// Runs the epilogue, and calls `store(corner, offset, values)` for each vector of outputs. The tile starts
  /// at element `corner` of y, and the vector `offset` after that.
  template <class Store>
  __forceinline__ void finish(const Pointers& pointers, const Store& store) const {
    // Every operand is loaded before the first store, which a load could not pass.
    Floats<store_vector> results[outputs / config.out_vector];
#pragma unroll
    for (int o = 0; o < outputs; o += config.out_vector) {
      const auto values = generate_floats<store_vector>(
          [&](int e) { return scaled(acc_[o + e / channels].at[e % channels], point(o + e / channels)); });
      // A vector outside the output reads the first one's operands, which needs no branch.
      const Coord<Index> where = coord(holds(point(o)) ? point(o) : corner_);
      results[o / config.out_vector] =
          OutputVector<config.layer, along, store_vector>(pointers, args_, where).activate(values);
    }
    const TensorView<config.layer.y, Index> y(pointers.y, args_.y);
#pragma unroll
    for (int o = 0; o < outputs; o += config.out_vector) {
      const Index offset = pixel_of<config.layer.rank>(point(o, {}), args_.out) * y.pixel_stride();
      if (holds(point(o))) store(y.offset(coord(corner_)), offset, results[o / config.out_vector]);
    }
  }

  static constexpr Along along = config.channels_last ? Along::channels : Along::pixels;

 private:
  static constexpr Storage type = config.layer.x.type;
  static constexpr Fn reduce = config.pools && !config.rule.average ? Fn::max_over : Fn::sum_over;
  static constexpr int channels = config.channel_vector;
  using Pixel = Floats<channels>;
  static constexpr int in_channels = config.in_channel_vector();
  static constexpr int store_vector = channels * config.out_vector;
  static constexpr int width = config.tile[2].outputs;
  static constexpr int outputs = config.tile[0].outputs * config.tile[1].outputs * width;

  /// Of the tile's output `o`, counted in row-major order.
  __forceinline__ Point<Index> point(int o) const { return point(o, corner_); }
  __forceinline__ static Point<Index> point(int o, Point<Index> at) {
    repeat<config.layer.rank>([&](auto i) {
      constexpr TileAxis axis = config.tile[2 - i];
      at.at[2 - i] += divmod(o, axis.outputs) * axis.pitch;
    });
    return at;
  }

  __forceinline__ bool holds(const Point<Index>& out) const {
    bool inside = true;
    repeat<3, 3 - config.layer.rank>([&](auto a) {
      if constexpr (config.tile[a].overhangs) inside &= within(out.at[a], args_.out[a].value);
    });
    return inside;
  }

  __forceinline__ Coord<Index> coord(const Point<Index>& out) const {
    return {sample_, channel_, pixel_of<config.layer.rank>(out, args_.out)};
  }

  __forceinline__ float scaled(float sum, const Point<Index>& out) const {
    if constexpr (!config.rule.average) {
      return sum;
    } else if constexpr (config.rule.divisor != 0) {
      return sum * (1.0F / config.rule.divisor);
    } else {
      return __fdividef(sum, PoolWindow<config.layer, config.rule>(args_, out).divisor);
    }
  }

  /// Whether the compiler knows that a line is in the padding.
  template <int a>
  __forceinline__ static bool is_padding(int line) {
    constexpr TileAxis axis = config.tile[a];
    const int least = line * axis.spacing - config.layer.axes[a].pad;
    return axis.length != 0 &&
           (least >= axis.length || least + (axis.pitch - 1) * config.layer.axes[a].stride < 0);
  }

  template <int a>
  __forceinline__ bool may_read(const Point<Index>& start, int line) const {
    constexpr TileAxis axis = config.tile[a];
    constexpr bool padded = config.source == StencilSource::halo;
    constexpr bool checked = a < config.rolled && axis.outputs == 1;
    if (padded || checked || (line >= axis.sure[0] && line < axis.sure[1])) return true;
    return within(start.at[a] + line * axis.spacing, axis.length != 0 ? axis.length : args_.in[a].value);
  }

  template <int count>
  __forceinline__ static float operand(const Words<count>& words, int i) {
    const float value = unpack<type>(words, i);
    return config.layer.math == Math::tf32 && !config.pools ? __uint_as_float(ptx::to_tf32(value)) : value;
  }

  /// Calls `take(line, values)` for each line of a row that may hold input. `first` is where its first line
  /// is, or would be if it were not padding.
  template <class Address, class Step, class Take>
  __forceinline__ void read_row(Address first, Step step, const Point<Index>& start, bool inside,
                                const Take& take) const {
    constexpr TileAxis axis = config.tile[2];
    constexpr int vector = config.in_vector;
    constexpr int bytes = vector * in_channels * bytes_of(type);
    constexpr int aligned = config.layer.axes[2].pad + floor_div(-config.layer.axes[2].pad, vector) * vector;
#pragma unroll
    for (int line = aligned; line < axis.lines(); line += vector) {
      if (is_padding<2>(line)) continue;
      auto words = generate_words<words_in(bytes)>([](int) { return config.padding_word(); });
      ptx::load_if<bytes>(inside & may_read<2>(start, line), advance<type>(first, line * axis.spacing * step),
                          words);
#pragma unroll
      for (int i = 0; i < vector; ++i) {
        const auto value = [&](int e) { return operand(words, (i * channels + e) * in_channels / channels); };
        if (within(line + i, axis.lines())) take(line + i, generate_floats<channels>(value));
      }
    }
  }

  using Weights = Pixel[config.row_taps()];

  /// Loads the taps of one line of the window. They are not wanted sooner, and would only hold registers.
  template <class Address>
  __forceinline__ static void load_weights(Address packed, int z, int y, Weights& weights) {
    // With one channel to a channel block, it is taps that are neighbours.
    constexpr int taps = config.channel_block == 1 ? chunk_elements(type) : 1;
    constexpr int in_line = config.tile[2].taps;
    if (z >= config.tile[0].taps || y >= config.tile[1].taps) return;
#pragma unroll
    for (int x = 0; x < in_line; ++x) {
      const int tap = (z * config.tile[1].taps + y) * in_line + x;
      if (tap % taps != 0) continue;
      const auto words =
          load_bytes<taps * channels * bytes_of(type)>(advance<type>(packed, tap * config.channel_block));
#pragma unroll
      for (int e = 0; e < taps * channels; ++e) {
        if (tap + e / channels < config.row_taps())
          weights[tap + e / channels].at[e % channels] = operand(words, e);
      }
    }
  }

  /// Calls `use(output, tap)` for each output along an axis whose window holds `line`.
  template <int a, class Use>
  __forceinline__ static void for_users(int line, const Use& use) {
    constexpr TileAxis axis = config.tile[a];
#pragma unroll
    for (int o = 0; o < axis.outputs; ++o) {
      const int distance = line - o * axis.slide;
      if (distance % axis.step == 0 && within(distance / axis.step, axis.taps)) use(o, distance / axis.step);
    }
  }

  /// Likewise for the rows of the tile. It gives their first outputs and taps.
  template <class Use>
  __forceinline__ static void for_rows(int z, int y, const Use& use) {
    for_users<0>(z, [&](int out_z, int tap_z) {
      for_users<1>(y, [&](int out_y, int tap_y) {
        use((out_z * config.tile[1].outputs + out_y) * width,
            (tap_z * config.tile[1].taps + tap_y) * config.tile[2].taps);
      });
    });
  }

  /// Each input is spent as soon as it is read, so that it holds no register for long.
  template <class Read>
  __forceinline__ void convolve_row(int z, int y, const Weights& weights, const Read& read) {
    read([&](int line, const Pixel& values) {
      for_rows(z, y, [&](int first_output, int first_tap) {
        for_users<2>(line, [&](int o, int tap) {
#pragma unroll
          for (int e = 0; e < channels; ++e) {
            float& sum = acc_[first_output + o].at[e];
            sum = fmaf(values.at[e], weights[first_tap + tap].at[e], sum);
          }
        });
      });
    });
  }

  /// A row of a pool's window gives the same to each row of the tile, so it is reduced once.
  template <class Read>
  __forceinline__ void pool_row(int z, int y, const Read& read) {
    Pixel across[width];
#pragma unroll
    for (int o = 0; o < width; ++o) across[o] = broadcast<channels>(identity_of<reduce>());
    read([&](int line, const Pixel& values) {
      for_users<2>(line, [&](int o, int tap) {
        if (tap == 0) across[o] = values;
        if (tap != 0) reduce_into<reduce>(across[o], values);
      });
    });
    for_rows(z, y, [&](int first_output, int first_tap) {
#pragma unroll
      for (int o = 0; o < width; ++o) {
        const bool starts = first_tap == 0 && config.weight_rows() == 1;
        if (starts) acc_[first_output + o] = across[o];
        if (!starts) reduce_into<reduce>(acc_[first_output + o], across[o]);
      }
    });
  }

  /// `first` is where the row starts.
  template <class Address, class Step>
  __forceinline__ void add_row(int z, int y, Address first, Step step, const Point<Index>& start,
                               const Weights& weights) {
    if (is_padding<0>(z) || is_padding<1>(y)) return;
    const bool inside = may_read<0>(start, z) & may_read<1>(start, y);
    // A branch saves clearing a register for each load, but would keep loads from memory from overlapping.
    constexpr bool branches = config.source == StencilSource::span && !config.pools && width >= 7;
    if (branches && !inside) return;
    const auto read = [&](const auto& take) { read_row(first, step, start, branches || inside, take); };
    if constexpr (config.pools) {
      pool_row(z, y, read);
    } else {
      convolve_row(z, y, weights, read);
    }
  }

  template <class Address, class Step>
  __forceinline__ void add_window(const Lattice<Address, Step>& input, const Point<Index>& start,
                                  Address packed) {
    Step corner = input.origin;
#pragma unroll
    for (int a = 3 - config.layer.rank; a < 3; ++a) corner += static_cast<Step>(start.at[a]) * input.steps[a];
    Weights weights;
    // The compiler would refuse to unroll a loop this large, not seeing how much of it folds away.
    repeat<config.tile[0].lines() * config.tile[1].lines()>([&](int line) {
      constexpr TileAxis depth = config.tile[0];
      constexpr TileAxis height = config.tile[1];
      const int z = line / height.lines();
      const int y = line % height.lines();
      if constexpr (!config.pools) load_weights(packed, z, y, weights);
      const Step first = corner + z * depth.spacing * input.steps[0] + y * height.spacing * input.steps[1];
      add_row(z, y, advance<type>(input.base, first), input.steps[2], start, weights);
    });
  }

  const LayerArgs& args_;
  Index sample_;
  Index channel_;
  Point<Index> corner_{};  ///< The first output.
  Pixel acc_[outputs];
};

}  // namespace convolt
