#include "convolt/size.hpp"

#include <gtest/gtest.h>

#include <random>

#include "convolt/network.hpp"
#include "tests/support/errors.hpp"

namespace convolt {
namespace {

using test::throws;

TEST(Size, DivisionRoundsDown) {
  EXPECT_EQ((Size(-1) / 2).number(), -1);
  EXPECT_EQ((Size(-4) / 2).number(), -2);
  EXPECT_EQ((Size(5) / 2).number(), 2);
  EXPECT_TRUE(throws([] { Size(5) / 0; }, {"divide 5 by 0"}));
}

TEST(Size, FormulasStayShort) {
  const Size n = letter("n");
  const Size k = letter("k");
  EXPECT_EQ(to_string(((n - 3) / 2 + 1 - 5) / 3 + 1), "(n-5)//6");
  EXPECT_EQ(to_string((2 * n + 3) / 2), "n+1");
  EXPECT_EQ(to_string((4 * n + 3) / 6), "(2*n+1)//3");
  EXPECT_EQ(to_string(64 * (n - 2)), "64*(n-2)");
  EXPECT_EQ(to_string((2 * n + 2) * (n / 2) * k), "2*(n+1)*(n//2)*k");
  EXPECT_EQ(to_string(6 * n * (k + 1) / (3 * n)), "2*(k+1)");
  EXPECT_EQ(to_string(k - n / 2), "k-(n//2)");
  EXPECT_EQ(to_string(28 - k + 1), "29-k");
  EXPECT_EQ(to_string(n * k - k * n), "0");
  EXPECT_EQ(to_string(max(n, n + 1)), "n+1");
}

TEST(Size, OverflowIsAnError) {
  const Size big = std::int64_t{1} << 62;
  EXPECT_TRUE(throws([&] { big + big; }, {"2^63"}));
  EXPECT_TRUE(throws([&] { big * -2; }, {"2^63"}));
  EXPECT_TRUE(throws([&] { letter("n") * big * 2; }, {"2^63"}));
}

TEST(Size, LettersAreIdentifiers) {
  EXPECT_TRUE(throws([] { letter("a+b"); }, {"'a+b'"}));
  EXPECT_TRUE(throws([] { letter("n").number(); }, {"a number is needed", "'n'"}));
}

/// Builds a formula and, by the same steps, the number that it should come to.
std::pair<Size, Size> random_formula(std::mt19937& random, const Size::Letters& values, int depth) {
  const auto below = [&](unsigned count) { return static_cast<int>(random() % count); };
  const auto leaf = [&](int least) -> std::pair<Size, Size> {
    const std::string name(1, static_cast<char>('a' + below(3)));
    const int number = least + below(9);
    return below(2) == 0 ? std::pair(letter(name), Size(values.at(name)))
                         : std::pair(Size(number), Size(number));
  };
  if (depth == 0) return leaf(-3);
  const int choice = below(5);
  const auto [a, x] = random_formula(random, values, depth - 1);
  const auto [b, y] = choice > 2 ? leaf(1) : random_formula(random, values, below(depth));
  if (choice == 0) return {a + b, x + y};
  if (choice == 1) return {a - b, x - y};
  return choice == 2 ? std::pair(a * b, x * y) : std::pair(a / b, x / y);
}

TEST(Size, SimplifyingAndPrintingKeepTheValue) {
  for (unsigned seed = 0; seed < 5000; ++seed) {
    std::mt19937 random(seed);
    const Size::Letters values{{"a", 1 + random() % 30}, {"b", 1 + random() % 9}, {"c", 1 + random() % 4}};
    const auto [formula, number] = random_formula(random, values, 4);
    SCOPED_TRACE("seed " + std::to_string(seed) + ": " + to_string(formula));
    ASSERT_EQ(formula.substitute(values).number(), number.number());
    const Size reread = parse_shape(to_string(formula) + "+z")[0] - letter("z");
    ASSERT_EQ(reread.substitute(values).number(), number.number());
  }
}

}  // namespace
}  // namespace convolt
