// `check` and `bench` beside a stand-in for cuDNN, whose own kernels the simulator cannot run.
#include "host/compare/bench_setup.hpp"
#include "host/io/half.hpp"
#include "host/reference/evaluate.hpp"
#include "host/tune/choices.hpp"
#include "tests/cli/digits.hpp"
#include "tests/support/runtime.hpp"

namespace convolt::test {
namespace {

/// Each plan is convolt's default, after which it may spoil elements of the output.
struct StandIn : Baseline {
  struct Plan {
    std::string name;
    std::int64_t first_spoilt = 0;  ///< An offset in memory.
    std::size_t spoilt = 0;
  };

  explicit StandIn(std::vector<Plan> given) : all(std::move(given)) {}

  BaselinePlans plans(const Operation& operation, const std::string&) const override {
    if (operation.pool()->window[2].dilation > 1) throw InputError("it has no dilated pool");
    return [this](const Testbed& testbed) {
      const Runnable right = testbed.runnable(make_program(testbed.operation(), on_device()));
      std::vector<Algorithm> algorithms;
      for (const Plan& plan : all) {
        Runnable run = [right, plan](const RunArgs& run_args) {
          right(run_args);
          if (plan.spoilt > 0)
            CONVOLT_CUDA(cuMemsetD8Async, device_address(run_args.y + 4 * plan.first_spoilt), 0x70,
                         4 * plan.spoilt, run_args.stream);
        };
        algorithms.push_back({plan.name, [run] { return run; }});
      }
      return algorithms;
    };
  }
  std::string missing_engines() const override { return {}; }

  std::vector<Plan> all;
};

class BesideABaseline : public testing::Test {
 protected:
  static constexpr std::int64_t outputs = 8 * 8 * 8;

  /// The rows of `check` and of `bench`.
  std::array<Row, 2> rows(const PreparedCase& prepared) const {
    std::array<Row, 2> both;
    check_case(setup, prepared, {}, both[0]);
    bench_case(setup, prepared, {}, both[1]);
    return both;
  }
  void use(std::vector<StandIn::Plan> plans) { setup.cudnn = std::make_unique<StandIn>(std::move(plans)); }

  bool has_a_winner() const {
    const Problem problem(region);
    const Candidates candidates = candidates_for(problem, *setup.options.device, "pool");
    return remembered_choices(setup.options)(problem, candidates).candidate != nullptr;
  }

  const ScratchCache cache;
  BenchSetup setup{0, {.family = "pool"}};
  const Region region = region_of(pool_operation({1, 8, 16, 16}, {.kernel = 2}, f32, nhwc));
};

TEST_F(BesideABaseline, TheWinnerIsCheckedAsTheDefaultIs) {
  use({{"wrong", 0, outputs}, {"right"}, {"also right"}});
  const auto both = rows({setup, region});
  for (const Row& row : both) {
    EXPECT_FALSE(row.failed()) << row.error << row.cudnn_error;
    EXPECT_TRUE(has(row.cudnn_plan, "right"));
    EXPECT_EQ(row.checked, outputs);
    EXPECT_EQ(row.cudnn_checked, outputs);
  }
  EXPECT_GT(both[1].cudnn_us, 0);
  EXPECT_EQ(both[1].cudnn_timed, 3);
  EXPECT_TRUE(has_a_winner());
}

TEST_F(BesideABaseline, AKnownPlanIsTimedWithNoSearchUnlessItIsWrong) {
  use({{"wrong", 0, outputs}, {"right"}, {"also right"}});
  const Row known = rows({setup, region, "also right"})[1];
  EXPECT_EQ(known.cudnn_plan, "also right");
  EXPECT_EQ(known.cudnn_timed, 1);
  EXPECT_EQ(rows({setup, region, "wrong"})[1].cudnn_timed, 3);
}

TEST_F(BesideABaseline, ADifferenceOutsideTheSampleFailsAndTheWinnerIsForgotten) {
  const std::vector<std::int64_t> sample = sampled_outputs(region.operation(), region.y().shape, 1);
  // Of channel 3, in row 4.
  int column = 0;
  while (std::ranges::count(sample, (3 * 8 + 4) * 8 + column) > 0) ++column;
  ASSERT_LT(column, 8);
  use({{"nearly", (4 * 8 + column) * 8 + 3, 1}});
  PreparedCase prepared(setup, region);
  prepared.data = std::make_shared<TestbedData>(region, 1);
  const auto [checked, timed] = rows(prepared);
  const std::string complaint =
      "against cuDNN, 1 of 512 are wrong; y[0][3][4][" + std::to_string(column) + "]";
  EXPECT_TRUE(has(checked.error, complaint));
  EXPECT_NE(timed.error, "");
  EXPECT_TRUE(has(timed.candidates[0].fault, complaint));
  EXPECT_TRUE(
      has(std::ranges::find(timed.candidates, timed.candidate, &Measurement::name)->fault, complaint));
  EXPECT_FALSE(has_a_winner());
}

TEST_F(BesideABaseline, ACaseFailsIfNoPlanRanButNotIfThereCanBeNone) {
  for (const std::vector<StandIn::Plan>& plans : {std::vector<StandIn::Plan>{}, {{"wrong", 0, outputs}}}) {
    use(plans);
    for (const Row& row : rows({setup, region})) {
      EXPECT_TRUE(row.failed());
      EXPECT_TRUE(has(row.cudnn_error, plans.empty() ? "no plan" : "none of cuDNN's plans works; wrong: "));
      EXPECT_EQ(row.error, "");
    }
  }
  for (const Row& row :
       rows({setup, region_of(pool_operation({1, 8, 4, 4}, {.kernel = 2, .dilation = 2}, f32, nhwc))})) {
    EXPECT_FALSE(row.failed());
    EXPECT_EQ(row.note, "it has no dilated pool");
  }
}

TEST(LargeOutputs, AreVerifiedInParallelWithNoElementLeftOut) {
  const Operation operation = pool_operation({1, 3, 700, 700}, {.kernel = 1}, f16, nchw);
  HostTensor x = seeded_tensor(operation.x, 1);
  const auto stored = [&] {
    const std::shared_ptr<char[]> bytes(new char[2 * x.values.size()]);
    encode(x.values, f16, bytes.get());
    return StoredTensor(tensor_spec(x.shape, f16), {bytes, bytes.get()});
  };
  const Verifier verifier(operation, x, {{0}, {}});
  const StoredTensor right = stored();
  x.values[5] = x.values[700 * 700] = x.values.back() = 7;
  for (const Verifier::Verdict& verdict : {verifier(stored()), verifier.against(stored(), right)}) {
    EXPECT_EQ(verdict.checked, 3 * 700 * 700);
    EXPECT_TRUE(has(verdict.complaint(), "3 of 1470000 are wrong; y[0][0][0][5] is 7"));
  }
  EXPECT_EQ(verifier.thinned(33'000)(right).checked, 1000);
  EXPECT_FALSE(stored().has_nan());
  x.values.back() = NAN;
  EXPECT_TRUE(stored().has_nan());
}

}  // namespace
}  // namespace convolt::test
