// The implicit GEMM on Hopper's tensor cores. A block stays for many tiles. One warp loads filters, others
// load strips of the input, and whole warpgroups multiply; two rings of buffers lie between them.
#pragma once

#include "cuda/core/cluster_sum.cuh"
#include "cuda/core/ring.cuh"
#include "cuda/core/warpgroup_product.cuh"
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
      ptx::prefetch_map(args_.filters);
      FilterRing::set_up();
    } else if (warp == 1 && ptx::elect_one()) {
      if constexpr (config.strip.feed == Feed::tma) ptx::prefetch_map(args_.input);
      StripRing::set_up();
    }
    ptx::sync_block();
    if constexpr (config.sharers > 1) {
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
  using View = StripView<config>;
  static constexpr WgmmaTile tile = config.tile;
  static constexpr WgmmaBudget budget = config.budget;
  static constexpr int consumer_warps = 4 * tile.consumers;
  static constexpr int consumer_threads = tile.consumers * warpgroup_size;
  /// The longest honest wait is for a consumer that recomputes 128 non-finite sums, at 2,048 clocks a
  /// product.
  static constexpr int patience = 1024 + config.layer.taps() * config.layer.channels / 64;

  using Turns = TurnsOf<config.layer.math == Math::tf32x3 ? tile.consumers : 1>;
  using Product = WarpgroupProduct<config.layer.x.type, config.layer.math, tile.products, tile.columns,
                                   tile.depth_bytes, Turns>;
  using FilterRing = Ring<RingShape{.stages = budget.filter_stages,
                                    .stage_bytes = config.filter_bytes(),
                                    .barriers_at = config.barriers_at(),
                                    .fillers = 1,
                                    .readers = consumer_warps,
                                    .sharers = config.sharers,
                                    .patience = patience}>;
  using StripRing =
      Ring<RingShape{.stages = budget.strip_stages,
                     .stage_bytes = config.strip_bytes(),
                     .stages_at = config.strips_at(),
                     .barriers_at = config.barriers_at() + 16 * budget.filter_stages,
                     .fillers = config.strip.feed == Feed::tma ? 1 : config.strip_warps() * warp_size,
                     .readers = consumer_warps,
                     .sharers = 1,
                     .patience = patience}>;

  /// With `once`, only the block's first tile.
  template <bool once, class Body>
  __forceinline__ void for_each_tile(const Body& body) const {
    int index = block_index() / config.cluster();
#pragma unroll 1
    do {
      body(View(pointers_, args_, index));
      index += static_cast<int>(gridDim.x) / config.cluster();
    } while (!once && config.parts == 1 && index < args_.tiles);
  }

  __forceinline__ void consume() const {
    StripRing strips;
    FilterRing filters;
    Turns::open();
    for_each_tile<false>([&](const View& view) {
      if constexpr (budget.keeps_filters) filters = {};
      Product product;
      if (!view.is_empty()) multiply(view, strips, filters, product);
      store(view, product.sums);
    });
    Turns::close();
    if constexpr (config.sharers > 1) ptx::arrive_at_cluster();
    if constexpr (config.cluster() > 1) ptx::wait_for_cluster();
  }

  __forceinline__ static void multiply(const View& view, StripRing& strips, FilterRing& filters,
                                       Product& product) {
    const StripReader<config> reader(view, 16 * tile.products * warp_index());
    FilterRing held;
    bool holds = false;
    const auto retire = [&] {
      if constexpr (!budget.keeps_filters) held.release(holds);
    };
    view.for_each_strip([&](const Strip&) {
      strips.wait_until_full();
      view.for_each_tap([&](int shift, int /*tap*/) {
        filters.wait_until_full();
        product.add([&](int i, int slice) { return reader.fragment(strips.buffer(), shift, i, slice); },
                    filters.buffer(), retire);
        held = filters;
        holds = true;
        if constexpr (!Product::lags) retire();
        filters.advance();
      });
      strips.release();
      strips.advance();
    });
    product.finish();
    if constexpr (Product::lags) retire();
  }

  __forceinline__ void store(const View& view, float (&sums)[tile.products][tile.columns / 2]) const {
    const Panel<config> panel(pointers_, args_.product.layer, view);
    if constexpr (config.parts == 1) {
      panel.store(sums);
    } else {
      // The sums overwrite the rings, which another consumer may still be reading.
      ptx::sync_threads(common_barrier, consumer_threads);
      typename Panel<config>::Sums totals;
      join_in_cluster<consumer_threads>(sums, totals, ptx::shared_base());
      ptx::arrive_at_cluster();
      panel.store(totals);
    }
  }

  __forceinline__ void produce(int warp) const {
    if (warp == 0) {
      load_filters();
    } else if (warp <= config.strip_warps()) {
      load_strips(warp - 1);
    }
    ptx::sync_warp();
    // The first barrier is join_in_cluster's. The last keeps a block while others may use its memory.
    if constexpr (config.parts > 1) ptx::sync_cluster();
    if constexpr (config.cluster() > 1) ptx::sync_cluster();
  }

  __forceinline__ void load_strips(int warp) const {
    StripRing strips;
    StripLoader<config> loader(args_, warp);
    for_each_tile<false>([&](const View& view) {
      if (view.is_empty()) return;
      view.for_each_strip([&](const Strip& strip) {
        strips.wait_until_free();
        loader.load(view, strip, strips.buffer(), strips.full());
        strips.advance();
      });
    });
  }

  __forceinline__ void load_filters() const {
    FilterRing filters;
    for_each_tile<budget.keeps_filters>([&](const View& view) {
      if (view.is_empty()) return;
      view.for_each_strip([&](const Strip& strip) {
        view.for_each_tap([&](int /*shift*/, int tap) {
          filters.wait_until_free();
          const int step = (strip.tap + tap) * config.slabs() + strip.slab;
          if (ptx::elect_one()) load_step(filters, step * config.columns() + view.first_column());
          filters.advance();
        });
      });
    });
  }

  /// A tile that overhangs the columns reads on into the next step's, and those sums are dropped.
  __forceinline__ void load_step(const FilterRing& filters, int first_row) const {
    const int share = View::sharer() * (tile.columns / config.sharers);
    ptx::arrive_expecting(filters.full(), config.filter_bytes());
#pragma unroll
    for (int term = 0; term < config.terms(); ++term) {
      const unsigned target = filters.buffer() + term * config.term_bytes() + share * tile.depth_bytes;
      const int at[] = {0, term * config.taps() * config.slabs() * config.columns() + first_row + share};
      ptx::load_box<(config.sharers > 1)>({target, filters.full(), (1 << config.sharers) - 1}, args_.filters,
                                          at);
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
