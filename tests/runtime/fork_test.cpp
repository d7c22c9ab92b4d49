#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "convolt/convolt.hpp"
#include "tests/support/files.hpp"

namespace convolt::test {
namespace {

// CUDA cannot be used in the child of a process that has started it, so planning must not start it.
// The death test gives this a process of its own, in which nothing else has.
TEST(ForkDeathTest, AChildCanRunWhatItsParentPlanned) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto plan_then_fork = [] {
    const HostTensor x{{1, 1, 4}, {1, 4, 3, 2}};
    const Plan planned = plan(sequential(MaxPool{.kernel = 2}), x.shape);
    if (dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD)) _exit(2);
    if (fork() == 0) _exit(Engine(planned, {}).run({&x, 1})[0].values == std::vector<float>{4, 3} ? 0 : 1);
    int status = 0;
    wait(&status);
    _exit(status == 0 ? 0 : 1);
  };
  EXPECT_EXIT(plan_then_fork(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace convolt::test
