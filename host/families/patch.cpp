#include "host/families/patch.hpp"

#include <numeric>

namespace convolt {
namespace {

constexpr double largest_patch_bytes = 1 << 20;

/// The longest access that is aligned in every box, and wholly inside or outside the input.
int run_of(const Problem& problem, const PatchRequest& request, int stride) {
  const TensorConfig& x = problem.layer.x;
  if (request.order != PatchOrder::pixels && x.channels_last())
    return power_of_two_in(request.channel_multiple, x.vector);
  const int width = request.outputs.size[2];
  const Offset between_boxes = width < positions_along(problem, 2) ? Offset{width} * stride : 0;
  const Offset pixels = std::gcd(problem.args.in[2].value, between_boxes);
  if (request.order == PatchOrder::pixels) {
    if (x.strides.pixel != request.channels) return power_of_two_in(request.channel_multiple, x.vector);
    return problem.input_run(pixels * request.channels);
  }
  // Turning more than four pixels costs more in selects than it saves in loads.
  return power_of_two_in(pixels, request.order == PatchOrder::chunks ? lesser(x.vector, 4) : x.vector);
}

/// Lines start and end at multiples of this many pixels, so that they hold whole accesses.
int pixels_in_access(const PatchConfig& patch, int elements) {
  if (patch.order == PatchOrder::pixels) return elements / std::gcd(elements, patch.channels);
  if (patch.order == PatchOrder::planes) return patch.turns ? elements / patch.run : elements;
  return patch.turns ? patch.run : 1;
}

/// Eight threads that copy successive chunks of successive pixels must reach different banks.
int chunk_plane_bytes(const PatchConfig& patch) {
  const int planes = patch.planes();
  const int wanted = patch.turns || planes == 1   ? 0
                     : planes == 2 || planes == 4 ? 8 / planes
                     : planes % 2 == 1            ? planes % 8
                                                  : 1;
  const int pixels = patch.phases * patch.phase_pixels();
  return (pixels + (wanted - pixels % 8 + 8) % 8) * chunk_bytes;
}

}  // namespace

std::optional<PatchConfig> plan_patch(const Problem& problem, const PatchRequest& request) {
  return plan_patch(problem, request, problem.layer.axes);
}

std::optional<PatchConfig> plan_patch(const Problem& problem, const PatchRequest& request,
                                      const AxisConfig (&axes)[3]) {
  const bool chunks = request.order == PatchOrder::chunks;
  PatchConfig patch{.order = request.order,
                    .type = problem.layer.x.type,
                    .turns = problem.layer.x.channels_last() ? request.order == PatchOrder::planes : chunks,
                    .box = request.outputs,
                    .channels = request.channels,
                    .threads = request.threads,
                    .run = run_of(problem, request, axes[2].stride),
                    .phases = request.phases};
  double bytes = 1.0 * request.outputs.samples * request.channels * bytes_of(patch.type);
  for (int a = 0; a < 3; ++a) {
    const Offset size = Offset{request.outputs.size[a] - 1} * axes[a].stride + axes[a].extent();
    bytes *= static_cast<double>(size);
    if (bytes > largest_patch_bytes || patch.phases > 1024) return std::nullopt;
    patch.box.size[a] = static_cast<int>(size);
  }
  patch.lead = -axes[2].pad & (pixels_in_access(patch, patch.run) - 1);
  int& width = patch.box.size[2];
  width =
      round_up(width + patch.lead, std::lcm(pixels_in_access(patch, patch.item_elements()), patch.phases));
  patch.line_bytes = patch.pixel_offset(width);
  patch.plane_bytes = chunks ? chunk_plane_bytes(patch) : patch.box.lines() * patch.line_bytes;
  return patch;
}

void add_patch_loads(Work& work, const Problem& problem, const PatchConfig& patch, double times) {
  const int bytes = bytes_of(patch.type);
  const double warp_items = times * patch.rounds() * patch.threads / warp_size;
  const int accesses = patch.item_elements() / patch.run;
  const int turning =
      patch.turns ? (patch.order == PatchOrder::planes ? 2 : 6) * patch.run + patch.item_registers() : 0;
  const double passes =
      times * patch.passes() * ceil_div(patch.pass_items() * patch.lines_together(), warp_size);
  const int per_line = patch.loaded_lines() == patch.box.size[1] ? 9 : 18;
  work.instructions +=
      patch.through_registers()
          ? warp_items * (14 + 4 * problem.layer.rank + 4 * accesses + turning)
          : passes * (24 + per_line * ceil_div(patch.loaded_lines(), patch.lines_together()));

  // Padding is not fetched, and a stretch of the input that ends inside a sector costs all of it.
  double elements = times * patch.box.samples * patch.channels;
  for (int a = 0; a < 3; ++a)
    elements *= static_cast<double>(lesser(patch.box.size[a], problem.args.in[a].value));
  const bool by_pixel = problem.layer.x.channels_last() &&
                        (patch.order != PatchOrder::pixels || patch.channels < problem.layer.x.strides.pixel);
  const int stretch =
      bytes * (by_pixel ? patch.channels
                        : patch.box.size[2] * (patch.order == PatchOrder::pixels ? patch.channels : 1));
  const bool whole = by_pixel ? patch.channels >= problem.layer.x.strides.pixel || stretch % 32 == 0
                              : patch.box.size[2] >= problem.args.in[2].value;
  work.l2_bytes += elements * bytes * (whole ? 1 : 1 + 16.0 / stretch);
  const bool whole_lines = !by_pixel && whole;
  const bool whole_pixels = by_pixel && patch.channels >= problem.layer.x.strides.pixel;
  add_stretches(work, elements * bytes,
                stretch * (whole_lines    ? patch.box.size[1]
                           : whole_pixels ? patch.box.size[2]
                                          : 1));
  const double stored = times * patch.bytes() / 128;
  work.shared_wavefronts +=
      greater(stored, warp_items) + (patch.through_registers() ? warp_items * accesses * 2 : 0);
}

double first_wait(const PatchConfig& patch, int filter_bytes) {
  constexpr double bytes_in_a_trip = 24 << 10;
  const int batches = patch.through_registers() ? ceil_div(patch.rounds(), patch.rounds_together()) : 1;
  return batches + (patch.bytes() + filter_bytes / 2.0) / bytes_in_a_trip;
}

}  // namespace convolt
