// Machines that lack something, or differ, each as a process of its own.
#include <future>

#include "host/io/file.hpp"
#include "host/plan/plan.hpp"
#include "tests/cli/digits.hpp"

namespace convolt::test {
namespace {

class Machine : public DigitsCommand {
 protected:
  /// A setting under which a library cannot be opened, since an empty file of its name comes first.
  std::string without(const std::string& library) const {
    std::filesystem::create_directory(folder / library);
    write_file(folder / library / library, "");
    const char* path = std::getenv("LD_LIBRARY_PATH");
    return "LD_LIBRARY_PATH=" + (folder / library).string() + ":" + (path ? path : "");
  }

  const std::vector<std::string> cuda{"--device", "cuda"};
  const std::string cache = "CONVOLT_CACHE_DIR=" + (folder / "cache").string();
};

TEST_F(Machine, WithNoDriverCudaFailsAndAutoTakesTheCpu) {
  EXPECT_TRUE(fails(digits(cuda, {without("libcuda.so.1")}), 3, "NVIDIA driver"));
  const Outcome automatic = digits({}, {without("libcuda.so.1")});
  EXPECT_TRUE(gives_logits(automatic));
  EXPECT_TRUE(has(automatic.err, "running on the CPU"));
}

TEST_F(Machine, AProfilerSeesEachLaunchUnderItsLayer) {
  const std::string tool = "NVTX_INJECTION64_PATH=" + built_path("tests/libprofiler_tool.so").string();
  const Outcome profiled = digits(cuda, {tool});
  EXPECT_TRUE(gives_logits(profiled));
  std::string ranges;
  const Plan planned = plan(load_network(model), {10, 1, 28, 28}, on_device());
  for (const Launch& launch : planned.state().program.launches) ranges += "[convolt " + launch.layer + "]";
  EXPECT_TRUE(has(ranges, "[convolt 0][convolt 2]"));
  EXPECT_TRUE(has(profiled.err, ranges));
  EXPECT_FALSE(has(digits(cuda, {tool, "CONVOLT_NVTX=0"}).err, "[convolt"));
}

TEST_F(Machine, PlanningLoadsNothingOfCuda) {
  const Outcome outcome = run_convolt({"plan", model, "--shape", "1,1,28,28"}, {"LD_DEBUG=files"});
  EXPECT_TRUE(has(outcome.out, "9216"));
  EXPECT_TRUE(has(outcome.err, "libc.so"));
  for (const char* library : {"libcuda", "libnvrtc", "libcudnn"}) EXPECT_FALSE(has(outcome.err, library));
}

TEST_F(Machine, WithNoCudnnCheckSaysHowToGetItAndBenchGoesOn) {
  const auto on_a_pool = [&](const std::string& command) {
    return run_convolt({command, "-", "--shape", "1,1,4"}, {without("libcudnn.so.9")}, "MaxPool1d(2)");
  };
  EXPECT_TRUE(fails(on_a_pool("check"), 3, "install the nvidia-cudnn-cu13 wheel"));
  const Outcome bench = on_a_pool("bench");
  EXPECT_EQ(bench.status, 0);
  EXPECT_TRUE(has(bench.err, "going on without cuDNN"));
}

TEST_F(Machine, AnOldDriverOrTooLittleMemoryIsNamed) {
  SKIP_ON_HARDWARE();
  EXPECT_TRUE(fails(digits(cuda, {"CONVOLT_SIM_DRIVER_VERSION=12040"}), 3, "R580"));
  EXPECT_TRUE(fails(digits(cuda, {"CONVOLT_SIM_MEMORY=2000000"}), 3, "out of memory"));
  EXPECT_TRUE(fails(digits(cuda, {"CONVOLT_SIM_DEVICES=0"}), 3, "CUDA_ERROR_NO_DEVICE"));
}

TEST_F(Machine, OtherArchitecturesAndASecondDeviceRunIt) {
  SKIP_ON_HARDWARE();
  for (const char* arch : {"80", "86", "120"})
    EXPECT_TRUE(gives_logits(digits(cuda, {std::string("CONVOLT_SIM_ARCH=") + arch}))) << arch;
  EXPECT_TRUE(gives_logits(digits({"--device", "cuda:1"}, {"CONVOLT_SIM_DEVICES=2"})));
}

TEST_F(Machine, ACacheThatCompileFilledNeedsNoNvrtc) {
  SKIP_ON_HARDWARE();
  EXPECT_TRUE(fails(digits(cuda, {cache, without("libnvrtc.so.13")}), 3, "nvidia-cuda-nvrtc"));
  ASSERT_EQ(run_convolt({"compile", model, "--shape", "10,1,28,28", "--arch", "sm_90"},
                        {cache, without("libcuda.so.1")})
                .status,
            0);
  EXPECT_TRUE(gives_logits(digits(cuda, {cache, without("libnvrtc.so.13")})));

  for (const auto& entry : std::filesystem::directory_iterator(folder / "cache/kernels"))
    std::filesystem::resize_file(entry, 1000);
  EXPECT_TRUE(gives_logits(digits(cuda, {cache})));
}

TEST_F(Machine, ARangeFillsTheCacheForEverySizeInIt) {
  SKIP_ON_HARDWARE();
  const auto compile = [&](const std::string& range) {
    return run_convolt({"compile", model, "--shape", range, "--arch", "sm_90"},
                       {cache, without("libcuda.so.1")});
  };
  EXPECT_TRUE(fails(compile("12..3,1,28,28"), 2, "no range"));
  ASSERT_EQ(compile("3..12,1,28,28").status, 0);
  for (const char* batch : {"4", "10"})
    EXPECT_TRUE(
        gives_logits(digits({"--device", "cuda", "--batch", batch}, {cache, without("libnvrtc.so.13")})));
}

TEST_F(Machine, ACacheThatCannotBeWrittenOnlyCostsTime) {
  write_file(folder / "cache", "a file, where a folder should be");
  EXPECT_TRUE(gives_logits(digits(cuda, {cache})));
}

TEST_F(Machine, SixteenProcessesShareAnEmptyCache) {
  save_npy(folder / "x.npy", {{1, 1, 4}, {1, 4, 3, 2}});
  std::vector<std::future<HostTensor>> results;
  results.reserve(16);
  for (int i = 0; i < 16; ++i) {
    results.push_back(std::async(std::launch::async, [&, y = folder / (std::to_string(i) + ".npy")] {
      run_convolt({"run", "-", "--input", folder / "x.npy", "--output", y, "--device", "cuda"}, {cache},
                  "MaxPool1d(2)");
      return load_npy(y);
    }));
  }
  for (auto& result : results) EXPECT_EQ(result.get().values, (std::vector<float>{4, 3}));
  // The kernel, and the entry that names its compiler.
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder / "cache/kernels"), {}), 2);
}

}  // namespace
}  // namespace convolt::test
