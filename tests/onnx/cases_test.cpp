// Case folders, each with model.onnx, input_N.npy and output_N.npy, on every device.
#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <fstream>
#include <functional>

#include "convolt/files.hpp"
#include "host/reference/evaluate.hpp"
#include "host/runtime/engine.hpp"
#include "host/runtime/guarded.hpp"
#include "host/summary/trace.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/files.hpp"
#include "tests/support/kernels.hpp"

namespace convolt {
namespace {

namespace fs = std::filesystem;
using Tensors = std::vector<HostTensor>;

struct Case {
  Network network;
  Weights weights;
  Tensors inputs;
  std::vector<Shape> shapes;  ///< Of the inputs.
  DType dtype = f32;
};

struct Device {
  std::string name;
  std::function<Tensors(const Case&)> run;
  double tolerance;  ///< Of the largest finite output.
};

void PrintTo(const Device& device, std::ostream* out) { *out << device.name; }

Tensors on_cpu(const Case& c) {
  return evaluate(trace(c.network, c.shapes).graph, c.inputs, c.weights, c.dtype);
}

Tensors on_gpu(const Case& c) {
  return run_guarded(Engine(plan(c.network, c.shapes, {.dtype = c.dtype}), c.weights), c.inputs);
}

const std::vector<Device> devices{{"cpu", on_cpu, 1e-5}, {"gpu", on_gpu, 1e-5}};

Tensors load_numbered(const fs::path& folder, std::string_view stem) {
  Tensors tensors;
  for (fs::path path; fs::exists(path = folder / fmt::format("{}_{}.npy", stem, tensors.size()));) {
    tensors.push_back(load_npy(path));
  }
  return tensors;
}

Case load_case(const fs::path& folder) {
  Case loaded{load_network(folder / "model.onnx"), load_weights(folder / "model.onnx"),
              load_numbered(folder, "input")};
  for (const HostTensor& input : loaded.inputs) loaded.shapes.push_back(input.shape);
  return loaded;
}

void for_each_entry(const fs::path& folder, const std::function<void(const fs::path&)>& check) {
  std::vector<fs::path> entries(fs::directory_iterator(folder), {});
  ASSERT_FALSE(entries.empty()) << folder;
  std::ranges::sort(entries);
  for (const fs::path& entry : entries) {
    SCOPED_TRACE(entry.filename().string());
    EXPECT_NO_THROW(check(entry));
  }
}

void expect_close(const Tensors& outputs, const fs::path& folder, double tolerance) {
  const Tensors expected = load_numbered(folder, "output");
  ASSERT_EQ(outputs.size(), expected.size());
  for (std::size_t i = 0; i < outputs.size(); ++i)
    EXPECT_TRUE(test::is_close(outputs[i], expected[i], tolerance));
}

void expect_outputs(const fs::path& folders, const Device& device, double tolerance) {
  for_each_entry(folders, [&](const fs::path& folder) {
    // The ONNX project typed this case's input and output with four decimals.
    const double typed = folder.filename() == "averagepool_2d_ceil_last_window_starts_on_pad" ? 3e-4 : 0;
    expect_close(device.run(load_case(folder)), folder, tolerance + typed);
  });
}

/// Each case has a case.json with its `dtype` and `tolerance`, and says whether a `refusal` is "required",
/// and perhaps what that `says`. Where one is only "allowed", this library runs the model.
void expect_verdicts(const fs::path& folders, const Device& device) {
  for_each_entry(folders, [&](const fs::path& folder) {
    const auto rules = nlohmann::json::parse(std::ifstream(folder / "case.json"));
    Case loaded = load_case(folder);
    loaded.dtype = parse_dtype(rules.at("dtype").get<std::string>());
    if (rules.at("refusal") == "required") {
      EXPECT_TRUE(test::throws([&] { device.run(loaded); }, {rules.value("says", "")}));
    } else {
      expect_close(device.run(loaded), folder, rules.at("tolerance").get<double>());
    }
  });
}

class OnnxCases : public testing::TestWithParam<Device> {};

TEST_P(OnnxCases, Edge) {
  expect_outputs(test::source_path("tests/data/onnx/edge"), GetParam(), GetParam().tolerance);
}

TEST_P(OnnxCases, Networks) {
  expect_outputs(test::source_path("tests/data/onnx/networks"), GetParam(), GetParam().tolerance);
}

TEST_P(OnnxCases, OnceWrong) { expect_verdicts(test::source_path("tests/data/onnx/wrong"), GetParam()); }

TEST_P(OnnxCases, OperatorsOfDeployedModels) {
  expect_verdicts(test::source_path("tests/data/onnx/operators"), GetParam());
}

TEST_P(OnnxCases, AtOtherSizesThanDeclared) {
  expect_verdicts(test::source_path("tests/data/onnx/frozen"), GetParam());
}

TEST_P(OnnxCases, Backend) {
  SKIP_WITHOUT_SHARED("onnx/backend");
  expect_outputs(test::shared_path("onnx/backend"), GetParam(), GetParam().tolerance);
}

// The expected outputs carry the float32 rounding of up to 120 layers.
TEST_P(OnnxCases, Models) {
  const char* folder = std::getenv("CONVOLT_MODELS");
  if (!folder) GTEST_SKIP() << "set CONVOLT_MODELS to a folder that tests/models/export.py has filled";
  expect_outputs(folder, GetParam(), std::max(GetParam().tolerance, 1e-4));
}

INSTANTIATE_TEST_SUITE_P(On, OnnxCases, testing::ValuesIn(devices), testing::PrintToStringParamName());

/// Empty if it has not been exported.
fs::path exported(const std::string& name) {
  const char* folder = std::getenv("CONVOLT_MODELS");
  return folder && fs::exists(fs::path(folder) / name) ? fs::path(folder) / name : fs::path();
}

Engine expect_a_cat_in_half_precision(const fs::path& folder, const std::string& family = {}) {
  const Case resnet = load_case(folder);
  Engine engine(plan(resnet.network, resnet.shapes, {.dtype = f16, .family = family}), resnet.weights);
  const HostTensor scores = run_guarded(engine, resnet.inputs)[0];
  EXPECT_TRUE(test::is_close(scores, load_npy(folder / "output_0.npy"), 2e-3));
  // ImageNet's domestic cats.
  const auto best = std::ranges::max_element(scores.values) - scores.values.begin();
  EXPECT_TRUE(best >= 281 && best <= 285) << best;
  return engine;
}

TEST(OnnxModels, PretrainedResNet18SeesThePhotographInHalfPrecision) {
  const fs::path folder = exported("resnet18");
  if (folder.empty()) GTEST_SKIP() << "scripts/test-models exports it";
  expect_a_cat_in_half_precision(folder);
}

TEST(OnnxModels, PretrainedResNet50SeesItWithItsDenseLayersOnWgmma) {
  const fs::path folder = exported("resnet50");
  if (folder.empty()) GTEST_SKIP() << "scripts/test-models exports it";
  const Engine engine = expect_a_cat_in_half_precision(folder, "wgmma");
  if (device_facts().arch != 90) return;
  int dense = 0;
  for (const Launch& launch : engine.state().program().launches) {
    const op::Conv* conv = launch.region.operators[0].as<op::Conv>();
    if (!conv || conv->window[2].kernel != 3) continue;
    EXPECT_EQ(launch.family(), "wgmma") << launch.layer;
    ++dense;
  }
  EXPECT_EQ(dense, 16);
}

TEST(OnnxModels, ResNet50TakesALaunchALayerAndATightArena) {
  const fs::path folder = exported("resnet50");
  if (folder.empty()) GTEST_SKIP() << "scripts/test-models exports it";
  for (const std::int64_t batch : {1, 256}) {
    const Plan resnet = plan(load_network(folder / "model.onnx"), {batch, 3, 224, 224}, {.dtype = f16});
    EXPECT_LE(resnet.launches(), 56);
    EXPECT_LE(resnet.arena().bytes, resnet.arena().peak_live_bytes * 21 / 20);
  }
}

TEST(OnnxNetworks, FormulasOfTheirOwnLettersGiveTheRealShapes) {
  for_each_entry(test::source_path("tests/data/onnx/networks"), [](const fs::path& folder) {
    const Case loaded = load_case(folder);
    const Summary numbers = trace(loaded.network, loaded.shapes).summary;
    const Summary letters = summarize(loaded.network);
    const Size::Letters batch{{"batch", loaded.shapes[0][0]}};
    ASSERT_EQ(letters.layers.size(), numbers.layers.size());
    for (std::size_t i = 0; i < letters.layers.size(); ++i) {
      EXPECT_EQ(to_string(letters.layers[i].bytes.substitute(batch)), to_string(numbers.layers[i].bytes));
    }
    EXPECT_EQ(to_string(letters.outputs[0].shape[0]), "batch");
    EXPECT_EQ(to_string(letters.params), to_string(numbers.params));
  });
}

TEST(OnnxZoo, EveryGraphTracesToAThousandClasses) {
  SKIP_WITHOUT_SHARED("onnx/zoo");
  for_each_entry(test::shared_path("onnx/zoo"), [](const fs::path& path) {
    const Trace traced = trace(load_network(path), {});
    EXPECT_EQ(element_count(traced.graph[traced.graph.outputs.at(0).node].shape), 1000);
    // The published count of ResNet-50's parameters.
    if (path.stem() == "light_resnet50") {
      EXPECT_EQ(traced.summary.params.number(), 25'557'032);
    }
  });
}

}  // namespace
}  // namespace convolt
