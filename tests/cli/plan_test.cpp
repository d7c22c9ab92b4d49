#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "host/io/file.hpp"
#include "tests/support/files.hpp"
#include "tests/support/process.hpp"

namespace convolt {
namespace {

using Json = nlohmann::json;

Json planned(const std::string& layers, const std::string& shape) {
  return Json::parse(test::run_convolt({"plan", "-", "--shape", shape, "--json"}, {}, layers).out);
}

TEST(PlanCommand, ShowsTheTableAndDrawsTheArena) {
  const test::ScratchFolder folder;
  const test::Outcome outcome = test::run_convolt({"plan", test::source_path("examples/digits/net.txt"),
                                                   "--shape", "1,1,28,28", "--svg", folder / "net.svg"});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  for (const char* part :
       {"32x26x26", "64x24x24", "64x12x12", "9216", "Peak memory", "Smallest input  1x1x6x6"}) {
    EXPECT_NE(outcome.out.find(part), std::string::npos) << part;
  }
  EXPECT_NE(read_file(folder / "net.svg").find("Arena: "), std::string::npos);
}

TEST(PlanCommand, HasAnArenaOnlyWithoutLetters) {
  EXPECT_GT(planned("Linear(?, 8) Tanh() Linear(?, 2)", "1,4")["arena_bytes"].get<int>(), 0);
  const Json in_shape = planned("Conv1d(1, 64, 3, padding=1) MaxPool1d(2) Flatten() Linear(?, 10)", "1,1,L");
  EXPECT_EQ(in_shape["layers"][3]["in_features"], "64*(L//2)");
  EXPECT_TRUE(in_shape["arena_bytes"].is_null());
  EXPECT_EQ(planned("Conv1d(1, m, k)", "1,1,28")["output"].dump(), R"([1,"m","29-k"])");
}

TEST(PlanCommand, ListsTheLaunches) {
  const std::string layers =
      "Sequential(OrderedDict([('a\x1b[2J', Conv2d(3, 8, 3)), ('b', ReLU()), ('c', Softmax(1))]))";
  const Json launches = planned(layers, "2,3,9,9")["launches"];
  ASSERT_EQ(launches.size(), 2);
  EXPECT_EQ(launches[1]["layer"], "c");
  EXPECT_GT(launches[0]["blocks"].get<int>() * launches[0]["threads"].get<int>(), 0);

  const std::string table =
      test::run_convolt({"plan", "-", "--shape", "2,3,9,9", "--launches"}, {}, layers).out;
  EXPECT_GT(table.find(launches[0]["kernel"].get<std::string>()), table.find("Kernel"));
  EXPECT_NE(table.find(launches[0]["kernel"].get<std::string>()), std::string::npos) << table;
  EXPECT_EQ(table.find('\x1b'), std::string::npos);

  const test::Outcome open = test::run_convolt({"plan", "-", "--shape", "N,3,9,9", "--launches"}, {}, layers);
  EXPECT_EQ(open.status, 2);
  EXPECT_NE(open.err.find("--shape with numbers"), std::string::npos) << open.err;
}

TEST(PlanCommand, AWrongSizeIsBadInput) {
  const test::Outcome outcome =
      test::run_convolt({"plan", "-", "--shape", "1,64,12,12"}, {}, "Flatten() Linear(6400, 128)");
  EXPECT_EQ(outcome.status, 2);
  EXPECT_EQ(outcome.out, "");
  EXPECT_NE(outcome.err.find("write Linear(9216, 128)"), std::string::npos) << outcome.err;
}

}  // namespace
}  // namespace convolt
