#include <fmt/format.h>

#include "host/base/error.hpp"
#include "host/base/printable.hpp"
#include "host/cli/job.hpp"
#include "host/compare/report.hpp"
#include "host/plan/plan.hpp"
#include "host/runtime/cache.hpp"

namespace convolt::cli {
namespace {

std::vector<Compiled> compile_all(const Arguments& arguments, const std::optional<DeviceFacts>& device) {
  const auto is_range = [](const std::string& shape) { return shape.find("..") != std::string::npos; };
  if (is_suite_path(arguments.model) || std::ranges::none_of(arguments.shapes, is_range)) {
    const Job job(arguments, device);
    require_writable_cache();
    return job.model ? compile_model(*job.model, job.options) : compile_cases(job.cases, job.options);
  }
  require_model_options(arguments);
  PlanOptions options = arguments.plan_options();
  if (device) options.device = device;
  const Network network = arguments.network();
  require_writable_cache();
  std::vector<std::string> unshared;
  std::vector<Compiled> launches =
      compile_ranges(network, arguments.input_ranges(network), options, unshared);
  if (!unshared.empty()) {
    fmt::print(stderr,
               "convolt: these layers will still compile for each size, since their channels or constants "
               "follow it: {}\n",
               printable(fmt::to_string(fmt::join(unshared, ", "))));
  }
  return launches;
}

}  // namespace

int compile_command(const Arguments& arguments) {
  if (arguments.arch.empty() && device_count() == 0)
    throw input_error("there is no GPU to compile for; name one with --arch, such as sm_90");
  const std::vector<Compiled> launches =
      compile_all(arguments, arguments.arch.empty() ? std::optional(device_facts()) : std::nullopt);
  fmt::print("{}", arguments.json ? to_json(launches) : to_table(launches));
  fmt::print(stderr, "convolt: the kernels of {} launches are in {}\n", launches.size(),
             cache_folder().string());
  return 0;
}

}  // namespace convolt::cli
