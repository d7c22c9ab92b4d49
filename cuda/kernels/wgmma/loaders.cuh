// The producers that fill A stages. What lies outside the input arrives as zero, apart from in a span.
#pragma once

#include "cuda/core/channels_first.cuh"
#include "cuda/kernels/wgmma/transposed_stage.cuh"
#include "cuda/ptx/tma.cuh"

namespace convolt {

/// One of the config's `a_warps()`. Without TMA, the warps take a stage's positions round-robin, a pass at a
/// time. That goes on from one stage to the next, so that short stages keep every warp's loads in flight.
template <const WgmmaConfig& config>
class AProducer {
 public:
  __forceinline__ AProducer(const WgmmaArgs& args, int warp) : args_(args), next_(warp * pass) {}

  __forceinline__ void start(const TileView<config>& view) {
    first_position_ = view.first_position() - view.lead();
  }

  /// Makes the warp's share of the arrivals at `full`.
  __forceinline__ void load(const TileView<config>& view, const ABlock& block, unsigned stage,
                            unsigned full) {
    if constexpr (kind == ALoad::tma) {
      load_im2col(view, block, stage, full);
    } else {
#pragma unroll 1
      for (; next_ < config.a_stage.length; next_ += config.a_warps() * pass) {
        if constexpr (kind == ALoad::gather) gather(view, block, stage);
        if constexpr (kind == ALoad::planes) copy_planes(view, block, stage);
        if constexpr (config.copies_chunks()) copy_chunks(view, block, stage);
      }
      next_ -= round_up(config.a_stage.length, pass);
      kind == ALoad::gather ? ptx::arrive(full) : ptx::arrive_after_copies(full);
    }
  }

 private:
  static constexpr ALoad kind = config.a_stage.load;
  static constexpr int bytes = bytes_of(config.layer.x.type);
  static constexpr int vector = config.a_stage.vector;
  /// A lane that gathers collects 128 bytes before it stores any.
  static constexpr int gathered = 128 / config.tile.k_bytes;
  static constexpr int lanes_along_m =
      config.copies_chunks() ? 8 : power_of_two_in(config.a_stage.length / vector, warp_size);
  static constexpr int lanes_along_k = warp_size / lanes_along_m;
  static constexpr int pass = kind == ALoad::gather ? gathered * warp_size : lanes_along_m * vector;

  /// A channel block at one position.
  struct Source {
    const char* start;
    unsigned channel_bytes;
    bool inside;
    int channels;  ///< That the input has from the block's first on.

    /// Unsigned, an address takes two instructions and not four.
    __forceinline__ const char* at(unsigned channel) const {
      return start + static_cast<unsigned long long>(channel_bytes) * channel;
    }
    __forceinline__ bool holds(int channel) const {
      return inside && (config.layer.in_channels % config.block_k() == 0 || channel < channels);
    }
  };

  __forceinline__ static int first_channel(const TileView<config>& view, const ABlock& block) {
    return view.group() * config.layer.in_channels + block.channel_block * config.block_k();
  }

  __forceinline__ Source source(const TileView<config>& view, const ABlock& block, int sample, int pixel,
                                bool inside) const {
    inside &= within(sample, args_.gemm.layer.batch);
    return {
        view.x().at(view.x().offset({inside ? sample : 0, first_channel(view, block), inside ? pixel : 0})),
        static_cast<unsigned>(view.x().channel_stride()) * bytes, inside,
        config.layer.in_channels - block.channel_block * config.block_k()};
  }

  __forceinline__ Source source(const TileView<config>& view, const ABlock& block, int position) const {
    const LayerArgs& layer = args_.gemm.layer;
    Corner<int> at = view.corner(first_position_ + position);
    repeat<3>([&](int a) { at.point.at[a] += view.shift(block).at[a]; });
    return source(view, block, at.sample, pixel_of<config.layer.rank>(at.point, layer.in),
                  is_inside<config.layer.rank>(at.point, layer.in));
  }

  __forceinline__ void load_im2col(const TileView<config>& view, const ABlock& block, unsigned stage,
                                   unsigned full) const {
    // A linear layer is one of a single pixel.
    constexpr int rank = greater(config.layer.rank, 1);
    const Corner<int> corner = view.corner(first_position_);
    int at[rank + 2] = {first_channel(view, block)};
    unsigned short shift[rank];
#pragma unroll
    for (int i = 0; i < rank; ++i) {
      at[1 + i] = corner.point.at[2 - i];
      shift[i] = static_cast<unsigned short>(view.shift(block).at[2 - i]);
    }
    at[rank + 1] = corner.sample;
    if (ptx::elect_one()) {
      ptx::arrive_expecting(full, config.loaded_bytes());
      ptx::load_im2col({stage, full}, args_.input, at, shift);
    }
  }

  __forceinline__ void gather(const TileView<config>& view, const ABlock& block, unsigned stage) const {
    static_assert(bytes == 2, "cp.async can copy floats singly");
    constexpr int chunks = config.tile.k_bytes / chunk_bytes;
    constexpr int per_check = power_of_two_in(config.layer.in_channels, 64);
    GatheredChunk<config.layer.x.type> held[gathered * chunks];
    const auto position = [&](int i) { return next_ + i * warp_size + lane_index(); };
    const auto exists = [&](int i) { return i == 0 || position(i) < config.a_stage.length; };
#pragma unroll
    for (int i = 0; i < gathered; ++i) {
      Source from = source(view, block, position(i));
      from.inside &= exists(i);
#pragma unroll
      for (int c = 0; c < config.block_k(); ++c)
        held[i * chunks + c / 8].load(c % 8, from.at(c), from.holds(c / per_check * per_check));
    }
    // Else the assembler may put a store, which waits for its loads, ahead of the last loads.
    ptx::sync_warp();
#pragma unroll
    for (int i = 0; i < gathered * chunks; ++i) {
      if (exists(i / chunks))
        held[i].store(stage + swizzled<config.tile.k_bytes>(position(i / chunks), i % chunks));
    }
  }

  __forceinline__ void copy_planes(const TileView<config>& view, const ABlock& block, unsigned stage) const {
    const int position = next_ + lane_index() % lanes_along_m * vector;
    const Source from = source(view, block, position);
#pragma unroll 8
    for (int i = 0; i < config.block_k() / lanes_along_k; ++i) {
      const int channel = i * lanes_along_k + lane_index() / lanes_along_m;
      ptx::copy_async<vector * bytes>(stage + channel * config.plane_bytes() + position * bytes,
                                      from.at(channel), from.holds(channel));
    }
  }

  __forceinline__ void copy_chunks(const TileView<config>& view, const ABlock& block, unsigned stage) const {
    const int position = next_ + lane_index() % lanes_along_m * vector;
    if (position >= config.a_stage.length) return;
    int pixel = 0;
    Source from;
    if constexpr (kind == ALoad::lines) {
      // The chunk before the first position is padding, as that position is.
      from = source(view, block, greater(position, -first_position_));
    } else {
      int sample = ((first_position_ + view.span_start(block)) & -vector) + position;
      const bool is_before = sample < 0;
      pixel = divmod(sample, args_.in_sample);
      from = source(view, block, sample, pixel, !is_before);
    }
    const int lane_row = lane_index() / lanes_along_m;
    from.start = from.at(config.channel_in_row(lane_row));
    from.channels -= config.channel_in_row(lane_row);
    const auto target = [&](int first_row, int late) {
      if constexpr (config.a_stage.is_transposed)
        return matrix_slot<config>(position / 8, first_row / 8, late,
                                   slot_of_channel(position / 8, first_row + lane_row));
      return static_cast<unsigned>((first_row + lane_row) * config.plane_bytes() + position * bytes);
    };
    repeat<config.block_k() / lanes_along_k>([&](auto i) {
      constexpr int channel = config.channel_in_row(i * lanes_along_k);
      constexpr int late = config.lateness(i * lanes_along_k);
      ptx::copy_async<chunk_bytes>(
          stage + target(i * lanes_along_k, late), from.at(channel) - late * bytes,
          from.holds(channel) && (kind == ALoad::lines || pixel - late < view.x().channel_stride()));
    });
  }

  const WgmmaArgs& args_;
  int first_position_;
  int next_;  ///< The first position of this warp's next pass.
};

}  // namespace convolt
