#pragma once

#include "cuda/core/halo.hpp"
#include "cuda/core/weight_layout.hpp"

namespace convolt {

/// A team of warps computes one channel of an output tile, each as `m` by `n` fragments. M counts the tile's
/// lines, or the segments of its one long line; N counts the outputs along a line, and K the inputs under
/// them.
struct ToeplitzConfig {
  LayerConfig layer;
  TileShape outputs;
  int m;
  int n;
  int segments;     ///< In a line of the output tile.
  bool whole_rows;  ///< The halo tile holds whole rows and no padding beside them, whose MMAs are left out.
  /// If not zero, it holds whole planes of this height too, and a line of zeros stands for all above and
  /// below.
  int plane_lines;
  int m_warps = 1;  ///< Of a team, which take fragments in turn,
  int splits = 1;   ///< and so many times those, which share the filter's lines.
  int chunks;       ///< K, in eights.
  HaloConfig halo;
  int store_vector;
  bool is_contiguous;  ///< In each sample the tile's pixels are successive in the output.
  CONVOLT_FIELDS(layer, outputs, m, n, segments, whole_rows, plane_lines, m_warps, splits, chunks, halo,
                 store_vector, is_contiguous)

  constexpr int planes() const { return halo.channels * layer.out_channels; }
  constexpr int team_threads() const { return m_warps * splits * warp_size; }
  constexpr int element_bytes() const { return bytes_of(layer.x.type); }
  /// One channel of one sample of the halo tile, as a team loads it.
  constexpr HaloConfig own_plane() const {
    HaloConfig plane = halo;
    plane.shape.samples = plane.channels = 1;
    plane.threads = team_threads();
    return plane;
  }
  constexpr int window_lines() const { return layer.axes[0].kernel * layer.axes[1].kernel; }

  /// With whole planes, rows count through [line][sample]. A fragment then has few lines, which leave the
  /// input together, and a warp's next fragment is so many lines on.
  constexpr int pitch() const { return 16 / outputs.samples * m_warps; }
  /// Whether rows stay in registers for several lines of the filter, which count through [step][phase].
  constexpr bool slides() const { return plane_lines > 0 && layer.math == Math::native; }
  constexpr int phases() const { return lesser(pitch(), window_lines()); }
  constexpr int sliding_steps() const { return ceil_div(window_lines(), pitch()); }
  /// In any phase, for a fragment and a step that add up to `nth`.
  constexpr bool reaches_input(int nth) const {
    const int top = nth * pitch() - layer.axes[1].pad;
    return top < plane_lines && top + pitch() + phases() > 1;
  }

  /// Where along K the first window starts.
  constexpr int start() const { return whole_rows ? -layer.axes[2].pad : halo.lead; }
  /// The first and last chunk of inputs under the first eight outputs. Each further eight move them on by the
  /// stride.
  constexpr int first_chunk() const { return floor_div(start(), 8); }
  constexpr int last_chunk() const {
    return floor_div(start() + 7 * layer.axes[2].stride + layer.axes[2].kernel - 1, 8);
  }

  constexpr int packed_line() const { return 8 * (last_chunk() - first_chunk() + 1 + layer.axes[2].stride); }
  /// [channel][line of the window][tap], each line with zeros on both sides.
  constexpr WeightLayout weight_layout() const {
    using enum WeightAxis;
    return {.modes = {{round_up(layer.groups, halo.channels), group},
                      {layer.out_channels, out_channel},
                      {layer.axes[0].kernel, depth},
                      {layer.axes[1].kernel, height},
                      {packed_line(), width}},
            .type = layer.x.type,
            .first_tap = {0, 0, 8 * first_chunk() - start() - 7 * layer.axes[2].stride}};
  }
  constexpr int weight_bytes() const { return window_lines() * packed_line() * element_bytes(); }

  /// Floats in a line of the epilogue tile. Four rows of a fragment are stored at once, in different banks.
  constexpr int epilogue_line() const {
    return outputs.size[2] + (segments == 1 && outputs.size[2] % 16 == 0 ? 8 : 0);
  }
  /// Whether neighbouring rows belong to different samples.
  constexpr bool interleaves() const { return plane_lines > 0 && outputs.samples > 1; }
  constexpr int epilogue_sample() const {
    const int floats = outputs.size[1] * epilogue_line();
    return interleaves() ? round_up(floats + 8, 16) - 8 : floats;
  }
  /// The line that row `nth` of a fragment's eight stands for. With some pitches it is lines two apart that
  /// share no banks.
  constexpr int row_of(int nth) const {
    return !interleaves() && epilogue_line() % 8 == 4 ? nth % 4 * 2 + nth / 4 : nth;
  }
  /// Channels-last reads eight planes for each store, and the next eight must be half the banks on.
  constexpr int epilogue_plane() const {
    return round_up(outputs.samples * epilogue_sample(), 4) + (layer.y.channels_last() ? 2 : 0);
  }

  /// Where the splits after the first leave their accumulators.
  constexpr int partials_at() const {
    return round_up(greater(halo.bytes() + planes() * weight_bytes(), 4 * planes() * epilogue_plane()),
                    chunk_bytes);
  }

  constexpr int threads() const { return planes() * team_threads(); }
  constexpr int shared_bytes() const {
    return partials_at() + threads() / splits * (splits - 1) * m * n * chunk_bytes;
  }
};

struct ToeplitzArgs {
  LayerArgs layer;
  FastDivisor tile_counts[3];
};

}  // namespace convolt
