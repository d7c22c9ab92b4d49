// Depthwise convolutions and pools with a window that slides through registers. The three sources differ in
// how a thread comes by its tile and its input.
#pragma once

#include "cuda/core/halo.cuh"
#include "cuda/core/pipeline.cuh"
#include "cuda/kernels/stencil/span.cuh"
#include "cuda/kernels/stencil/tile.cuh"

namespace convolt {

/// Takes a tile's place in its block's share off the low end of `rest`.
template <const StencilConfig& config, class Index>
__forceinline__ Point<Index> divmod_tile(Index& rest, const StencilArgs& args) {
  Point<Index> number{};
  repeat<config.layer.rank>([&](auto i) {
    if constexpr (!config.tile[2 - i].alone()) number.at[2 - i] = divmod(rest, args.tiles.axes[2 - i]);
  });
  return number;
}

/// Computes a tile and stores it straight from registers.
template <const StencilConfig& config, class Input, class Address>
__forceinline__ void run_tile(const Pointers& pointers, const LayerArgs& args, StencilTile<config>& tile,
                              const Input& input, Address weights) {
  const TensorView<config.layer.y, IndexType<config.layer.wide>> y(pointers.y, args.y);
  tile.compute(input, weights);
  tile.finish(pointers, [&](auto corner, auto offset, const auto& values) {
    y.template store<StencilTile<config>::along>(corner + offset, values);
  });
}

template <const StencilConfig& config>
__forceinline__ void stencil_in_place(const Pointers& pointers, const StencilArgs& args) {
  using Index = IndexType<config.layer.wide>;
  Index sample = Index{block_index()} * config.threads() + thread_index();
  const bool valid = sample < static_cast<Index>(args.count);
  const Index in_block = divmod(sample, config.channel_block / config.channel_vector) * config.channel_vector;
  const Point<Index> number = divmod_tile<config>(sample, args);
  const Index channel_block = divmod(sample, config.channel_blocks());
  const Index channel = channel_block * config.channel_block + in_block;
  StencilTile<config> tile(args.layer, sample, channel, number);

  const TensorView<config.layer.x, Index> x(pointers.x, args.layer.x);
  const Index row = x.pixel_stride() * static_cast<Index>(args.layer.in[2].value);
  const Lattice<const char*, Index> input{
      pointers.x,
      x.offset({sample, channel / config.layer.out_channels, 0}),
      {row * static_cast<Index>(args.layer.in[1].value), row, x.pixel_stride()}};
  const char* weights = pointers.w + Offset{channel_block} * config.weight_bytes();

  pdl_wait();
  if (valid && !tile.is_empty())
    run_tile(pointers, args.layer, tile, input, advance<config.layer.x.type>(weights, in_block));
}

/// The pixels of a plane that a block's tiles write and read.
template <const StencilConfig& config, class Index>
struct Band {
  Point<Index> first_tile{};
  Index out[2] = {0, 1};  ///< From the first up to the second.
  Index in[2] = {0, 1};

  /// Takes the band's number off `block`.
  __forceinline__ Band(const StencilArgs& args, Index& block) {
    repeat<3, 3 - config.layer.rank>([&](auto a) {
      const auto in_size = static_cast<Index>(args.layer.in[a].value);
      const auto out_size = static_cast<Index>(args.layer.out[a].value);
      if constexpr (a == config.band) {
        constexpr AxisConfig axis = config.layer.axes[a];
        constexpr int vector = a == 2 ? config.in_vector : 1;
        const auto tiles = static_cast<Index>(args.tiles.axes[a].value);
        const auto clamped = [&](Index at) { return lesser(greater(at - axis.pad, Index{0}), in_size); };
        first_tile.at[a] = divmod(block, args.blocks.axes[a]) * tiles;
        out[0] = first_tile.at[a] * config.tile[a].outputs;
        out[1] = out[0] + tiles * config.tile[a].outputs;
        in[0] = clamped(out[0] * axis.stride) & -vector;
        in[1] = (clamped((out[1] - 1) * axis.stride + axis.extent()) + vector - 1) & -vector;
        out[1] = lesser(out[1], out_size);
      } else {
        for (Index& end : out) end *= out_size;
        for (Index& end : in) end *= in_size;
      }
    });
  }
};

template <const StencilConfig& config>
__forceinline__ void stencil_of_span(const Pointers& pointers, const StencilArgs& args) {
  using Index = IndexType<config.layer.wide>;
  constexpr Storage out_type = config.layer.y.type;
  Index sample = block_index();
  const Band<config, Index> band(args, sample);
  const int most_planes = config.band < 0 ? static_cast<int>(args.tiles.channel_blocks.value) : 1;
  const int first_plane = static_cast<int>(divmod(sample, args.blocks.channel_blocks)) * most_planes;
  const int planes =
      config.band < 0 ? lesser(most_planes, config.layer.total_out_channels() - first_plane) : 1;

  const TensorView<config.layer.x, Index> x(pointers.x, args.layer.x);
  const TensorView<config.layer.y, Index> y(pointers.y, args.layer.y);
  const auto in_plane = [&](int plane) {
    return x.offset({sample, (first_plane + plane) / config.layer.out_channels, 0});
  };
  const Index first_in = in_plane(0) + band.in[0];
  const Index first_out = y.offset({sample, first_plane, band.out[0]});
  const unsigned shared = ptx::shared_base();
  const Span<bytes_of(config.layer.x.type), config.threads()> input(
      shared + args.input_at, x.at(first_in), in_plane(planes - 1) + band.in[1] - first_in);
  const Span<bytes_of(out_type), config.threads()> output(
      shared + args.output_at, y.at(first_out),
      (planes - 1) * y.channel_stride() + band.out[1] - band.out[0]);

  pdl_wait();
  if constexpr (!config.pools) {
    copy_chunks<config.threads()>(shared, pointers.w + Offset{first_plane} * config.weight_bytes(),
                                  planes * config.weight_bytes());
  }
  input.start_load();
  await_copies();

  const auto row = static_cast<unsigned>(args.layer.in[2].value);
#pragma unroll 1
  for (int nth = thread_index(); nth < static_cast<int>(args.count); nth += config.threads()) {
    int plane = nth;
    const Point<int> within_block = divmod_tile<config>(plane, args);
    if (plane >= planes) break;
    Point<Index> number = band.first_tile;
    repeat<3>([&](int a) { number.at[a] += within_block.at[a]; });
    StencilTile<config> tile(args.layer, sample, first_plane + plane, number);
    if (tile.is_empty()) continue;

    // Offsets wrap around on their way to the span, which is short.
    const Lattice<unsigned, unsigned> lattice{input.address(),
                                              static_cast<unsigned>(in_plane(plane) - first_in),
                                              {row * static_cast<unsigned>(args.layer.in[1].value), row, 1}};
    const unsigned weights = shared + plane * config.weight_bytes();
    if constexpr (config.stages_output) {
      tile.compute(lattice, weights);
      tile.finish(pointers, [&](Index corner, Index offset, const Floats<config.out_vector>& values) {
        const unsigned first = advance<out_type>(output.address(), corner - first_out);
        store_bytes<config.out_vector * bytes_of(out_type)>(advance<out_type>(first, offset),
                                                            pack<out_type, config.out_vector>(values.at));
      });
    } else {
      run_tile(pointers, args.layer, tile, lattice, weights);
    }
  }
  if constexpr (config.stages_output) {
    ptx::sync_block();
    output.copy_to_global();
  }
}

template <const StencilConfig& config>
__forceinline__ void stencil_of_halo(const Pointers& pointers, const StencilArgs& args) {
  using Index = IndexType<config.layer.wide>;
  constexpr int rank = config.layer.rank;
  constexpr int multiplier = config.layer.out_channels;
  constexpr HaloConfig halo = config.halo;
  constexpr int tiles[3] = {config.outputs.size[0] / config.tile[0].outputs,
                            config.outputs.size[1] / config.tile[1].outputs,
                            config.outputs.size[2] / config.tile[2].outputs};

  // Blocks that share the cache lines of a pixel are neighbours, so they meet in the L2 cache.
  Index block = block_index();
  const int channel_block = static_cast<int>(divmod(block, config.channel_blocks()));
  const Corner<Index> corner = tile_corner<rank, config.outputs>(block, args.blocks.axes);
  const HaloSource<Index> source{window_corner<config.layer.axes>(corner), channel_block * halo.channels,
                                 config.layer.groups - channel_block * halo.channels};
  const unsigned shared = ptx::shared_base();
  const unsigned weights = shared + halo.bytes();

  pdl_wait_and_load<config.layer.constant_weights>([&] {
    if constexpr (!config.pools) {
      copy_chunks<config.weight_bytes(), config.threads()>(
          weights, pointers.w + Offset{channel_block} * config.weight_bytes());
    }
    prefetch_channel_operands<config.layer, config.channel_block>(pointers, args.layer,
                                                                  channel_block * config.channel_block);
  });
  HaloLoader<config.layer, config.halo>(pointers, args.layer).load(source, shared);
  await_copies();

  constexpr unsigned row = halo.line_bytes / bytes_of(halo.type);
  Lattice<unsigned, unsigned> lattice{shared, 0, {row * halo.shape.size[1], row, halo.channels}};
  unsigned origin = halo.lead * halo.channels;
#pragma unroll
  for (int a = 3 - rank; a < 3; ++a)
    origin -= static_cast<unsigned>(source.corner.point.at[a]) * lattice.steps[a];

  constexpr int lanes = config.channel_block / config.channel_vector;
#pragma unroll 1
  for (int nth = thread_index(); nth < lanes * tiles[0] * tiles[1] * tiles[2]; nth += config.threads()) {
    int rest = nth;
    const int in_block = divmod(rest, lanes) * config.channel_vector;
    const Point<int> within_block = divmod_point<rank>(rest, tiles);
    Point<Index> number{};
    repeat<3>(
        [&](auto a) { number.at[a] = corner.point.at[a] / config.tile[a].outputs + within_block.at[a]; });
    StencilTile<config> tile(args.layer, corner.sample, channel_block * config.channel_block + in_block,
                             number);
    if (tile.is_empty()) continue;
    lattice.origin = origin + in_block / multiplier;
    run_tile(pointers, args.layer, tile, lattice, advance<halo.type>(weights, in_block));
  }
}

template <const StencilConfig& config>
__forceinline__ void stencil(const Pointers& pointers, StencilArgs args) {
  static_assert(config.layer.in_channels == 1 && !config.layer.transposed, "a plain window on each channel");
  static_assert(config.channel_block % config.channel_vector == 0, "threads share a channel block evenly");
  static_assert(config.tile[2].outputs % config.out_vector == 0, "a row of a tile is whole stores");
  static_assert(config.source != (config.channels_last ? StencilSource::span : StencilSource::halo),
                "spans are channels-first, and halo tiles channels-last");
  if constexpr (config.in_width != 0) {
    args.layer.in[2].value = config.in_width;
    args.layer.out[2].value = config.out_width;
  }
  if constexpr (config.source == StencilSource::global) stencil_in_place<config>(pointers, args);
  if constexpr (config.source == StencilSource::span) stencil_of_span<config>(pointers, args);
  if constexpr (config.source == StencilSource::halo) stencil_of_halo<config>(pointers, args);
}

}  // namespace convolt
