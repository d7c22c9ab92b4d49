#include "host/runtime/engine.hpp"

#include <future>
#include <set>

#include "convolt/convolt.hpp"
#include "host/reference/evaluate.hpp"
#include "host/runtime/guarded.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/files.hpp"
#include "tests/support/kernels.hpp"
#include "tests/support/runtime.hpp"

namespace convolt::test {
namespace {

class Digits : public testing::Test {
 protected:
  const Network network = load_network(source_path("examples/digits/net.txt"));
  const Weights weights = load_weights(source_path("examples/digits/weights.safetensors"));
  const HostTensor drawn = load_npy(source_path("examples/digits/drawn.npy"));
  const HostTensor logits = load_npy(source_path("examples/digits/drawn_logits.npy"));

  Engine engine(DType dtype = f16) const { return {plan(network, drawn.shape, {.dtype = dtype}), weights}; }
};

TEST_F(Digits, TheBuilderGivesTheSameNetworkAsTheLayerList) {
  const Network built =
      sequential(Conv{.out = 32, .kernel = 3}, ReLU{}, Conv{.out = 64, .kernel = 3}, ReLU{},
                 MaxPool{.kernel = 2}, Flatten{}, Linear{.out = 128}, ReLU{}, Linear{.out = 10});
  EXPECT_TRUE(is_close(Engine(plan(built, drawn.shape), weights).run({&drawn, 1})[0], logits, 1e-6));
}

TEST_F(Digits, EachTypeIsAsCloseAsItsRoundingAllows) {
  for (const auto& [dtype, tolerance] : {std::pair{f32, 1e-6}, {tf32, 1e-3}, {f16, 1e-3}, {bf16, 1e-2}}) {
    EXPECT_TRUE(is_close(run_guarded(engine(dtype), {&drawn, 1})[0], logits, tolerance)) << to_string(dtype);
  }
}

TEST_F(Digits, ReplayFollowsTheCallersPointers) {
  const Engine digits = engine();
  ASSERT_GT(digits.plan().launches(), 2);
  Context context = digits.context();
  const Tensor x[] = {upload(drawn, f16), upload(seeded_tensor(drawn.shape, 1), f16)};
  const Tensor y[] = {Tensor(digits.plan().outputs()[0]), Tensor(digits.plan().outputs()[0]),
                      Tensor(digits.plan().outputs()[0])};
  context.run({x[0]}, {y[0]});
  context.run({x[1]}, {y[1]});
  context.run({x[0]}, {y[2]});
  EXPECT_TRUE(is_close(download(y[0]), logits, 1e-3));
  EXPECT_FALSE(is_close(download(y[1]), logits, 0.1));
  EXPECT_EQ(download(y[2]).values, download(y[0]).values);
}

TEST_F(Digits, AFirstRunMayBeCaptured) {
  const Engine digits = engine();
  Context context = digits.context();
  const Tensor x = upload(seeded_tensor(drawn.shape, 1), f16);
  const Tensor y(digits.plan().outputs()[0]);
  const StrictCapture graph([&](Stream stream) { context.run({x}, {y}, stream); });
  upload(drawn, x);
  for (int replay = 0; replay < 2; ++replay) {
    graph.launch();
    EXPECT_TRUE(is_close(download(y), logits, 1e-3));
  }
}

TEST_F(Digits, EightThreadsAndStreamsGiveTheSerialBits) {
  const Model model(network, weights, {.dtype = f16});
  const auto classify = [&] { return model.engine({drawn.shape}).run({&drawn, 1})[0].values; };
  std::vector<std::future<std::vector<float>>> threads;
  while (threads.size() < 8) threads.push_back(std::async(std::launch::async, classify));
  const std::vector<float> serial = engine().run({&drawn, 1})[0].values;
  for (auto& thread : threads) EXPECT_EQ(thread.get(), serial);
}

TEST_F(Digits, ANewSizeSharesTheWeights) {
  const Model model(network, weights, {.dtype = f16, .family = "igemm"});
  const auto held = [](const Engine& engine) {
    std::set<WeightStore::Held> buffers(engine.state().weights.begin(), engine.state().weights.end());
    return buffers;
  };
  const Engine ten = model.engine({drawn.shape});
  const Engine three = model.engine({{3, 1, 28, 28}});
  EXPECT_NE(&ten.state(), &three.state());
  EXPECT_EQ(held(ten), held(three));
  EXPECT_EQ(&model.engine({drawn.shape}).state(), &ten.state());
}

TEST_F(Digits, AModelHoldsItsWeightsOnce) {
  SKIP_ON_HARDWARE();
  const std::size_t before = free_device_bytes();
  const Model model(network, weights, {.dtype = f16});
  const Summary summary = model.engine({drawn.shape}).plan().summary();
  EXPECT_LT(before - free_device_bytes(), 1.05 * 2 * summary.params.number());
}

TEST_F(Digits, WrongBindingsAreNamedAndTheNextRunWorks) {
  const Engine digits = engine();
  Context context = digits.context();
  const Tensor x = upload(drawn, f16);
  const Tensor y(digits.plan().outputs()[0]);
  EXPECT_TRUE(throws([&] { context.run({x, x}, {y}); }, {"1 inputs", "2 and 1"}));
  EXPECT_TRUE(throws([&] { context.run({upload(drawn, f32)}, {y}); }, {"of f16", "of f32"}));
  EXPECT_TRUE(throws([&] { context.run({static_cast<char*>(x.data) + 2}, {y}); },
                     {"aligned to 2 bytes", "alignment = 2"}));
  EXPECT_TRUE(throws([&] { context.run({x}, {x.data}); }, {"overlaps"}));
  EXPECT_TRUE(throws([&] { context.run({nullptr}, {y}); }, {"null"}));
  EXPECT_TRUE(throws([&] { digits.context(DeviceBuffer(256)); },
                     {"256 bytes", std::to_string(digits.plan().arena().bytes)}));
  context.run({x}, {y});
  EXPECT_TRUE(is_close(download(y), logits, 1e-3));
}

TEST_F(Digits, WrongWeightsAreNamed) {
  Weights wrong = weights;
  wrong.erase("2.bias");
  EXPECT_TRUE(throws([&] { Engine(plan(network, drawn.shape), wrong); }, {"2.bias"}));
}

TEST_F(Digits, AnEmptyBatchRuns) {
  const HostTensor none{{0, 1, 28, 28}, {}};
  EXPECT_EQ(Engine(plan(network, none.shape), weights).run({&none, 1})[0].shape, (Shape{0, 10}));
}

TEST_F(Digits, EnginesAndContextsLeakNothing) {
  SKIP_ON_HARDWARE();
  const std::size_t before = free_device_bytes();
  {
    Context outlives_its_engine = engine().context();
    EXPECT_LT(free_device_bytes(), before);
  }
  EXPECT_EQ(free_device_bytes(), before);
}

}  // namespace
}  // namespace convolt::test
