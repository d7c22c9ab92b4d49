// An inverted residual, or a part of one, whose wide tensor never leaves the multiprocessor. A block takes a
// tile of outputs through all the layers, a slice of the wide channels at a time:
//
//   barrier | project slice i - 1, expand slice i | barrier | load a later slice, depthwise on slice i
//
// With wgmma, the expansion multiplies slice i + 1 during that depthwise layer.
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
  constexpr bool ahead = config.expands_ahead();
  // Fills the stage that iteration `i` has freed.
  const auto load_later = [&](int i) {
    if (!reloads || (i == 0 && !ahead)) return;
    if (const int later = i - (ahead ? 0 : 1) + stages; config.expands() && later < count)
      loader.load_expand_weights(stage(later), first + later);
    if (const int later = i - 1 + stages; i > 0 && later < count) {
      loader.load_constants(stage(later), first + later);
      if constexpr (!config.expands()) loader.load_slice(stage(later), first + later);
    }
    ptx::commit_copies();
  };

#pragma unroll 1
  for (int i = 0; i < lesser(stages, count); ++i) {
    if constexpr (config.expands()) loader.load_expand_weights(stage(i), first + i);
    loader.load_constants(stage(i), first + i);
  }
  auto expansion = layer_if<config.expands(), Expansion>(pointers, args, place);
  auto depthwise = layer_if<!config.gates(), Depthwise>(pointers, args, place);
  auto projection = layer_if<config.projects, Projection>(pointers, args, place);
  pdl_wait();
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
  const auto await_stage = [] {
    ptx::wait_for_copies<reloads ? stages - 2 : 0>();
    publish_tiles<config.tile.wgmma>();
  };
  if constexpr (ahead) {
    await_stage();
    expansion.start(stage(0));
    expansion.wait();
  }
#pragma unroll 1
  for (int i = 0; i < count; ++i) {
    if (!ahead || i > 0) await_stage();
    if constexpr (config.gates()) {
      if (!config.tile.wgmma) load_later(i);
      consume(i);
      if (config.tile.wgmma) load_later(i);
      projection.wait();
    } else {
      // A load that followed wgmma would queue behind its reads of shared memory.
      if constexpr (ahead) expansion.read_operands(stage(i));
      if (i > 0) consume(i - 1);
      if constexpr (config.expands() && !ahead) expansion.read_operands(stage(i));
      if constexpr (config.expands()) expansion.run(stage(i));
      if constexpr (config.projects) projection.wait();
      if (config.expands() || i > 0) ptx::sync_block();
      if constexpr (ahead) {
        if (i + 1 < count) expansion.start(stage(i + 1));
      }
      load_later(i);
      depthwise.run(stage(i), first + i);
      if constexpr (ahead) expansion.wait();
    }
  }
  if constexpr (!config.gates() && (config.projects || config.sums)) {
    publish_tiles<config.tile.wgmma>();
    consume(count - 1);
  }
  if constexpr (config.projects) {
    projection.wait();
    projection.finish();
  }
}

}  // namespace convolt
