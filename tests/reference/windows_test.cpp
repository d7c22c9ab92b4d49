#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "host/reference/element.hpp"
#include "host/reference/evaluate.hpp"

namespace convolt {
namespace {

using Values = std::vector<float>;

Values run(const Operation& operation, const Values& x, const Values& w = {}) {
  return evaluate(to_graph(operation), {{HostTensor{operation.x, x}}}, {{"w", {operation.w, w}}})[0].values;
}

Window along_width(const Axis& axis) { return {Axis{}, Axis{}, axis}; }

TEST(ReferenceWindows, ConvolvesWithoutFlippingTheKernel) {
  const op::Conv conv{along_width({.kernel = 2, .stride = 2, .dilation = 2, .pad_begin = 1, .pad_end = 1})};
  EXPECT_EQ(run({conv, {1, 1, 5}, {1, 1, 2}, {1, 1, 3}}, {1, 2, 3, 4, 5}, {10, 1}), (Values{2, 24, 40}));
}

TEST(ReferenceWindows, NeverMultipliesPaddingOrTheGapsOfATransposedConvolution) {
  const op::Conv padded{along_width({.kernel = 2, .pad_begin = 1})};
  EXPECT_EQ(run({padded, {1, 1, 2}, {1, 1, 2}, {1, 1, 2}}, {3, 4}, {HUGE_VALF, 1}), (Values{3, HUGE_VALF}));
  const op::Conv transposed{along_width({.kernel = 2, .stride = 3, .pad_end = -1}), 1, true};
  EXPECT_EQ(run({transposed, {1, 1, 2}, {1, 1, 2}, {1, 1, 6}}, {HUGE_VALF, 2}, {1, 10}),
            (Values{HUGE_VALF, HUGE_VALF, 0, 2, 20, 0}));
}

TEST(ReferenceWindows, AnAverageNeverCountsWhatOverhangsThePadding) {
  const Window window = along_width({.kernel = 3, .stride = 2, .pad_begin = 1, .pad_end = 1});
  const auto average = [&](op::Pool::Mode mode, std::int64_t divisor) {
    return run({op::Pool{window, mode, false, divisor}, {1, 1, 4}, {}, {1, 1, 3}}, {6, 12, 18, 24});
  };
  EXPECT_EQ(average(op::Pool::Mode::average_with_padding, 0), (Values{6, 18, 12}));
  EXPECT_EQ(average(op::Pool::Mode::average_inside, 0), (Values{9, 18, 24}));
  EXPECT_EQ(average(op::Pool::Mode::average_inside, 6), (Values{3, 9, 4}));
}

class Draw {
 public:
  explicit Draw(unsigned seed) : random_(seed) {}

  Operation operation() {
    const std::int64_t kind = between(0, 3);
    const std::int64_t groups = between(1, 3);
    const std::int64_t in = between(1, 4);
    const std::int64_t out = kind < 2 ? between(1, 20) : in;
    const std::int64_t batch = between(1, 2);
    Operation drawn{.x = {batch, in * groups}, .y = {batch, out * groups}};
    drawn.w = kind == 1 ? Shape{in * groups, out} : Shape{out * groups, in};
    Window window;
    for (auto axis = between(0, 3); axis < 3; ++axis) {
      Axis& a = window[axis] = {between(1, 4), between(1, 4), between(1, 3), between(0, 3), between(-1, 3)};
      drawn.x.push_back(between(1, 7));
      drawn.y.push_back(between(1, 6));
      drawn.w.push_back(a.kernel);
    }
    if (kind < 2) {
      drawn.op = op::Conv{window, groups, kind == 1};
    } else {
      drawn.op = op::Pool{window, static_cast<op::Pool::Mode>(between(0, 2)), kind == 3, 4 * between(0, 1)};
      drawn.w = {};
    }
    return drawn;
  }

  /// Small integers, so that no order of summing rounds, and now and then a NaN.
  Values values(const Shape& shape) {
    Values drawn(element_count(shape));
    for (float& value : drawn) value = between(0, 300) == 0 ? NAN : static_cast<float>(between(-4, 4));
    return drawn;
  }

 private:
  std::int64_t between(std::int64_t low, std::int64_t high) {
    return std::uniform_int_distribution(low, high)(random_);
  }

  std::mt19937 random_;
};

void expect_agreement(const Operation& operation, Draw& draw) {
  const Values x = draw.values(operation.x);
  const Values w = draw.values(operation.w);
  const Values y = run(operation, x, w);
  for (std::int64_t i = 0; i < std::ssize(y); ++i) {
    const auto exact = static_cast<float>(exact_element(operation, x.data(), w.data(), i).value);
    ASSERT_TRUE(y[i] == exact || (std::isnan(y[i]) && std::isnan(exact)))
        << to_string(operation) << ": element " << i << " is " << y[i] << ", not " << exact;
  }
}

TEST(ReferenceWindows, WholeTensorsEqualTheDefinition) {
  for (unsigned seed = 0; seed < 600 && !HasFailure(); ++seed) {
    SCOPED_TRACE("replay with Draw(" + std::to_string(seed) + ")");
    Draw draw(seed);
    expect_agreement(draw.operation(), draw);
  }
}

TEST(ReferenceWindows, WorkThatIsSplitBetweenThreadsEqualsTheDefinition) {
  const Axis axis{.kernel = 3, .pad_begin = 1, .pad_end = 1};
  Draw draw(1);
  expect_agreement({op::Conv{{Axis{}, axis, axis}}, {3, 9, 19, 21}, {35, 9, 3, 3}, {3, 35, 19, 21}}, draw);
}

TEST(ExactElement, GivesTheMagnitudeAndWhatAFloatSumLoses) {
  const Values x{0x1p24F, 1, -0x1p24F};
  const Values w{1, 1, 1};
  const Exact exact = exact_element({op::Conv{}, {1, 3}, {1, 3}, {1, 1}}, x.data(), w.data(), 0);
  EXPECT_EQ(exact.value, 1);
  EXPECT_EQ(exact.magnitude, 0x1p25 + 1);
  EXPECT_EQ(exact.running, 0);
}

}  // namespace
}  // namespace convolt
