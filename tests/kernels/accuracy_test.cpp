// The bounds of docs/numbers.md, for every family that serves each layer.
#include <cfloat>
#include <cmath>
#include <functional>
#include <set>

#include "host/families/family.hpp"
#include "host/reference/evaluate.hpp"
#include "host/reference/verifier.hpp"
#include "tests/support/kernels.hpp"

namespace convolt::test {
namespace {

/// Gives the value of an element, from a uniform draw between -1 and 1.
using Fill = std::function<float(float)>;

std::vector<Operation> layers(DType dtype) {
  return {
      conv_operation({1, 512, 4, 8}, {64, 512, 3, 3}, {.padding = 1}, dtype, nhwc),
      conv_operation({1, 64, 8, 16}, {64, 32, 3, 3}, {.padding = 1, .groups = 2}, dtype, nchw),
      conv_operation({1, 3, 20, 24}, {32, 3, 7, 7}, {.stride = 2, .padding = 3}, dtype, nchw),
      conv_operation({1, 8, 20, 24}, {8, 1, 11, 17}, {.padding = {5, 8}, .groups = 8}, dtype, nchw),
      conv_operation({1, 64, 6, 8}, {64, 3, 4, 4}, {.stride = 2, .padding = 1, .transposed = true}, dtype,
                     nhwc),
      {op::Conv{}, {2, 8192}, {24, 8192}, {2, 24}, dtype},
      conv_operation({1, 3, 16, 32}, {32, 3, 4, 8}, {.stride = {4, 8}}, dtype, nchw),
      pool_operation({1, 8, 12, 12}, {.kind = PoolKind::average, .kernel = 3}, dtype, nhwc),
  };
}

HostTensor filled(const Shape& shape, int seed, const Fill& fill) {
  HostTensor tensor = seeded_tensor(shape, seed);
  for (float& value : tensor.values) value = fill(value);
  return tensor;
}

void expect_accurate(DType dtype, const Fill& x, const Fill& w) {
  std::set<std::string_view> idle;
  for (const Family& family : families()) idle.insert(family.name);
  if (device_facts().arch != 90) idle.erase("wgmma");
  for (const Operation& operation : layers(dtype)) {
    for (const Family& family : families()) {
      const std::vector<std::string> names = candidates_of(family.name, operation);
      if (names.empty()) continue;
      idle.erase(family.name);
      EXPECT_TRUE(
          is_accurate(operation, names.front(), filled(operation.x, 1, x), filled(operation.w, 2, w)));
    }
    // Whichever of f32's two forms is the default, the other is held to the bound too.
    const std::vector<std::string> names = candidates_of("wgmma", operation);
    const auto is_f16x3 = [](const std::string& name) { return name.find("3xf16") != std::string::npos; };
    const auto other =
        std::ranges::find_if(names, [&](const auto& name) { return is_f16x3(name) != is_f16x3(names[0]); });
    if (other != names.end()) {
      EXPECT_TRUE(is_accurate(operation, *other, filled(operation.x, 1, x), filled(operation.w, 2, w)));
    }
  }
  EXPECT_EQ(idle, std::set<std::string_view>{});
}

Fill times(float scale) {
  return [=](float draw) { return draw * scale; };
}

Fill positive(float scale) {
  return [=](float draw) { return (1.5F + draw / 2) * scale; };
}

TEST(Accuracy, RealValuesInEachType) {
  for (const DType dtype : {f32, tf32, f16, bf16}) expect_accurate(dtype, times(1), times(1));
}

// Truncation in the tensor cores errs the same way at every step, so these are its worst case.
TEST(Accuracy, LongSumsOfOneSign) {
  for (const DType dtype : {f32, f16}) expect_accurate(dtype, positive(1), positive(1));
}

TEST(Accuracy, MagnitudesFromTinyToHuge) {
  expect_accurate(f32, positive(1e-30F), times(1));
  expect_accurate(f32, times(1e30F), times(1));
  expect_accurate(f32, positive(1e-30F), times(1e30F));
  expect_accurate(
      f32, [](float draw) { return std::copysign(std::pow(10.0F, 60 * std::abs(draw) - 30), draw); },
      times(1));
}

TEST(Accuracy, TheLargestFloatStaysFinite) {
  expect_accurate(f32, [](float draw) { return draw > 0.99F ? FLT_MAX : draw; }, times(1e-5F));
}

TEST(Accuracy, SubnormalsAmongNormalValues) {
  expect_accurate(
      f32, [](float draw) { return std::abs(draw) < 0.5F ? draw * FLT_MIN : draw * 0x1p-98F; }, times(1e20F));
  expect_accurate(f16, times(3e-5F), times(100));
}

TEST(Accuracy, InfinitiesAndNaNLandWhereTheReferencePutsThem) {
  expect_accurate(f32, [](float draw) { return draw > 0.9995F ? INFINITY : draw; }, positive(1));
  expect_accurate(
      f32, [](float draw) { return draw > 0.9995F   ? NAN
                                   : draw < -0.999F ? -INFINITY
                                                    : draw; }, times(1));
}

TEST(Accuracy, HalfPrecisionSumsMayPassTheLargestHalfOnTheWay) {
  for (const Operation& operation : layers(f16)) {
    if (operation.x[1] < 512) continue;
    // The second half of the channels takes away what the first half added.
    HostTensor x = filled(operation.x, 1, [](float) { return 60000.0F; });
    const std::int64_t plane = element_count({x.shape.begin() + 2, x.shape.end()});
    for (std::int64_t i = 0; i < std::ssize(x.values); ++i)
      x.values[i] *= i / plane % x.shape[1] < x.shape[1] / 2 ? 1 : -1;
    EXPECT_TRUE(is_accurate(operation, {}, x, filled(operation.w, 2, [](float) { return 1.0F; })));
  }
}

TEST(Accuracy, TheJudgeTellsTf32FromF32) {
  const Operation operation = layers(f32)[2];
  const HostTensor x = seeded_tensor(operation.x, 1);
  const Weights weights{{"w", seeded_tensor(operation.w, 2)}};
  const Verifier verifier(operation, x, weights.at("w"));
  HostTensor y = evaluate(to_graph(operation), {&x, 1}, weights)[0];
  EXPECT_TRUE(verifier(y).passed());
  EXPECT_FALSE(verifier(evaluate(to_graph(operation), {&x, 1}, weights, tf32)[0]).passed());
  y.values.back() = NAN;
  EXPECT_EQ(verifier(y).wrong, 1);
}

}  // namespace
}  // namespace convolt::test
