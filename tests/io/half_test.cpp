#include "host/io/half.hpp"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>

namespace convolt {
namespace {

float decoded(std::uint16_t bits, DType dtype) {
  float value = 0;
  decode(&bits, dtype, {&value, 1});
  return value;
}

std::uint16_t encoded(float value, DType dtype) {
  std::uint16_t bits = 0;
  encode({&value, 1}, dtype, &bits);
  return bits;
}

TEST(Half, DecodesKnownValues) {
  EXPECT_EQ(decoded(0x3c00, f16), 1.F);
  EXPECT_EQ(decoded(0xc100, f16), -2.5F);
  EXPECT_EQ(decoded(0x0001, f16), 0x1p-24F);
  EXPECT_EQ(decoded(0x0400, f16), 0x1p-14F);
  EXPECT_EQ(decoded(0x7bff, f16), 65504.F);
  EXPECT_EQ(decoded(0xfc00, f16), -HUGE_VALF);
  EXPECT_EQ(decoded(0xc020, bf16), -2.5F);
}

TEST(Half, EveryValueSurvivesAndEveryTieGoesToEven) {
  for (const DType dtype : {f16, bf16}) {
    for (std::uint16_t bits = 0; std::isfinite(decoded(bits + 1, dtype)); ++bits) {
      const float low = decoded(bits, dtype);
      const float middle = low + (decoded(bits + 1, dtype) - low) / 2;
      ASSERT_EQ(encoded(low, dtype), bits);
      ASSERT_EQ(encoded(-low, dtype), bits | 0x8000);
      ASSERT_EQ(encoded(std::nextafter(middle, 0.F), dtype), bits);
      ASSERT_EQ(encoded(middle, dtype), bits + bits % 2);
      ASSERT_EQ(encoded(std::nextafter(middle, HUGE_VALF), dtype), bits + 1);
    }
  }
}

TEST(Half, OverflowsToInfinityAndKeepsNan) {
  EXPECT_EQ(round_to(65519.F, f16), 65504.F);
  EXPECT_EQ(round_to(65520.F, f16), HUGE_VALF);
  for (const DType dtype : {tf32, f16, bf16}) {
    EXPECT_EQ(round_to(-0x1.fffffep127F, dtype), -HUGE_VALF);
    EXPECT_EQ(round_to(HUGE_VALF, dtype), HUGE_VALF);
    for (const std::uint32_t nan : {0x7f800001U, 0x7fffffffU, 0xffc00000U}) {
      EXPECT_TRUE(std::isnan(round_to(std::bit_cast<float>(nan), dtype)));
    }
  }
}

TEST(Half, Tf32RoundsTiesAwayAndIsStoredWhole) {
  const float tie = 1 + 0x1p-11F;
  EXPECT_EQ(round_to(-tie, tf32), -1 - 0x1p-10F);
  EXPECT_EQ(round_to(std::nextafter(tie, 0.F), tf32), 1.F);
  float stored = 0;
  encode({&tie, 1}, tf32, &stored);
  EXPECT_EQ(stored, tie);
}

}  // namespace
}  // namespace convolt
