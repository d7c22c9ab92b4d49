// `check`, `bench`, `tune` and `compile`, and the Google Benchmark program, as users run them.
#include <set>

#include "host/compare/report.hpp"
#include "host/runtime/compiler.hpp"
#include "tests/compare/small_suite.hpp"

namespace convolt::test {
namespace {

class Commands : public SmallSuite {
 protected:
  Outcome on_suite(const std::string& command, const Words& more, Words environment = {}) const {
    Words words{command, suite, "--mode", "f16-nhwc"};
    words.insert(words.end(), more.begin(), more.end());
    environment.push_back(cache());
    return run_convolt(words, environment);
  }

  const std::string results = folder / "results.json";
  const std::string digits = source_path("examples/digits/net.txt");
};

TEST_F(Commands, CompileReportsEachLaunch) {
  const json kernels = json::parse(on_suite("compile", {"--arch", "sm_90", "--json"}).out)["kernels"];
  ASSERT_EQ(kernels.size(), 4U);
  EXPECT_EQ(kernels[0]["name"], "a \"pool\", \uFFFD");
  EXPECT_EQ(kernels[3]["batch"], 2);
  EXPECT_EQ(kernels[3]["mode"], "f16-nhwc");
  EXPECT_EQ(kernels[3]["family"], kernels[3]["candidates"][0]);
  EXPECT_GT(kernels[3]["registers"], 8);
  EXPECT_EQ(kernels[3]["spill_bytes"], 0);
}

TEST_F(Commands, WrongOptionsAreNamed) {
  EXPECT_TRUE(fails(on_suite("check", {"--against", "reference", "--filter", "vgg"}), 2, "vgg"));
  EXPECT_TRUE(fails(on_suite("bench", {"--batch", "-1"}), 2, "listed"));
  EXPECT_TRUE(fails(on_suite("tune", {"--mode", "f16"}), 2, "f16-nhwc"));
  EXPECT_TRUE(fails(on_suite("tune", {"--device", "cpu"}), 2, "needs a GPU"));
  EXPECT_TRUE(fails(on_suite("compile", {"--shape", "1,2,3"}), 2, "--batch"));
  write_file(results, "my notes");
  EXPECT_TRUE(fails(on_suite("tune", {"--results", results}), 2, "does not hold"));
  EXPECT_EQ(read_file(results), "my notes");
}

TEST_F(Commands, CheckTakesAModelLayerByLayerAndThenWhole) {
  const Outcome outcome = run_convolt(
      {"check", digits, "--shape", "1,1,28,28", "--dtype", "f16", "--against", "reference", "--json"});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const json found = json::parse(outcome.out);
  std::map<std::string, int> checked;
  for (const json& row : found["cases"]) checked[row["name"]] = row["checked"];
  EXPECT_EQ(checked, (std::map<std::string, int>{
                         {"0", 32 * 26 * 26}, {"2", 64 * 24 * 24}, {"4", 9216}, {"6", 128}, {"8", 10}}));
  EXPECT_EQ(found["network"]["checked"], 10);
}

TEST_F(Commands, CheckNeedsCudnnUnlessToldOtherwise) {
  SKIP_ON_HARDWARE();
  EXPECT_TRUE(fails(on_suite("check", {}), 3, "--against reference"));
  EXPECT_TRUE(fails(on_suite("check", {}, {"CONVOLT_SIM_DEVICES=0"}), 3, "--against reference"));
  const Outcome on_cpu = on_suite("check", {"--against", "reference"}, {"CONVOLT_SIM_DEVICES=0"});
  EXPECT_TRUE(has(on_cpu.out, "CPU"));
  EXPECT_TRUE(has(on_cpu.out, "4 done, 0 failed"));
}

TEST_F(Commands, BenchKeepsToItsBudgetAndGoesOnLater) {
  const Words options{"--batch", "1", "--results", results, "--json", "--budget", "0"};
  const json first = json::parse(on_suite("bench", options).out);
  ASSERT_EQ(first["cases"].size(), 1U);
  EXPECT_EQ(first["pending"], 1);
  EXPECT_EQ(first.value("simulated", false), is_simulated());

  const json second = json::parse(on_suite("bench", options).out);
  EXPECT_EQ(second, json_in(results));
  EXPECT_EQ(second["cases"][0], first["cases"][0]);
  EXPECT_EQ(second["ceilings"], first["ceilings"]);
  EXPECT_FALSE(second.contains("pending"));
  const json& conv = second["cases"].at(1);
  EXPECT_EQ(conv["class"], "dense");
  EXPECT_EQ(conv.at("cudnn_us").is_null(), is_simulated());
  for (const char* figure : {"us", "default_us", "floor_us"}) EXPECT_GT(conv[figure], 0) << figure;
  EXPECT_EQ(conv["checked"], 8 * 2 * 2);
  EXPECT_GT(conv["candidates"].size(), 1U);
  for (const json& measured : conv["candidates"])
    EXPECT_TRUE(measured["cost"] > 0 && measured["us"] > 0) << measured;

  EXPECT_TRUE(fails(on_suite("tune", {"--results", results}), 2, "name another file"));
}

TEST_F(Commands, BenchTimesAWholeNetwork) {
  const Outcome outcome = run_convolt({"bench", "-", "--shape", "1,8,4,4", "--dtype", "f16", "--layout",
                                       "nhwc", "--json", "--filter", "whole network"},
                                      {cache()}, "MaxPool2d(2)\nSoftmax(1)");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_TRUE(json::parse(outcome.out)["cases"].empty());
  const json network = json::parse(outcome.out)["network"];
  EXPECT_TRUE(network["us"] > 0 && network["default_us"] > 0) << network;
}

TEST_F(Commands, TheSimulatorsTimesStayOutOfTheRecords) {
  SKIP_ON_HARDWARE();
  std::filesystem::create_directories(folder / "bench/results");
  EXPECT_TRUE(fails(on_suite("bench", {"--results", folder / "bench/results/h100.json"}), 2, "real GPUs"));
  EXPECT_TRUE(std::filesystem::is_empty(folder / "bench/results"));
  for (const auto& file : std::filesystem::recursive_directory_iterator(source_path("bench"))) {
    if (file.path().extension() != ".json") continue;
    EXPECT_FALSE(has(read_file(file), "Simulated")) << file;
  }
}

TEST_F(Commands, GoogleBenchmarkRunsEachKind) {
  const Outcome outcome =
      run({{built_path("bench/convolt_bench"), suite, "--benchmark_filter=^host|conv/1/f16-nhwc",
            "--benchmark_min_time=0.001", "--benchmark_format=json"},
           {cache()}});
  const json runs = json::parse(outcome.out)["benchmarks"];
  ASSERT_EQ(runs.size(), 8U);
  for (const json& each : runs)
    EXPECT_TRUE(!each.contains("error_occurred") && each["real_time"] > 0) << each;
}

TEST_F(Commands, TuneTimesAModelsLaunchesAsTheyRun) {
  const Outcome outcome =
      run_convolt({"tune", "-", "--shape", "1,3,6,6", "--dtype", "f16", "--family", "stem", "--json"},
                  {cache()}, "Conv2d(3, 8, 3)\nReLU()\nMaxPool2d(2)");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const json found = json::parse(outcome.out);
  std::set<std::string> names;
  for (const json& row : found["cases"]) {
    names.insert(row["name"]);
    EXPECT_GT(row["us"], 0) << row;
  }
  EXPECT_TRUE(names.contains("0") && names.contains("0 with its pool")) << outcome.out;
}

TEST_F(Commands, AnotherModeComesAfterThoseOfTheHeadline) {
  const Outcome outcome = run_convolt(
      {"compile", suite, "--mode", "headline,tf32-nchw", "--filter", "pool/", "--arch", "sm_90", "--json"},
      {cache()});
  Words modes;
  for (const json kernels = json::parse(outcome.out)["kernels"]; const json& row : kernels)
    modes.push_back(row["mode"]);
  EXPECT_EQ(modes, (Words{"f16-nhwc", "f16-nhwc", "f16-nchw", "f16-nchw", "f32-nchw", "f32-nchw", "tf32-nchw",
                          "tf32-nchw"}));
}

TEST_F(Commands, ResultsOfAnEarlierReleaseOpenWholeAndGoOn) {
  SKIP_ON_HARDWARE();
  const std::filesystem::path released = source_path("tests/data/results/0.1.0.json");
  EXPECT_EQ(to_json(load_results(released)), read_file(released));
  std::filesystem::copy_file(released, results);
  const Outcome outcome = run_convolt({"check", source_path("tests/data/results/0.1.0.csv"), "--mode",
                                       "f16-nhwc,f16-nchw", "--against", "reference", "--results", results},
                                      {cache()});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  json found = json_in(results);
  ASSERT_EQ(found["cases"].size(), 2U);
  found["cases"][0].erase("listed");
  EXPECT_EQ(found["cases"][0], json_in(released)["cases"][0]);
  EXPECT_EQ(found["nvrtc"], nvrtc_version());

  found["nvrtc"] = "12.0";
  write_file(results, found.dump());
  EXPECT_TRUE(fails(on_suite("check", {"--against", "reference", "--results", results}), 2, "NVRTC 12.0"));
}

TEST_F(Commands, EscapeCodesNeverReachTheTerminal) {
  write_file(suite, "name,op,c,size,kernel\na\x1b[2J,max_pool,8,4x4,2\n");
  for (const Outcome& outcome :
       {on_suite("check", {"--against", "reference"}), on_suite("compile", {"--arch", "sm_90"}),
        on_suite("check", {"--a\x1b[2J"}), run_convolt({"plan", "a\x1b[2J"})}) {
    EXPECT_TRUE(has(outcome.out + outcome.err, "a\\x1b[2J"));
    EXPECT_FALSE(has(outcome.out + outcome.err, "\x1b"));
  }
}

}  // namespace
}  // namespace convolt::test
