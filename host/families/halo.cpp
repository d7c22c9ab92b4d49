#include "host/families/halo.hpp"

#include <numeric>

namespace convolt {
namespace {

constexpr double largest_halo_bytes = 1 << 20;

/// The longest access that is aligned in every tile, and wholly inside or outside the input.
int vector_of(const Problem& problem, const HaloRequest& request, int stride) {
  const TensorConfig& x = problem.layer.x;
  if (request.order != HaloOrder::pixels && x.channels_last())
    return power_of_two_in(request.channel_multiple, x.vector);
  const int width = request.outputs.size[2];
  const Offset between_boxes =
      width < positions_along(problem, 2) || problem.varies[2] ? Offset{width} * stride : 0;
  const Offset pixels = std::gcd(problem.in_grain[2], between_boxes);
  if (request.order == HaloOrder::pixels) {
    if (x.strides.pixel != request.channels) return power_of_two_in(request.channel_multiple, x.vector);
    return problem.input_vector(pixels * request.channels);
  }
  // Transposing more than four pixels costs more in selects than it saves in loads.
  return power_of_two_in(pixels, request.order == HaloOrder::chunks ? lesser(x.vector, 4) : x.vector);
}

/// Lines start and end at multiples of this many pixels, so that they hold whole accesses.
int pixels_in_access(const HaloConfig& halo, int elements) {
  if (halo.order == HaloOrder::pixels) return elements / std::gcd(elements, halo.channels);
  if (halo.order == HaloOrder::planes) return halo.transposes ? elements / halo.vector : elements;
  return halo.transposes ? halo.vector : 1;
}

/// Eight threads that copy successive chunks of successive pixels must reach different banks.
int chunk_plane_bytes(const HaloConfig& halo) {
  const int planes = halo.planes();
  const int wanted = halo.transposes || planes == 1 ? 0
                     : planes == 2 || planes == 4   ? 8 / planes
                     : planes % 2 == 1              ? planes % 8
                                                    : 1;
  const int pixels = halo.phases * halo.phase_pixels();
  return (pixels + (wanted - pixels % 8 + 8) % 8) * chunk_bytes;
}

}  // namespace

std::optional<HaloConfig> plan_halo(const Problem& problem, const HaloRequest& request) {
  const AxisConfig axes[] = {problem.layer.phased(0).window(), problem.layer.phased(1).window(),
                             problem.layer.phased(2).window()};
  const bool chunks = request.order == HaloOrder::chunks;
  HaloConfig halo{.order = request.order,
                  .type = problem.layer.x.type,
                  .transposes = problem.layer.x.channels_last() ? request.order == HaloOrder::planes : chunks,
                  .shape = request.outputs,
                  .channels = request.channels,
                  .threads = request.threads,
                  .vector = vector_of(problem, request, axes[2].stride),
                  .phases = request.phases};
  double bytes = 1.0 * request.outputs.samples * request.channels * bytes_of(halo.type);
  for (int a = 0; a < 3; ++a) {
    if (request.skips_unread && axes[a].kernel == 1) halo.spacing[a] = axes[a].stride;
    const Offset size =
        Offset{request.outputs.size[a] - 1} * axes[a].stride / halo.spacing[a] + axes[a].extent();
    bytes *= static_cast<double>(size);
    if (bytes > largest_halo_bytes || halo.phases > 1024) return std::nullopt;
    halo.shape.size[a] = static_cast<int>(size);
  }
  if (halo.loads_planes() && halo.spacing[2] > 1) halo.vector = 1;
  halo.lead = -axes[2].pad & (pixels_in_access(halo, halo.vector) - 1);
  int& width = halo.shape.size[2];
  width = round_up(width + halo.lead, std::lcm(pixels_in_access(halo, halo.item_elements()), halo.phases));
  halo.line_bytes = halo.pixel_offset(width);
  halo.plane_bytes = chunks ? chunk_plane_bytes(halo) : halo.shape.lines() * halo.line_bytes;
  return halo;
}

HaloConfig deepened(HaloConfig halo) {
  // Enough threads to a pixel that each takes one. In channels-last they are a power of two that fills whole
  // chunks, and a cache line if there is one.
  const int spare = greater(halo.threads / halo.pixel_items(), 1);
  const int in_line = 8 * halo.chunk() / halo.item_channels();
  halo.pixel_threads = halo.transposes ? even_part(halo.channel_items(), spare)
                                       : lesser(greater(next_power_of_two(spare + 1) / 2, in_line),
                                                next_power_of_two(halo.channel_items()));
  return halo;
}

void count_halo_loads(Counts& counts, const Problem& problem, const HaloConfig& halo, double times) {
  const double items = times * halo.iterations() * halo.threads / warp_size;
  const double located = halo.pixel_threads > 0 ? items / halo.channel_passes() : items;
  if (halo.through_registers()) {
    const double loads = items * halo.item_elements() / halo.vector;
    counts.global_loads += loads;
    counts.cache_lines += loads;
    counts.coordinates += located * (problem.layer.rank + 2);
    if (halo.transposes) counts.conversions += items * (halo.item_elements() + halo.item_registers());
  } else if (halo.pixel_threads > 0) {
    counts.async_copies += items;
    counts.coordinates += located * (problem.layer.rank + 2);
  } else {
    const double passes =
        times * halo.passes() * ceil_div(halo.pass_items() * halo.lines_at_once(), warp_size);
    const double copies = passes * ceil_div(halo.loaded_lines(), halo.lines_at_once());
    counts.async_copies += copies;
    counts.coordinates +=
        passes * (problem.layer.rank + 2) + copies * (halo.loaded_lines() == halo.shape.size[1] ? 1 : 3);
  }
  counts.wavefronts += greater(times * halo.bytes() / 128, items);

  // Padding is not fetched. A segment runs on for as long as the tile is whole along the inner axes.
  const TensorConfig& x = problem.layer.x;
  double segment = bytes_of(halo.type) * (x.channels_last() ? halo.channels : 1);
  double segments = times * halo.shape.samples * (x.channels_last() ? 1 : halo.channels);
  bool whole = !x.channels_last() || halo.channels >= x.strides.pixel;
  for (int a = 2; a >= 0; --a) {
    (whole ? segment : segments) *= static_cast<double>(lesser(halo.shape.size[a], problem.args.in[a].value));
    whole &= halo.shape.size[a] >= problem.args.in[a].value;
  }
  if (!x.channels_last()) segment *= halo.spacing[2];
  counts.segments += segments;
  counts.loaded_bytes += segments * greater(segment, 1.0 * sector_bytes);
}

void count_halo_pipeline(Work& work, const Problem& problem, const HaloConfig& halo, int weight_bytes,
                         int k_blocks) {
  const auto count_loads = [&](Counts& counts, double halos, int weights) {
    count_halo_loads(counts, problem, halo, halos);
    counts.async_copies += 1.0 * weights * weight_bytes / chunk_bytes / warp_size;
    counts.loaded_bytes += 1.0 * weights * weight_bytes;
  };
  count_loads(work.prologue, 1, 1);
  work.prologue.round_trips =
      halo.through_registers() ? ceil_div(halo.iterations(), halo.iterations_in_flight()) : 1;
  const double further = work.main_loop.pipelined_trips = k_blocks - 1 / work.tiles_per_block();
  if (further > 0) count_loads(work.main_loop, further, k_blocks - 1);
  work.main_loop.k_blocks = k_blocks;
}

LiveValues halo_loader_values(const HaloConfig& halo, bool prefetches) {
  // An item in flight has a 64-bit address, one in shared memory and a predicate. A prefetched one also keeps
  // its place in the tile.
  if (halo.pixel_threads > 0) {
    const int held = halo.iterations() * halo.item_registers() + 4 * halo.pixel_passes();
    return prefetches ? LiveValues{.prefetched = held + 8} : LiveValues{.prologue = held + 8};
  }
  if (!prefetches) return {.prologue = halo.iterations_in_flight() * (halo.item_registers() + 4)};
  return {.prefetched = halo.through_registers() ? halo.iterations() * (halo.item_registers() + 6)
                                                 : halo_thread_map_words};
}

}  // namespace convolt
