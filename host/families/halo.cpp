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
  const Offset between_boxes = width < positions_along(problem, 2) ? Offset{width} * stride : 0;
  const Offset pixels = std::gcd(problem.args.in[2].value, between_boxes);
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
  return plan_halo(problem, request, problem.layer.axes);
}

std::optional<HaloConfig> plan_halo(const Problem& problem, const HaloRequest& request,
                                    const AxisConfig (&axes)[3]) {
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
    const Offset size = Offset{request.outputs.size[a] - 1} * axes[a].stride + axes[a].extent();
    bytes *= static_cast<double>(size);
    if (bytes > largest_halo_bytes || halo.phases > 1024) return std::nullopt;
    halo.shape.size[a] = static_cast<int>(size);
  }
  halo.lead = -axes[2].pad & (pixels_in_access(halo, halo.vector) - 1);
  int& width = halo.shape.size[2];
  width = round_up(width + halo.lead, std::lcm(pixels_in_access(halo, halo.item_elements()), halo.phases));
  halo.line_bytes = halo.pixel_offset(width);
  halo.plane_bytes = chunks ? chunk_plane_bytes(halo) : halo.shape.lines() * halo.line_bytes;
  return halo;
}

void add_halo_loads(Work& work, const Problem& problem, const HaloConfig& halo, double times) {
  const int bytes = bytes_of(halo.type);
  const double warp_items = times * halo.iterations() * halo.threads / warp_size;
  const int accesses = halo.item_elements() / halo.vector;
  const int transposing =
      halo.transposes ? (halo.order == HaloOrder::planes ? 2 : 6) * halo.vector + halo.item_registers() : 0;
  const double passes = times * halo.passes() * ceil_div(halo.pass_items() * halo.lines_at_once(), warp_size);
  const int per_line = halo.loaded_lines() == halo.shape.size[1] ? 9 : 18;
  work.instructions += halo.through_registers()
                           ? warp_items * (14 + 4 * problem.layer.rank + 4 * accesses + transposing)
                           : passes * (24 + per_line * ceil_div(halo.loaded_lines(), halo.lines_at_once()));

  // Padding is not fetched, and a segment of the input that ends inside a sector costs all of it.
  double elements = times * halo.shape.samples * halo.channels;
  for (int a = 0; a < 3; ++a)
    elements *= static_cast<double>(lesser(halo.shape.size[a], problem.args.in[a].value));
  const bool by_pixel = problem.layer.x.channels_last() &&
                        (halo.order != HaloOrder::pixels || halo.channels < problem.layer.x.strides.pixel);
  const int segment =
      bytes *
      (by_pixel ? halo.channels : halo.shape.size[2] * (halo.order == HaloOrder::pixels ? halo.channels : 1));
  const bool whole = by_pixel ? halo.channels >= problem.layer.x.strides.pixel || segment % 32 == 0
                              : halo.shape.size[2] >= problem.args.in[2].value;
  work.l2_bytes += elements * bytes * (whole ? 1 : 1 + 16.0 / segment);
  const bool whole_lines = !by_pixel && whole;
  const bool whole_pixels = by_pixel && halo.channels >= problem.layer.x.strides.pixel;
  add_segments(work, elements * bytes,
               segment * (whole_lines    ? halo.shape.size[1]
                          : whole_pixels ? halo.shape.size[2]
                                         : 1));
  const double stored = times * halo.bytes() / 128;
  work.shared_wavefronts +=
      greater(stored, warp_items) + (halo.through_registers() ? warp_items * accesses * 2 : 0);
}

double first_wait(const HaloConfig& halo, int weight_bytes) {
  constexpr double bytes_in_a_trip = 24 << 10;
  const int batches = halo.through_registers() ? ceil_div(halo.iterations(), halo.iterations_in_flight()) : 1;
  return batches + (halo.bytes() + weight_bytes / 2.0) / bytes_in_a_trip;
}

}  // namespace convolt
