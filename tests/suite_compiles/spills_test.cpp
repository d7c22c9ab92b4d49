#include <gtest/gtest.h>

#include "host/compare/compiled.hpp"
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

INSTANTIATE_TEST_SUITE_P(For, Suite, testing::Values("sm_80", "sm_90", "sm_120"),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace convolt
