#include <fmt/core.h>

#include "host/base/error.hpp"
#include "host/cli/job.hpp"
#include "host/compare/report.hpp"
#include "host/plan/plan.hpp"
#include "host/runtime/cache.hpp"

namespace convolt::cli {

int compile_command(const Arguments& arguments) {
  if (arguments.arch.empty() && device_count() == 0)
    throw input_error("there is no GPU to compile for; name one with --arch, such as sm_90");
  const Job job(arguments, arguments.arch.empty() ? std::optional(device_facts()) : std::nullopt);
  require_writable_cache();
  const std::vector<Compiled> launches = job.model ? compile_model(job.model->state().program, job.options)
                                                   : compile_cases(job.cases, job.options);
  fmt::print("{}", arguments.json ? to_json(launches) : to_table(launches));
  fmt::print(stderr, "convolt: the kernels of {} launches are in {}\n", launches.size(),
             cache_folder().string());
  return 0;
}

}  // namespace convolt::cli
