// scripts/gpu, rehearsed on the simulator.
#include "host/compare/suite.hpp"
#include "host/runtime/compiler.hpp"
#include "tests/compare/small_suite.hpp"
#include "tests/support/runtime.hpp"

namespace convolt::test {
namespace {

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
  EXPECT_LT(std::filesystem::file_size(archive), 48U << 20) << "it must be small enough to send";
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

TEST_F(GpuScript, StartsWithTheSuiteAndRetriesATestThatFaulted) {
  const Words words{"--filter", "pool/", "--tests", "BesideABaseline.TheWinner*", "--networks=--help"};
  const std::string said = stay(words, {"CONVOLT_SIM_FAULT=convolt_pool", "BENCHMARK_MIN_TIME=0.001"}).out;
  EXPECT_TRUE(said.starts_with("== bench\n")) << said;
  EXPECT_TRUE(has(said, "== bench: failed, tests: failed, edits: skipped"));
  EXPECT_GT(json_in(output / "bench.json")["cases"].at(0)["us"], 0);

  Words again{"tests", words[2], words[3]};
  EXPECT_TRUE(has(stay(again).out, "tests: failed"));
  again.emplace_back("--retry");
  EXPECT_TRUE(has(stay(again).out, "tests: passed"));
}

TEST_F(GpuScript, BarsAFamilyThatFaultsAndRetriesAfterAFix) {
  // The ceilings are measured on a product like this layer's, so its family faults there first.
  write_file(
      suite,
      "class,name,op,c,size,k,kernel\npool,pool,max_pool,8,4x4,8,2\ndense,product,conv,32,2x32,32,1\n");
  const Launch first =
      make_program(conv_operation({2, 32, 1, 32}, {32, 32, 1, 1}, {}, f16, nhwc), on_device()).launches[0];
  const std::string family(first.family());
  const Outcome outcome = stay({"bench"}, {"CONVOLT_SIM_FAULT=" + entry_name(first.call.kernel)});
  EXPECT_TRUE(has(outcome.out, "bench: failed"));
  const json barred = json_in(output / "bench.json");
  EXPECT_EQ(barred["barred"], json{family});
  ASSERT_EQ(barred["casualties"].size(), 3U);
  EXPECT_EQ(barred["casualties"][0]["id"], "ceilings");
  EXPECT_TRUE(has(barred["casualties"][0]["message"], "CUDA_ERROR_LAUNCH_FAILED"));
  ASSERT_EQ(barred["cases"].size(), 2U);
  for (const json& row : barred["cases"]) {
    EXPECT_TRUE(row["us"] > 0 && row["floor_us"] > 0 && row["checked"] > 0 && !row.contains("error")) << row;
    EXPECT_EQ(row.value("without", ""), row["class"] == "pool" ? "" : family);
  }

  EXPECT_TRUE(has(stay({"bench", "--retry"}).out, "bench: passed"));
  const json fixed = json_in(output / "bench.json");
  EXPECT_FALSE(fixed.contains("barred") || fixed.contains("casualties"));
  ASSERT_EQ(fixed["cases"].size(), 2U);
  EXPECT_EQ(fixed["cases"][0], barred["cases"][0]);
  EXPECT_TRUE(has(fixed["cases"][1]["candidates"].dump(), family));
  EXPECT_FALSE(fixed["cases"][1].contains("without"));
}

TEST_F(GpuScript, SurvivesAKernelThatHangs) {
  write_file(suite, "name,op,c,size,k,kernel\npool,max_pool,8,4x4,8,2\nconv,conv,8,4x4,8,3\n");
  EXPECT_EQ(
      stay({"check", "--patience", "3"}, {"CONVOLT_SIM_HANG=convolt_pool", "CONVOLT_SKIP_FAMILIES=stencil"})
          .status,
      1);
  const json found = json_in(output / "check.json");
  ASSERT_EQ(found["cases"].size(), 2U);
  EXPECT_EQ(found["casualties"][0]["step"], found["cases"][0]["candidate"]);
  EXPECT_TRUE(has(found["casualties"][0]["message"], "since it hung"));
  EXPECT_TRUE(has(found["cases"][0]["error"], "hung"));
  EXPECT_FALSE(found["cases"][1].contains("error"));
}

TEST_F(GpuScript, LosesNothingWhicheverFamilyFaultsOrHangs) {
  if (Dice::cases(1) == 1) GTEST_SKIP() << "this takes minutes, and runs with CONVOLT_TEST_EFFORT=2";
  write_file(suite,
             "name,op,c,size,k,kernel,stride,groups\n"
             "dense,conv,8,4x4,8,3,1,1\npointwise,conv,32,2x32,32,1,1,1\nstem,conv,3,6x6,8,3,1,1\n"
             "patches,conv,3,16x16,8,8,8,1\ndepthwise,conv,8,16x16,8,7,1,8\npool,max_pool,8,4x4,8,2,2,1\n"
             "decoder,conv_transpose,32,4x4,3,4,2,1\n");
  ASSERT_EQ(stay({"bench"}).status, 0);
  const json sound = json_in(output / "bench.json");
  for (const Family& family : families()) {
    const std::string name(family.name);
    const auto served = std::ranges::find_if(sound["cases"], [&](const json& row) {
      return bool(has(row["candidates"].dump(), '"' + name + ' '));
    });
    ASSERT_NE(served, sound["cases"].end()) << name;
    const Operation operation = load_suite(suite)[served - sound["cases"].begin()].operation(1, {f16, nhwc});
    const std::string kernel =
        entry_name(make_program(operation, on_device({.family = name})).launches[0].call.kernel);
    for (const char* spoil : {"CONVOLT_SIM_FAULT=", "CONVOLT_SIM_HANG="}) {
      SCOPED_TRACE(spoil + kernel);
      std::filesystem::remove_all(output);
      EXPECT_TRUE(has(stay({"bench", "--patience", "5"}, {spoil + kernel}).out, "bench: failed"));
      const json found = json_in(output / "bench.json");
      EXPECT_TRUE(has(found["casualties"].dump(), '"' + name + ' '));
      ASSERT_EQ(found["cases"].size(), sound["cases"].size());
      for (const json& row : found["cases"])
        EXPECT_TRUE(row["us"] > 0 && row["floor_us"] > 0 && row["checked"] > 0) << row;
      std::cout << spoil << kernel << ": " << found["casualties"].size() << " casualties, barred "
                << found.value("barred", json::array()) << '\n'
                << std::flush;
      EXPECT_TRUE(has(stay({"bench", "--retry"}).out, "bench: passed"));
    }
  }
}

TEST_F(GpuScript, TimesEachFolderOfKernelsAndFindsTheWrongOne) {
  for (const char* edit : {"same", "wrong"}) write_kernel_sources(folder / edit);
  std::string kernel = read_file(folder / "wrong/cuda/kernels/pool/kernel.cuh");
  kernel.insert(kernel.find("{\n", kernel.find("void pool(")) + 2, "if (pointers.y) return;\n");
  write_file(folder / "wrong/cuda/kernels/pool/kernel.cuh", kernel);
  const Words words{"edits",         "--filter",  "pool/",         "--kernels",
                    folder / "same", "--kernels", folder / "wrong"};
  const Outcome outcome = stay(words, {"CONVOLT_SKIP_FAMILIES=stencil"});
  EXPECT_TRUE(has(outcome.out, "edits: failed")) << outcome.err;
  const json found = json_in(output / "edits.json");
  ASSERT_EQ(found.size(), 3U);
  for (const auto& [name, results] : found.items()) {
    EXPECT_EQ(results["cases"].at(0).contains("error"), name.starts_with("wrong")) << name;
    EXPECT_TRUE(has(outcome.out, name));
  }
  EXPECT_TRUE(fails(stay({"edits", "--kernels", folder.path()}), 2, "no cuda folder"));
}

}  // namespace
}  // namespace convolt::test
