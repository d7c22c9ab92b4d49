// Which families a plan may take.
#include "convolt/network.hpp"
#include "host/plan/plan.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/random_layers.hpp"
#include "tests/support/scoped_variable.hpp"

namespace convolt::test {
namespace {

std::vector<std::string_view> families_for(std::string_view layers,
                                           const PlanOptions& options = {.dtype = f16}) {
  std::vector<std::string_view> names;
  const Plan planned = plan(parse_layers(layers), {32, 256, 28, 28}, options);
  for (const Launch& launch : planned.state().program.launches) names.push_back(launch.family());
  return names;
}

constexpr std::string_view dense = "Conv2d(256, 256, 3, padding=1)";

TEST(Families, WgmmaServesHopperAlone) {
  EXPECT_EQ(families_for(dense, {.dtype = f16, .family = "wgmma"}).at(0), "wgmma");
  for (const char* arch : {"sm_80", "sm_120"})
    EXPECT_NE(families_for(dense, {.dtype = f16, .family = "wgmma", .device = typical_device(arch)})[0],
              "wgmma");
}

TEST(Families, AShortlistHasTheCheapestOfAllConfigsAndNamesEachOnce) {
  const DeviceFacts device = typical_device("sm_90");
  Dice dice;
  for (int i = 0; i < Dice::cases(12); ++i) {
    const ConvDraw draws[] = {{1, 64, 96}, {4, 8, 8}, {1, 3, 32}, {48}};
    const Problem problem(
        region_of(random_conv(dice, draws[i % 4], dice.pick({f16, f32}), dice.pick({nchw, nhwc}))));
    const Candidates listed = candidates_for(problem, device);
    std::set<std::string> names;
    for (const Candidate& each : listed) EXPECT_TRUE(names.insert(each.name()).second) << each.name();
    for (const Family& family : families()) {
      const Candidates all = every_candidate(problem, device, family.name);
      const auto first = std::ranges::find(listed, family.name, &Candidate::family);
      ASSERT_EQ(first == listed.end(), all.empty()) << family.name;
      if (all.empty()) continue;
      EXPECT_EQ(first->cost, std::ranges::min(all, {}, &Candidate::cost).cost) << family.name;
    }
  }
}

TEST(Families, TheEnvironmentLeavesSomeOut) {
  const ScopedVariable skipped("CONVOLT_SKIP_FAMILIES", "wgmma, grouped");
  EXPECT_EQ(families_for(dense).at(0), "igemm");
  EXPECT_EQ(families_for(dense, {.dtype = f16, .family = "wgmma"}).at(0), "igemm");
}

TEST(Families, APoolRunsApartIfNoFamilyIsLeftToFuseIt) {
  const ScopedVariable skipped("CONVOLT_SKIP_FAMILIES", "igemm,grouped,stencil");
  EXPECT_EQ(families_for("Conv2d(256, 64, 1) MaxPool2d(2)"),
            (std::vector<std::string_view>{"wgmma", "pool"}));
}

TEST(Families, AListThatLeavesNoneOrNamesNoneIsRefused) {
  {
    const ScopedVariable skipped("CONVOLT_SKIP_FAMILIES", "pool,stencil");
    EXPECT_TRUE(throws([] { families_for("MaxPool2d(2)"); }, {"CONVOLT_SKIP_FAMILIES", "no other family"}));
  }
  const ScopedVariable skipped("CONVOLT_SKIP_FAMILIES", "wgma");
  EXPECT_TRUE(throws([] { families_for(dense); }, {"CONVOLT_SKIP_FAMILIES", "'wgma'", "wgmma"}));
}

}  // namespace
}  // namespace convolt::test
