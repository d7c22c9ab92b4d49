#include <future>

#include "convolt/convolt.hpp"
#include "tests/support/kernels.hpp"
#include "tests/support/runtime.hpp"

namespace convolt::test {
namespace {

class ChangingSizes : public testing::Test {
 protected:
  /// Each test has layers of its own, since kernels stay loaded.
  Model model_of(std::int64_t channels) {
    const std::string width = std::to_string(channels);
    network =
        parse_layers("Conv1d(2, " + width + ", 3) GroupNorm(1, " + width + ", affine=False) MaxPool1d(3, 2)");
    weights = {{"0.weight", dice.integers({channels, 2, 3})}, {"0.bias", dice.integers({channels})}};
    return {*network, weights};
  }

  Result runs_right(const Model& model, const Shape& shape) {
    const HostTensor x = dice.integers(shape);
    return is_close(model.engine({shape}).run({&x, 1})[0],
                    run_on_cpu(plan(*network, shape), weights, {&x, 1})[0], 1e-5);
  }

  std::ptrdiff_t entries() const {
    std::error_code absent;
    return std::distance(std::filesystem::directory_iterator(cache / "kernels", absent), {});
  }

  const ScratchCache cache;
  Dice dice;
  std::optional<Network> network;
  Weights weights;
};

TEST_F(ChangingSizes, NoSizeInACompiledRangeCompiles) {
  const Model model = model_of(5);
  EXPECT_TRUE(model.compile({parse_range("1..3,2,50..120")}).empty());
  const auto compiled = entries();
  EXPECT_GT(compiled, 0);
  for (int i = 0; i < 30; ++i) ASSERT_TRUE(runs_right(model, {dice.between(1, 3), 2, dice.between(50, 120)}));
  EXPECT_EQ(entries(), compiled);
}

TEST_F(ChangingSizes, ACompiledRangeHasItsWeightsOnTheGpu) {
  SKIP_ON_HARDWARE();
  const Model model = model_of(7);
  model.compile({parse_range("1,2,50..120")});
  const std::size_t before = free_device_bytes();
  const Engine engine = model.engine({{1, 2, 77}});
  EXPECT_EQ(free_device_bytes(), before);
}

TEST_F(ChangingSizes, AWarmCallPassesAThreadThatCompiles) {
  const Model model = model_of(6);
  ASSERT_TRUE(runs_right(model, {1, 2, 41}));
  const auto before = entries();
  auto compiling = std::async(std::launch::async, [&] { model.compile({parse_range("1..64,2,200..4000")}); });
  const auto is_done = [&] {
    return compiling.wait_for(std::chrono::milliseconds(1)) == std::future_status::ready;
  };
  while (entries() == before) ASSERT_FALSE(is_done());
  // The second is a new size whose kernels are loaded.
  EXPECT_TRUE(runs_right(model, {1, 2, 41}));
  EXPECT_TRUE(runs_right(model, {1, 2, 43}));
  const auto meanwhile = entries();
  compiling.get();
  EXPECT_LT(meanwhile, entries());
}

}  // namespace
}  // namespace convolt::test
