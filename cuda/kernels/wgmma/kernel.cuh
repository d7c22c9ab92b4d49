// A persistent, warp-specialised implicit GEMM for Hopper. One producer warp loads B by TMA, others load A,
// and consumer warpgroups multiply and store. A and B have separate pipelines, since with a halo one A stage
// serves the K blocks of several taps.
#pragma once

#include "cuda/core/mbarrier_pipeline.cuh"
#include "cuda/core/split_k_cluster.cuh"
#include "cuda/kernels/wgmma/epilogue.cuh"
#include "cuda/kernels/wgmma/loaders.cuh"

namespace convolt {

template <const WgmmaConfig& config>
struct WgmmaBlock {
  static constexpr WgmmaTile tile = config.tile;
  static constexpr WgmmaBudget budget = config.budget;
  static_assert(config.layer.groups == 1 && !config.layer.wide, "one GEMM, with 32-bit indices");
  static_assert(tile.k_bytes == 64 || tile.k_bytes == 128, "a K block is one swizzled row, of two halves");
  static_assert(config.multicast == 1 || config.split_k == 1, "a cluster shares B or splits K, not both");
  static_assert(tile.n % (8 * config.cluster()) == 0, "the blocks of a cluster share N in whole fragments");
  static_assert(config.stored_n() % (4 * config.column_vector()) == 0, "a lane stores whole vectors");
  static_assert(config.bands == 1 || config.a_stage.halo_axes == 0, "a halo runs across whole lines");
  static_assert(!budget.resident_b || config.cluster() == 1, "resident B is loaded by its own block, once");
  static_assert(tile.consumers * budget.consumer_registers + budget.producers * budget.producer_registers <=
                    (tile.consumers + budget.producers) * config.launch_registers(),
                "setmaxnreg would wait for ever");

  static constexpr bool is_3xtf32 = config.layer.math == Math::tf32x3;
  static constexpr int consumer_warps = 4 * tile.consumers;
  /// The longest honest wait is for a lane that repairs 128 accumulators, at 2,048 clocks a multiply-add.
  static constexpr int timeout = 1024 + config.layer.taps() * config.layer.in_channels / 64;

  using View = TileView<config>;
  using Order = PingPong<is_3xtf32 ? tile.consumers : 1>;
  using Mma = WarpgroupMma<config.layer, tile.mmas, tile.n, tile.k_bytes>;
  using BPipeline = MbarrierPipeline<PipelineShape{.stages = budget.b_stages,
                                                   .stage_bytes = config.b_stage_bytes(),
                                                   .barriers_at = config.barriers_at(),
                                                   .producers = 1,
                                                   .consumers = consumer_warps,
                                                   .multicast = config.multicast,
                                                   .timeout = timeout}>;
  using APipeline = MbarrierPipeline<PipelineShape{
      .stages = budget.a_stages,
      .stage_bytes = config.a_stage_bytes(),
      .stages_at = config.a_stages_at(),
      .barriers_at = config.barriers_at() + 16 * budget.b_stages,
      .producers = config.a_stage.load == ALoad::tma ? 1 : config.a_warps() * warp_size,
      .consumers = consumer_warps,
      .multicast = 1,
      .timeout = timeout}>;

  const Pointers& pointers;
  const WgmmaArgs& args;
  int tile_index = block_index() / config.cluster();

  /// The persistent tile scheduler, which every warp runs for itself. False after the block's last tile.
  __forceinline__ bool next_tile() {
    tile_index += static_cast<int>(gridDim.x) / config.cluster();
    return config.split_k == 1 && tile_index < args.tiles;
  }

  /// The main loop: K counts through [A block][tap that shares it]. Both loops run at least once, since a
  /// path around them would make the assembler copy accumulators in flight, and so serialise the MMAs.
  __forceinline__ static void main_loop(const View& view, APipeline& a, BPipeline& b, Mma& mma) {
    AReader<config> reader(view);
    BPipeline previous;    // The B stage that MMAs in flight may still be reading,
    bool is_held = false;  // if it is to be released.
    int a_block = view.first_a_block();
#pragma unroll 1
    do {
      a.consumer_wait();
      reader.stage = a.stage();
      Point<int> tap{};
#pragma unroll 1
      do {
        b.consumer_wait();
        reader.shift = view.shift(tap);
        if constexpr (is_3xtf32) {
          mma.template add_3xtf32<Order>(reader, b.stage());
          if constexpr (!budget.resident_b) b.consumer_release();
        } else {
          mma.template issue_half<0>(reader, b.stage());
          if constexpr (!budget.resident_b) previous.consumer_release(is_held);
          mma.template issue_half<1>(reader, b.stage());
          previous = b;
          is_held = true;
        }
        b.advance();
      } while (view.next_tap(tap));
      a.consumer_release();
      a.advance();
    } while (++a_block < view.end_a_block());
    if constexpr (!is_3xtf32) mma.wait();
    if constexpr (!is_3xtf32 && !budget.resident_b) previous.consumer_release();
  }

  __forceinline__ void consume() {
    constexpr int threads = tile.consumers * warpgroup_size;
    APipeline a;
    BPipeline b;
    Order::open();
#pragma unroll 1
    do {
      const View view(pointers, args, tile_index);
      if constexpr (budget.resident_b) b = {};
      Mma mma;
      if (!view.is_empty()) main_loop(view, a, b, mma);
      const WgmmaEpilogue<config> epilogue(pointers, args.gemm.layer, view);
      if constexpr (config.split_k == 1) {
        epilogue.store(mma.acc);
      } else {
        // The partial sums overwrite the stages, which another consumer may still be reading.
        ptx::sync_threads(consumer_barrier, threads);
        auto totals = reduce_in_cluster<threads, config.split_k>(mma.acc, ptx::shared_base());
        ptx::arrive_at_cluster();
        epilogue.store(totals);
      }
    } while (next_tile());
    Order::close();
    if constexpr (config.multicast > 1) ptx::arrive_at_cluster();
    if constexpr (config.cluster() > 1) ptx::wait_for_cluster();
  }

  __forceinline__ void produce_a(int warp) {
    APipeline a;
    AProducer<config> producer(args, warp);
#pragma unroll 1
    do {
      const View view(pointers, args, tile_index);
#pragma unroll 1
      for (int a_block = view.first_a_block(); a_block < view.end_a_block(); ++a_block, a.advance()) {
        const ABlock block = view.a_block(a_block);
        a.producer_acquire();
        producer.load(view, block, a.stage(), a.full());
      }
    } while (next_tile());
    if constexpr (config.a_stage.load == ALoad::planes) {
      ptx::commit_copies();
      ptx::wait_for_copies<0>();
    }
  }

  __forceinline__ void produce_b() {
    BPipeline b;
#pragma unroll 1
    do {
      const View view(pointers, args, tile_index);
#pragma unroll 1
      for (int a_block = view.first_a_block(); a_block < view.end_a_block(); ++a_block) {
        const ABlock block = view.a_block(a_block);
        Point<int> tap{};
#pragma unroll 1
        do {
          b.producer_acquire();
          const int first_row = view.k_block(block, tap) * config.gemm_n() + view.n0();
          if (ptx::elect_one()) load_b(b, first_row);
          b.advance();
        } while (view.next_tap(tap));
      }
    } while (!budget.resident_b && next_tile());
  }

  /// A tile that overhangs N reads on into the next K block, and those accumulators are dropped.
  __forceinline__ void load_b(const BPipeline& b, int first_row) const {
    const int share = View::multicast_rank() * (tile.n / config.multicast);
    ptx::arrive_expecting(b.full(), config.b_stage_bytes());
#pragma unroll
    for (int term = 0; term < config.b_terms(); ++term) {
      const unsigned target = b.stage() + term * config.term_bytes() + share * tile.k_bytes;
      const int at[] = {0,
                        term * config.taps() * config.channel_blocks() * config.gemm_n() + first_row + share};
      ptx::load_box<(config.multicast > 1)>({target, b.full(), (1 << config.multicast) - 1}, args.weights,
                                            at);
    }
  }
};

template <const WgmmaConfig& config>
__forceinline__ void wgmma(const Pointers& pointers, const WgmmaArgs& args) {
  using Block = WgmmaBlock<config>;
  const int producer_warp = ptx::from_first_lane(warp_index()) - Block::consumer_warps;
  if (producer_warp == 0 && ptx::elect_one()) {
    ptx::prefetch_map(args.weights);
    Block::BPipeline::set_up();
  } else if (producer_warp == 1 && ptx::elect_one()) {
    if constexpr (config.a_stage.load == ALoad::tma) ptx::prefetch_map(args.input);
    Block::APipeline::set_up();
  }
  ptx::sync_block();
  if constexpr (config.multicast > 1) {
    ptx::arrive_at_cluster_relaxed();
    ptx::wait_for_cluster();
  }
  pdl_wait();

  if (producer_warp >= 0) {
    if constexpr (config.moves_registers()) ptx::shrink_registers<config.budget.producer_registers>();
    if (producer_warp == 0) {
      Block{pointers, args}.produce_b();
    } else if (producer_warp <= config.a_warps()) {
      Block{pointers, args}.produce_a(producer_warp - 1);
    }
    ptx::sync_warp();
    // The first barrier is reduce_in_cluster's. The last keeps a block while others may use its memory.
    if constexpr (config.split_k > 1) ptx::sync_cluster();
    if constexpr (config.cluster() > 1) ptx::sync_cluster();
  } else {
    if constexpr (config.moves_registers()) ptx::grow_registers<config.budget.consumer_registers>();
    Block{pointers, args}.consume();
  }
}

}  // namespace convolt
