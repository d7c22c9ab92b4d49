// The cheap forms of activations, on every 16-bit input.
#include "host/graph/activations.hpp"

#include <bit>
#include <cmath>
#include <numbers>

#include "host/graph/approximate.hpp"
#include "host/io/half.hpp"
#include "host/runtime/engine.hpp"
#include "host/runtime/guarded.hpp"
#include "tests/support/kernels.hpp"

namespace convolt::test {
namespace {

struct Activation {
  const char* name;
  Expression expression;
  double (*exact)(double);
};

double logistic(double x) { return 1 / (1 + std::exp(-x)); }
double soft(double x) { return x > 40 ? x : std::log1p(std::exp(x)); }
double gaussian(double x) { return x * (std::erfc(-x / std::numbers::sqrt2) / 2); }

std::vector<Activation> activations() {
  using namespace activation;
  const Expression x = operand(0);
  return {
      {"sigmoid", sigmoid(x), logistic},
      {"silu", silu(x), [](double a) { return a * logistic(a); }},
      {"gelu", gelu(x), gaussian},
      {"exported gelu", x * (apply(Fn::erf, x / 1.4142135F) + 1.0) * 0.5, gaussian},
      {"gelu_tanh", gelu_tanh(x),
       [](double a) { return a * logistic(std::sqrt(8 / std::numbers::pi) * (a + 0.044715 * a * a * a)); }},
      {"tanh", activation::tanh(x), [](double a) { return std::tanh(a); }},
      {"mish", mish(x), [](double a) { return a * std::tanh(soft(a)); }},
      {"softplus", softplus(x), soft},
      {"elu", elu(x), [](double a) { return a > 0 ? a : std::expm1(a); }}};
}

bool uses(const Expression& expression, Fn fn) {
  return std::ranges::count(expression.steps(), fn, &Expression::Step::fn) > 0;
}

HostTensor every_value(DType dtype) {
  HostTensor all{{1 << 16}, std::vector<float>(1 << 16)};
  for (unsigned bits = 0; bits < all.values.size(); ++bits) {
    const int exponent = static_cast<int>(bits >> 10 & 31);
    const float magnitude = exponent == 31
                                ? (bits % 1024 == 0 ? HUGE_VALF : NAN)
                                : std::ldexp(static_cast<float>(bits % 1024 + (exponent > 0 ? 1024 : 0)),
                                             std::max(exponent, 1) - 25);
    all.values[bits] = dtype == bf16     ? std::bit_cast<float>(bits << 16)
                       : bits >> 15 != 0 ? -magnitude
                                         : magnitude;
  }
  return all;
}

TEST(Activations, AreWithinAnEighthOfAUnitBeforeRoundingOnEveryInput) {
  for (const DType dtype : {f16, bf16}) {
    const HostTensor x = every_value(dtype);
    Graph graph;
    graph.inputs = {{"x", graph.add({op::Input{}, {}, x.shape, "x"})}};
    const std::vector<Activation> all = activations();
    for (const Activation& each : all)
      graph.outputs.push_back({each.name, graph.add({op::Map{each.expression}, {0}, x.shape})});
    const std::vector<HostTensor> outputs =
        run_guarded(make_engine(make_program(graph, on_device({.dtype = dtype})), {}), {&x, 1});

    const FloatFormat format = format_of(dtype == f16 ? Fn::round_f16 : Fn::round_bf16);
    for (std::size_t i = 0; i < all.size(); ++i) {
      const double negligible = all[i].exact == gaussian ? 1e-16 : 0x1p-119;
      for (std::size_t at = 0; at < x.values.size(); ++at) {
        const double exact = all[i].exact(x.values[at]);
        const double actual = outputs[i].values[at];
        if (actual == exact || (std::isnan(actual) && std::isnan(exact))) continue;
        ASSERT_TRUE(std::isfinite(exact)) << all[i].name << " of " << x.values[at] << " is " << actual;
        const double unit =
            std::ldexp(1.0, std::max(std::ilogb(exact), format.least_exponent) - format.mantissa_bits);
        ASSERT_LE(std::abs(actual - exact), std::max(0.625 * unit, negligible))
            << all[i].name << " of " << x.values[at] << " in " << to_string(dtype);
      }
    }
  }
}

TEST(Activations, AreCheapInSixteenBitsOnly) {
  for (const Activation& each : activations()) {
    const Expression cheap = approximate(each.expression, Storage::f16);
    for (const Fn dear :
         {Fn::erf, Fn::tanh, Fn::sigmoid, Fn::exp, Fn::expm1, Fn::log1p, Fn::div, Fn::rough_tanh})
      EXPECT_FALSE(uses(cheap, dear)) << each.name;
    EXPECT_EQ(approximate(each.expression, Storage::f32), each.expression) << each.name;
    if (each.exact == gaussian) {
      EXPECT_EQ(cheap, operand(0) * apply(Fn::fast_normal_cdf, operand(0))) << each.name;
    }
  }
}

TEST(Activations, StayExactWhereALaterStepCouldMagnifyTheirError) {
  const Expression x = operand(0);
  const Expression gelu = activation::gelu(x);
  for (const Expression& risky :
       {gelu - operand(1), gelu * (gelu + 1.0), apply(Fn::exp, gelu) - 1.0, apply(Fn::floor, gelu),
        apply(Fn::sum_over, gelu), apply(Fn::if_positive, activation::tanh(x) - 0.5, x, 0.0)}) {
    EXPECT_EQ(approximate(risky, Storage::bf16), risky);
  }
  EXPECT_FALSE(uses(approximate(gelu * operand(1), Storage::f16), Fn::erf));
  EXPECT_FALSE(uses(approximate(activation::softmax(x), Storage::f16), Fn::exp));
}

}  // namespace
}  // namespace convolt::test
