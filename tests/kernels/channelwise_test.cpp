// What the stencil, Toeplitz and pool families do between them.
#include <algorithm>
#include <map>

#include "host/compare/suite.hpp"
#include "host/runtime/compiler.hpp"
#include "tests/support/family_checks.hpp"
#include "tests/support/files.hpp"

namespace convolt::test {
namespace {

struct Bounded {
  std::string_view layer;  ///< The end of its name in the suite.
  std::string_view mode;
  std::string candidate;
  Traffic most;
};

// docs/kernels/stencil.md and toeplitz.md give the reasons for the looser bounds.
// clang-format off
const Bounded bounded[] = {
  {"conformer.dw31", "f16-nhwc", "toeplitz tile 1x1x1x768 channels 16 padded", {1.5, 0.02, 0.05}},
  {"conformer.dw31", "f16-nchw", "toeplitz tile 1x1x1x768 channels 2 padded", {1.5, 0.4, 0.05}},
  {"conformer.dw31", "f32-nchw", "stencil span tile 1x1x30 vector 1 warps 4 block 5x1x1x25", {1.5, 0.02, 0.05}},
  {"x3d.dw3", "f16-nhwc", "stencil global tile 2x7x2 vector 2 warps 4", {4.6, 0.45, 0.05}},
  {"x3d.dw3", "f16-nchw", "stencil span tile 1x1x28 vector 1 warps 4 block 1x8x28x1", {1.5, 0.02, 0.05}},
  {"x3d.dw3", "f32-nchw", "stencil span tile 1x7x7 vector 1 warps 4 block 1x8x4x4", {1.5, 0.02, 0.05}},
  {"replk.31", "f16-nhwc", "toeplitz tile 1x1x28x28 channels 16 bare", {2.6, 0.02, 0.05}},
  {"replk.31", "f16-nchw", "toeplitz tile 2x1x28x28 channels 4 bare", {1.7, 0.02, 0.05}},
  {"replk.31", "f32-nchw", "stencil span tile 1x1x28 vector 1 warps 1 block 1x1x28x1", {1.7, 0.02, 0.05}},
  {"features.8.conv.1.0", "f16-nhwc", "stencil global tile 1x2x5 vector 2 warps 4", {2.3, 0.02, 0.05}},
  {"features.8.conv.1.0", "f16-nchw", "stencil span tile 1x1x14 vector 1 warps 4 block 18x1x14x1", {1.5, 0.02, 0.05}},
  {"features.8.conv.1.0", "f32-nchw", "stencil span tile 1x1x14 vector 1 warps 4 block 9x1x14x1", {1.5, 0.02, 0.05}},
  {"features.3.0.block.0", "f16-nhwc", "toeplitz tile 1x1x28x28 channels 16 padded", {1.5, 0.02, 0.05}},
  {"features.3.0.block.0", "f16-nchw", "toeplitz tile 1x1x28x28 channels 4 bare", {1.5, 0.02, 0.1}},
  {"features.3.0.block.0", "f32-nchw", "stencil span tile 1x1x28 vector 1 warps 1 block 1x1x28x1", {1.5, 0.02, 0.05}},
  {"features.7.0.block.0", "f16-nhwc", "stencil global tile 1x2x7 vector 2 warps 4", {7, 0.02, 0.05}},
  {"features.7.0.block.0", "f16-nchw", "stencil span tile 1x7x4 vector 1 warps 4 block 64x1x1x2", {1.7, 0.02, 0.4}},
  {"features.7.0.block.0", "f32-nchw", "stencil span tile 1x1x7 vector 1 warps 4 block 18x1x7x1", {1.7, 0.02, 0.05}},
  {"features.1.conv.0.0", "f16-nhwc", "stencil global tile 1x4x4 vector 2 warps 4", {2.3, 0.02, 0.05}},
  {"features.1.conv.0.0", "f16-nchw", "stencil span tile 1x1x28 vector 1 warps 4 block 1x1x56x4", {1.5, 0.02, 0.05}},
  {"features.1.conv.0.0", "f32-nchw", "stencil span tile 1x7x4 vector 1 warps 4 block 1x1x8x28", {1.5, 0.02, 0.05}},
  {"aspp.separable", "f16-nhwc", "stencil global tile 1x3x3 vector 4 warps 4", {2.3, 0.02, 0.05}},
  {"aspp.separable", "f16-nchw", "stencil span tile 1x1x33 vector 1 warps 4 block 7x1x33x1", {1.5, 0.02, 0.22}},
  {"aspp.separable", "f32-nchw", "stencil span tile 1x1x33 vector 1 warps 4 block 7x1x33x1", {1.5, 0.02, 0.05}},
  {"digits.pool", "f16-nhwc", "stencil global tile 1x2x1 vector 4 warps 4", {2.3, 0.02, 0.05}},
  {"digits.pool", "f16-nchw", "stencil global tile 1x1x4 vector 1 warps 4", {2.3, 0.02, 0.05}},
  {"digits.pool", "f32-nchw", "stencil global tile 1x1x2 vector 1 warps 4", {2.3, 0.02, 0.05}},
  {"unet3d.pool", "f16-nchw", "stencil global tile 1x2x4 vector 1 warps 4", {2.3, 0.02, 0.05}},
  {"branch.avg3", "f16-nhwc", "stencil global tile 1x5x4 vector 2 warps 4", {2.3, 0.02, 0.05}},
  {"branch.avg3", "f16-nchw", "stencil span tile 1x7x1 vector 1 warps 4 block 2x1x5x35", {1.5, 0.02, 0.05}},
  {"branch.avg3", "f32-nchw", "stencil span tile 1x7x1 vector 1 warps 4 block 2x1x5x35", {1.5, 0.02, 0.37}},
  {"resnet50.maxpool", "f16-nhwc", "stencil global tile 1x4x1 vector 4 warps 4", {2.3, 0.02, 0.05}},
  {"resnet50.maxpool", "f16-nchw", "stencil span tile 1x7x1 vector 1 warps 4 block 1x1x4x56", {1.5, 0.02, 0.2}},
  {"resnet50.maxpool", "f32-nchw", "stencil span tile 1x7x1 vector 1 warps 4 block 1x1x4x56", {1.5, 0.02, 0.1}},
  {"sensor.pool", "f16-nhwc", "stencil global tile 1x1x2 vector 8 warps 4", {2.3, 0.02, 0.05}},
  {"sensor.pool", "f16-nchw", "stencil span tile 1x1x12 vector 1 warps 4 block 2x1x1x171", {1.5, 0.02, 0.05}},
  {"sensor.pool", "f32-nchw", "stencil span tile 1x1x10 vector 1 warps 4 block 1x1x1x205", {1.5, 0.02, 0.05}},
  {"resnet50.avgpool", "f16-nhwc", "stencil global tile 1x1x1 vector 2 warps 4", {2.3, 0.02, 0.05}},
  {"resnet50.avgpool", "f16-nchw", "stencil span tile 1x1x1 vector 1 warps 4 block 128x1x1x1", {1.5, 0.02, 0.42}},
  {"resnet50.avgpool", "f32-nchw", "stencil span tile 1x1x1 vector 1 warps 4 block 128x1x1x1", {1.5, 0.02, 0.05}},
};
// clang-format on

TEST(Channelwise, MovesLittleOnSuiteLayers) {
  SKIP_ON_HARDWARE();
  if (device_facts().arch != 90) GTEST_SKIP() << "the bounds are those of an H100's kernels";
  const std::vector<SuiteLayer> suite = load_suite(source_path("bench/layers.csv"));
  for (const Bounded& each : bounded) {
    const auto found = std::ranges::find_if(
        suite, [&](const SuiteLayer& layer) { return layer.name.ends_with(each.layer); });
    ASSERT_NE(found, suite.end()) << each.layer;
    SuiteLayer layer = *found;
    const int share = static_cast<int>(std::min<std::int64_t>(layer.x[0], 16));
    if (element_count(layer.x) / share > 1 << 22) layer.x[2] /= 8;
    EXPECT_TRUE(moves_at_most(layer.operation(layer.x[0] / share, parse_mode(each.mode)), each.candidate,
                              share, each.most));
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
