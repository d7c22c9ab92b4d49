// An inverted residual, or a part of one, whose wide tensor never leaves the multiprocessor. A block takes a
// tile of outputs through all the layers, a slice of the wide channels at a time:
//
//   barrier | project slice i - 1, expand slice i | barrier | load a later slice, depthwise on slice i
#pragma once

#include "cuda/kernels/block/depthwise.cuh"
#include "cuda/kernels/block/expansion.cuh"
#include "cuda/kernels/block/projection.cuh"

namespace convolt {

/// Stands for a layer that the block does not have.
struct NoLayer {
  template <class... Arguments>
  __forceinline__ explicit NoLayer(const Arguments&... /*arguments*/) {}
};

template <bool present, template <const BlockConfig&> class Layer, const BlockConfig& config>
__forceinline__ auto layer_if(const Pointers& pointers, const BlockArgs& args,
                              const BlockPlace<config>& place) {
  if constexpr (present) {
    return Layer<config>(pointers, args, place);
  } else {
    return NoLayer(pointers, args, place);
  }
}

template <const BlockConfig& config>
__forceinline__ void block(const Pointers& pointers, const BlockArgs& args) {
  constexpr int stages = config.tile.stages;
  constexpr bool reloads = config.slices_per_block() > stages;
  static_assert(config.x.type != Storage::f32 && config.x.channels_last() && config.x.vector == 8,
                "pixels are whole chunks of a 16-bit type");
  static_assert(!config.last.wide, "indices have 32 bits");
  static_assert(stages >= 2 || !reloads, "one stage loads while another is read");
  static_assert(!config.sums || !config.projects, "the sums are of y");

  const BlockPlace<config> place(args);
  const BlockLoader<config> loader(pointers, args, place);
  const int first = place.first_slice();
  const int count = place.slice_count();
  const auto stage = [](unsigned i) { return ptx::shared_base() + i % stages * config.stage_bytes(); };
  const auto load_later = [&](int i) {
    if (!reloads || i == 0) return;
    if (const int later = i - 1 + stages; later < count) {
      loader.load_constants(stage(later), first + later);
      if constexpr (!config.expands()) loader.load_slice(stage(later), first + later);
    }
    ptx::commit_copies();
  };

  pdl_wait();
#pragma unroll 1
  for (int i = 0; i < lesser(stages, count); ++i) loader.load_constants(stage(i), first + i);
  auto expansion = layer_if<config.expands(), Expansion>(pointers, args, place);
  auto depthwise = layer_if<!config.gates(), Depthwise>(pointers, args, place);
  auto projection = layer_if<config.projects, Projection>(pointers, args, place);
  if constexpr (config.expands()) loader.load_box();
#pragma unroll 1
  for (int i = 0; i < stages; ++i) {
    if constexpr (!config.expands()) {
      if (i < count) loader.load_slice(stage(i), first + i);
    }
    ptx::commit_copies();
  }

  // What follows the depthwise layer of slice `i`, and a barrier.
  const auto consume = [&](int i) {
    if constexpr (config.projects) projection.add(stage(i));
    if constexpr (config.sums) depthwise.store_sums(first + i);
  };
#pragma unroll 1
  for (int i = 0; i < count; ++i) {
    ptx::wait_for_copies<reloads ? stages - 2 : 0>();
    ptx::sync_block();
    if constexpr (config.gates()) {
      load_later(i);
      consume(i);
    } else {
      if (i > 0) consume(i - 1);
      if constexpr (config.expands()) expansion.run(stage(i));
      if (config.expands() || i > 0) ptx::sync_block();
      load_later(i);
      depthwise.run(stage(i), first + i);
    }
  }
  if constexpr (!config.gates() && (config.projects || config.sums)) {
    ptx::sync_block();
    consume(count - 1);
  }
  if constexpr (config.projects) projection.finish();
}

}  // namespace convolt
