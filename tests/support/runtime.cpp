#include "tests/support/runtime.hpp"

#include <cstdlib>

#include "host/io/file.hpp"
#include "host/runtime/kernel_graph.hpp"
#include "host/runtime/sources.hpp"
#include "tests/support/kernels.hpp"

namespace convolt::test {

StrictCapture::StrictCapture(const std::function<void(Stream)>& enqueue) {
  const DeviceScope scope(0);
  const auto stream = make_stream(0);
  CUgraph graph = nullptr;
  CONVOLT_CUDA(cuStreamBeginCapture, stream.get(), CU_STREAM_CAPTURE_MODE_GLOBAL);
  enqueue(stream.get());
  CONVOLT_CUDA(cuStreamEndCapture, stream.get(), &graph);
  executable_ = instantiate(graph, 0);
  CONVOLT_CUDA(cuGraphDestroy, graph);
}

void StrictCapture::launch() const {
  const DeviceScope scope(0);
  CONVOLT_CUDA(cuGraphLaunch, executable_.get(), nullptr);
  synchronize();
}

void write_kernel_sources(const std::filesystem::path& folder, std::string_view edited,
                          std::string_view line) {
  for (const auto& [path, text] : embedded_sources()) {
    std::filesystem::create_directories((folder / path).parent_path());
    write_file(folder / path, std::string(text).append(path == edited ? line : ""));
  }
}

std::size_t free_device_bytes() {
  const DeviceScope scope(0);
  std::size_t free = 0;
  std::size_t total = 0;
  CONVOLT_CUDA(cuMemGetInfo, &free, &total);
  return free;
}

sim::DriverCounters driver_counters() {
  sim::DriverCounters counters;
  SIM_PROBE(convolt_sim_read_driver_counters)(&counters);
  return counters;
}

void in_new_process(const char* variable, const char* value, const std::function<void()>& body) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto child = [&] {
    setenv(variable, value, 1);
    body();
    // The parent shows only what the child writes to stderr.
    const testing::TestResult& result = *testing::UnitTest::GetInstance()->current_test_info()->result();
    for (int i = 0; i < result.total_part_count(); ++i) std::cerr << result.GetTestPartResult(i);
    std::_Exit(result.Failed() ? 1 : 0);
  };
  EXPECT_EXIT(child(), testing::ExitedWithCode(0), "");
}

}  // namespace convolt::test
