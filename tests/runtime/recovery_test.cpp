#include <unistd.h>

#include <cstdlib>

#include "convolt/convolt.hpp"
#include "host/io/file.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/runtime.hpp"

namespace convolt::test {
namespace {

/// The exit status of a process whose first call finds no driver, and whose second finds no NVRTC.
int call_until_it_works(const std::filesystem::path& hiding) {
  const HostTensor x{{1, 1, 4}, {1, 4, 3, 2}};
  const auto call = [&] { return download(pool(upload(x), {.kernel = 2})).values; };
  if (!throws<MachineError>(call, {"NVIDIA driver"})) return 1;
  std::filesystem::remove(hiding / "libcuda.so.1");
  const std::size_t before = free_device_bytes();
  if (!throws<MachineError>(call, {"nvidia-cuda-nvrtc"})) return 2;
  if (device_facts().name.starts_with("Simulated") && free_device_bytes() != before) return 3;
  std::filesystem::remove(hiding / "libnvrtc.so.13");
  return call() == std::vector<float>{4, 3} ? 0 : 4;
}

// An empty file that comes first on the loader's path hides a library. The loader reads that path once, so
// the calls are made in a new process, which runs this test again and keeps the first one's settings.
TEST(RecoveryDeathTest, ACallWorksOnceTheMissingLibraryIsThere) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const char* inherited = std::getenv("CONVOLT_TEST_HIDING");
  std::optional<ScratchCache> folder;
  const char* old_path = std::getenv("LD_LIBRARY_PATH");
  const std::string path = old_path ? old_path : "";
  if (!inherited) {
    folder.emplace();
    for (const char* library : {"libcuda.so.1", "libnvrtc.so.13"}) write_file(*folder / library, "");
    setenv("CONVOLT_TEST_HIDING", folder->path().c_str(), 1);
    setenv("LD_LIBRARY_PATH", (folder->path().string() + ":" + path).c_str(), 1);
  }
  EXPECT_EXIT(_exit(call_until_it_works(inherited)), testing::ExitedWithCode(0), "");
  unsetenv("CONVOLT_TEST_HIDING");
  setenv("LD_LIBRARY_PATH", path.c_str(), 1);
}

}  // namespace
}  // namespace convolt::test
