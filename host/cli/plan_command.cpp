#include <fmt/core.h>

#include <algorithm>

#include "convolt/plan.hpp"
#include "host/cli/arguments.hpp"
#include "host/io/file.hpp"

namespace convolt::cli {
namespace {

/// Letters may stand in the layers as well as in the shape.
bool has_letters(const Summary& summary) {
  return std::ranges::any_of(summary.inputs, [](const auto& input) { return !known(input.shape); }) ||
         std::ranges::any_of(summary.layers,
                             [](const auto& layer) { return !known(layer.output) || !layer.params.known(); });
}

}  // namespace

int plan_command(const Arguments& arguments) {
  const Network network = arguments.network();
  const PlanOptions options = arguments.plan_options();
  Summary summary = summarize(network, arguments.input_sizes(network), options.dtype);
  if (!has_letters(summary)) {
    const Plan planned = plan(network, arguments.input_shapes(network), options);
    summary.arena = planned.arena();
    summary.weight_bytes = planned.summary().weight_bytes;
  }
  if (!arguments.svg.empty()) write_file(arguments.svg, to_svg(summary));
  fmt::print("{}", arguments.json ? to_json(summary) : to_string(summary));
  return 0;
}

}  // namespace convolt::cli
