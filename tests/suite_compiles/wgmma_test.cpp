// What the assembler makes of the wgmma family. These need no GPU.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <map>

#include "host/compare/cases.hpp"
#include "host/io/file.hpp"
#include "host/runtime/compiler.hpp"
#include "tests/support/files.hpp"
#include "tests/support/process.hpp"

namespace convolt {
namespace {

const PlanOptions options{.family = "wgmma", .device = typical_device("sm_90")};

/// All but pools, stems and layers with groups.
std::vector<Case> served_cases() {
  std::vector<Case> cases = cases_of(load_suite(test::source_path("bench/layers.csv")));
  std::erase_if(cases, [](const Case& each) {
    return !each.operation.conv() || each.operation.conv()->groups > 1 || each.operation.x[1] <= 3;
  });
  return cases;
}

/// The folder of cuobjdump and nvdisasm.
std::optional<std::filesystem::path> binary_utilities() {
  std::error_code absent;
  for (const auto& python :
       std::filesystem::directory_iterator(test::source_path(".deps/venv/lib"), absent)) {
    std::filesystem::path folder = python.path() / "site-packages/nvidia/cu13/bin";
    if (std::filesystem::exists(folder / "cuobjdump")) return folder;
  }
  return std::nullopt;
}

int occurrences(std::string_view word, std::string_view text) {
  int count = 0;
  for (auto at = text.find(word); at != std::string_view::npos; at = text.find(word, at + 1)) ++count;
  return count;
}

TEST(WgmmaSuite, ServesEveryDenseCaseButOnlyByName) {
  const std::vector<Case> cases = served_cases();
  EXPECT_EQ(cases.size(), 6 * 37);
  for (const Case& each : cases) {
    EXPECT_EQ(make_program(each.operation, options).launches.at(0).family(), "wgmma")
        << each.name << " " << each.mode();
    for (const PlanOptions& other :
         {PlanOptions{.device = options.device}, {.family = "wgmma", .device = typical_device("sm_120")}})
      EXPECT_NE(make_program(each.operation, other).launches.at(0).family(), "wgmma");
  }
}

// Registers follow from the mode, the tile and the staffing, so one case stands for all that share
// those. With CONVOLT_TEST_EFFORT set, every case is compiled.
TEST(WgmmaSuite, CompilesWithNoSpillAndNoWarning) {
  std::map<std::string, Kernel> kernels;
  for (const Case& each : served_cases()) {
    const Launch launch = make_program(each.operation, options).launches.at(0);
    const std::string tile = launch.candidate.substr(0, launch.candidate.find(' ', std::size("wgmma")));
    const Kernel& kernel = launch.call.kernel;
    kernels.try_emplace(fmt::format("{} {} {}x{} {}", each.mode(), tile, kernel.min_blocks, kernel.threads,
                                    std::getenv("CONVOLT_TEST_EFFORT") ? kernel.config : ""),
                        kernel);
  }
  std::vector<Kernel> batch;
  batch.reserve(kernels.size());
  for (const auto& [kind, kernel] : kernels) batch.push_back(kernel);
  auto kind = kernels.begin();
  for (const Binary& binary : compile(batch, 90)) {
    SCOPED_TRACE(kind++->first + "\n" + binary.log);
    EXPECT_EQ(binary.spill_bytes(), 0);
    // Both for serialised wgmma and for a setmaxnreg that is ignored.
    EXPECT_EQ(binary.log.find("Performance Loss"), std::string::npos);
  }
}

TEST(WgmmaSuite, MachineCodeKeepsTheTensorCoresRunning) {
  const std::optional<std::filesystem::path> tools = binary_utilities();
  if (!tools) GTEST_SKIP() << "cuobjdump is not in .deps/venv; scripts/test installs it";
  const Selection selection{.filters = {"vgg16.features.19"}, .batches = {Selection::listed}};
  for (const Case& each : cases_of(load_suite(test::source_path("bench/layers.csv")), selection)) {
    const Kernel kernel = make_program(each.operation, options).launches.at(0).call.kernel;
    const test::ScratchFolder folder;
    write_file(folder / "kernel.cubin", compile({&kernel, 1}, 90)[0].cubin);
    const test::Outcome dump = test::run(
        {{*tools / "cuobjdump", "-sass", folder / "kernel.cubin"}, {"NVDISASM_PATH=" + tools->string()}});
    ASSERT_EQ(dump.status, 0) << dump.err;
    SCOPED_TRACE(each.mode());
    EXPECT_GE(occurrences("HGMMA", dump.out), 2);
    EXPECT_EQ(occurrences(" HMMA", dump.out), 0);
    EXPECT_GE(occurrences("UTMALDG", dump.out), 1);
    // The tensor cores drain only after a tile, or after a chain of split products.
    EXPECT_LT(occurrences("DEPBAR.LE gsb0, 0x0", dump.out), occurrences("HGMMA", dump.out));
    if (each.operation.dtype == f16) {
      EXPECT_EQ(occurrences("DEPBAR.LE gsb0, 0x0", dump.out), 1);
    }
  }
}

}  // namespace
}  // namespace convolt
