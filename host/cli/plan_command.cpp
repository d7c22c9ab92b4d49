#include <fmt/core.h>

#include "host/cli/arguments.hpp"
#include "host/io/file.hpp"
#include "host/plan/plan.hpp"

namespace convolt::cli {

int plan_command(const Arguments& arguments) {
  const Network network = arguments.network();
  const Summary summary =
      summarize_with_arena(network, arguments.input_sizes(network), arguments.plan_options());
  if (!arguments.svg.empty()) write_file(arguments.svg, to_svg(summary));
  fmt::print("{}", arguments.json ? to_json(summary) : to_string(summary));
  return 0;
}

}  // namespace convolt::cli
