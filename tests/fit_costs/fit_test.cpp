#include "tools/fit_costs/fit.hpp"

#include <cmath>

#include "tests/support/errors.hpp"
#include "tests/support/files.hpp"
#include "tests/support/kernels.hpp"

namespace convolt::test {
namespace {

const DeviceFacts hopper = typical_device("sm_90");

/// What `convolt bench` would find for the suite's igemm kernels on a GPU that follows these weights exactly.
Results made_up_results(const std::vector<SuiteLayer>& suite, const CostWeights& weights) {
  Results results;
  for (const Case& each :
       cases_of(suite, {.filters = {"pointwise", "strided", "dense"}, .modes = {{f16, nhwc}}})) {
    Row& row = results.cases.emplace_back(row_for(each));
    const Problem problem(each.region());
    const Candidates all = every_candidate(problem, hopper, "igemm");
    for (std::size_t i = 0; i < all.size(); i += ceil_div(all.size(), 10))
      row.candidates.push_back({.name = all[i].name(), .us = estimate(hopper, *all[i].work, weights)});
  }
  return results;
}

double mean_regret(std::span<const TimedCase> cases, const WeightTable& table) {
  double sum = 0;
  for (const TimedCase& timed : cases) sum += std::log(regret(timed, table, hopper));
  return std::exp(sum / static_cast<double>(cases.size()));
}

TEST(FitCosts, LearnsToRankLayersThatItHasNotSeen) {
  CostWeights truth;
  for (const auto& [name, prior] : cost_parameters())
    truth.push_back(prior * (name == "wait.reductions" || name == "wait.k_blocks" ? 10
                             : name.starts_with("l2.")                            ? 0.3
                                                                                  : 1));
  const std::vector<SuiteLayer> suite = load_suite(source_path("bench/layers.csv"));
  std::vector<TimedCase> seen;
  std::vector<TimedCase> unseen;
  for (TimedCase& timed : timed_cases(made_up_results(suite, truth), suite, hopper))
    (timed.kind == "strided" ? unseen : seen).push_back(std::move(timed));
  ASSERT_EQ(unseen.size(), 12);
  EXPECT_GT(mean_regret(unseen, {}), 1.04);
  EXPECT_LT(mean_regret(unseen, fit_weights(seen, hopper)), 1.01);
}

TEST(FitCosts, LeavesOutFaultsAndRefusesTheResultsOfOtherLayers) {
  std::vector<SuiteLayer> suite = load_suite(source_path("bench/layers.csv"));
  Results results = made_up_results(suite, cost_weights(90, "igemm"));
  results.cases.resize(1);
  results.cases[0].candidates[0].fault = "wrong";
  results.cases[0].candidates[1].name = "retired 1x1";
  EXPECT_EQ(timed_cases(results, suite, hopper).at(0).timings.size(), results.cases[0].candidates.size() - 2);
  for (SuiteLayer& layer : suite) ++layer.x.back();
  EXPECT_TRUE(throws([&] { timed_cases(results, suite, hopper); }, {"no case of this suite"}));
}

TEST(FitCosts, KeepsOtherTablesAndWritesADevicesNameAsText) {
  const std::string text = weights_file(80, {{"igemm", cost_weights(90, {})}}, "A\"100\\\n");
  EXPECT_NE(text.find("{80, \"igemm\", \"A100\", {\n  {\"tensor.mmas\", 1.57},"), std::string::npos) << text;
  EXPECT_NE(text.find(R"({90, "wgmma", )"), std::string::npos);
}

TEST(FitCosts, TheTableNamesOnlyWhatTheModelHas) {
  const std::map priors(cost_parameters().begin(), cost_parameters().end());
  for (const FittedWeights& row : fitted_weights()) {
    EXPECT_NO_THROW(require_family(row.kernel));
    for (const auto& [name, weight] : row.values) EXPECT_TRUE(priors.contains(name)) << name;
  }
}

}  // namespace
}  // namespace convolt::test
