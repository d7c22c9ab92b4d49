// Convolution over a halo tile that is loaded once: each tap is a shifted view of it. Made for groups, it
// also serves dense layers, and transposed ones with their phases along N.
#pragma once

#include "cuda/core/deep_halo.cuh"
#include "cuda/core/epilogue_tile.cuh"
#include "cuda/core/non_finite.cuh"
#include "cuda/core/output_tile.cuh"
#include "cuda/core/pipeline.cuh"
#include "cuda/core/warp_mma.cuh"
#include "cuda/kernels/grouped/config.hpp"

namespace convolt {

/// A warp's tile. Its `m` fragments are the lines of a stack, so one A fragment serves several of them:
///
///   halo line     0   1   2   3
///   fragment 0    w0  w1  w2        (w0 to w2 are the lines of the window)
///   fragment 1        w0  w1  w2
template <const GroupedConfig& config>
class StackMma {
 public:
  static constexpr int m = config.tile.stack;
  static constexpr int n = config.warp_n() / 8;

  Accumulators<m, config.warp_bundles() * n> acc;

  __forceinline__ StackMma() {
    const Corner<int> at = top_of_row(ldmatrix_row()).position;
    const int bundle = first_column() / config.bundle_n();
    a_offset_ = config.halo.line_offset(at.sample, at.point.at[0] * config.window[0].stride,
                                        at.point.at[1] * height.stride) +
                config.halo.pixel_offset(at.point.at[2] * config.window[2].stride) + bundle * bundle_pitch;
    b_offset_ = bundle * config.weight_bytes() + first_column() % config.bundle_n() * chunk_bytes;
  }

  /// Adds one K block.
  __forceinline__ void add(unsigned halo, unsigned weights) {
    // Enough unrolling to overlap loads with MMAs, and little enough to compile quickly.
    constexpr int unroll = config.layer.math == Math::tf32x3 ? 1 : greater(96 / (lines * m * n), 1);
#pragma unroll
    for (int bundle = 0; bundle < config.warp_bundles(); ++bundle) {
#pragma unroll 1
      for (int line = 0; line < config.window[0].kernel * height.kernel; line += lines) {
        int z = line;
        const int y = divmod(z, height.kernel);
        const unsigned a = halo + a_offset_ + bundle * bundle_pitch +
                           config.halo.line_offset(0, z * config.window[0].dilation, y * height.dilation);
        const unsigned b =
            weights + b_offset_ + bundle * config.weight_bytes() + line * line_chunks * chunk_pitch;
#pragma unroll unroll
        for (int chunk = 0; chunk < line_chunks - 1; chunk += 2) add_chunks<2>(bundle, a, b, chunk);
        if constexpr (line_chunks % 2 == 1) add_chunks<1>(bundle, a, b, line_chunks - 1);
      }
    }
  }

  /// What an accumulator stands for, in the block's output tile.
  struct Element {
    Corner<int> position;
    bool exists;
    int channel;
  };

  __forceinline__ static Element element(int row, int column) {
    Element at = top_of_row(fragment_row(row % 2));
    at.position.point.at[stacked_axis] += row / 2 * stacked_step;
    at.channel = first_column() + fragment_column(column);
    if constexpr (config.layer.phases() > 1) {
      int phase = at.channel;
      at.channel = divmod(phase, config.tile.out_channels);
      repeat<3>([&](auto i) {
        int& position = at.position.point.at[2 - i];
        position = position * config.phase_count(2 - i) + divmod(phase, config.phase_count(2 - i));
      });
    }
    return at;
  }

 private:
  static constexpr AxisConfig height = config.window[1];
  static constexpr int lines = config.unrolled_lines();
  static constexpr int stacked_axis = config.layer.rank < 2 ? 2 : 1;
  static constexpr int stacked_step = config.layer.rank < 2 ? config.stack_width() : 1;
  /// The K of one line of the window, which counts through [tap][chunk of channels].
  static constexpr int line_chunks = config.window[2].kernel * config.chunks();
  static constexpr int bundle_pitch = config.chunks() * config.halo.plane_bytes;
  static constexpr int chunk_pitch = config.bundle_n() * chunk_bytes;

  /// A row of fragment 0. One that does not exist gets the position of one that does. Eight rows never span
  /// two stacks, which keeps ldmatrix free of conflicts at any width.
  __forceinline__ static Element top_of_row(int row) {
    constexpr int width = config.stack_width();
    constexpr int stacked = config.layer.rank < 2 ? 1 : m;
    constexpr TileShape shape = config.tile.positions;
    int stack = warp_index() % config.warps_m() * 16 + row;
    const int x = divmod(stack, round_up(width, 8));
    Corner<int> top =
        position_in<constant<TileShape{shape.samples, {shape.size[0], shape.size[1] / stacked, 1}}>>(
            lesser(stack, config.stacks() - 1));
    top.point.at[1] *= stacked;
    top.point.at[2] = lesser(x, width - 1);
    return {top, config.warps_m() * 16 == config.stacks() * width || (x < width && stack < config.stacks())};
  }

  __forceinline__ static int first_column() {
    return config.tile.warps_n == 1
               ? 0
               : warp_index() / config.warps_m() * config.warp_bundles() * config.warp_n();
  }

  __forceinline__ static int chunk_offset(int chunk) {
    const int in_tap = divmod(chunk, config.chunks());
    return in_tap * config.halo.plane_bytes +
           config.halo.pixel_offset(config.halo.lead + chunk * config.window[2].dilation);
  }

  /// A K step for each of `lines` lines of the window. A lone chunk is half a step, whose other half is zero.
  template <int count>
  __forceinline__ void add_chunks(int bundle, unsigned a, unsigned b, int chunk) {
    a += chunk_offset(chunk);
    if constexpr (count == 2) a += ldmatrix_half() * (chunk_offset(chunk + 1) - chunk_offset(chunk));
    // Fragment `i` at line `y` of the window reads what fragment `i + lower` did at line `y - earlier`.
    constexpr int earlier = height.stride / gcd(height.stride, height.dilation);
    constexpr int lower = height.dilation / gcd(height.stride, height.dilation);
    constexpr int stack_pitch = config.layer.rank < 2
                                    ? config.halo.pixel_offset(stacked_step * config.window[2].stride)
                                    : height.stride * config.halo.line_bytes;
    WarpMma<config.layer, m, n, config.chain()> mma;
    Fragments<m, n> fragments[lines];
#pragma unroll
    for (int y = 0; y < lines; ++y) {
#pragma unroll
      for (int i = 0; i < m; ++i) {
        const unsigned from = a + i * stack_pitch + y * height.dilation * config.halo.line_bytes;
        fragments[y].a[i] =
            y >= earlier && i + lower < m ? fragments[y - earlier].a[i + lower] : load_a_chunks<count>(from);
      }
      const unsigned first = b + (y * line_chunks + chunk) * chunk_pitch;
      if constexpr (count == 2) {
        load_b_fragments(
            [&](int column, int half) { return first + half * chunk_pitch + column * chunk_bytes; },
            fragments[y].b);
      } else {
#pragma unroll
        for (int j = 0; j < n; ++j)
          fragments[y].b[j] = {ptx::load_shared<1>(first + j * 8 * chunk_bytes + 4 * lane_index()).at[0], 0};
      }
      mma.add(acc, fragments[y], y, bundle * n);
    }
  }

  unsigned a_offset_;  ///< Of the lane, in a stage.
  unsigned b_offset_;
};

/// Stores a channels-first epilogue tile. A thread keeps its pixels and steps through the channels, so it
/// works out their place once.
template <const GroupedConfig& config, class Index, class Locate>
__forceinline__ void store_by_pixel(const Pointers& pointers, const LayerArgs& args, unsigned shared,
                                    ChannelRange<Index> channels, const Locate& locate) {
  constexpr int vector = config.store_vector;
  constexpr int in_line = config.outputs().pixels() / vector;
  constexpr int at_once = config.stored_lines_at_once();
  constexpr int count = ceil_div(config.epilogue_n(), at_once);
  constexpr int pitch = padded_pitch(config.outputs().pixels());
  const int first_line = at_once == 1 ? 0 : static_cast<int>(threadIdx.x / in_line);
  if (first_line >= at_once) return;
  channels.count = lesser(channels.count, config.epilogue_n());
#pragma unroll 1
  for (int row = (thread_index() - first_line * in_line) * vector; row < in_line * vector;
       row += config.threads() * vector) {
    const PixelCoord<Index> pixel = locate(row);
    if (!pixel.valid) continue;
    store_outputs<config.layer, StoreLoop{vector, count, even_part(count, 4), lesser(ceil_div(count, 4), 4)}>(
        pointers, args,
        [&](int i) { return channels.at({true, pixel.sample, pixel.pixel}, first_line + i * at_once); },
        [&](int i, int) {
          Floats<vector> values;
#pragma unroll
          for (int e = 0; e < vector; e += 4) {
            load_shared_floats<lesser(vector, 4)>(shared + 4 * ((first_line + i * at_once) * pitch + row + e),
                                                  values.at + e);
          }
          return values;
        });
  }
}

/// Sends a block's accumulators through an epilogue tile at `shared`, which its main loop may still be
/// reading.
template <const GroupedConfig& config, class Index>
__forceinline__ void store_tile(const Pointers& pointers, const LayerArgs& args, StackMma<config>& mma,
                                Corner<Index> corner, ChannelRange<Index> channels, unsigned shared) {
  repeat<3>([&](auto a) { corner.point.at[a] *= config.phase_count(a); });
  const OutputTile<config.layer, constant<config.outputs()>, config.pool, config.line_step> outputs{args,
                                                                                                    corner};
  // Block-diagonal weights, and those of phases, hold structural zeros.
  if constexpr (config.layer.math == Math::tf32x3 || config.tile.merged > 1 || config.layer.transposed) {
    repair_non_finite<config>(pointers, args, mma.acc, [&](int row, int column) {
      const auto at = mma.element(row, column);
      return channels.at(outputs.coord(at.position), at.channel);
    });
  }
  static constexpr EpilogueShape shape{.m = config.outputs().pixels(),
                                       .n = config.epilogue_n(),
                                       .threads = config.threads(),
                                       .vector = config.store_vector,
                                       .pool = config.pool,
                                       .padded = !config.layer.y.channels_last()};
  const EpilogueTile<config.layer, shape> epilogue(shared);
  ptx::sync_block();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (!mma.element(half, 0).exists) continue;
#pragma unroll
    for (int e = 0; e < config.warp_bundles() * mma.n * mma.m; ++e) {
      const int row = e % mma.m * 2 + half;
      const int column = e / mma.m * 2;
      const auto at = mma.element(row, column);
      if (shape.n == config.tile.bundles * config.tile.out_channels || at.channel < shape.n)
        epilogue.store_pair(outputs.row_of(at.position), at.channel, &mma.acc(row, column));
    }
  }
  ptx::sync_block();
  const auto locate = [&](int row) { return outputs.stored_coord(row); };
  if constexpr (config.stores_by_pixel()) {
    store_by_pixel<config>(pointers, args, shared, channels, locate);
  } else {
    epilogue.copy_to_global(pointers, args, thread_index(), channels, locate);
  }
}

template <const GroupedConfig& config>
__forceinline__ void grouped(const Pointers& pointers, const GroupedArgs& args) {
  using Index = IndexType<config.layer.wide>;
  constexpr GroupedTile tile = config.tile;
  static_assert(config.halo.order == HaloOrder::chunks, "ldmatrix reads chunks of channels");
  static_assert(config.warp_n() % 8 == 0, "warps take whole fragments");
  static_assert(config.k_blocks() == 1 || (!tile.persistent && tile.bundles == 1),
                "these load their weights once");
  static_assert(tile.merged * tile.bundles == 1 || !config.layer.transposed,
                "N holds phases or groups, not both");
  constexpr int block_groups = tile.merged * tile.bundles;
  constexpr bool whole = config.layer.groups % block_groups == 0;

  // Blocks that share pixels are neighbours, so they meet in the L2 cache.
  int first_tile = block_index();
  const int n_tile = divmod(first_tile, config.n_tiles());
  const int bundle = divmod(first_tile, config.bundle_tiles()) * tile.bundles;
  const int groups = whole ? block_groups : lesser(config.layer.groups - bundle * tile.merged, block_groups);
  const ChannelRange<Index> channels{bundle * config.bundle_out_channels() + n_tile * tile.out_channels,
                                     groups * config.layer.out_channels - n_tile * tile.out_channels};

  // An iteration is an output tile if the block is persistent, and otherwise a K block.
  const auto corner = [&](int iteration) {
    const Index number = first_tile + (tile.persistent ? iteration * args.schedule.blocks : 0);
    Corner<Index> at = tile_corner<config.layer.rank, config.tile.positions>(number, args.schedule.counts);
    if constexpr (config.line_step > 1) {
      constexpr int height = config.tile.positions.size[1];
      Index period = at.point.at[1] / height;
      const Index first_line = divmod(period, config.line_step);
      at.point.at[1] = period * config.line_step * height + first_line;
    }
    return at;
  };
  const auto source = [&](int iteration) {
    const int first = tile.persistent ? 0 : iteration * tile.in_channels;
    constexpr bool full = whole && config.bundle_in_channels() % tile.in_channels == 0;
    return HaloSource<Index>{window_corner<config.window>(corner(iteration)),
                             bundle * config.bundle_in_channels() + first,
                             full ? config.halo.channels : groups * config.layer.in_channels - first};
  };
  const auto b_stage = [](int stage) {
    return ptx::shared_base() + (config.tile.persistent ? 0 : stage * config.stage_bytes());
  };
  const auto a_stage = [&](int stage) {
    return b_stage(stage) + config.block_weight_bytes() + (tile.persistent ? stage * config.halo_pitch() : 0);
  };
  const auto start_b_load = [&](int k_block, int stage) {
    const Offset piece = (Offset{bundle} * config.n_tiles() + n_tile) * config.k_blocks() + k_block;
    copy_chunks<config.block_weight_bytes(), config.threads()>(b_stage(stage),
                                                               pointers.w + piece * config.weight_bytes());
  };
  auto a = loader_of<config.layer, config.halo>(pointers, args.layer);
  StackMma<config> mma;

  pdl_wait();
  if constexpr (config.k_blocks() == 1) start_b_load(0, 0);
  if constexpr (config.k_blocks() == 1 && !tile.persistent) {
    a.load(source(0), a_stage(0));
    await_copies();
    mma.add(a_stage(0), b_stage(0));
  } else {
    Pipeline<2> pipe{0, tile.persistent ? args.schedule.tiles_of(first_tile) : config.k_blocks()};
#pragma unroll 1
    for (; pipe.is_running(); pipe.advance()) {
      if (pipe.computes()) pipe.wait();
      if (pipe.loads()) {
        a.start_load(source(pipe.loading), a_stage(pipe.write_stage));
        if constexpr (!tile.persistent) start_b_load(pipe.loading, pipe.write_stage);
      }
      ptx::commit_copies();
      if (pipe.computes()) {
        if constexpr (tile.persistent) mma = {};
        mma.add(a_stage(pipe.read_stage()), b_stage(pipe.read_stage()));
        if constexpr (tile.persistent)
          store_tile(pointers, args.layer, mma, corner(pipe.loading - 1), channels,
                     a_stage(pipe.read_stage()));
      }
      if (pipe.loads()) a.finish_load(a_stage(pipe.write_stage));
    }
  }
  if constexpr (!tile.persistent) store_tile(pointers, args.layer, mma, corner(0), channels, b_stage(0));
}

}  // namespace convolt
