// `check`, `bench`, `tune` and `compile`, the Google Benchmark program and scripts/gpu, as users run them.
#include <nlohmann/json.hpp>

#include "host/compare/report.hpp"
#include "host/io/file.hpp"
#include "host/runtime/compiler.hpp"
#include "tests/cli/digits.hpp"

namespace convolt::test {
namespace {

using nlohmann::json;
using Words = std::vector<std::string>;

/// A small suite, with a cache of the tests' own so that the simulator's tuning reaches no other test.
class SmallSuite : public testing::Test {
 protected:
  SmallSuite() {
    write_file(suite,
               "class,name,op,batch,c,size,k,kernel\n"
               "pool,\"a \"\"pool\"\", \xe9\",max_pool,2,8,4x4,8,2\n"
               "dense,conv,conv,2,8,4x4,8,3\n");
  }

  static json json_in(const std::filesystem::path& file) { return json::parse(read_file(file)); }

  static std::string cache() {
    static const ScratchFolder shared;
    return "CONVOLT_CACHE_DIR=" + shared.path().string();
  }

  /// A setting that makes the pool's default kernel hang or fault on the simulator.
  std::string spoiled_pool(const std::string& how) const {
    const Program program = make_program(pool_operation({1, 8, 4, 4}, {.kernel = 2}, f16, nhwc), on_device());
    return "CONVOLT_SIM_" + how + "=" + entry_name(program.launches[0].call.kernel);
  }

  const ScratchFolder folder;
  const std::string suite = folder / "my suite.csv";
};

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
  EXPECT_GT(conv["candidates"].size(), 1U);
  for (const json& lap : conv["candidates"]) EXPECT_TRUE(lap["cost"] > 0 && lap["us"] > 0) << lap;

  EXPECT_TRUE(fails(on_suite("tune", {"--results", results}), 2, "name another file"));
}

TEST_F(Commands, BenchTimesAWholeNetwork) {
  const Outcome outcome =
      run_convolt({"bench", "-", "--shape", "1,8,4,4", "--dtype", "f16", "--layout", "nhwc", "--json"},
                  {cache()}, "MaxPool2d(2)\nSoftmax(1)");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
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
  ASSERT_EQ(runs.size(), 7U);
  for (const json& each : runs)
    EXPECT_TRUE(!each.contains("error_occurred") && each["real_time"] > 0) << each;
}

TEST(Report, GivesGeometricMeansAndEveryLoss) {
  const auto row = [](const char* kind, const char* name, double us, double cudnn_us) {
    return Row{.kind = kind,
               .name = name,
               .batch = 1,
               .mode = "f16-nhwc",
               .us = us,
               .default_us = 2 * us,
               .cudnn_us = cudnn_us,
               .floor_us = us / 3};
  };
  std::string table = to_table(
      {.command = "bench",
       .cases = {row("dense", "wins", 1, 8), row("pool", "loses", 4, 2), row("pool", "alone", 5, 0)}});
  table.erase(std::unique(table.begin(), table.end(), [](char a, char b) { return a == ' ' && b == ' '; }),
              table.end());
  EXPECT_TRUE(has(table, "\nall 2 2.00 1.00 3.00\n"));
  EXPECT_TRUE(has(table, "\nclass dense 1 8.00 4.00 3.00\n"));
  EXPECT_TRUE(has(table, "Slower than cuDNN:\n 0.50 loses at batch 1 in f16-nhwc\n3 done"));
}

class GpuScript : public SmallSuite {
 protected:
  void SetUp() override { SKIP_ON_HARDWARE(); }

  Outcome stay(const Words& more, const Words& environment = {}) const {
    Command command{{script, "run", "--build", build, "--simulator", built_path("sim"), "--output", output,
                     "--suite", suite, "--mode", "f16-nhwc", "--batch", "1"},
                    environment};
    command.words.insert(command.words.end(), more.begin(), more.end());
    command.environment.push_back(cache());
    return run(command);
  }

  std::string script = source_path("scripts/gpu");
  std::string build = built_path("");
  std::filesystem::path output = folder / "out put";
};

TEST_F(GpuScript, RunsFromItsArchiveAndResumes) {
  const std::string archive = folder / "packed.tar.gz";
  ASSERT_TRUE(fails(run({{script, "pack", "--built", "--build", build, "--archive", archive}}), 0, ""));
  ASSERT_EQ(run({{"tar", "xf", archive, "-C", folder.path()}}).status, 0);
  script = folder / "convolt-gpu/scripts/gpu";
  build = folder / "convolt-gpu/build";
  const Words steps{"tests",    "check",   "bench",
                    "sanitize", "--tests", "Suite.Has396*:Commands.CompileReports*:CudnnRuns.AStored*"};
  const Outcome outcome = stay(steps);
  EXPECT_TRUE(has(outcome.out, "2 passed, 1 skipped"));
  EXPECT_TRUE(has(outcome.out, "tests: passed, check: passed, bench: passed, sanitize: skipped"))
      << outcome.err;
  EXPECT_TRUE(fails(run({{script, "keep", output}}), 2, "simulator"));

  const std::filesystem::path earlier = std::exchange(output, folder / "later");
  EXPECT_TRUE(has(stay({"bench", "--resume", earlier, "--budget", "0"}).out, "bench: unfinished"));
  EXPECT_TRUE(has(stay({"bench"}).out, "bench: passed"));
  EXPECT_EQ(json_in(output / "bench.json"), json_in(earlier / "bench.json"));

  write_file(output / "bench.json", R"({"device": "NVIDIA H100 80GB HBM3", "cases": []})");
  EXPECT_TRUE(has(run({{script, "keep", output}}).out, "convolt-gpu/bench/results/h100.json"));
}

TEST_F(GpuScript, SurvivesAKernelThatFaults) {
  EXPECT_TRUE(has(stay({"bench"}, {spoiled_pool("FAULT")}).out, "bench: failed"));
  const json found = json_in(output / "bench.json");
  ASSERT_EQ(found["cases"].size(), 2U);
  EXPECT_TRUE(has(found["casualties"][0]["message"], "CUDA_ERROR_LAUNCH_FAILED"));
  EXPECT_GT(found["cases"][1]["us"], 0);
}

TEST_F(GpuScript, SurvivesAKernelThatHangs) {
  // With its kernels in the cache, nothing else is silent for long.
  ASSERT_EQ(stay({"check"}).status, 0);
  std::filesystem::remove_all(output);
  EXPECT_EQ(stay({"check", "--patience", "3"}, {spoiled_pool("HANG")}).status, 1);
  const json found = json_in(output / "check.json");
  ASSERT_EQ(found["cases"].size(), 2U);
  EXPECT_EQ(found["casualties"][0]["step"], found["cases"][0]["candidate"]);
  EXPECT_TRUE(has(found["cases"][0]["error"], "hung"));
  EXPECT_FALSE(found["cases"][1].contains("error"));
}

}  // namespace
}  // namespace convolt::test
