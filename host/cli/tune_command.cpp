#include "host/cli/suite_run.hpp"
#include "host/runtime/cache.hpp"

namespace convolt::cli {

int tune_command(const Arguments& arguments) {
  require_writable_cache();
  SuiteRun suite_run(arguments, {.command = "tune", .tunes = true, .fused = true}, required_gpu(arguments));
  suite_run.each_layer([&setup = suite_run.setup()](const Case& each) {
    return [&setup, data = std::make_shared<TestbedData>(each.region())](const StepGuard& guard, Row& row) {
      tune_case(setup, Testbed(data, setup.timer), guard, row);
    };
  });
  return suite_run.finish();
}

}  // namespace convolt::cli
