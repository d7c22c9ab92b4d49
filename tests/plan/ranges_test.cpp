#include "host/plan/ranges.hpp"

#include "host/runtime/launcher.hpp"
#include "host/summary/trace.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/kernels.hpp"

namespace convolt::test {
namespace {

/// The kernels that planning ranges gives.
struct Covered {
  Covered(const std::string& layers, const std::string& shapes, PlanOptions with = {.dtype = f16})
      : options(std::move(with)), dynamic(parse_layers(layers), options), range(parse_range(shapes)) {
    unshared = plan_ranges(dynamic, {range}, [&](const Graph& graph, const SizeClass* sizes) {
      Program program = make_program(graph, options, {}, sizes);
      for (const Kernel& kernel : kernels_of(program)) kernels.insert(kernel);
      return program;
    });
  }

  Program program_at(const Shape& x) const {
    return make_program(trace(dynamic.network(), {x}, options.dtype).graph, options, {},
                        dynamic.class_of({x}).get());
  }

  /// Half of the sizes are near the low end, where classes are narrow.
  Result holds_random_sizes() const {
    Dice dice;
    int taken = 0;
    for (int i = 0; i < Dice::cases(60); ++i) {
      Shape x = range.least;
      for (std::size_t axis = 0; axis < x.size(); ++axis) {
        x[axis] =
            dice.between(x[axis], i % 2 == 0 ? range.most[axis] : lesser(2 * x[axis], range.most[axis]));
        if (axis > 0 && i % 3 == 0 && round_up(x[axis], 8) <= range.most[axis])
          x[axis] = round_up(x[axis], 8);
      }
      if (!dynamic.graph_at({x})) continue;
      ++taken;
      for (const Launch& launch : program_at(x).launches) {
        if (!kernels.contains(launch.call.kernel))
          return testing::AssertionFailure() << to_string(x) << " needs " << launch.call.kernel.name
                                             << " for " << launch.layer << ": " << launch.call.kernel.config;
      }
    }
    return testing::AssertionResult(taken > 0 && unshared.empty()) << taken << " sizes fit";
  }

  PlanOptions options;
  DynamicSizes dynamic;
  ShapeRange range;
  std::set<Kernel> kernels;
  std::vector<std::string> unshared;
};

const std::string classifier =
    R"(Conv2d(3, 32, 7, 2, 3) BatchNorm2d(32) ReLU() MaxPool2d(3, 2, 1) Conv2d(32, 64, 3, 1, 1) ReLU()
  Conv2d(64, 192, 1) ReLU6() Conv2d(192, 192, 3, 2, 1, groups=192) ReLU6() Conv2d(192, 64, 1) Conv2d(64, 64, 7, 1, 3, groups=64)
  Conv2d(64, 128, 3, 2, 1) AdaptiveAvgPool2d(1) Flatten() Linear(128, 10) Softmax(1))";

TEST(Ranges, HoldTheKernelsOfEverySize) {
  const std::pair<std::string, std::string> cases[] = {
      {classifier, "1..32,3,200..900,200..900"},
      {classifier, "1..4,3,8..100,8..100"},
      {"Conv2d(3, 16, 3) ReLU() MaxPool2d(2, ceil_mode=True) Conv2d(16, 16, 3) AvgPool2d(2) Conv2d(16, 4, 1)",
       "1..3,3,40..500,40..500"},
      {"Conv1d(1, 64, 10, 5) GroupNorm(64, 64) GELU() Conv1d(64, 64, 3, 2) GroupNorm(1, 64) "
       "ConvTranspose1d(64, 2, 8, 4)",
       "1..8,1,1000..480000"},
      {"Conv2d(4, 64, 3, 1, 1) GroupNorm(8, 64) SiLU() Upsample(scale_factor=2) Conv2d(64, 64, 3, 1, 1) "
       "GroupNorm(8, 64) SiLU() "
       "ReflectionPad2d(1) Conv2d(64, 3, 3)",
       "1..2,4,24..300,24..300"},
      {"Conv3d(1, 16, 3, 1, 1) InstanceNorm3d(16) LeakyReLU() Conv3d(16, 32, 3, 2, 1)",
       "1,1,16..70,16..70,16..70"},
      {"keras.Sequential([Conv2D(16, 3, 2, padding='same'), DepthwiseConv2D(3, 2, padding='same'), "
       "GlobalAveragePooling2D()])",
       "1..4,100..300,100..300,3"},
      {"Conv2d(1, 8, 3) MaxPool2d(2) Flatten() Linear(1352, 10)", "1..300,1,28..29,28..29"},
      {"Linear(64, 64) LayerNorm(64) Linear(64, 3)", "1..5000,64"},
  };
  for (const auto& [layers, shapes] : cases) {
    for (const Layout layout : {nchw, nhwc})
      EXPECT_TRUE(Covered(layers, shapes, {.dtype = layout == nchw ? f32 : f16, .layout = layout})
                      .holds_random_sizes())
          << layers;
  }
}

TEST(Ranges, TakeAFewTimesTheKernelsOfOneSize) {
  const Covered covered(classifier, "1..32,3,200..900,200..900");
  const std::vector<Kernel> one =
      kernels_of(make_program(covered.dynamic.graph_at({{8, 3, 300, 300}}).value(), covered.options));
  EXPECT_LE(covered.kernels.size(), 5 * std::set(one.begin(), one.end()).size());
}

TEST(Ranges, APlanDoesNotDependOnEarlierOnes) {
  const Covered warm(classifier, "1..8,3,200..400,200..400");
  const Covered cold(classifier, "3,3,251,300");
  EXPECT_EQ(kernels_of(warm.program_at(cold.range.least)), kernels_of(cold.program_at(cold.range.least)));
}

TEST(Ranges, NameTheLayersThatHaveAKernelForEachSize) {
  const Covered covered(R"(class Net(nn.Module):
    def forward(self, x):
        return x.transpose(1, 2) @ x
)",
                        "1,16,100..200");
  EXPECT_FALSE(covered.unshared.empty());
}

TEST(Ranges, AWrongOneIsNamed) {
  EXPECT_EQ(parse_range("1..2x3x4").least, parse_range("1,3,4").most);
  EXPECT_EQ(parse_range("(1 .. 32, 3, 200..900)").most, (Shape{32, 3, 900}));
  for (const char* text : {"1..,3", "..4,3", "1...4,3", "1..N,3", "1..2..3"})
    EXPECT_TRUE(throws([&] { parse_range(text); }, {text, "range"}));
  EXPECT_TRUE(throws([] { Covered(classifier, "1,3,900..200,200"); }, {"1x3x900x200 to 1x3x200x200"}));
  EXPECT_TRUE(throws([] { Covered(classifier, "1..8,4,200..900,200..900"); }, {"channels"}));
  EXPECT_TRUE(
      throws([] { Covered("Flatten() Linear(784, 10)", "1,1,28..900,28..900"); }, {"only some sizes"}));
  EXPECT_TRUE(throws([] { Covered(classifier, "1,3..4,200,200"); }, {"axis 1"}));
}

}  // namespace
}  // namespace convolt::test
