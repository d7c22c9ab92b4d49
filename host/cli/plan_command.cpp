#include <fmt/core.h>

#include <algorithm>

#include "convolt/plan.hpp"
#include "host/cli/arguments.hpp"
#include "host/io/file.hpp"

namespace convolt::cli {

int plan_command(const Arguments& arguments) {
  const Network network = arguments.network();
  const PlanOptions options = arguments.plan_options();
  Summary summary = summarize(network, arguments.input_sizes(network), options.dtype);
  if (std::ranges::all_of(summary.inputs, [](const Summary::Port& input) { return known(input.shape); })) {
    summary = plan(network, arguments.input_shapes(network), options).summary();
  }
  if (!arguments.svg.empty()) write_file(arguments.svg, to_svg(summary));
  fmt::print("{}", arguments.json ? to_json(summary) + "\n" : to_string(summary));
  return 0;
}

}  // namespace convolt::cli
