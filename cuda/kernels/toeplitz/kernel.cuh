// Depthwise convolutions with wide filters, on tensor cores. A is the lines of one channel as they lie, and B
// is one line of the filter, repeated down a diagonal band. docs/kernels/README.md has a diagram.
#pragma once

#include "cuda/core/non_finite.cuh"
#include "cuda/core/output_tile.cuh"
#include "cuda/core/pipeline.cuh"
#include "cuda/core/warp_mma.cuh"
#include "cuda/kernels/toeplitz/config.hpp"
#include "cuda/ptx/warp.cuh"

namespace convolt {

/// A warp's place in its block, whose warps count through [plane][split][M].
template <const ToeplitzConfig& config>
struct ToeplitzWarp {
  __forceinline__ static int plane() { return threadIdx.x / config.team_threads(); }
  __forceinline__ static int thread_in_team() { return threadIdx.x % config.team_threads(); }
  __forceinline__ static int split() { return threadIdx.x / warp_size / config.m_warps % config.splits; }
  /// The row of the tile that row `nth` of the warp's fragment `i` stands for.
  __forceinline__ static int row(int i, int nth) {
    return 16 * (i * config.m_warps + threadIdx.x / warp_size % config.m_warps) + (nth & 8) +
           config.row_of(nth % 8);
  }
};

/// A warp's tile of one channel.
template <const ToeplitzConfig& config>
class BandMma {
 public:
  Accumulators<config.m, config.n> acc;

  /// The main loop, over the filter's lines. `plane` is the channel's part of the halo tile.
  __forceinline__ void multiply(unsigned plane, unsigned weights) {
    if constexpr (config.plane_lines == 0) {
      multiply_padded(plane, weights);
    } else {
      int line = Warp::row(0, ldmatrix_row());
      const int sample = divmod(line, config.outputs.samples);
      const Column column{plane + config.halo.line_offset(sample, 0, 0), line - config.layer.axes[1].pad};
      if constexpr (config.slides()) {
        multiply_sliding(column, weights);
      } else {
        multiply_inside(column, weights);
      }
    }
  }

 private:
  using Warp = ToeplitzWarp<config>;
  static constexpr Storage type = config.layer.x.type;
  static constexpr int stride = config.layer.axes[2].stride;
  static constexpr int band_chunks = config.last_chunk() - config.first_chunk() + 1;
  static constexpr int eight_bytes = 8 * config.element_bytes();

  /// The 8 x 8 blocks of B under the first eight outputs. They repeat along the diagonal.
  struct Band {
    Words<config.element_bytes() / 2> at[band_chunks];
  };

  /// A fragment's rows, chunk by chunk.
  struct Rows {
    Words<config.element_bytes()> at[round_up(config.chunks, 2)];
  };

  /// The lines of a whole plane, counted from where the window of the lane's first row starts.
  struct Column {
    unsigned plane;
    int top;

    __forceinline__ bool has(int line) const { return within(top + line, config.plane_lines); }
    __forceinline__ unsigned operator[](int line) const {
      return plane +
             lesser(static_cast<unsigned>(top + line), unsigned{config.plane_lines}) * config.halo.line_bytes;
    }
  };

  __forceinline__ void multiply_padded(unsigned plane, unsigned weights) {
    constexpr HaloConfig halo = config.halo;
    constexpr AxisConfig down = config.layer.axes[1];
    unsigned rows[config.m];
#pragma unroll
    for (int i = 0; i < config.m; ++i) {
      // Rows past the tile repeat its last one.
      int line = lesser(Warp::row(i, ldmatrix_row()), config.outputs.lines() * config.segments - 1);
      const int segment = divmod(line, config.segments);
      const int y = divmod(line, config.outputs.size[1]);
      rows[i] =
          plane + halo.line_offset(line, 0, y * down.stride) + segment * config.n * stride * eight_bytes;
    }

    // Given more lines of a large tile at once, the compiler hoists loads until it spills.
    constexpr int fragments = config.m * config.n * (type == Storage::f32 ? 8 : 1);
    constexpr int unroll = fragments >= 8 ? 1 : fragments > 4 ? 2 : 8;
#pragma unroll unroll
    for (int line = Warp::split(); line < config.window_lines(); line += config.splits) {
      const Band band = load_band(weights, line);
      const int z = config.layer.axes[0].kernel == 1 ? 0 : line / down.kernel;
      const int y = line - z * down.kernel;
      const int offset = halo.line_offset(0, z * config.layer.axes[0].dilation, y * down.dilation);
#pragma unroll
      for (int i = 0; i < config.m; ++i) add(i, load_rows(rows[i] + offset), band);
    }
  }

  /// A fragment of floats takes long enough to be worth a branch.
  __forceinline__ void multiply_inside(const Column& column, unsigned weights) {
#pragma unroll 1
    for (int line = Warp::split(); line < config.window_lines(); line += config.splits) {
      const Band band = load_band(weights, line);
#pragma unroll
      for (int i = 0; i < config.m; ++i) {
        const int below = line + i * config.pitch();
        if (ptx::any_lane(column.has(below))) add(i, load_rows(column[below]), band);
      }
    }
  }

  /// Lines of the filter that lie a pitch apart meet the same rows, moved on by one fragment. So those stay
  /// in registers, and the ones that are only padding are known when compiling.
  __forceinline__ void multiply_sliding(const Column& column, unsigned weights) {
    constexpr int steps = config.sliding_steps();
#pragma unroll 1
    for (int phase = Warp::split(); phase < config.phases(); phase += config.splits) {
      Rows rows[config.m + steps - 1];
#pragma unroll
      for (int step = 0; step < steps; ++step) {
        const int line = phase + step * config.pitch();
        if (step > 0 && (step + 1) * config.pitch() > config.window_lines() && line >= config.window_lines())
          break;
        const Band band = load_band(weights, line);
#pragma unroll
        for (int i = 0; i < config.m; ++i) {
          if (!config.reaches_input(step + i)) continue;
          if (step == 0 || i == config.m - 1) rows[step + i] = load_rows(column[line + i * config.pitch()]);
          add(i, rows[step + i], band);
        }
      }
    }
  }

  __forceinline__ static Band load_band(unsigned weights, int nth) {
    const unsigned line = weights + nth * config.packed_line() * config.element_bytes();
    const int tap = lane_in_quad() * 4 / config.element_bytes() + (7 - quad_index()) * stride;
    Band band;
#pragma unroll
    for (int c = 0; c < band_chunks; ++c) {
      const auto word = [&](int offset) {
        return ptx::load_shared<1>(line + c * eight_bytes + (tap * config.element_bytes() & ~3) + offset)
            .at[0];
      };
      if constexpr (type == Storage::f32) {
        band.at[c] = {word(0), word(chunk_bytes)};
      } else {
        // A lane wants two successive taps, which start in either half of a word.
        band.at[c] = {stride % 2 == 0 ? word(0)
                                      : __byte_perm(word(0), word(4), tap % 2 == 0 ? 0x3210 : 0x5432)};
      }
    }
    return band;
  }

  __forceinline__ static Rows load_rows(unsigned row) {
    constexpr int words = config.element_bytes();
    Rows rows;
#pragma unroll
    for (int c = 0; c < config.chunks; c += 4 / words) {
      const unsigned first = row + c * eight_bytes;
      const Words<4> step = c + 4 / words <= config.chunks
                                ? load_a_chunks<2>(first + ldmatrix_half() * chunk_bytes)
                                : load_a_chunks<1>(first);
#pragma unroll
      for (int w = 0; w < 4; ++w) rows.at[c + w / words].at[w % words] = step.at[w];
    }
    return rows;
  }

  /// Chunks are loaded in pairs. Pairing them otherwise would take moves, so where the band holds only one of
  /// a pair, that one is multiplied alone.
  __forceinline__ void add(int i, const Rows& rows, const Band& band) {
#pragma unroll
    for (int c = 0; c < config.chunks; c += 2) {
      const auto* a = rows.at + c;
#pragma unroll
      for (int j = 0; j < config.n; ++j) {
        float* into = acc.fragment(i * config.n + j);
        const int block = c - config.first_chunk() - j * stride;
        const bool first = within(block, band_chunks);
        const bool second = within(block + 1, band_chunks) && c + 1 < config.chunks;
        if (first && second) add_chunks<2>(into, a, band.at + block);
        if (first && !second) add_chunks<1>(into, a, band.at + block);
        if (second && !first) add_chunks<1>(into, a + 1, band.at + block + 1);
      }
    }
  }

  /// A chunk of a 16-bit type is half a K step,
  template <int count>
  __forceinline__ static void add_chunks(float* into, const Words<2>* a, const Words<1>* b) {
    mma_sync<type, count>(into, generate_words<2 * count>([&](int w) { return a[w / 2].at[w % 2]; }),
                          generate_words<count>([&](int w) { return b[w].at[0]; }));
  }

  /// and one of floats a whole one.
  template <int count>
  __forceinline__ static void add_chunks(float* into, const Words<4>* a, const Words<2>* b) {
    Accumulators<1, 1> sums{{{into[0], into[1], into[2], into[3]}}};
    WarpMma<config.layer, 1, 1, count> mma;
#pragma unroll
    for (int k = 0; k < count; ++k) mma.add(sums, {{a[k]}, {b[k]}}, k);
#pragma unroll
    for (int e = 0; e < 4; ++e) into[e] = sums.at[0][e];
  }
};

/// A block's output tile and channels, and its loads and stores.
template <const ToeplitzConfig& config>
class ToeplitzBlock {
 public:
  // Blocks that share the cache lines of a pixel are neighbours, so they meet in the L2 cache.
  __forceinline__ ToeplitzBlock(const Pointers& pointers, const ToeplitzArgs& args, int block)
      : pointers_(pointers),
        first_group_(divmod(block, ceil_div(config.layer.groups, config.halo.channels)) *
                     config.halo.channels),
        outputs_{args.layer, tile_corner<config.layer.rank, config.outputs>(Index{block}, args.tile_counts)} {
  }

  __forceinline__ void start_loads(unsigned halo, unsigned weights) const {
    copy_chunks<config.planes() * config.weight_bytes(), config.threads()>(
        weights, pointers_.w + Offset{first_group_ * config.layer.out_channels} * config.weight_bytes());
    // Else the compiler may start them only once the loads that go through registers are back.
    ptx::sync_warp();
    HaloSource<Index> source{window_corner<config.layer.axes>(outputs_.corner), first_group_,
                             config.layer.groups - first_group_};
    if constexpr (config.whole_rows) source.corner.point.at[2] = 0;
    if constexpr (config.plane_lines > 0) source.corner.point.at[1] = 0;
    if constexpr (config.halo.transposes || config.layer.out_channels > 1) {
      HaloLoader<config.layer, config.halo>(pointers_, outputs_.args).load(source, halo);
    } else {
      // A team that loads its own plane, a sample at a time, has half as much to work out for each access.
      const HaloLoader<config.layer, constant<config.own_plane()>> loader(pointers_, outputs_.args,
                                                                          Warp::thread_in_team());
      const bool exists = Warp::plane() < source.channel_count;
      source.first_channel += Warp::plane();
#pragma unroll 1
      for (int sample = 0; sample < config.halo.shape.samples; ++sample, ++source.corner.sample) {
        source.channel_count = exists && within(source.corner.sample, outputs_.args.batch) ? 1 : 0;
        loader.load(source,
                    halo + config.halo.channel_offset(Warp::plane()) + config.halo.line_offset(sample, 0, 0));
      }
    }
  }

  /// Through an epilogue tile with a plane for each channel, which overwrites the halo tile.
  __forceinline__ void store(Accumulators<config.m, config.n>& acc) const {
    if (Warp::split() > 0) {
#pragma unroll
      for (int f = 0; f < config.m * config.n; ++f)
        store_shared_floats<4>(partial(Warp::split(), f), acc.fragment(f));
    }
    ptx::sync_block();
    if (Warp::split() == 0) {
      add_partials(acc);
      stage(acc);
    }
    ptx::sync_block();
    copy_to_global();
  }

 private:
  using Index = IndexType<config.layer.wide>;
  using Warp = ToeplitzWarp<config>;
  static constexpr bool channels_last = config.layer.y.channels_last();
  static constexpr int width = config.outputs.size[2];
  static constexpr int sample_pixels = config.outputs.pixels() / config.outputs.samples;

  __forceinline__ static unsigned address(int plane, int word) {
    return ptx::shared_base() + 4 * (plane * config.epilogue_plane() + word);
  }

  /// Where the lane's fragment `f` of a split lies.
  __forceinline__ static unsigned partial(int split, int f) {
    constexpr int lanes = config.m_warps * warp_size;
    const int fragment = (Warp::plane() * (config.splits - 1) + split - 1) * config.m * config.n + f;
    return ptx::shared_base() + config.partials_at() + (fragment * lanes + threadIdx.x % lanes) * chunk_bytes;
  }

  __forceinline__ static void add_partials(Accumulators<config.m, config.n>& acc) {
#pragma unroll
    for (int split = 1; split < config.splits; ++split) {
#pragma unroll
      for (int f = 0; f < config.m * config.n; ++f) {
        float sums[4];
        load_shared_floats<4>(partial(split, f), sums);
#pragma unroll
        for (int e = 0; e < 4; ++e) acc.fragment(f)[e] += sums[e];
      }
    }
  }

  __forceinline__ void stage(Accumulators<config.m, config.n>& acc) const {
    const auto row_in_tile = [](int row) { return Warp::row(row / 2, fragment_row(row % 2)); };
    const auto exists = [&](int row, int column) {
      return row_in_tile(row) < config.outputs.lines() * config.segments && fragment_column(column) < width;
    };
    const auto offset = [&](int row, int column, int sample_pitch, int pitch) {
      int line = row_in_tile(row);
      const int sample = config.plane_lines > 0 ? divmod(line, config.outputs.samples) : 0;
      return sample * sample_pitch + line * (config.segments == 1 ? pitch : 8 * config.n) +
             fragment_column(column);
    };
    // The zeros around the band carry a NaN beyond its window.
    repair_non_finite<config>(pointers_, outputs_.args, acc, [&](int row, int column) {
      PixelCoord<Index> pixel = outputs_.stored_coord(offset(row, column, sample_pixels, width));
      pixel.valid &= exists(row, column);
      return output(pixel, Warp::plane());
    });
#pragma unroll
    for (int e = 0; e < 2 * config.m * config.n; ++e) {
      const int row = e / config.n;
      const int column = e % config.n * 2;
      if (exists(row, column))
        store_shared_floats<2>(
            address(Warp::plane(), offset(row, column, config.epilogue_sample(), config.epilogue_line())),
            &acc(row, column));
    }
  }

  __forceinline__ OutputCoord<Index> output(const PixelCoord<Index>& pixel, int plane) const {
    const Index channel = first_group_ * config.layer.out_channels + plane;
    return {pixel, channel, channel < config.layer.total_out_channels()};
  }

  /// Of a sample that the batch has.
  __forceinline__ PixelCoord<Index> locate(int sample, int pixel) const {
    if constexpr (!config.is_contiguous) return outputs_.stored_coord(sample * sample_pixels + pixel);
    const auto& [args, corner] = outputs_;
    const auto line = static_cast<Index>(args.out[2].value);
    return {
        corner.point.at[1] * line + corner.point.at[2] + pixel < static_cast<Index>(args.out[1].value) * line,
        corner.sample + sample, pixel_of<config.layer.rank>(corner.point, args.out) + pixel};
  }

  // A thread keeps its channels, so that most of each address is a constant.
  __forceinline__ void copy_to_global() const {
    constexpr int vector = config.store_vector;
    constexpr int step = config.team_threads() * vector;
    constexpr int per_sample = ceil_div(sample_pixels, step);
    constexpr int at_once = even_part(per_sample, lesser(32 / vector, 8));
    constexpr unsigned across = config.planes() / vector;
    const int plane = channels_last ? threadIdx.x % across * vector : Warp::plane();
    const int first = channels_last ? threadIdx.x / across : Warp::thread_in_team() * vector;
    if (!output({}, plane).has_channel) return;
#pragma unroll 1
    for (int sample = 0; sample < config.outputs.samples; ++sample) {
      if (sample > 0 && !within(outputs_.corner.sample + sample, outputs_.args.batch)) break;
#pragma unroll 2
      for (int done = 0; done < per_sample; done += at_once) {
        const auto pixel = [&](int i) { return first + (done + i) * step; };
        const auto exists = [&](int i) {
          return (done + i + 1) * step <= sample_pixels || pixel(i) < sample_pixels;
        };
        // Reads that wait behind the test of their store would each take a whole latency.
        Floats<vector> values[at_once];
#pragma unroll
        for (int i = 0; i < at_once; ++i) {
          if (exists(i)) values[i] = read<vector>(plane, sample, pixel(i));
        }
        store_outputs<config.layer, StoreLoop{vector, at_once, 1}>(
            pointers_, outputs_.args,
            [&](int i) {
              PixelCoord<Index> at = locate(sample, pixel(i));
              at.valid &= exists(i);
              return output(at, plane);
            },
            [&](int i, int) { return values[i]; });
      }
    }
  }

  template <int vector>
  __forceinline__ static Floats<vector> read(int plane, int sample, unsigned pixel) {
    const int word =
        sample * config.epilogue_sample() + pixel + pixel / width * (config.epilogue_line() - width);
    constexpr int in_load = channels_last ? 1 : vector;
    Floats<vector> values;
#pragma unroll
    for (int e = 0; e < vector; e += in_load)
      load_shared_floats<in_load>(address(plane + e, word), values.at + e);
    return values;
  }

  const Pointers& pointers_;
  int first_group_;
  OutputTile<config.layer, config.outputs> outputs_;
};

template <const ToeplitzConfig& config>
__forceinline__ void toeplitz(const Pointers& pointers, const ToeplitzArgs& args) {
  static_assert(config.layer.in_channels == 1 && !config.layer.transposed, "the layer is depthwise");
  static_assert(config.plane_lines == 0 || 16 % config.outputs.samples == 0,
                "a fragment is whole lines of the tile");
  static_assert(config.layer.axes[2].dilation == 1, "the band's taps are neighbours");
  static_assert(config.outputs.lines() * config.segments <= 16 * config.m * config.m_warps,
                "each line or segment needs a row");
  const unsigned halo = ptx::shared_base();
  const unsigned weights = halo + config.halo.bytes();
  const ToeplitzBlock<config> block(pointers, args, block_index());

  pdl_wait();
  block.start_loads(halo, weights);
  await_copies();
  BandMma<config> mma;
  const int plane = ToeplitzWarp<config>::plane();
  mma.multiply(halo + config.halo.channel_offset(plane / config.layer.out_channels),
               weights + plane * config.weight_bytes());
  ToeplitzBlock<config>(pointers, args, ptx::block_index_again()).store(mma.acc);
}

}  // namespace convolt
