// Instructions against the host's arithmetic, and the tensor cores against their published model.
#include <cmath>
#include <random>

#include "tests/sim/tests/harness.hpp"
#include "tests/sim/tests/kernels/formulas.hpp"

namespace convolt::sim {
namespace {

using Arithmetic = SimTest;
using AnyArchitecture = SimTest;

int architecture() {
  int major = 0, minor = 0;
  ok(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0));
  ok(cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0));
  return 10 * major + minor;
}

std::string own_target() { return architecture() == 90 ? "sm_90a" : "sm_" + std::to_string(architecture()); }

TEST_F(AnyArchitecture, FormulasMatchTheHost) {
  std::mt19937_64 random(5);
  std::uniform_real_distribution<float> real(-8, 8);
  const auto integer = [&] { return static_cast<u64>(static_cast<s64>(random()) >> random() % 64); };
  std::vector<Inputs> inputs(2000);
  for (Inputs& in : inputs) in = {integer(), integer(), real(random), real(random)};
  const Table table = {{3, -1, 4, -1, 5, -9, 2, 6}};
  const Buffer in(inputs);
  const Buffer<Outputs> out(inputs.size());
  // 50 threads leave the second warp partly empty.
  ok(launch(kernel("formulas.cuh", "evaluate", own_target()), {40, 50}, in.address, out.address, table));
  const std::vector<Outputs> results = out.read();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Outputs expected = formulas(inputs[i], table);
    for (int f = 0; f < exact_count; ++f)
      ASSERT_EQ(results[i].exact[f], expected.exact[f]) << "formula " << f << ", input " << i;
    for (int f = 0; f < rounded_count; ++f)
      ASSERT_FLOAT_EQ(results[i].rounded[f], expected.rounded[f]) << "function " << f << ", input " << i;
  }
}

TEST_F(Arithmetic, NarrowFloatsRoundAsSpecified) {
  using Results = std::array<u32, 4>;
  const std::vector<std::pair<u32, Results>> cases = {
      {0x3f801000,
       {0x3c003c00, 0x3f803f80, 0x3f802000, 0x3a000000}},  // An f16 tie goes to even; tf32's away.
      {0x3f818000, {0x3c003c0c, 0x3f803f82, 0x3f818000, 0x80000000}},  // A bf16 tie goes to even.
      {0x477ff000, {0x3c007c00, 0x3f804780, 0x47800000, 0xc6000000}},  // 65520 overflows f16.
      {0x33000001, {0x3c000001, 0x3f803300, 0x33000000, 0x33800000}},  // Just over half the least f16.
      {0x7f807c00, {0x3c007fff, 0x3f807fff, 0x7fffe000, 0x7f800000}},  // NaN stays NaN.
  };
  for (const auto& [bits, expected] : cases) {
    const Buffer in(std::vector{bits});
    const Buffer<Results> out(1);
    ok(launch(kernel("formulas.cuh", "convert"), {1, 1}, in.address, out.address));
    EXPECT_EQ(out.read()[0], expected) << std::hex << bits;
  }
}

enum Format { f16, bf16, tf32 };

/// Each sum plus the dot product of its 16 (for tf32, 8) pairs.
std::vector<float> dots(Format format, const std::vector<float>& a, const std::vector<float>& b,
                        const std::vector<float>& sums) {
  const Buffer result(sums);
  const auto run = [&](const auto& left, const auto& right) {
    ok(launch(kernel("gemm.cuh", "dot", own_target()), {static_cast<u32>(sums.size())}, Buffer(left).address,
              Buffer(right).address, result.address, format));
  };
  format == f16 ? run(halves(a), halves(b)) : format == bf16 ? run(bfloats(a), bfloats(b)) : run(a, b);
  return result.read();
}

float dot(Format format, std::vector<float> a, std::vector<float> b, float sum) {
  a.resize(16);
  b.resize(16);
  return dots(format, a, b, {sum})[0];
}

TEST_F(AnyArchitecture, TensorCoresTruncate) {
  // Rounding to nearest would go up.
  EXPECT_EQ(dot(f16, {0x1.8p-12F}, {0x1p-12F}, 1), 1);
  EXPECT_EQ(dot(f16, {-0x1.8p-12F}, {0x1p-12F}, -1), -1);
  // One guard bit keeps these terms; the next take two, which only Hopper and later have.
  EXPECT_EQ(dot(f16, {0x1p-12F, 0x1p-12F}, {0x1p-12F, 0x1p-12F}, 1), 1 + 0x1p-23F);
  EXPECT_EQ(dot(f16, std::vector(4, 0x1p-12F), std::vector(4, 0x1p-13F), 1),
            architecture() >= 90 ? 1 + 0x1p-23F : 1);
  EXPECT_EQ(dot(f16, std::vector(16, 0x1p-13F), std::vector(16, 0x1p-13F), 1), 1);
  EXPECT_EQ(dot(tf32, {1 + 0x1.ffp-11F}, {1}, 0), 1);
  EXPECT_EQ(dot(f16, std::vector(16, 0x1.ff8p0F), std::vector(16, 0x1.ff8p0F), 1.5F),
            0x1.ff8p0F * 0x1.ff8p0F * 16 + 1.5F);
}

TEST_F(Arithmetic, TensorCoresKeepSpecialValues) {
  EXPECT_TRUE(std::isnan(dot(f16, {INFINITY}, {0}, 1)));
  EXPECT_TRUE(std::isnan(dot(bf16, {INFINITY, 1}, {1, -INFINITY}, 1)));
  EXPECT_TRUE(std::isnan(dot(tf32, {1}, {1}, NAN)));
  EXPECT_EQ(dot(f16, {1}, {1}, -INFINITY), -INFINITY);
  EXPECT_EQ(dot(bf16, {0x1p100F}, {0x1p100F}, 0), INFINITY);
  EXPECT_EQ(dot(bf16, {0x1p100F, 0x1p100F}, {0x1p100F, -0x1p100F}, 0), 0);
  EXPECT_EQ(dot(f16, {0x1p-24F}, {0x1p-24F}, 0), 0x1p-48F);
  EXPECT_EQ(dot(bf16, {0x1p-130F}, {0x1.8p-19F}, 0x1p-149F), 0x1p-148F);
}

TEST_F(AnyArchitecture, TensorCoresGiveTheSameBitsAtAnyScale) {
  // Moderate exponents take the vector path and extreme ones the scalar path, so each checks the other.
  std::mt19937 random(6);
  const auto draw = [&](size_t count) {
    std::vector<float> values(count);
    for (float& value : values)
      value = std::ldexp(std::normal_distribution<float>()(random), static_cast<int>(random() % 12) - 6);
    return values;
  };
  const auto scaled = [](std::vector<float> values) {
    for (float& value : values) value *= 0x1p80F;
    return values;
  };
  const std::vector<float> a = draw(16000), b = draw(16000), sums = draw(1000);
  for (const Format format : {bf16, tf32})
    EXPECT_EQ(dots(format, scaled(a), b, scaled(sums)), scaled(dots(format, a, b, sums)));
}

}  // namespace
}  // namespace convolt::sim
