// 3xF16 keeps the bound of docs/numbers.md on data that f16 cannot hold.
#include <cmath>
#include <functional>

#include "host/reference/evaluate.hpp"
#include "host/runtime/engine.hpp"
#include "tests/support/kernels.hpp"

namespace convolt::test {
namespace {

/// Gives an element from a uniform draw between -1 and 1, its index on the first axis, its input channel, and
/// its pixel or tap.
using Element = std::function<float(float draw, int outer, int channel, int pixel)>;

float as_drawn(float draw, int, int, int) { return draw; }

class F16x3 : public testing::Test {
 protected:
  void SetUp() override {
    if (device_facts().arch != 90) GTEST_SKIP() << "3xF16 needs sm_90";
  }

  static HostTensor made_of(const Shape& shape, int seed, const Element& element) {
    HostTensor tensor = seeded_tensor(shape, seed);
    const auto pixels = static_cast<int>(shape[2] * shape[3]);
    const auto channels = static_cast<int>(shape[1]);
    for (int i = 0; i < std::ssize(tensor.values); ++i)
      tensor.values[i] = element(tensor.values[i], i / pixels / channels, i / pixels % channels, i % pixels);
    return tensor;
  }

  /// A deep layer with two consumers, and one of a single K block, whose bound is the tightest.
  static void expect_accurate(const Element& x, const Element& w) {
    const std::pair<Operation, const char*> cases[] = {
        {conv_operation({2, 72, 9, 9}, {40, 72, 3, 3}, {.padding = 1}, f32, nchw),
         "2+1 occupancy 1 streamed 3xf16"},
        {conv_operation({2, 32, 8, 16}, {64, 32, 1, 1}, {}, f32, nhwc), "3xf16"}};
    for (const auto& [operation, words] : cases) {
      EXPECT_TRUE(is_accurate(operation, candidate_with("wgmma", words, operation),
                              made_of(operation.x, 1, x), made_of(operation.w, 2, w)));
    }
  }

  /// The tensor cores' multiply-adds, over those of the layer.
  static double products(const Element& x, const Element& w) {
    const Operation operation = conv_operation({1, 64, 8, 8}, {8, 64, 1, 1}, {}, f32, nhwc);
    const Engine engine =
        make_engine(program_of(operation, candidate_with("wgmma", "streamed 3xf16", operation)),
                    {{"w", made_of(operation.w, 2, w)}});
    const HostTensor input = made_of(operation.x, 1, x);
    SIM_PROBE(convolt_sim_reset_counters)();
    engine.run({&input, 1});
    sim::Counters counters;
    SIM_PROBE(convolt_sim_read_counters)(&counters);
    return static_cast<double>(counters.mma_multiply_adds) / (64 * 64 * 8);
  }
};

TEST_F(F16x3, ScalesEachPixelAndEachFilterByItself) {
  expect_accurate([](float draw, int, int, int pixel) { return std::ldexp(draw, pixel * 37 % 140 - 70); },
                  [](float draw, int filter, int, int) { return std::ldexp(draw, 14 - filter * 7 % 50); });
}

TEST_F(F16x3, KeepsSmallInputsWhereTheLargeOnesMeetZeros) {
  for (const int binades : {9, 14, 17, 19, 22, 30, 90}) {
    expect_accurate(
        [=](float draw, int, int channel, int) { return std::ldexp(draw, (1 - channel % 3) * binades); },
        [](float draw, int filter, int channel, int) { return channel % 3 == filter % 3 ? draw : 0; });
  }
}

TEST_F(F16x3, KeepsSmallWeightsWhereTheLargeOnesMeetZeros) {
  for (const int binades : {14, 20, 26, 28, 31, 90}) {
    expect_accurate([](float draw, int, int channel, int) { return channel == 5 ? draw : 0; },
                    [=](float draw, int, int channel, int) {
                      return std::ldexp(std::copysign(1.0F, draw) + draw, channel == 5 ? -binades : 0);
                    });
  }
}

TEST_F(F16x3, KeepsChannelsWhoseInputsAndWeightsAreScaledOppositeWays) {
  const auto exponent = [](int channel) { return channel * 11 % 120 - 60; };
  expect_accurate([&](float draw, int, int channel, int) { return std::ldexp(draw, exponent(channel)); },
                  [&](float draw, int, int channel, int) { return std::ldexp(draw, -exponent(channel)); });
}

TEST_F(F16x3, KeepsValuesJustUnderAPowerOfTwo) {
  const Element nearly = [](float draw, int, int, int) {
    return std::copysign(8 - std::abs(draw) / 512, draw);
  };
  expect_accurate(nearly, nearly);
}

// Tensor cores truncate each small product to the large one's last place.
TEST_F(F16x3, KeepsSumsOfOneSignThatOneProductDominates) {
  expect_accurate([](float draw, int, int channel, int) { return channel == 0 ? 1 : std::abs(draw) / 256; },
                  [](float draw, int, int, int) { return 1 + std::abs(draw) / 64; });
}

TEST_F(F16x3, TakesAnotherPassOnlyForInputsOutOfRange) {
  SKIP_ON_HARDWARE();
  const auto with_one = [](float value) {
    return [=](float draw, int, int channel, int pixel) {
      return channel == 3 && pixel == 9 ? value : std::copysign(0.1F, draw) + draw;
    };
  };
  EXPECT_EQ(products(with_one(0), as_drawn), 3);
  EXPECT_EQ(products(with_one(1e-4F), as_drawn), 3);
  // One K block of two runs twice.
  EXPECT_EQ(products(with_one(1e-20F), as_drawn), 4.5);
  // A filter out of range puts its tile on 3xTF32, which needs no further pass.
  EXPECT_EQ(products(with_one(1e-20F),
                     [](float draw, int, int channel, int) { return channel == 1 ? 1e-20F : draw; }),
            3);
}

}  // namespace
}  // namespace convolt::test
