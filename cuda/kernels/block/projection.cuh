// The last pointwise layer: a GEMM whose K blocks are the slices of the wide tensor.
#pragma once

#include "cuda/core/epilogue.cuh"
#include "cuda/core/split_k.cuh"
#include "cuda/kernels/block/loaders.cuh"
#include "cuda/kernels/block/tiles.cuh"
#if __CUDA_ARCH__ >= 900
#include "cuda/core/split_k_cluster.cuh"
#endif

namespace convolt {

template <const BlockConfig& config>
class Projection {
 public:
  __forceinline__ Projection(const Pointers& pointers, const BlockArgs& args, const BlockPlace<config>& place)
      : pointers_(pointers), args_(args), place_(place) {
#if __CUDA_ARCH__ >= 900
    if constexpr (config.in_cluster) {
      if (thread_index() == 0) ClusterSplitK<cluster>::set_up();
      ptx::sync_warp();
      ptx::arrive_at_cluster_relaxed();
    }
#endif
  }

  /// The slice's tiles are in use until `wait`.
  __forceinline__ void add(unsigned stage) {
    if (!takes_part()) return;
    const OperandTile a{config.gates() ? stage + config.streamed_at() : ptx::shared_base() + config.a_at(),
                        config.a_column_bytes()};
    const OperandTile b{stage + config.project_weights_at(), config.block_n() * chunk_bytes};
    const auto load_a = [&](Words<4>(&fragments)[m], int k) {
#pragma unroll
      for (int i = 0; i < m; ++i) fragments[i] = a.load_a(Warp::first_row(i), k);
      if constexpr (config.gates()) apply_gate(fragments, stage + config.gate_at() + k * mma_k_bytes);
    };
    if constexpr (!tile.wgmma) {
#pragma unroll
      for (int k = 0; k < k_steps; ++k) {
        Fragments<m, n> fragments;
        load_a(fragments.a, k);
        b.load_b(Warp::first_column(), k, fragments.b);
        WarpMma<config.last, m, n>().add(acc_, fragments);
      }
    } else if constexpr (config.gates()) {
      Words<4> fragments[k_steps][m];
#pragma unroll
      for (int k = 0; k < k_steps; ++k) load_a(fragments[k], k);
      Background::template start<k_steps>(acc_, fragments, b, true);
    } else {
      Background::template start<k_steps>(acc_, a, b, true);
    }
  }

  __forceinline__ void wait() {
    if constexpr (tile.wgmma) Background::wait(acc_);
  }

  __forceinline__ void finish() {
    if constexpr (!config.in_cluster) {
      if (SplitK<(tile.splits > 1)>::template reduce<threads, config.threads()>(pointers_, acc_))
        store(acc_, 0);
    }
#if __CUDA_ARCH__ >= 900
    if constexpr (config.in_cluster) {
      if (!takes_part()) return ptx::wait_for_cluster();
      auto totals = ClusterSplitK<cluster>::reduce(acc_);
      store(totals, place_.split * stored_n * 8);
    }
#endif
  }

 private:
  static constexpr BlockTile tile = config.tile;
  static constexpr int m = config.project_m();
  static constexpr int n = tile.project_n;
  static constexpr int stored_n = config.stored_n();
  static constexpr int threads = config.project_threads();
  static constexpr int k_steps = tile.channels / 16;
  using Warp = WarpPlace<tile.project_warps[0], n>;
  using Background = BackgroundGemm<config.x.type, tile.project_warps[0], m, n>;
  static_assert(threads <= config.threads());
#if __CUDA_ARCH__ >= 900
  static constexpr ClusterSplit cluster{.splits = tile.splits,
                                        .threads = threads,
                                        .m = m,
                                        .n = n,
                                        .own_n = stored_n,
                                        .inbox_at = config.inbox_at(),
                                        .barrier_at = config.barrier_at(),
                                        .timeout = 1024};
#endif

  __forceinline__ static bool takes_part() { return threads == config.threads() || thread_index() < threads; }

  /// Each product is rounded, as it would be on its way to memory.
  __forceinline__ static void apply_gate(Words<4> (&a)[m], unsigned address) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const unsigned gate = ptx::load_shared<1>(address + half * chunk_bytes + 4 * lane_in_quad()).at[0];
#pragma unroll
      for (int row = 0; row < 2 * m; ++row) {
        unsigned& pair = a[row / 2].at[2 * half + row % 2];
        pair = ptx::multiply_pairs<config.x.type == Storage::f16>(pair, gate);
      }
    }
  }

  __forceinline__ PixelCoord<int> pixel_of_row(unsigned row) const {
    const unsigned patch = row % tile.patch_count();
    const unsigned nth = row / tile.patch_count();
    const int y = place_.out[0] + patch % tile.patches[0] * tile.patch[0] + nth / tile.patch[1];
    const int x = place_.out[1] + patch / tile.patches[0] * tile.patch[1] + nth % tile.patch[1];
    const bool valid = row < tile.pixels() && (!config.overhangs[0] || y < args_.out[0]) &&
                       (!config.overhangs[1] || x < args_.out[1]);
    return {valid, place_.sample, y * args_.out[1] + x};
  }

  /// The most stores, of `count`, whose operands fit in registers together.
  static constexpr int in_flight(int count, int vector) {
    int most = greater(24 / vector, 1);
    while (count % most != 0) --most;
    return most;
  }

  /// `totals` start at column `first` of the warp's.
  __forceinline__ void store(Accumulators<m, stored_n>& totals, int first) const {
    constexpr int vector = config.store_vector();
    constexpr int count = 4 * m * stored_n / vector;
    // Rows change fastest, and share their per-channel operands.
    store_outputs<config.last, StoreLoop{vector, count, in_flight(count, vector)}, Along::channels>(
        pointers_, args_.last,
        [&](int i) {
          const int column = first + fragment_column<vector>(i / (2 * m) * vector);
          const int channel = place_.n_tile * config.block_n() + Warp::first_column() + column;
          constexpr bool overhangs = config.n_tiles() * config.block_n() > config.last.out_channels;
          return OutputCoord<int>{
              pixel_of_row(Warp::first_row(i / 2 % m) + fragment_row(i % 2)), channel,
              (!config.in_cluster || column < 8 * n) && (!overhangs || channel < config.last.out_channels)};
        },
        [&](int i, int) {
          return generate_floats<vector>(
              [&](int e) { return totals(i % (2 * m), i / (2 * m) * vector + e); });
        });
  }

  const Pointers& pointers_;
  const BlockArgs& args_;
  const BlockPlace<config>& place_;
  Accumulators<m, n> acc_;
};

}  // namespace convolt
