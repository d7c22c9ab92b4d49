// Every family's epilogue: bias, residual and activation, a fused pool, rounding, and the store.
#pragma once

#include "cuda/core/epilogue_tile.hpp"
#include "cuda/core/expression.cuh"
#include "cuda/core/tensor.cuh"

namespace convolt {

/// The output pixel that a row of a tile stands for. Tiles overhang the output, so there may be none.
template <class Index>
struct PixelCoord {
  bool valid;
  Index sample;
  Index pixel;
};

/// The output that a row and a column stand for.
template <class Index>
struct OutputCoord {
  PixelCoord<Index> row;
  Index channel;
  bool has_channel;

  __forceinline__ bool valid() const { return row.valid && has_channel; }
  __forceinline__ Coord<Index> coord() const { return {row.sample, channel, row.pixel}; }
  /// The same if it is valid, and otherwise one that is, so that operands can be loaded with no branch.
  __forceinline__ Coord<Index> clamped() const {
    return {row.valid ? row.sample : 0, has_channel ? channel : 0, row.valid ? row.pixel : 0};
  }
};

/// A vector of `width` outputs. Making one loads its operands, so make several before storing the first:
/// the compiler cannot move a load above a store by itself.
template <const LayerConfig& layer, Along along, int width>
class OutputVector {
 public:
  using Index = IndexType<layer.wide>;

  OutputVector() = default;

  /// The whole vector lies in the output, and starts at a multiple of `width` along its axis.
  __forceinline__ OutputVector(const Pointers& pointers, const LayerArgs& args, const Coord<Index>& at,
                               bool with_biases = true)
      : offset_(Output(pointers.y, args.y).offset(at)) {
    load_operands(pointers, args, at, true, with_biases);
  }

  /// Biases are the operands that are the same for all pixels, and residuals the others.
  __forceinline__ void load_operands(const Pointers& pointers, const LayerArgs& args, const Coord<Index>& at,
                                     bool residuals, bool biases) {
    repeat<layer.epilogue.operand_count>([&](auto i) {
      constexpr bool is_bias = layer.epilogue.operands[i].is_same_for_all_pixels();
      const TensorView<layer.epilogue.operands[i], Index> tensor(pointers.operands[i], args.operands[i]);
      if (is_bias ? biases : residuals) operands_[i] = tensor.template load<along, width>(tensor.offset(at));
    });
  }

  __forceinline__ Floats<width> activate(const Floats<width>& acc) const {
    return generate_floats<width>([&](int e) {
      return evaluate<layer.epilogue.expression>(
          [&](int i) { return i == 0 ? acc.at[e] : operands_[greater(i - 1, 0)].at[e]; });
    });
  }

  __forceinline__ void store(const Pointers& pointers, const LayerArgs& args,
                             const Floats<width>& values) const {
    Output(pointers.y, args.y).template store<along>(offset_, values);
  }

  __forceinline__ void finish(const Pointers& pointers, const LayerArgs& args,
                              const Floats<width>& acc) const {
    store(pointers, args, activate(acc));
  }

 private:
  using Output = TensorView<layer.y, Index>;

  Index offset_;
  Floats<width> operands_[greater(layer.epilogue.operand_count, 1)];
};

/// Brings `count` channels of each bias and scale into the L2 cache, long before the epilogue asks for them.
/// Threads that are numbered from 0 share the work.
template <const LayerConfig& layer, int count, int threads = warp_size, class Index>
__forceinline__ void prefetch_channel_operands(const Pointers& pointers, const LayerArgs& args, Index first,
                                               int thread = lane_index()) {
  repeat<layer.epilogue.operand_count>([&](auto i) {
    if constexpr (layer.epilogue.operands[i].is_same_for_all_pixels()) {
      const TensorView<layer.epilogue.operands[i], Index> tensor(pointers.operands[i], args.operands[i]);
      constexpr int in_sector = sector_bytes / tensor.element_bytes;
#pragma unroll
      for (int at = 0; at < count; at += threads * in_sector) {
        const Index channel =
            lesser(first + lesser(at + thread * in_sector, count - 1), layer.total_out_channels() - 1);
        ptx::prefetch_to_l2(tensor.at(tensor.offset({0, channel, 0})));
      }
    }
  });
}

/// A thread's share of a tile's stores.
struct StoreLoop {
  int vector;          ///< Outputs in a store. They are contiguous, and all inside the output or all outside.
  int count;           ///< Of stores, which is rounded up to a multiple of `in_flight`.
  int in_flight;       ///< So many load their operands at once, which takes registers.
  int unroll = count;  ///< Accumulators that are still in registers need all of it.
  FusedPool pool = no_pool;
  int biases_in_flight = in_flight;  ///< It may be a divisor, since these come from a nearer cache.
};

/// `locate(i)` gives the OutputCoord of store `i`, and `read(i, tap)` its accumulators at a tap of the pool.
/// For a layer that takes moments, `keep(i, e, value, is_stored)` gets each output as it is stored, or zero.
template <const LayerConfig& layer, StoreLoop loop, Along along = contiguous_axis(layer.y), class Locate,
          class Read, class Keep = decltype(nullptr)>
__forceinline__ void store_outputs(const Pointers& pointers, const LayerArgs& args, const Locate& locate,
                                   const Read& read, const Keep& keep = {}) {
  constexpr int taps = loop.pool.size();
  constexpr int unroll = loop.unroll;
  constexpr bool biases_lag = loop.biases_in_flight < loop.in_flight;
#pragma unroll unroll
  for (int first = 0; first < loop.count; first += loop.in_flight) {
    OutputVector<layer, along, loop.vector> outputs[loop.in_flight];
    bool valid[loop.in_flight];
#pragma unroll
    for (int i = 0; i < loop.in_flight; ++i) {
      const auto output = locate(first + i);
      valid[i] = output.valid();
      outputs[i] = {pointers, args, layer.epilogue.operand_count == 0 ? output.coord() : output.clamped(),
                    !biases_lag};
    }
#pragma unroll
    for (int i = 0; i < loop.in_flight; ++i) {
      if (biases_lag && i % loop.biases_in_flight == 0) {
#pragma unroll
        for (int j = i; j < i + loop.biases_in_flight; ++j)
          outputs[j].load_operands(pointers, args, locate(first + j).clamped(), false, true);
      }
      if constexpr (layer.takes_moments)
        repeat<loop.vector>([&](int e) {
          if (!valid[i]) keep(first + i, e, 0, false);
        });
      if (!valid[i]) continue;
      Floats<loop.vector> values = outputs[i].activate(read(first + i, 0));
#pragma unroll
      for (int tap = 1; tap < taps; ++tap)
        reduce_into<loop.pool.average ? Fn::sum_over : Fn::max_over>(
            values, outputs[i].activate(read(first + i, tap)));
      if constexpr (loop.pool.average)
        values = generate_floats<loop.vector>([&](int e) { return values.at[e] / taps; });
      outputs[i].store(pointers, args, values);
      if constexpr (layer.takes_moments) {
        const auto rounded = pack<layer.y.type, loop.vector>(values.at);
        repeat<loop.vector>([&](int e) { keep(first + i, e, unpack<layer.y.type>(rounded, e), true); });
      }
    }
  }
}

}  // namespace convolt
