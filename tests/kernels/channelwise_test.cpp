// What the stencil, Toeplitz and pool families do between them.
#include <algorithm>
#include <map>

#include "host/compare/suite.hpp"
#include "host/runtime/compiler.hpp"
#include "tests/support/family_checks.hpp"
#include "tests/support/files.hpp"

namespace convolt::test {
namespace {

constexpr const char* modes[] = {"f16-nhwc", "f16-nchw", "f32-nchw"};

/// The suite's pools and depthwise convolutions.
std::vector<SuiteLayer> channelwise_layers() {
  std::vector<SuiteLayer> layers = load_suite(source_path("bench/layers.csv"));
  std::erase_if(layers, [](const SuiteLayer& layer) {
    const auto* conv = std::get_if<ConvOptions>(&layer.options);
    return conv && (conv->groups == 1 || layer.w[1] != 1);
  });
  return layers;
}

TEST(Channelwise, TunedFamiliesAreTheDefaultThroughoutTheSuite) {
  const std::vector<SuiteLayer> layers = channelwise_layers();
  EXPECT_EQ(layers.size(), 15);
  for (const SuiteLayer& layer : layers) {
    for (const std::string mode : modes) {
      for (const std::int64_t batch : {std::int64_t{1}, layer.x[0]}) {
        const Operation operation = layer.operation(batch, parse_mode(mode));
        const std::string name = candidate_names(operation, {}).front();
        const bool is_wide = operation.conv() && layer.w.back() > 7 && operation.dtype == f16;
        const bool is_global = operation.pool() && operation.y.back() == 1;
        EXPECT_TRUE(name.starts_with("toeplitz") || (name.starts_with("stencil") && !is_wide) || is_global)
            << layer.name << " in " << mode << " at batch " << batch << " takes " << name;
      }
    }
  }
}

/// docs/kernels/stencil.md and toeplitz.md give the reasons for the exceptions.
Traffic bounds_of(const std::string& name, const std::string& candidate) {
  const std::map<std::string, double> sectors{{"x3d.dw3 f16-nhwc", 4.6},
                                              {"convnext_tiny.features.7.0.block.0 f16-nhwc", 7},
                                              {"convnext_tiny.features.7.0.block.0 f16-nchw", 1.7},
                                              {"convnext_tiny.features.7.0.block.0 f32-nchw", 1.7},
                                              {"replk.31 f16-nhwc", 2.6},
                                              {"replk.31 f16-nchw", 1.7},
                                              {"replk.31 f32-nchw", 1.7}};
  const std::map<std::string, double> partial_stores{
      {"x3d.dw3 f16-nhwc", 0.45}, {"conformer.dw31 f16-nchw", 0.4}, {"replk.31 f16-nhwc", 1}};
  const std::map<std::string, double> conflicts{{"convnext_tiny.features.3.0.block.0 f16-nchw", 0.1},
                                                {"convnext_tiny.features.7.0.block.0 f16-nchw", 0.4},
                                                {"aspp.separable f16-nchw", 0.22},
                                                {"branch.avg3 f32-nchw", 0.37},
                                                {"resnet50.maxpool f16-nchw", 0.2},
                                                {"resnet50.maxpool f32-nchw", 0.1},
                                                {"resnet50.avgpool f16-nchw", 0.42}};
  const auto bound = [&](const auto& exceptions, double usual) {
    return exceptions.contains(name) ? exceptions.at(name) : usual;
  };
  return {.sectors = bound(sectors, candidate.starts_with("stencil global") ? 2.3 : 1.5),
          .partial_stores = bound(partial_stores, 0.02),
          .conflicts = bound(conflicts, 0.05)};
}

TEST(Channelwise, SuiteLayersMoveLittleMoreThanTheyMust) {
  SKIP_ON_HARDWARE();
  if (device_facts().arch != 90) GTEST_SKIP() << "the bounds are those of an H100's kernels";
  for (SuiteLayer& layer : channelwise_layers()) {
    const int share = static_cast<int>(std::min<std::int64_t>(layer.x[0], 16));
    if (element_count(layer.x) / share > 1 << 22) layer.x[2] /= 8;
    for (const std::string mode : modes) {
      const std::string name = layer.name + " " + mode;
      const Traffic traffic = traffic_of(layer.operation(layer.x[0] / share, parse_mode(mode)), share);
      EXPECT_TRUE(traffic.is_within(bounds_of(name, traffic.candidate)))
          << " in " << name << ", by " << traffic.candidate;
    }
  }
}

TEST(Channelwise, CompilesForTensorsPast32BitIndices) {
  const Shape x{64, 64, 1024, 1024};
  std::map<std::string, Kernel> kinds;
  for (const Layout layout : {nchw, nhwc}) {
    for (const Operation& operation :
         {conv_operation(x, {64, 1, 5, 5}, {.padding = 2, .groups = 64}, f16, layout),
          pool_operation(x, {.kind = PoolKind::average, .output_size = 1}, f16, layout)}) {
      for (const std::string& name : candidate_names(operation, {})) {
        const std::string kind =
            name.substr(0, name.find(' ', name.find(' ') + 1)) + (layout == nchw ? "" : " last");
        const bool is_channelwise =
            kind.starts_with("stencil") || kind.starts_with("toeplitz") || kind.starts_with("pool");
        if (is_channelwise && !kinds.contains(kind))
          kinds[kind] = make_program(operation, {}, name).launches.at(0).call.kernel;
      }
    }
  }
  EXPECT_EQ(kinds.size(), 8);
  for (const auto& [kind, kernel] : kinds) {
    EXPECT_NE(kernel.config.find(".wide = true"), std::string::npos) << kind;
    EXPECT_EQ(compile({&kernel, 1}, 90).front().spill_bytes(), 0) << kind;
  }
}

}  // namespace
}  // namespace convolt::test
