#include <set>

#include "host/compare/bench_setup.hpp"
#include "host/compare/cudnn_graph.hpp"
#include "host/compare/cudnn_legacy.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/files.hpp"
#include "tests/support/random_layers.hpp"

namespace convolt::test {
namespace {

using cudnn::Descriptor;
using cudnn::Layer;

Operation random_layer(Dice& dice, DType dtype, Layout layout) {
  if (dice.chance(0.35)) return random_pool(dice, dice.between(1, 9), dtype, layout);
  return random_conv(dice,
                     {dice.pick({1, 1, 3}), dice.pick({1, 3, 8}), dice.pick({1, 5, 16}), dice.chance(0.3)},
                     dtype, layout);
}

std::optional<Layer> if_expressible(const Operation& operation) try {
  return Layer(operation);
} catch (const InputError&) {
  return std::nullopt;
}

TEST(CudnnShapes, AgreeWithThePlannerOnRandomLayers) {
  Dice dice;
  int compared = 0;
  const int cases = Dice::cases(2000);
  for (int i = 0; i < cases; ++i) {
    const Operation operation = random_layer(dice, f32, nchw);
    const std::optional<Layer> layer = if_expressible(operation);
    if (!layer) continue;
    SCOPED_TRACE(to_string(operation));
    ASSERT_NO_THROW(operation_graph(*layer, nchw));
    if (operation.pool() && operation.pool()->adaptive) continue;
    // Layer picks its end padding to suit the planner's shape, so that must not be what is compared.
    Layer as_written = *layer;
    as_written.pad_end = as_written.pad_begin;
    const Shape floored = legacy_shape(as_written);
    const Shape& planned = layer->windows().shape;
    for (std::size_t axis = 0; axis < planned.size(); ++axis) {
      // cuDNN has no ceil mode, which adds a window only where the last elements would be left out.
      const std::size_t a = axis - 2;
      const bool may_ceil =
          operation.pool() && axis >= 2 &&
          (layer->x.shape[axis] + 2 * layer->pad_begin[a] - layer->kernel[a]) % layer->stride[a] != 0;
      ASSERT_TRUE(planned[axis] == floored[axis] || (may_ceil && planned[axis] == floored[axis] + 1))
          << to_string(planned) << " against " << to_string(floored);
    }
    ++compared;
  }
  EXPECT_GT(compared, cases * 3 / 4);
}

TEST(CudnnGraphs, AreValidForEverySuiteCase) {
  for (const Case& each : cases_of(load_suite(source_path("bench/layers.csv")))) {
    SCOPED_TRACE(each.name + " " + each.mode());
    const Layer layer(each.operation);
    ASSERT_TRUE(fits_legacy(layer));
    EXPECT_EQ(legacy_shape(layer), layer.windows().shape);
    for (const Layout filter : {nchw, nhwc}) EXPECT_NO_THROW(operation_graph(layer, filter));
  }
  std::array<char, 4> buffers{};
  EXPECT_NO_THROW(cudnn::variant_pack(&buffers[0], &buffers[1], &buffers[2], &buffers[3]));
}

TEST(CudnnGraphs, AreRefusedWithAWrongShape) {
  Layer layer(conv_operation({1, 8, 9, 9}, {8, 8, 3, 3}, {}, f16, nhwc));
  layer.y = tensor_spec({1, 8, 7, 8}, f16, nhwc);
  EXPECT_TRUE(throws<MachineError>([&] { operation_graph(layer, nhwc); }, {"BAD_PARAM"}));
}

TEST(CudnnGraphs, SayWhatCudnnCannotExpress) {
  const auto pool = [](const PoolOptions& options) {
    return [=] { Layer(pool_operation({1, 2, 8}, options, f32, nchw)); };
  };
  EXPECT_TRUE(throws(pool({.kernel = 2, .dilation = 2}), {"dilated"}));
  EXPECT_TRUE(throws(pool({.output_size = 3}), {"adaptive"}));
  EXPECT_TRUE(throws(pool({.kind = PoolKind::average, .kernel = 3, .ceil_mode = true}), {"padding"}));
  const Layer ceiled(pool_operation({1, 2, 8}, {.kernel = 3, .ceil_mode = true}, f32, nchw));
  EXPECT_EQ(ceiled.pad_end, (Shape{0, 1}));
  EXPECT_FALSE(fits_legacy(ceiled));
}

/// cuDNN makes plans for a GPU that is only described to it.
Descriptor described_h100() {
  const std::string_view json =
      R"({"deviceName": "H100", "deviceVer": 900, "driverVer": 13000, "cudaDeviceId": 0,
    "pciDeviceId": 0, "isTccDriver": 0, "supportCoopLaunch": 1, "multiProcessorCount": 132, "warpSize": 32,
    "smClockRateKHz": 1980000, "memClockRateKHz": 2619000, "totalGlobalMem": 85000000000, "l2CacheSize": 52428800,
    "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448, "reservedSharedMemoryPerBlock": 1024,
    "regsPerBlock": 65536, "maxRegistersPerSM": 65536, "maxCtasPerSM": 32, "maxThreadsPerBlock": 1024,
    "maxThreadsPerSM": 2048, "maxBlockSize": [1024, 1024, 64], "maxGridSize": [2147483647, 65535, 65535]})";
  return Descriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR)
      .set(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, std::vector(json.begin(), json.end()))
      .finalize();
}

TEST(CudnnPlans, AreMadeForEveryClassOfConvolution) {
  // cuDNN lists each function that the simulated driver lacks.
  testing::internal::CaptureStderr();
  const Descriptor h100 = described_h100();
  const std::vector<Case> cases = cases_of(load_suite(source_path("bench/layers.csv")));
  std::set<std::string> seen;
  for (const Case& each : cases) {
    if (each.operation.pool() || !seen.insert(each.kind + each.mode()).second) continue;
    const Layer layer(each.operation);
    std::set<std::string> names;
    const Descriptor graph = operation_graph(layer, each.operation.x_layout);
    for (const cudnn::Config& config : configs_of(layer, graph, CUDNN_HEUR_MODE_A, h100)) {
      if (config.compiles) continue;
      const Descriptor plan = execution_plan(config, h100);
      EXPECT_GE(plan.get<std::int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64).at(0), 0);
      EXPECT_TRUE(names.insert(config.name).second) << config.name;
    }
    EXPECT_FALSE(names.empty()) << each.name << " " << each.mode();
  }
  const auto offered = [&](DType dtype) {
    const Layer layer(conv_operation({32, 64, 56, 56}, {64, 64, 3, 3}, {}, dtype, nchw));
    return configs_of(layer, operation_graph(layer, nchw), CUDNN_HEUR_MODE_A, h100).size();
  };
  EXPECT_LT(offered(f32), offered(tf32)) << "f32 must not get the engines that round to TF32";
  testing::internal::GetCapturedStderr();
}

TEST(CudnnPlans, EnginesThatAreSilentlyLostAreNamed) {
  SKIP_ON_HARDWARE();
  // The simulated driver lacks what cuDNN needs to load compiled code, so it offers no such engine.
  testing::internal::CaptureStderr();
  const std::string missing = cudnn::missing_engines(described_h100());
  testing::internal::GetCapturedStderr();
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "lost its run-time compiled engines", missing);
}

class CudnnRuns : public testing::Test {
 protected:
  void SetUp() override {
    if (is_simulated()) GTEST_SKIP() << "cuDNN's kernels need a real GPU";
    setup.emplace(0, PlanOptions{});
    setup->cudnn = std::make_unique<Cudnn>(setup->timer);
  }

  std::optional<BenchSetup> setup;
};

TEST_F(CudnnRuns, ItHasAllItsEngines) { EXPECT_EQ(setup->cudnn->missing_engines(), ""); }

TEST_F(CudnnRuns, BothItsApisGiveRightResults) {
  for (const Operation& kind :
       {conv_operation({2, 16, 12, 12}, {32, 8, 3, 3}, {.padding = 1, .groups = 2}, f32, nchw),
        conv_operation({2, 16, 40}, {16, 8, 4}, {.stride = 2, .transposed = true}, f32, nchw),
        pool_operation({2, 16, 12, 12}, {.kernel = 3, .stride = 2, .padding = 1}, f32, nchw)}) {
    for (const Mode mode : Selection{}.modes) {
      const Testbed testbed(kind.in(mode.dtype, mode.layout), setup->timer);
      std::set<std::string> apis;
      std::string faults;
      for (const Measurement& measured :
           autotune(testbed, setup->cudnn->plans(testbed.operation(), "")(testbed),
                    lenient(testbed.verifier(), mode.dtype), Verify::best_so_far)) {
        if (measured.finished() &&
            testbed.fault_of(measured.run, lenient(testbed.verifier(), mode.dtype)).empty())
          apis.insert(measured.name.substr(0, 11));
        if (!measured.fault.empty()) faults += measured.name + ": " + measured.fault + "\n";
      }
      EXPECT_EQ(apis.size(), 2U) << to_string(testbed.operation()) << "\n" << faults;
    }
  }
}

TEST_F(CudnnRuns, AgreesWithConvoltOnRandomLayers) {
  Dice dice;
  int compared = 0;
  const int cases = Dice::cases(40);
  for (int i = 0; i < cases; ++i) {
    const Operation operation =
        random_layer(dice, dice.pick({f32, tf32, f16, bf16}), dice.pick({nchw, nhwc}));
    Row row;
    check_case(*setup, {*setup, region_of(operation)}, {}, row);
    EXPECT_EQ(row.error, "") << to_string(operation);
    compared += row.cudnn_checked == element_count(operation.y) ? 1 : 0;
  }
  EXPECT_GT(compared, cases / 2);
}

TEST_F(CudnnRuns, AStoredPlanIsTimedWithNoSearch) {
  const Operation operation = conv_operation({2, 16, 12, 12}, {32, 16, 3, 3}, {}, f16, nhwc);
  Row first;
  bench_case(*setup, {*setup, region_of(operation)}, {}, first);
  EXPECT_GT(first.cudnn_timed, 1);
  Row second;
  bench_case(*setup, {*setup, region_of(operation), first.cudnn_plan}, {}, second);
  EXPECT_EQ(second.cudnn_timed, 1);
  EXPECT_EQ(second.cudnn_plan, first.cudnn_plan);
  EXPECT_GT(second.cudnn_us, 0);
}

}  // namespace
}  // namespace convolt::test
