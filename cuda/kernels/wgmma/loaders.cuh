// Bring strips into shared memory, and read fragments out of them. What lies outside the input arrives as
// zero.
#pragma once

#include "cuda/core/channels_first.cuh"
#include "cuda/core/warp_mma.cuh"
#include "cuda/kernels/wgmma/view.cuh"
#include "cuda/ptx/tma.cuh"

namespace convolt {

/// Each of the config's `a_warps()` has one. `load` makes the warp's share of the arrivals at `full`.
template <const WgmmaConfig& config, ALoad feed = config.a_stage.load>
class ALoader;

template <const WgmmaConfig& config>
class ALoader<config, ALoad::tma> {
 public:
  __forceinline__ ALoader(const WgmmaArgs& args, int /*warp*/) : map_(args.input) {}

  __forceinline__ void load(const TileView<config>& view, const Strip& strip, unsigned buffer,
                            unsigned full) const {
    // A linear layer is one of a single pixel.
    constexpr int rank = greater(config.layer.rank, 1);
    const auto corner = view.corner(view.position(0));
    int at[rank + 2] = {strip.channel_block * config.block_k()};
    unsigned short shift[rank];
#pragma unroll
    for (int i = 0; i < rank; ++i) {
      at[1 + i] = corner.point.at[2 - i];
      shift[i] = static_cast<unsigned short>(strip.shift[2 - i]);
    }
    at[rank + 1] = corner.sample;
    if (ptx::elect_one()) {
      ptx::arrive_expecting(full, config.a_stage_bytes());
      ptx::load_im2col({buffer, full}, map_, at, shift);
    }
  }

 private:
  const ptx::TensorMap& map_;
};

/// Deals a strip's positions to the warps, `hand` at a time. The deal goes on from one strip to the next, so
/// that short strips keep every warp's loads in flight.
template <const WgmmaConfig& config, int hand>
class StripDeal {
 public:
  /// A slab of channels at one position.
  struct Source {
    const char* start;
    unsigned channel_bytes;
    bool inside;
    int channels;  ///< That the input has from the slab's first on.

    /// Unsigned, an address takes two instructions and not four.
    __forceinline__ const char* at(unsigned channel) const {
      return start + static_cast<unsigned long long>(channel_bytes) * channel;
    }
    __forceinline__ bool holds(int channel) const {
      return inside && (config.layer.in_channels % config.block_k() == 0 || channel < channels);
    }
  };

  __forceinline__ StripDeal(const WgmmaArgs& args, int warp) : layer_(args.gemm.layer), next_(warp * hand) {}

  /// Calls `body(first position)` for each of this warp's hands.
  template <class Body>
  __forceinline__ void for_each_hand(const Body& body) {
#pragma unroll 1
    for (; next_ < config.a_stage.length; next_ += config.a_warps() * hand) body(next_);
    next_ -= round_up(config.a_stage.length, hand);
  }

  __forceinline__ Source source(const TileView<config>& view, const Strip& strip, int position) const {
    auto [sample, point] = view.corner(view.position(0) + position);
    bool inside = sample < static_cast<int>(layer_.batch);
    repeat<3, 3 - config.layer.rank>([&](auto a) {
      point.at[a] += strip.shift[a];
      inside &= within(point.at[a], layer_.in[a].value);
    });
    const int channel = strip.channel_block * config.block_k();
    const int pixel = pixel_of<config.layer.rank>(point, layer_.in);
    return {view.x().at(view.x().offset({inside ? sample : 0, channel, inside ? pixel : 0})),
            static_cast<unsigned>(view.x().channel_stride()) * view.x().element_bytes, inside,
            config.layer.in_channels - channel};
  }

 private:
  const LayerArgs& layer_;
  int next_;
};

// No copy is narrower than 4 bytes, so 16-bit elements go through registers. A thread collects 128 bytes
// before it stores any, and neighbouring threads take neighbouring pixels.
template <const WgmmaConfig& config>
class ALoader<config, ALoad::gather> {
 public:
  __forceinline__ ALoader(const WgmmaArgs& args, int warp) : deal_(args, warp) {}

  __forceinline__ void load(const TileView<config>& view, const Strip& strip, unsigned buffer,
                            unsigned full) {
    deal_.for_each_hand([&](int first) {
      GatheredChunk<config.layer.x.type> chunks[iterations][Tile::chunks];
      const auto position = [&](int iteration) { return first + iteration * warp_size + lane_index(); };
      const auto is_due = [&](int iteration) {
        return iteration == 0 || position(iteration) < config.a_stage.length;
      };
#pragma unroll
      for (int iteration = 0; iteration < iterations; ++iteration) {
        auto source = deal_.source(view, strip, position(iteration));
        source.inside &= is_due(iteration);
#pragma unroll
        for (int channel = 0; channel < config.block_k(); ++channel) {
          chunks[iteration][channel / 8].load(channel % 8, source.at(channel),
                                              source.holds(channel / channel_run * channel_run));
        }
      }
#pragma unroll
      for (int iteration = 0; iteration < iterations; ++iteration) {
#pragma unroll
        for (int chunk = 0; chunk < Tile::chunks; ++chunk) {
          if (is_due(iteration))
            chunks[iteration][chunk].store(buffer + Tile::offset(position(iteration), chunk));
        }
      }
    });
    ptx::arrive(full);
  }

 private:
  using Tile = SwizzledRows<config.tile.k_bytes>;
  static constexpr int iterations = 128 / config.tile.k_bytes;
  static constexpr int channel_run = power_of_two_in(config.layer.in_channels, 64);

  StripDeal<config, iterations * warp_size> deal_;
};

template <const WgmmaConfig& config>
class ALoader<config, ALoad::planes> {
 public:
  __forceinline__ ALoader(const WgmmaArgs& args, int warp) : deal_(args, warp) {}
  __forceinline__ ~ALoader() {
    ptx::commit_copies();
    ptx::wait_for_copies<0>();
  }

  __forceinline__ void load(const TileView<config>& view, const Strip& strip, unsigned buffer,
                            unsigned full) {
    deal_.for_each_hand([&](int first) {
      const int position = first + lane_index() % across * run;
      const auto source = deal_.source(view, strip, position);
#pragma unroll 8
      for (int iteration = 0; iteration < config.block_k() / down; ++iteration) {
        const int channel = iteration * down + lane_index() / across;
        ptx::copy_async<run * bytes>(buffer + channel * config.plane_bytes() + position * bytes,
                                     source.at(channel), source.holds(channel));
      }
    });
    ptx::arrive_after_copies(full);
  }

 private:
  static constexpr int bytes = bytes_of(config.layer.x.type);
  static constexpr int run = config.a_stage.vector;
  static constexpr int across = power_of_two_in(config.a_stage.length / run, warp_size);
  static constexpr int down = warp_size / across;

  StripDeal<config, across * run> deal_;
};

/// Reads a warp's rows of a strip as fragments. Each lane names its own row, so any shift will do, which a
/// matrix descriptor does not promise.
template <const WgmmaConfig& config>
class AReader {
 public:
  __forceinline__ AReader(const TileView<config>& view, int warp_row) {
    const int lane = lane_index();
    const int row = warp_row + (!by_planes ? lane % 16 : singly ? lane / 4 : lane / 8 % 2 * 8);
#pragma unroll
    for (int i = 0; i < config.tile.mmas * each; ++i) {
      const int own = row + i * 16 / each;
      positions_[i] = config.a_stage.halo_axes == 0 ? own : view.position(own) - view.position(0);
    }
  }

  __forceinline__ Words<4> fragment(unsigned buffer, int shift, int product, int k_step) const {
    const int lane = lane_index();
    if constexpr (!by_planes) {
      const unsigned first =
          SwizzledRows<config.tile.k_bytes>::offset(positions_[product] + shift, lane / 16);
      return ptx::load_matrices<4>(buffer + (first ^ k_step * mma_k_bytes));
    } else if constexpr (singly) {
      Words<4> words;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int channel = 8 * k_step + i / 2 * 4 + lane % 4;
        const int position = positions_[2 * product + i % 2] + shift;
        words.at[i] = ptx::load_shared<1>(buffer + channel * config.plane_bytes() + 4 * position).at[0];
      }
      return words;
    } else {
      static_assert(config.a_stage.halo_axes == 0, "ldmatrix turns aligned runs only");
      const int channel = 16 * k_step + lane / 16 * 8 + lane % 8;
      return ptx::load_matrices_transposed(buffer + channel * config.plane_bytes() + 2 * positions_[product]);
    }
  }

 private:
  static constexpr bool by_planes = config.a_stage.load == ALoad::planes;
  static constexpr bool singly = by_planes && config.layer.x.type == Storage::f32;
  static constexpr int each = singly ? 2 : 1;

  int positions_[config.tile.mmas * each];
};

}  // namespace convolt
