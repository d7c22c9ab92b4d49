// Every time here is made up.
#include <nlohmann/json.hpp>

#include "host/compare/report.hpp"
#include "tests/cli/digits.hpp"

namespace convolt::test {
namespace {

Row row(const char* kind, const char* name, double us, double cudnn_us, const char* mode = "f16-nhwc") {
  return {.kind = kind,
          .name = name,
          .batch = 1,
          .mode = mode,
          .us = us,
          .default_us = 2 * us,
          .cudnn_us = cudnn_us,
          .floor_us = us / 3};
}

std::string table_of(const Results& results) {
  std::string table = to_table(results);
  table.erase(std::unique(table.begin(), table.end(), [](char a, char b) { return a == ' ' && b == ' '; }),
              table.end());
  return table;
}

TEST(Report, GivesGeometricMeansAndEveryLoss) {
  const std::string table = table_of(
      {.command = "bench",
       .cases = {row("dense", "wins", 1, 8), row("pool", "loses", 4, 2), row("pool", "alone", 5, 0)}});
  EXPECT_TRUE(has(table, "\nall 2 2.00 1.00 3.00\n"));
  EXPECT_TRUE(has(table, "\nclass dense 1 8.00 4.00 3.00\n"));
  EXPECT_TRUE(has(table, "Slower than cuDNN:\n 0.50 loses at batch 1 in f16-nhwc\n3 done"));
}

TEST(Report, CountsAFailureAsALoss) {
  Results results{.command = "bench",
                  .cases = {row("a", "wins", 1, 8), row("b", "wrong", 1, 8), row("c", "given up", 0, 0),
                            row("d", "slow", 50, 1)}};
  for (Row& each : std::span(results.cases).subspan(1)) each.error = "it failed";
  const std::string table = table_of(results);
  EXPECT_TRUE(has(table, "\nall 4 0.20 "));
  EXPECT_TRUE(has(table, "\n 0.02 slow at batch 1 in f16-nhwc, which failed\n 0.10 wrong"));
  EXPECT_TRUE(has(table, "\n 0.10 given up"));
  EXPECT_EQ(nlohmann::json::parse(to_json(results))["cases"][2]["speed_up"], 0.1);
}

TEST(Report, TheHeadlineIsOfTheThreeModesWithTheListedBatchBesideIt) {
  Results results{.command = "bench",
                  .cases = {row("a", "a", 1, 1), row("a", "b", 1, 4), row("a", "a", 1, 2, "f16-nchw"),
                            row("a", "a", 1, 99, "tf32-nchw")}};
  results.cases[1].listed = results.cases[2].listed = true;
  EXPECT_FALSE(has(table_of(results), "Headline"));
  results.cases.push_back(row("a", "a", 1, 2, "f32-nchw"));
  EXPECT_TRUE(
      has(table_of(results), "modes: 2.00 over 4 cases\nf16-nhwc at the listed batch: 4.00 over 1 cases\n"));
  const auto json = nlohmann::json::parse(to_json(results));
  EXPECT_EQ(json["headline"], 2);
  EXPECT_EQ(json["listed_f16_nhwc"], 4);
}

TEST(Report, FailsIfCudnnLostItsEngines) {
  const Results results{.command = "bench", .cudnn_error = "it lost them", .cases = {row("a", "a", 1, 2)}};
  EXPECT_TRUE(results.failed());
  EXPECT_TRUE(has(to_table(results), "FAILED: it lost them"));
}

}  // namespace
}  // namespace convolt::test
