#include "host/runtime/compiler.hpp"

#include "tests/support/errors.hpp"
#include "tests/support/kernels.hpp"
#include "tests/support/runtime.hpp"
#include "tests/support/scoped_variable.hpp"

namespace convolt::test {
namespace {

namespace fs = std::filesystem;

class Compiler : public testing::Test {
 protected:
  Binary compiled(int arch = 90) const { return compile({&kernel, 1}, arch)[0]; }

  const ScratchCache cache;
  Kernel kernel = make_program(pool_operation({1, 2, 4}, {.kernel = 2}, f32, nchw), {}, "pool lanes 1")
                      .launches[0]
                      .call.kernel;
};

TEST_F(Compiler, KeysKernelsByArchitectureAndKeepsTheLogOfAFailure) {
  const Binary ampere = compiled(80);
  EXPECT_NE(compiled(90).cubin, ampere.cubin);
  EXPECT_EQ(compiled(80).cubin, ampere.cubin);
  // Each has an entry that names its compiler too.
  EXPECT_EQ(std::distance(fs::directory_iterator(cache / "kernels"), {}), 4);
  EXPECT_GT(ampere.registers(), 0);
  EXPECT_TRUE(ampere.log.starts_with("NVRTC " + nvrtc_version() + "\n"));
  kernel.config = "{.no_such_field = 1}";
  EXPECT_TRUE(throws<MachineError>([&] { compiled(); }, {"error", "no_such_field"}));
}

TEST_F(Compiler, RefusesARegisterCountThatWouldHangSetmaxnreg) {
  kernel.registers = round_up(compiled().registers(), 8);
  compiled();
  kernel.registers += 8;
  EXPECT_TRUE(
      throws<MachineError>([&] { compiled(); }, {"registers a thread", "CONVOLT_SKIP_FAMILIES=pool"}));
}

TEST_F(Compiler, CanLeaveOutLineInformation) {
  const std::size_t with_lines = compiled().cubin.size();
  const ScopedVariable off("CONVOLT_LINEINFO", "0");
  EXPECT_LT(compiled().cubin.size(), with_lines / 2);
}

TEST_F(Compiler, ReadsSourcesFromAFolder) {
  compiled();
  const ScratchFolder edited;
  write_kernel_sources(edited.path(), "cuda/kernels/pool/kernel.cuh", "#error from the folder\n");
  const ScopedVariable sources("CONVOLT_KERNEL_DIR", edited.path());
  EXPECT_TRUE(throws<MachineError>([&] { compiled(); }, {"from the folder"}));
}

TEST_F(Compiler, RefusesAFolderThatTheHostDoesNotFit) {
  const ScratchFolder edited;
  const ScopedVariable sources("CONVOLT_KERNEL_DIR", edited.path());
  EXPECT_TRUE(throws([&] { compiled(); }, {"CONVOLT_KERNEL_DIR", "no folder named cuda"}));
  write_kernel_sources(edited.path(), "cuda/kernels/pool/config.hpp", "// An edit.\n");
  EXPECT_TRUE(throws([&] { compiled(); }, {"cuda/kernels/pool/config.hpp", "only .cuh"}));
}

}  // namespace
}  // namespace convolt::test
