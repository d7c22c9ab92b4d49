// Norms whose statistics come from a convolution's epilogue, and whose last step runs in the next one's
// loader.
#include "host/tune/testbed.hpp"
#include "tests/plan/graphs.hpp"
#include "tests/support/host_executor.hpp"

namespace convolt::test {
namespace {

class NormFusion : public testing::Test {
  void SetUp() override {
    if (device_facts().arch != 90) GTEST_SKIP() << "the wgmma family needs sm_90";
  }
};

/// Small tensors are then fused as large ones are, and each block gets several tiles.
PlanOptions fusing(DType dtype, int multiprocessors = 4) {
  PlanOptions options = with_slow_memory({.dtype = dtype, .layout = nhwc});
  options.device->multiprocessors = multiprocessors;
  return options;
}

/// The launches that take moments, and those that have a prologue.
std::pair<int, int> fused_in(const Program& program) {
  std::pair counts{0, 0};
  for (const Launch& launch : program.launches) {
    counts.first += launch.region.takes_moments ? 1 : 0;
    counts.second += launch.region.prologue ? 1 : 0;
  }
  return counts;
}

Graph conv_then(const std::string& body, const Shape& x) {
  return graph_of(
      "class Net(nn.Module):\n  def __init__(self):\n    self.conv = nn.Conv2d(16, 16, 1)\n"
      "    self.next = nn.Conv2d(16, 8, 3, padding=1)\n    self.norm = nn.InstanceNorm2d(16)\n"
      "  def forward(self, x):\n    y = self.conv(x)\n    " +
          body,
      x);
}

TEST_F(NormFusion, AnyCandidateAgreesWithTheReference) {
  const std::pair<const char*, Shape> cases[] = {
      {"Conv2d(16, 40, 3, padding=1) GroupNorm(5, 40) SiLU() Conv2d(40, 16, 3, padding=1)", {1, 16, 67, 65}},
      {"Conv2d(16, 72, 1) InstanceNorm2d(72, affine=True) LeakyReLU() Conv2d(72, 8, 3, stride=2, padding=1)",
       {2, 16, 48, 48}},
      {"Conv3d(8, 32, 3, padding=1) InstanceNorm3d(32) Sigmoid() Conv3d(32, 8, 3, padding=1)",
       {1, 8, 11, 13, 15}},
      {"ConvTranspose2d(16, 32, 3, stride=2) GroupNorm(2, 32) GELU() ConvTranspose2d(32, 8, 2, stride=2)",
       {1, 16, 23, 24}},
      {"Conv1d(16, 64, 5) GroupNorm(1, 64) Conv1d(64, 24, 1)", {1, 16, 2111}},
  };
  Dice dice;
  const Chooser any = [&](const Problem& problem, const Candidates& candidates) {
    return problem.can_run_apart() ? Chosen{&candidates[dice.between(0, std::ssize(candidates) - 1)]}
                                   : Chosen{};
  };
  for (int round = 0; round < Dice::cases(2); ++round) {
    for (const auto& [layers, shape] : cases) {
      const Graph graph = graph_of(layers, shape);
      const PlanOptions options = fusing(round % 2 == 0 ? f16 : bf16, dice.pick({2, 4, 132}));
      ASSERT_EQ(fused_in(make_program(graph, options)), std::pair(1, 1)) << layers;
      EXPECT_TRUE(matches_reference(graph, options, options.dtype == f16 ? 3e-3 : 2.4e-2, any)) << layers;
    }
  }
}

TEST_F(NormFusion, APrologueIsExactAndLeavesPaddingZero) {
  const Graph graph = graph_of("BatchNorm2d(40, eps=0) ReLU() Conv2d(40, 24, 3, padding=2)", {3, 40, 9, 14});
  const Graph shifted = conv_then("return self.next((x + 3).clamp(2, 4)), y", {3, 16, 9, 14});
  EXPECT_EQ(make_program(graph, fusing(f16)).launches.size(), 1);
  EXPECT_TRUE(matches_reference(graph, fusing(f16), 2e-3));
  EXPECT_EQ(fused_in(make_program(shifted, fusing(f16))).second, 1);
  EXPECT_TRUE(matches_reference(shifted, fusing(f16)));
}

TEST_F(NormFusion, MomentsLoseNothingToALargeMean) {
  const Graph shifted = conv_then("return self.norm(y + 1000)", {1, 16, 67, 69});
  ASSERT_EQ(fused_in(make_program(shifted, fusing(f32))).first, 1);
  EXPECT_TRUE(matches_reference(shifted, fusing(f32), 2e-4));
  // The mean must be that of what was stored, which is 100.5.
  const Graph level = conv_then("return self.norm(y.clamp(100.3, 100.3)) + 1", {1, 16, 67, 69});
  ASSERT_EQ(fused_in(make_program(level, fusing(bf16))).first, 1);
  EXPECT_TRUE(matches_reference(level, fusing(bf16), 1e-2));
}

TEST_F(NormFusion, LeavesWhatItCannotTakeIn) {
  const std::tuple<const char*, Shape, std::pair<int, int>> cases[] = {
      {"n = self.norm(y); return self.next(n), n", {1, 16, 64, 72}, {1, 0}},
      {"return self.next(self.norm(y) * x)", {1, 16, 64, 72}, {1, 0}},
      {"return self.next(self.norm(y[:, :, 1:]))", {1, 16, 68, 72}, {0, 1}},
      {"return self.next(self.norm(y))", {2, 16, 67, 69}, {0, 0}},
      {"return (y - y.mean((2, 3), True)) / (y * y).mean((2, 3), True)", {2, 16, 64, 72}, {1, 0}},
      {"return y / (y * y).mean((2, 3), True)", {1, 16, 64, 72}, {0, 0}},
  };
  for (const auto& [body, shape, fused] : cases) {
    const Graph graph = conv_then(body, shape);
    const Program program = make_program(graph, fusing(f16));
    EXPECT_EQ(fused_in(program), fused) << body;
    const HostTensor x = seeded_tensor(shape, 1);
    const Weights weights = seeded_weights(graph, 1);
    EXPECT_TRUE(
        is_close(run_on_host(program, weights, {&x, 1})[0], evaluate(graph, {&x, 1}, weights, f16)[0], 3e-3))
        << body;
  }
}

TEST_F(NormFusion, TuningChecksTheFusedLaunch) {
  const Graph graph =
      graph_of("GroupNorm(4, 16) SiLU() Conv2d(16, 16, 3, padding=1) InstanceNorm2d(16)", {2, 16, 64, 72});
  const Program program = make_program(graph, fusing(bf16));
  const auto launch = std::ranges::find_if(
      program.launches, [](const Launch& each) { return each.region.prologue && each.region.takes_moments; });
  ASSERT_NE(launch, program.launches.end());
  const Timer timer(0, {});
  const Testbed testbed(launch->region, timer);
  const auto fault_with = [&](const Call& call) {
    return testbed.fault_of(testbed.runnable(make_program(launch->region, call, program.device)),
                            testbed.output_check());
  };
  EXPECT_EQ(fault_with(launch->call), "");
  Region other = launch->region;
  other.prologue = *other.prologue + 1.0;
  const Problem problem(other);
  EXPECT_NE(fault_with(candidates_for(problem, program.device).at(0).build()), "");
}

}  // namespace
}  // namespace convolt::test
