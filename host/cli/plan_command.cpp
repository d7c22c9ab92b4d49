#include <fmt/core.h>

#include "host/base/error.hpp"
#include "host/cli/arguments.hpp"
#include "host/io/file.hpp"
#include "host/plan/plan.hpp"

namespace convolt::cli {

int plan_command(const Arguments& arguments) {
  const Network network = arguments.network();
  const Summary summary =
      summarize_with_arena(network, arguments.input_sizes(network), arguments.plan_options());
  if (arguments.launches && !summary.arena) {
    throw input_error(
        "--launches needs a model that can run: give --shape with numbers, and a value to each name that the "
        "model "
        "leaves open. Without --launches, the plan says what else it lacks");
  }
  if (!arguments.svg.empty()) write_file(arguments.svg, to_svg(summary));
  fmt::print("{}", arguments.json ? to_json(summary) : to_string(summary));
  if (arguments.launches && !arguments.json) fmt::print("\n{}", to_string(summary.launches));
  return 0;
}

}  // namespace convolt::cli
