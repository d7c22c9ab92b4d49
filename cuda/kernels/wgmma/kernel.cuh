// A persistent, warp-specialised implicit GEMM for Hopper. One producer warp loads B by TMA, others load A,
// and consumer warpgroups multiply and store. A and B have separate pipelines, since with a halo one A stage
// serves the K blocks of several taps.
#pragma once

#include "cuda/core/mbarrier_pipeline.cuh"
#include "cuda/core/split_k_cluster.cuh"
#include "cuda/core/warpgroup_split_mma.cuh"
#include "cuda/kernels/wgmma/epilogue.cuh"
#include "cuda/kernels/wgmma/loaders.cuh"
#include "cuda/kernels/wgmma/prologue.cuh"
#include "cuda/kernels/wgmma/split_stage.cuh"
#include "cuda/kernels/wgmma/weights.cuh"

namespace convolt {

template <const WgmmaConfig& config>
struct WgmmaBlock {
  static constexpr WgmmaTile tile = config.tile;
  static constexpr WgmmaBudget budget = config.budget;
  static_assert(!config.layer.wide, "indices have 32 bits");
  static_assert(tile.k_bytes == 64 || tile.k_bytes == 128, "a K block is one swizzled row, of two halves");
  static_assert(config.multicast == 1 || config.split_k == 1, "a cluster shares B or splits K, not both");
  static_assert(tile.n % (8 * config.multicast) == 0, "the blocks of a cluster share B in whole fragments");
  static_assert(config.stored_n() % (4 * config.column_vector()) == 0, "a lane stores whole vectors");
  static_assert(config.bands == 1 || config.a_stage.halo_axes == 0, "a halo runs across whole lines");
  static_assert(!budget.resident_b || config.cluster() == 1, "resident B is loaded by its own block, once");
  static_assert(tile.consumers * budget.consumer_registers + budget.producers * budget.producer_registers <=
                    (tile.consumers + budget.producers) * config.launch_registers(),
                "setmaxnreg would wait for ever");

  static_assert(config.layer.math != Math::f16x3 ||
                    (tile.mmas == 1 && tile.k_bytes == 128 && !budget.resident_b),
                "3xF16 takes 64 rows of 32 channels at a time, and streams twice the B if it falls back");

  static_assert(!config.is_stacked() ||
                    (tile.mmas == 1 && config.a_stage.halo_axes == 1 && !config.has_planes() &&
                     config.split_k == 1 && !is_split(config.layer.math)),
                "a stack reads whole lines with ldmatrix");

  static constexpr int consumer_warps = 4 * tile.consumers;
  /// The longest honest wait is for a lane that repairs 128 accumulators, at 2,048 clocks a multiply-add.
  static constexpr int timeout = 1024 + config.layer.taps() * config.layer.in_channels / 64;

  using View = TileView<config>;
  using Order = PingPong<is_split(config.layer.math) ? tile.consumers : 1>;
  using Acc = Accumulators<tile.accumulators(), tile.n / 8>;
  using BPipeline = MbarrierPipeline<PipelineShape{.stages = budget.b_stages,
                                                   .stage_bytes = config.b_stage_bytes(),
                                                   .barriers_at = config.barriers_at(),
                                                   .producers = 1,
                                                   .consumers = consumer_warps,
                                                   .multicast = config.multicast,
                                                   .timeout = timeout,
                                                   .reuses = !budget.resident_b && !budget.holds_all}>;
  using APipeline = MbarrierPipeline<PipelineShape{
      .stages = budget.a_stages,
      .stage_bytes = config.a_stage_bytes(),
      .stages_at = config.a_stages_at(),
      .barriers_at = config.a_barriers_at(),
      .producers = config.a_stage.load == ALoad::tma ? 1 : config.a_warps() * warp_size,
      .consumers = consumer_warps,
      .multicast = 1,
      .timeout = timeout,
      .reuses = !budget.holds_all,
      .reworkers = config.reworking_warps() * warp_size}>;

  using SplitK = ClusterSplitK<ClusterSplit{.splits = config.split_k,
                                            .threads = tile.consumers * warpgroup_size,
                                            .m = tile.mmas,
                                            .n = tile.n / 8,
                                            .own_n = config.stored_n() / 8,
                                            .inbox_at = config.inbox_at(),
                                            .barrier_at = config.inbox_barrier_at(),
                                            .timeout = timeout}>;

  const Pointers& pointers;
  const WgmmaArgs& args;
  int tile_index = block_index() / config.cluster();

  /// The persistent tile scheduler, which every warp runs for itself. False after the block's last tile.
  __forceinline__ bool next_tile() {
    tile_index += static_cast<int>(gridDim.x) / config.cluster();
    return config.split_k == 1 && !budget.holds_all && tile_index < args.tiles;
  }

  __forceinline__ static auto reader_of(const View& view) {
    if constexpr (config.masks_rows()) {
      return TransposedReader<config>(view);
    } else {
      return StageReader<config>(view);
    }
  }

  /// The main loop: K counts through [A block][tap that shares it]. Both loops run at least once, since a
  /// path around them would make the assembler copy accumulators in flight, and so serialise the MMAs.
  template <class Mma>
  __forceinline__ static void main_loop(const View& view, ABlock block, APipeline& a, BPipeline& b, Mma mma) {
    auto reader = reader_of(view);
    APipeline previous_a;  // The stages that MMAs in flight may still be reading,
    BPipeline previous_b;
    bool is_held = false;  // if they are to be released.
    const auto release = [&] {
      if constexpr (config.describes_a()) previous_a.consumer_release(is_held);
      previous_b.consumer_release(is_held);
      is_held = false;
    };
#pragma unroll 1
    do {
      // Two tests take no longer than one if nothing lies between them.
      const bool are_ready = config.describes_a() && (a.is_ready() & b.is_ready());
      if (!are_ready) a.consumer_wait();
      reader.start(block, a.stage());
      view.for_taps(block, [&](const Point<int>& tap) {
        reader.seek(tap);
        repeat<Mma::parts>([&](auto part) {
          if (!are_ready) b.consumer_wait();
          mma.template add<part>(reader, b.stage(), release);
          previous_b = b;
          is_held = true;
          b.advance();
        });
      });
      if constexpr (!config.describes_a()) a.consumer_release();
      previous_a = a;
      a.advance();
    } while (view.advance(block));
    mma.finish();
    release();
  }

  /// The main loop of a stack: K counts through [B stage][line of the input].
  template <class Mma>
  __forceinline__ static void stacked_loop(const View& view, ABlock block, APipeline& a, BPipeline& b,
                                           Mma mma) {
    AReader<config> reader(view);
    reader.seek({});
    BPipeline previous_b;
    bool is_held = false;
#pragma unroll 1
    do {
      b.consumer_wait();
      repeat<Mma::parts>([&](auto line) {
        a.consumer_wait();
        reader.start(block, a.stage());
        mma.template add<line>(reader, b.stage(), [&] {
          if (line == 0) previous_b.consumer_release(is_held);
        });
        a.consumer_release();
        a.advance();
      });
      previous_b = b;
      is_held = true;
      b.advance();
    } while (view.advance(block));
    mma.finish();
    previous_b.consumer_release();
  }

  __forceinline__ void multiply(const View& view, APipeline& a, BPipeline& b, Acc& acc) const {
    constexpr WarpgroupShape shape{tile.mmas, tile.n, config.b_row_bytes()};
    const ABlock first = view.first_a_block();
    if (view.is_empty(first)) return;
    if constexpr (config.is_stacked()) {
      constexpr const auto& axes = config.layer.axes;
      constexpr LineStack stack{tile.stack, axes[1].stride, axes[1].kernel, axes[2].kernel};
      stacked_loop(view, first, a, b,
                   WarpgroupMma<config.layer, WarpgroupShape{1, tile.n, tile.k_bytes, stack}, false>(acc));
    } else if constexpr (!is_split(config.layer.math)) {
      main_loop(view, first, a, b, WarpgroupMma<config.layer, shape, config.describes_a()>(acc));
    } else if (const TileWeights<config> weights(pointers, view); !weights.fit_f16()) {
      main_loop(view, first, a, b, Tf32x3Mma<shape, Order, config.b_parts()>(acc));
    } else if constexpr (config.layer.math == Math::f16x3) {
      main_loop(view, first, a, b, F16x3Mma<tile.n, Order>(acc));
      weights.unscale(acc);
    }
  }

  __forceinline__ void consume() {
    APipeline a;
    BPipeline b;
    Order::open();
#pragma unroll 1
    do {
      const View view(pointers, args, tile_index);
      if constexpr (budget.resident_b) b = {};
      const WgmmaEpilogue<config> epilogue(pointers, args.gemm.layer, view);
      pdl_wait();
      epilogue.prefetch_operands();
      Acc acc;
      // Else the path around an empty main loop gets zeros of its own.
      if constexpr (config.skips_taps) repeat<tile.accumulators()>([&](int i) { ptx::pin(acc.at[i]); });
      multiply(view, a, b, acc);
      if constexpr (config.split_k == 1) {
        epilogue.store(acc);
      } else {
        auto totals = SplitK::reduce(acc);
        if (View::split() * config.stored_n() < tile.n) epilogue.store(totals);
      }
    } while (next_tile());
    Order::close();
  }

  __forceinline__ void produce_a(int warp) {
    APipeline a;
    AProducer<config> producer(args, warp);
    APipeline loaded;
    const auto rework = [&] {
      loaded.reworker_wait();
      if constexpr (config.a_stage.is_split) split_floats<config>(loaded.stage(), warp);
      if constexpr (config.a_stage.is_transposed) transpose_span<config>(loaded.stage(), warp);
      loaded.reworker_commit();
      loaded.advance();
    };
    int pending = 0;
#pragma unroll 1
    do {
      const View view(pointers, args, tile_index);
      producer.start(view);
      pdl_wait();
#pragma unroll 1
      for (ABlock block = view.first_a_block(); block.left > 0; view.advance_stage(block), a.advance()) {
        if (!config.a_stage.is_reworked() || warp < config.a_warps()) {
          a.producer_acquire();
          producer.load(view, block, a.stage(), a.full());
        }
        if constexpr (config.a_stage.is_reworked()) {
          if (pending == config.loads_ahead()) rework();
          pending = lesser(pending + 1, config.loads_ahead());
        }
      }
    } while (next_tile());
    if constexpr (config.a_stage.is_reworked()) {
#pragma unroll
      for (int i = 0; i < config.loads_ahead(); ++i) {
        if (i < pending) rework();
      }
    }
    if constexpr (config.has_planes() || config.copies_chunks()) {
      ptx::commit_copies();
      ptx::wait_for_copies<0>();
    }
  }

  __forceinline__ void apply_prologue(int warp) {
    APipeline a;
#pragma unroll 1
    do {
      const View view(pointers, args, tile_index);
      StagePrologue<config> prologue(view, warp);
      pdl_wait();
#pragma unroll 1
      for (ABlock block = view.first_a_block(); block.left > 0; view.advance_stage(block), a.advance()) {
        if (!config.is_stacked() || block.tap.at[1] == 0)
          prologue.load_operands(pointers, args.gemm.layer, block);
        a.reworker_wait();
        prologue.apply(args.gemm.layer, block, a.stage());
        a.reworker_commit();
      }
    } while (next_tile());
  }

  __forceinline__ void produce_b() {
    BPipeline b;
    if constexpr (!config.loads_b_early()) pdl_wait();
#pragma unroll 1
    do {
      const View view(pointers, args, tile_index);
      prefetch_channel_operands<config.layer, tile.n>(pointers, args.gemm.layer, view.first_channel());
      const TileWeights<config> weights(pointers, view);
#pragma unroll 1
      for (ABlock block = view.first_a_block(); block.left > 0; view.advance(block)) {
        view.for_taps(block, [&](const Point<int>& tap) {
#pragma unroll 1
          for (int part = 0; part < weights.parts(); ++part, b.advance()) {
            b.producer_acquire();
            weights.load(args.weights, view.k_block(block, tap), part, b.stage(), b.full());
          }
        });
      }
    } while (!budget.resident_b && next_tile());
    // A block must stay until the others have released its stages.
    if constexpr (config.multicast > 1) {
#pragma unroll
      for (int stage = 0; stage < budget.b_stages; ++stage, b.advance()) b.producer_acquire();
    }
  }
};

template <const WgmmaConfig& config>
__forceinline__ void wgmma(const Pointers& pointers, const WgmmaArgs& args) {
  using Block = WgmmaBlock<config>;
  const int producer_warp = ptx::from_first_lane(warp_index()) - Block::consumer_warps;
  const bool is_elected = ptx::elect_one();
  if (producer_warp == 0 && is_elected) {
    ptx::prefetch_map(args.weights);
    Block::BPipeline::set_up();
  }
  if (producer_warp == 1 && is_elected) {
    if constexpr (config.a_stage.load == ALoad::tma) ptx::prefetch_map(args.input);
    Block::APipeline::set_up();
  }
  if (config.split_k > 1 && producer_warp == 2 && is_elected) Block::SplitK::set_up();
  if (config.masks_rows() && producer_warp == 3)
    ptx::store_shared<1>(ptx::shared_base() + config.zeros_at() + 4 * lane_index(), {0});
  ptx::sync_block();
  // The other blocks' mbarriers must be ready for the first multicast, or for split-K's sums.
  if constexpr (config.cluster() > 1) ptx::arrive_at_cluster_relaxed();
  if constexpr (config.multicast > 1) ptx::wait_for_cluster();

  if (producer_warp >= 0) {
    if constexpr (config.moves_registers()) ptx::shrink_registers<config.budget.producer_registers>();
    if (producer_warp == 0) {
      Block{pointers, args}.produce_b();
    } else if (producer_warp <= greater(config.a_warps(), config.splitting_warps())) {
      Block{pointers, args}.produce_a(producer_warp - 1);
    } else if constexpr (config.layer.has_prologue()) {
      Block{pointers, args}.apply_prologue(producer_warp - 2);
    }
    ptx::sync_warp();
    if constexpr (config.split_k > 1) ptx::wait_for_cluster();
  } else {
    if constexpr (config.moves_registers()) ptx::grow_registers<config.budget.consumer_registers>();
    Block{pointers, args}.consume();
  }
}

}  // namespace convolt
