// The implicit GEMM on Hopper's tensor cores. A block stays for many tiles. One warp loads filters, others
// load strips of the input, and whole warpgroups multiply; two rings of buffers lie between them.
#pragma once

#include "cuda/core/mbarrier_pipeline.cuh"
#include "cuda/core/split_k_cluster.cuh"
#include "cuda/core/warpgroup_mma.cuh"
#include "cuda/kernels/wgmma/epilogue.cuh"
#include "cuda/kernels/wgmma/loaders.cuh"

namespace convolt {

template <const WgmmaConfig& config>
class WgmmaBlock {
 public:
  __forceinline__ WgmmaBlock(const Pointers& pointers, const WgmmaArgs& args)
      : pointers_(pointers), args_(args) {}

  __forceinline__ void run() const {
    const int warp = ptx::from_first_lane(warp_index()) - consumer_warps;
    if (warp == 0 && ptx::elect_one()) {
      ptx::prefetch_map(args_.weights);
      BPipeline::set_up();
    } else if (warp == 1 && ptx::elect_one()) {
      if constexpr (config.a_stage.load == ALoad::tma) ptx::prefetch_map(args_.input);
      APipeline::set_up();
    }
    ptx::sync_block();
    if constexpr (config.multicast > 1) {
      ptx::arrive_at_cluster_relaxed();
      ptx::wait_for_cluster();
    }
    pdl_wait();

    if (warp >= 0) {
      if constexpr (config.moves_registers()) ptx::shrink_registers<budget.producer_registers>();
      produce(warp);
    } else {
      if constexpr (config.moves_registers()) ptx::grow_registers<budget.consumer_registers>();
      consume();
    }
  }

 private:
  using View = TileView<config>;
  static constexpr WgmmaTile tile = config.tile;
  static constexpr WgmmaBudget budget = config.budget;
  static constexpr int consumer_warps = 4 * tile.consumers;
  static constexpr int consumer_threads = tile.consumers * warpgroup_size;
  /// The longest honest wait is for a consumer that recomputes 128 non-finite sums, at 2,048 clocks a
  /// product.
  static constexpr int timeout = 1024 + config.layer.taps() * config.layer.in_channels / 64;

  using Order = PingPong<config.layer.math == Math::tf32x3 ? tile.consumers : 1>;
  using Product =
      WarpgroupMma<config.layer.x.type, config.layer.math, tile.mmas, tile.n, tile.k_bytes, Order>;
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

  /// With `once`, only the block's first tile.
  template <bool once, class Body>
  __forceinline__ void for_each_tile(const Body& body) const {
    int index = block_index() / config.cluster();
#pragma unroll 1
    do {
      body(View(pointers_, args_, index));
      index += static_cast<int>(gridDim.x) / config.cluster();
    } while (!once && config.split_k == 1 && index < args_.tiles);
  }

  __forceinline__ void consume() const {
    APipeline strips;
    BPipeline filters;
    Order::open();
    for_each_tile<false>([&](const View& view) {
      if constexpr (budget.resident_b) filters = {};
      Product product;
      if (!view.is_empty()) multiply(view, strips, filters, product);
      store(view, product.acc);
    });
    Order::close();
    if constexpr (config.multicast > 1) ptx::arrive_at_cluster();
    if constexpr (config.cluster() > 1) ptx::wait_for_cluster();
  }

  __forceinline__ static void multiply(const View& view, APipeline& strips, BPipeline& filters,
                                       Product& product) {
    const AReader<config> reader(view, 16 * tile.mmas * warp_index());
    BPipeline held;
    bool holds = false;
    const auto retire = [&] {
      if constexpr (!budget.resident_b) held.consumer_release(holds);
    };
    view.for_each_strip([&](const Strip&) {
      strips.consumer_wait();
      view.for_each_tap([&](int shift, int /*tap*/) {
        filters.consumer_wait();
        product.add([&](int i, int k_step) { return reader.fragment(strips.buffer(), shift, i, k_step); },
                    filters.buffer(), retire);
        held = filters;
        holds = true;
        if constexpr (!Product::lags) retire();
        filters.advance();
      });
      strips.consumer_release();
      strips.advance();
    });
    product.finish();
    if constexpr (Product::lags) retire();
  }

  __forceinline__ void store(const View& view, float (&acc)[tile.mmas][tile.n / 2]) const {
    const WgmmaEpilogue<config> panel(pointers_, args_.gemm.layer, view);
    if constexpr (config.split_k == 1) {
      panel.store(acc);
    } else {
      // The sums overwrite the rings, which another consumer may still be reading.
      ptx::sync_threads(consumer_barrier, consumer_threads);
      typename WgmmaEpilogue<config>::Sums totals;
      reduce_in_cluster<consumer_threads>(acc, totals, ptx::shared_base());
      ptx::arrive_at_cluster();
      panel.store(totals);
    }
  }

  __forceinline__ void produce(int warp) const {
    if (warp == 0) {
      load_filters();
    } else if (warp <= config.a_warps()) {
      load_strips(warp - 1);
    }
    ptx::sync_warp();
    // The first barrier is reduce_in_cluster's. The last keeps a block while others may use its memory.
    if constexpr (config.split_k > 1) ptx::sync_cluster();
    if constexpr (config.cluster() > 1) ptx::sync_cluster();
  }

  __forceinline__ void load_strips(int warp) const {
    APipeline strips;
    ALoader<config> loader(args_, warp);
    for_each_tile<false>([&](const View& view) {
      if (view.is_empty()) return;
      view.for_each_strip([&](const Strip& strip) {
        strips.producer_acquire();
        loader.load(view, strip, strips.buffer(), strips.full());
        strips.advance();
      });
    });
  }

  __forceinline__ void load_filters() const {
    BPipeline filters;
    for_each_tile<budget.resident_b>([&](const View& view) {
      if (view.is_empty()) return;
      view.for_each_strip([&](const Strip& strip) {
        view.for_each_tap([&](int /*shift*/, int tap) {
          filters.producer_acquire();
          const int step = (strip.tap + tap) * config.channel_blocks() + strip.channel_block;
          if (ptx::elect_one()) load_step(filters, step * config.gemm_n() + view.first_column());
          filters.advance();
        });
      });
    });
  }

  /// A tile that overhangs the columns reads on into the next step's, and those sums are dropped.
  __forceinline__ void load_step(const BPipeline& filters, int first_row) const {
    const int share = View::multicast_rank() * (tile.n / config.multicast);
    ptx::arrive_expecting(filters.full(), config.b_stage_bytes());
#pragma unroll
    for (int term = 0; term < config.b_terms(); ++term) {
      const unsigned target = filters.buffer() + term * config.term_bytes() + share * tile.k_bytes;
      const int at[] = {0,
                        term * config.taps() * config.channel_blocks() * config.gemm_n() + first_row + share};
      ptx::load_box<(config.multicast > 1)>({target, filters.full(), (1 << config.multicast) - 1},
                                            args_.weights, at);
    }
  }

  const Pointers& pointers_;
  const WgmmaArgs& args_;
};

template <const WgmmaConfig& config>
__forceinline__ void wgmma(const Pointers& pointers, const WgmmaArgs& args) {
  WgmmaBlock<config>(pointers, args).run();
}

}  // namespace convolt
