#include <fmt/core.h>
#include <gtest/gtest.h>

#include "host/compare/compiled.hpp"
#include "host/runtime/compiler.hpp"
#include "tests/support/files.hpp"

namespace convolt {
namespace {

class Suite : public testing::TestWithParam<const char*> {};

TEST_P(Suite, CompilesWithNoSpills) {
  const std::vector<Case> cases = cases_of(load_suite(test::source_path("bench/layers.csv")));
  ASSERT_EQ(cases.size(), 396U);
  const std::vector<Compiled> launches = compile_cases(cases, {.device = typical_device(GetParam())});
  ASSERT_GE(launches.size(), cases.size());
  for (const Compiled& launch : launches) {
    EXPECT_EQ(launch.spill_bytes, 0) << launch.name << " at batch " << launch.batch << " in " << launch.mode
                                     << ", by " << launch.candidate;
  }
}

// The kernels are in the cache by now. wgmma is left out, since its launch bounds set its registers.
TEST_P(Suite, NeedsAboutTheRegistersThatTheCostModelSays) {
  const DeviceFacts device = typical_device(GetParam());
  std::vector<int> errors;
  for (const Case& each : cases_of(load_suite(test::source_path("bench/layers.csv")))) {
    const Problem problem(region_of(each.operation));
    const Candidate chosen = candidates_for(problem, device).at(0);
    if (chosen.family == "wgmma") continue;
    const Kernel kernel = chosen.build().kernel;
    errors.push_back(compile({&kernel, 1}, device.arch)[0].registers() - chosen.work->registers);
  }
  std::ranges::sort(errors);
  const auto percentile = [&](std::size_t percent) { return errors.at(errors.size() * percent / 100); };
  fmt::print("ptxas less the model: {}, {} and {} at the 10th, 50th and 90th percentile\n", percentile(10),
             percentile(50), percentile(90));
  EXPECT_GE(percentile(10), -48);
  EXPECT_LE(percentile(90), 24);
}

INSTANTIATE_TEST_SUITE_P(For, Suite, testing::Values("sm_80", "sm_90", "sm_120"),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace convolt
