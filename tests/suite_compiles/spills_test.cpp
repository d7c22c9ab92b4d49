#include <fmt/core.h>
#include <gtest/gtest.h>

#include "host/compare/compiled.hpp"
#include "host/runtime/compiler.hpp"
#include "tests/support/files.hpp"
#include "tests/support/random_layers.hpp"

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

Operation seeded_layer(test::Dice& dice) {
  const DType dtype = dice.pick({f16, f16, bf16, tf32, f32});
  const Layout layout = dice.pick({nchw, nhwc});
  const int growth = dice.pick({1, 3, 8});
  const auto channels = [&] { return dice.chance(0.75) ? 8 * dice.between(1, 48) : dice.between(5, 200); };
  const bool transposed = dice.chance(0.25);
  const test::ConvDraw draws[] = {
      {1, channels(), channels(), transposed, growth},
      {dice.between(2, 16), 4 * dice.between(1, 16), 4 * dice.between(1, 16), transposed, growth},
      {channels(), 1, dice.pick({1, 1, 2}), transposed, growth},
      {1, dice.between(1, 4), channels(), false, growth}};
  return dice.chance(0.2) ? test::random_pool(dice, channels(), dtype, layout, growth)
                          : test::random_conv(dice, draws[dice.between(0, 3)], dtype, layout);
}

// CONVOLT_TEST_EFFORT=50 makes it a thousand for each architecture.
TEST_P(Suite, SeededLayersCompileWithNoSpills) {
  test::Dice dice;
  const DeviceFacts device = typical_device(GetParam());
  dice.each(device.arch, 0, 1);
  std::vector<Kernel> kernels;
  std::vector<std::string> names;
  for (int i = 0; i < test::Dice::cases(20); ++i) {
    const Operation operation = seeded_layer(dice);
    const Program program =
        make_program(dice.chance(0.5) ? test::with_epilogue(operation) : to_graph(operation),
                     {.dtype = operation.dtype, .layout = operation.x_layout, .device = device});
    for (const Launch& launch : program.launches) {
      kernels.push_back(launch.call.kernel);
      names.push_back(to_string(operation) + ", by " + launch.candidate);
    }
  }
  const std::vector<Binary> binaries = compile(kernels, device.arch);
  for (std::size_t i = 0; i < binaries.size(); ++i) EXPECT_EQ(binaries[i].spill_bytes(), 0) << names[i];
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
