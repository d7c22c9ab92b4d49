#include "host/tune/tuner.hpp"

#include <algorithm>
#include <map>

#include "convolt/layers.hpp"
#include "host/compare/cases.hpp"
#include "host/reference/evaluate.hpp"
#include "host/runtime/engine.hpp"
#include "host/tune/choices.hpp"
#include "tests/support/kernels.hpp"
#include "tests/support/runtime.hpp"
#include "tests/support/scoped_variable.hpp"

namespace convolt::test {
namespace {

TEST(Shortlist, HasTheDefaultFirstAndSomeOfEachFamily) {
  for (const Case& each : cases_of(load_suite(source_path("bench/layers.csv")))) {
    const Problem problem(region_of(each.operation));
    const std::vector<Ranked> all = ranked_candidates(each.operation, {});
    const Candidates few = shortlist(problem, {});
    EXPECT_EQ(few.at(0).name(), all[0].name);
    EXPECT_GE(few.size(), std::min<std::size_t>(all.size(), 12));
    EXPECT_LE(few.size(), 18U);
    for (const Ranked& candidate : all)
      ASSERT_GT(std::ranges::count(few, candidate.family, &Candidate::family), 0);
    const std::string last(all.back().family);
    for (const Candidate& candidate : shortlist(problem, {.family = last})) ASSERT_EQ(candidate.family, last);
  }
}

class Tuner : public testing::Test {
 protected:
  static std::vector<Launch> launches_of(const Plan& plan) {
    return make_program(plan.state().graph, on_device(plan.state().options),
                        remembered_choices(on_device(plan.state().options)))
        .launches;
  }

  static std::vector<Program::Layer> layers_of(const Plan& plan) {
    return make_program(plan.state().graph, on_device(plan.state().options)).layers;
  }

  /// Stores the candidate that the cost model likes least, and gives its name.
  static std::string remember_last(const Region& region, double us, const PlanOptions& options = {}) {
    const Problem problem(region);
    const Candidates candidates = candidates_for(problem, device_facts(), options.family);
    EXPECT_GT(candidates.size(), 1U);
    EXPECT_TRUE(remember_choice(on_device(options), problem, candidates.back(), us));
    return candidates.back().name();
  }

  const ScratchCache cache;
  const Plan biased = plan(sequential(Conv{.out = 32, .kernel = 3}, ReLU{}), {1, 8, 9, 9});
};

TEST_F(Tuner, ItsWinnerIsWhatEnginesThenRun) {
  const Plan pools =
      plan(parse_layers("MaxPool2d(5, 1, 2)\nMaxPool2d(5, 1, 2)"), {1, 8, 8, 8}, {.layout = nhwc});
  const std::vector<Tuned> tuned = tune(pools);
  ASSERT_EQ(tuned.size(), 1U);
  EXPECT_LE(tuned[0].us, tuned[0].default_us);
  const Engine engine(pools, {});
  for (const Launch& launch : engine.state().program().launches) EXPECT_EQ(launch.candidate, tuned[0].kernel);
  // The default may be the winner, so see too that the choice was stored.
  EXPECT_TRUE(tune(pools.state().graph, pools.state().options, 0, Retune::no).empty());
}

TEST_F(Tuner, AChoiceHoldsOnlyForItsFamiliesAndItsSources) {
  const std::string usual = launches_of(biased).at(0).candidate;
  const Region region = layers_of(biased).at(0).region;
  remember_last(region, 1, {.family = "igemm"});
  EXPECT_EQ(launches_of(biased).at(0).candidate, usual);
  const std::string other = remember_last(region, 1);
  const Engine engine(biased, seeded_weights(biased.state().graph, 1));
  EXPECT_EQ(engine.state().program().launches.at(0).candidate, other);
  {
    const ScopedVariable skipped("CONVOLT_SKIP_FAMILIES", "pool");
    EXPECT_EQ(launches_of(biased).at(0).candidate, usual);
  }
  const ScratchFolder edited;
  write_kernel_sources(edited.path(), "cuda/core/index.cuh", "// An edit.\n");
  const ScopedVariable sources("CONVOLT_KERNEL_DIR", edited.path());
  EXPECT_EQ(launches_of(biased).at(0).candidate, usual);
}

TEST_F(Tuner, ANameThatNowMeansAnotherConfigIsNoChoice) {
  const Problem problem(layers_of(biased).at(0).region);
  const Candidates candidates = candidates_for(problem, device_facts());
  Candidate changed = candidates.back();
  changed.build = candidates.front().build;
  ASSERT_TRUE(remember_choice(on_device(), problem, changed, 1));
  EXPECT_EQ(launches_of(biased).at(0).candidate, candidates.front().name());
}

TEST_F(Tuner, AnUntunedRegionTakesTheWinnerOfItsLayerAlone) {
  const Region region = layers_of(biased).at(0).region;
  ASSERT_TRUE(region.is_fused());
  const std::string alone = remember_last(region_of(region.operation()), 1);
  EXPECT_EQ(launches_of(biased).at(0).candidate, alone);
}

TEST_F(Tuner, TimesDecideWhetherAPoolIsFused) {
  const Plan pooled = plan(parse_layers("Conv2d(8, 16, 3) ReLU() MaxPool2d(2)"), {1, 8, 18, 18});
  const std::vector<Program::Layer> layers = layers_of(pooled);
  ASSERT_EQ(layers.size(), 3U);
  for (const double fused_us : {19, 21}) {
    std::map<int, std::string> winners;
    for (const auto& [name, region] : layers) {
      const std::string winner = remember_last(region, region.fused_pool().size() > 1 ? fused_us : 10);
      if (region.operation().conv()) winners[region.fused_pool().size()] = winner;
    }
    const std::vector<Launch> launches = launches_of(pooled);
    ASSERT_EQ(launches.size(), fused_us < 20 ? 1U : 2U);
    EXPECT_EQ(launches[0].candidate, winners[fused_us < 20 ? 4 : 1]);
  }
}

/// Epilogues with a bias, a residual and an activation, a pool, and an output that is a slice of another.
Plan fused_block() {
  NetworkBuilder net;
  const auto x = net.input("x");
  const auto sum = net.apply(ReLU{}, net.add(net.apply(Conv{.out = 8, .kernel = 1}, x), x));
  const auto pooled = net.apply(MaxPool{.kernel = 2}, net.apply(Conv{.out = 8, .kernel = 1}, sum));
  net.output("y", net.concatenate({pooled, net.apply(Conv{.out = 8, .kernel = 2, .stride = 2}, x)}));
  return plan(net.build(), {2, 8, 4, 6}, {.dtype = f16, .layout = nhwc});
}

TEST(FusedTestbed, PassesTheLaunchItselfAndNoneThatFusesLess) {
  const Timer timer(0);
  const Program program =
      make_program(fused_block().state().graph, on_device({.dtype = f16, .layout = nhwc}));
  int pools = 0;
  int slices = 0;
  for (const auto& [name, region] : program.layers) {
    if (!region.is_fused()) continue;
    SCOPED_TRACE(name);
    pools += region.fused_pool().size() > 1;
    slices += region.y().span() > element_count(region.y().shape);
    const Testbed testbed(region, timer);
    const auto fault_of = [&](const Region& run) {
      const Problem problem(run);
      const Call call = candidates_for(problem, timer.facts()).at(0).build();
      return testbed.fault_of(testbed.runnable(make_program(run, call, timer.facts())),
                              testbed.output_check());
    };
    EXPECT_EQ(fault_of(region), "");
    Region wrong = region;
    if (wrong.fused_pool().size() > 1) {
      std::get<op::Pool>(wrong.operators.back().op).mode = op::Pool::Mode::average_inside;
    } else {
      wrong.operators.back().op = op::Map{operand(0)};
    }
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "are wrong", fault_of(wrong));
  }
  EXPECT_EQ(pools, 1);
  EXPECT_GE(slices, 2);
}

TEST_F(Tuner, TheOptionTimesTheFusedLaunchOnce) {
  PlanOptions options{.dtype = f16, .layout = nhwc, .family = "linear"};
  options.tune = true;
  const Plan tuned = plan(parse_layers("Linear(64, 8) ReLU()"), {1, 64}, options);
  const Problem problem(layers_of(tuned).at(0).region);
  ASSERT_TRUE(problem.region.is_fused());
  const auto remembered = [&] {
    return remembered_choices(on_device(options))(problem, candidates_for(problem, device_facts())).us;
  };
  const Weights weights = seeded_weights(tuned.state().graph, 1);
  const Engine first(tuned, weights);
  const double us = remembered();
  EXPECT_GT(us, 0);
  const Engine second(tuned, weights);
  EXPECT_EQ(remembered(), us);
}

}  // namespace
}  // namespace convolt::test
