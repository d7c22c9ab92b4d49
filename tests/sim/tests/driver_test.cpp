// The rules of the machine and of the driver.
#include <thread>

#include "tests/sim/tests/harness.hpp"
#include "tests/sim/tests/kernels/bugs.hpp"

namespace convolt::sim {
namespace {

using Machine = SimTest;
using Values = std::vector<u32>;

CUfunction probe(const char* name) { return kernel("probes.cuh", name); }

TEST_F(Machine, ACubinCarriesItsPtxOnlyWithLineInfo) {
  CUmodule module = nullptr;
  EXPECT_NE(compile("probes.cuh").find(".entry number("), std::string::npos);
  EXPECT_EQ(cuModuleLoadData(&module, compile("probes.cuh", "sm_90a", false).data()),
            CUDA_ERROR_INVALID_IMAGE);
  EXPECT_TRUE(reported("-lineinfo"));
}

TEST_F(Machine, RefusesOtherArchitecturesAndUnknownInstructions) {
  CUmodule module = nullptr;
  EXPECT_EQ(cuModuleLoadData(&module, compile("unknown.cuh", "sm_80").data()), CUDA_ERROR_NO_BINARY_FOR_GPU);
  EXPECT_EQ(cuModuleLoadData(&module, compile("unknown.cuh").data()), CUDA_ERROR_NOT_SUPPORTED);
  EXPECT_TRUE(reported("unknown instruction atom.global.add.f32"));
}

TEST_F(Machine, AFaultIsStickyAndSaysWhere) {
  const Buffer<u32> to(100);
  ok(launch(probe("number"), {2, 64}, to.address, u64{64}));
  const std::string report = convolt_sim_last_fault();
  for (const char* part : {"kernel number", "4 bytes at offset 400", "thread (36, 0, 0) of block (1, 0, 0)",
                           "`st.global", "probes.cuh:9"}) {
    EXPECT_NE(report.find(part), std::string::npos) << part;
  }
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(cuMemsetD8(to.address, 0, 1), CUDA_ERROR_ILLEGAL_ADDRESS);
  convolt_sim_clear_fault();
  ok(launch(probe("give_up"), {}));
  EXPECT_TRUE(reported("trap"));
}

TEST_F(Machine, MemoryStartsPoisonedInEveryBlock) {
  const Buffer<u32> to(Values(4)), unset(1);
  ok(launch(probe("read_unset"), {2, 1}, to.address, unset.address));
  EXPECT_EQ(to.read(), Values(4, 0xffffffff));
}

TEST_F(Machine, FreedMemoryFaults) {
  const CUdeviceptr stale = Buffer<u32>(32).address;
  const Buffer<u32> next(32);
  ok(launch(probe("number"), {}, stale, u64{0}));
  EXPECT_TRUE(reported("no live allocation"));
  EXPECT_EQ(cuMemFree(stale), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemsetD32(next.address, 0, 33), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Machine, LanesNeedAWarpBarrier) {
  const Buffer<u32> to(64);
  ok(launch(probe("swap_lanes"), {1, 64}, to.address, Bug::none));
  EXPECT_EQ(to.read()[62], 63);
  ok(launch(probe("swap_lanes"), {1, 64}, to.address, Bug::no_warp_barrier));
  EXPECT_TRUE(reported("race"));
}

TEST_F(Machine, BlocksMeetThroughAtomics) {
  const Buffer<u32> values(21), counter(Values{0});
  ok(launch(probe("last_block_sums"), {20, 128}, values.address, counter.address));
  EXPECT_EQ(values.read()[20], 190);
  EXPECT_EQ(counter.read()[0], 0);
}

TEST_F(Machine, DeadlocksAreReported) {
  ok(launch(probe("wait_for_last_block"), {2}, Buffer<u32>(1).address));
  EXPECT_TRUE(reported("deadlock"));
  ok(launch(probe("mismatched_barriers"), {1, 64}));
  EXPECT_TRUE(reported("deadlock"));
}

TEST_F(Machine, RunsChosenBlocksOfAHugeGrid) {
  constexpr u32 blocks = 1 << 25;
  const Buffer<u32> to(u64{blocks} * 128);
  const std::array<s64, 3> chosen = {1, -1, blocks};
  convolt_sim_select_blocks(chosen.data(), chosen.size());
  const CUresult status = launch(probe("number"), {blocks, 3}, to.address, u64{128});
  convolt_sim_select_blocks(nullptr, 0);
  ok(status);
  for (const auto& [block, expected] : {std::pair<u64, u32>{1, 3}, {2, 0}, {blocks - 1, 3 * (blocks - 1)}}) {
    u32 value = 1;
    ok(cuMemcpyDtoH(&value, to.address + block * 512, 4));
    EXPECT_EQ(value, expected);
  }
}

TEST_F(Machine, CountsPartlyWrittenSectors) {
  const Buffer<u32> to(64);
  Counters counters;
  convolt_sim_reset_counters();
  ok(launch(probe("number"), {2, 20}, to.address, u64{20}));
  convolt_sim_read_counters(&counters);
  EXPECT_EQ(counters.store_sectors, 6);
  EXPECT_EQ(counters.partial_store_sectors, 2);
  EXPECT_EQ(counters.distinct_store_sectors, 5);
}

TEST_F(Machine, LaunchLimitsHold) {
  const Buffer<u32> to(256);
  const auto status = [&](const Shape& shape) { return launch(probe("number"), shape, to.address, u64{0}); };
  EXPECT_EQ(status({0}), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(status({1, 257}), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuLaunchKernel(probe("give_up"), 1, 65536, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr),
            CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(status({1, 256, 49153}), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuFuncSetAttribute(probe("number"), CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 232449),
            CUDA_ERROR_INVALID_VALUE);
  ok(cuFuncSetAttribute(probe("number"), CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 232448));
  EXPECT_EQ(status({1, 256, 232448}), CUDA_SUCCESS);

  int clusters = 0;
  CUlaunchAttribute pairs = {CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION};
  pairs.value.clusterDim = {2, 1, 1};
  const CUlaunchConfig config = {2, 1, 1, 256, 1, 1, 232448, nullptr, &pairs, 1};
  ok(cuOccupancyMaxActiveClusters(&clusters, probe("number"), &config));
  EXPECT_EQ(clusters, 66);
}

TEST_F(Machine, ADependentLaunchMayReadConstantsBeforeItWaits) {
  const Buffer constant(Values{7}), written(Values{0}), copy(Values{0});
  ok(launch(probe("increment"), {.threads = 1}, written.address, true));
  ok(launch(probe("copy_early"), {.threads = 1, .dependent = true}, copy.address, constant.address));
  EXPECT_EQ(copy.read()[0], 7);
  ok(launch(probe("copy_early"), {.threads = 1, .dependent = true}, copy.address, written.address));
  EXPECT_TRUE(reported("before griddepcontrol.wait"));
}

TEST_F(Machine, ADependentLaunchMustWaitFirst) {
  const Buffer value(Values{0});
  const Shape shape = {.threads = 1, .dependent = true};
  ok(launch(probe("increment"), shape, value.address, true));
  EXPECT_EQ(value.read()[0], 1);
  ok(launch(probe("increment"), shape, value.address, false));
  EXPECT_TRUE(reported("before griddepcontrol.wait"));
  EXPECT_EQ(launch(probe("number"), shape, value.address, u64{0}), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Machine, EachThreadNeedsItsOwnContext) {
  std::jthread([] { EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_INVALID_CONTEXT); });
}

/// CTest runs these with a second device, 1 MiB of memory and an old driver.
TEST_F(Machine, SettingsTakeEffect) {
  int devices = 0, version = 0;
  ok(cuDeviceGetCount(&devices));
  if (devices < 2) GTEST_SKIP() << "CONVOLT_SIM_DEVICES is not set";
  ok(cuDriverGetVersion(&version));
  EXPECT_EQ(version, 12040);

  const Buffer<u8> first(1000);
  size_t free = 0, total = 0;
  CUdeviceptr more = 0;
  ok(cuMemGetInfo(&free, &total));
  EXPECT_EQ(free, (1 << 20) - 1000);
  EXPECT_EQ(cuMemAlloc(&more, free + 1), CUDA_ERROR_OUT_OF_MEMORY);

  CUcontext second = nullptr;
  ok(cuDevicePrimaryCtxRetain(&second, 1));
  ok(cuCtxPushCurrent(second));
  EXPECT_EQ(cuMemsetD8(first.address, 0, 1), CUDA_ERROR_INVALID_VALUE);
  EXPECT_TRUE(reported("belongs to device 0"));
  ok(cuCtxPopCurrent(nullptr));
}

}  // namespace
}  // namespace convolt::sim
