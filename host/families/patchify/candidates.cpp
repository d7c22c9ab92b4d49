// A stem whose windows tile each line, as in a vision transformer, is deep and wide: a GEMM. Seen
// as the channels of a wider pixel, a window's line is something that the implicit GEMM copies in whole
// chunks.
#include "host/families/family.hpp"

namespace convolt {

Candidates propose_igemm(const Request& request);

namespace {

/// Elements in the line of a window that lie together.
int line_elements(const LayerConfig& layer) {
  return layer.axes[2].kernel * (layer.x.channels_last() ? layer.in_channels : 1);
}

bool serves(const Problem& problem) {
  const LayerConfig& layer = problem.layer;
  const AxisConfig& width = layer.axes[2];
  if (!problem.operation.conv() || layer.transposed || layer.groups > 1 || layer.in_channels > 4)
    return false;
  if (width.stride != width.kernel || width.dilation > 1 || width.pad != 0 || width.clipped ||
      problem.in_grain[2] % width.kernel != 0 ||
      line_elements(layer) * bytes_of(layer.x.type) < chunk_bytes) {
    return false;
  }
  if (layer.x.channels_last()) return layer.x.strides.pixel == layer.in_channels;
  return layer.rank < 3 && problem.args.x.channel == problem.input_pixels();
}

/// In channels-first, the planes become the depth of a window in three dimensions.
Problem with_wide_pixels(Problem problem) {
  LayerConfig& layer = problem.layer;
  if (!layer.x.channels_last()) {
    layer.rank = 3;
    layer.axes[0].kernel = layer.in_channels;
    problem.args.in[0] = problem.in_grain[0] = layer.in_channels;
  }
  layer.in_channels = line_elements(layer);
  problem.args.in[2] = problem.args.in[2].value / layer.axes[2].kernel;
  problem.in_grain[2] /= layer.axes[2].kernel;
  layer.axes[2].kernel = layer.axes[2].stride = 1;
  problem.args.x = {problem.args.x.batch, 1, layer.in_channels};
  layer.x.strides = {layer.x.strides.batch, 1, layer.in_channels};
  layer.x.vector = problem.input_vector(layer.in_channels);
  return problem;
}

/// K keeps its order, and only its names change back.
Call with_own_names(Call call, const LayerConfig& layer) {
  call.packing->flat_channels = layer.x.channels_last() ? layer.in_channels : 1;
  call.packing->channels_as_depth = !layer.x.channels_last();
  return call;
}

}  // namespace

Candidates propose_patchify(const Request& request) {
  if (!serves(request.problem)) return {};
  const auto product = std::make_shared<const Problem>(with_wide_pixels(request.problem));
  Candidates candidates = propose_igemm(
      {*product, request.device, cost_weights(request.device.arch, "igemm"), request.exhaustive});
  for (Candidate& candidate : candidates) {
    candidate.build = [&layer = request.problem.layer, product, build = std::move(candidate.build)] {
      return with_own_names(build(), layer);
    };
    candidate.build_for = [build_for = std::move(candidate.build_for)](Subject subject) {
      const Problem& other = *std::get<const Problem*>(subject);
      const Problem wide = with_wide_pixels(other);
      const std::optional<Call> call = build_for(&wide);
      return call ? std::optional(with_own_names(*call, other.layer)) : call;
    };
  }
  return candidates;
}

}  // namespace convolt
