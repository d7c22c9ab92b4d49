#include "host/base/error.hpp"
#include "host/cli/suite_run.hpp"

namespace convolt::cli {

int check_command(const Arguments& arguments) {
  const bool with_cudnn = arguments.against != "reference";
  if (with_cudnn && device_count() == 0)
    throw machine_error("there is no GPU to run cuDNN on; --against reference checks the CPU device instead");
  const std::optional<int> gpu = with_cudnn ? required_gpu(arguments) : arguments.gpu();
  SuiteRun suite_run(arguments, {"check", with_cudnn ? BaselineKind::cudnn : BaselineKind::none}, gpu);
  suite_run.each_layer([&](const Case& each) -> Session::Measure {
    if (!gpu) return [&each](const StepGuard&, Row& row) { check_on_cpu(each.operation, row); };
    return std::bind_front(check_case, std::cref(suite_run.setup()),
                           PreparedCase(suite_run.setup(), each.region()));
  });
  suite_run.whole_network(check_network);
  return suite_run.finish();
}

}  // namespace convolt::cli
