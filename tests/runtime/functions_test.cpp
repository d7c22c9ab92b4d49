#include "convolt/functions.hpp"

#include <malloc.h>

#include <cmath>
#include <future>

#include "host/graph/single_op.hpp"
#include "host/reference/evaluate.hpp"
#include "host/runtime/guarded.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/kernels.hpp"
#include "tests/support/runtime.hpp"

namespace convolt::test {
namespace {

HostTensor expected_conv(const std::vector<HostTensor>& inputs, const ConvOptions& options,
                         DType dtype = f32) {
  return evaluate(conv_graph(inputs[0].shape, inputs[1].shape, inputs.size() == 3, options), inputs, {},
                  dtype)[0];
}

TEST(OneCall, AllocatesTheExactOutputInTheInputsLayout) {
  Dice dice;
  const std::vector inputs{dice.integers({2, 8, 11, 9}), dice.integers({16, 8, 3, 3}), dice.integers({16})};
  const ConvOptions options{.stride = 2, .padding = 1, .dilation = 2, .relu = true};
  for (const Layout layout : {nchw, nhwc}) {
    const Tensor y =
        conv(upload(inputs[0], f16, layout), upload(inputs[1], f16, layout), upload(inputs[2], f16), options);
    EXPECT_EQ(y.strides, tensor_spec({2, 16, 5, 4}, f16, layout).strides);
    EXPECT_TRUE(is_close(download(y), expected_conv(inputs, options, f16), 0));

    const PoolOptions pooling{.kernel = 2, .ceil_mode = true};
    const HostTensor given = download(y);
    EXPECT_TRUE(
        is_close(download(pool(y, pooling)), evaluate(pool_graph(y.shape, pooling), {&given, 1}, {})[0], 0));
  }
}

TEST(OneCall, NeverServesAStaleFilter) {
  Dice dice;
  std::vector inputs{dice.integers({1, 4, 9}), dice.integers({4, 3, 3})};
  const Tensor x = upload(inputs[0]);
  const Tensor w = upload(inputs[1]);
  for (int round = 0; round < 2; ++round) {
    upload(inputs[1] = dice.integers(w.shape), w);
    const ConvOptions options{.stride = 2, .transposed = true};
    EXPECT_TRUE(is_close(download(conv(x, w, options)), expected_conv(inputs, options), 0));
  }
}

TEST(OneCall, PlansForThePointersAndStridesThatItGets) {
  Dice dice;
  const HostTensor whole = dice.integers({1, 8, 6, 16});
  const HostTensor w = dice.integers({8, 8, 1, 1});
  const GuardedTensor x(tensor_spec(whole.shape, f16), 0, 2);
  upload(whole, x);
  // Every other column, read in place and written in place.
  const auto columns = [](const TensorRef& all) {
    return TensorRef{{{1, 8, 6, 8}, f16, {768, 96, 16, 2}}, all.data};
  };
  const GuardedTensor y(tensor_spec(whole.shape, f16), 0, 2);
  conv_into(columns(y), columns(x), upload(w, f16));

  HostTensor expected = expected_conv({whole, w}, {}, f16);
  for (std::size_t i = 1; i < expected.values.size(); i += 2) expected.values[i] = NAN;
  EXPECT_TRUE(is_close(download(y), expected, 0));
  EXPECT_TRUE(y.bands_are_intact());
}

TEST(OneCall, TheFirstCallMayBeInsideACapture) {
  Dice dice;
  // Deep and small, so that it needs a workspace and counters as well as a packed filter.
  const std::vector inputs{dice.integers({1, 200, 4, 4}), dice.integers({24, 200, 3, 3})};
  const Tensor x = upload(inputs[0]);
  const Tensor w = upload(inputs[1]);
  const GuardedTensor y(conv_output(x, w.shape));
  const StrictCapture graph([&](Stream stream) { conv_into(y, x, w, nullptr, {}, stream); });
  for (int replay = 0; replay < 2; ++replay) {
    graph.launch();
    EXPECT_TRUE(is_close(download(y), expected_conv(inputs, {}), 0));
  }
}

TEST(OneCall, EightThreadsAndStreamsGiveTheSerialBits) {
  const Tensor x = upload(seeded_tensor({1, 136, 5, 5}, 1), f16);
  const Tensor w = upload(seeded_tensor({24, 136, 3, 3}, 2), f16);
  const auto layers = [&] {
    const auto stream = make_stream(0);
    const Tensor sums = conv(x, w, {.padding = 1}, stream.get());
    return download(pool(sums, {.kernel = 2}, stream.get()), stream.get()).values;
  };
  std::vector<std::future<std::vector<float>>> threads;
  while (threads.size() < 8) threads.push_back(std::async(std::launch::async, layers));
  const std::vector<float> serial = layers();
  for (auto& thread : threads) EXPECT_EQ(thread.get(), serial);
}

TEST(OneCall, WrongArgumentsAreNamed) {
  const Tensor x(tensor_spec({1, 4, 8, 8}));
  const Tensor w(tensor_spec({4, 4, 1, 1}));
  EXPECT_TRUE(throws([&] { conv(x, Tensor(tensor_spec({4, 3, 1, 1}))); }, {"4", "3", "channels"}));
  EXPECT_TRUE(throws([&] { conv(x, Tensor(tensor_spec(w.shape, f16))); }, {"w is f16", "x is f32"}));
  EXPECT_TRUE(throws([&] { conv(x, w, Tensor(tensor_spec({5}))); }, {"bias must be 4", "5"}));
  EXPECT_TRUE(throws([&] { conv_into(x, x, w); }, {"y overlaps x"}));
  EXPECT_TRUE(throws([&] { conv_into(w, x, w); }, {"y must be 1x4x8x8"}));
  const Tensor other(tensor_spec(x.shape));
  EXPECT_TRUE(
      throws([&] { conv_into({{x.shape, f32, {256, 0, 8, 1}}, other.data}, x, w); }, {"y", "strides"}));
}

TEST(OneCall, RunningOutOfMemoryIsNamedAndTheNextCallWorks) {
  const Tensor x = upload({{1, 1, 2}, {1, 2}});
  const Tensor many(tensor_spec({1000, 1, 2}));
  const std::size_t before = free_device_bytes();
  EXPECT_TRUE(
      throws<MachineError>([&] { conv(x, many, {.padding = 1 << 29}); }, {"out of memory", "smaller batch"}));
  if (is_simulated()) {
    EXPECT_EQ(free_device_bytes(), before);
  }
  EXPECT_EQ(download(conv(x, x)).values[0], 5);
}

TEST(OneCall, NoRoomForScratchMemorySaysWhatToDoToo) {
  SKIP_ON_HARDWARE();
  Dice dice;
  const std::vector inputs{dice.integers({1, 200, 4, 4}), dice.integers({24, 200, 3, 3})};
  const Tensor x = upload(inputs[0]);
  const Tensor w = upload(inputs[1]);
  const Tensor y(conv_output(x, w.shape));
  DeviceBuffer the_rest(static_cast<std::int64_t>(free_device_bytes()) - 4096);
  EXPECT_TRUE(throws<MachineError>([&] { conv_into(y, x, w); }, {"OUT_OF_MEMORY", "smaller batch"}));
  the_rest = {};
  conv_into(y, x, w);
  EXPECT_TRUE(is_close(download(y), expected_conv(inputs, {}), 0));
}

void convolve_on_two_devices() {
  Dice dice;
  const std::vector inputs{dice.integers({1, 200, 4, 4}), dice.integers({24, 200, 3, 3})};
  const auto on = [&](int device, int input) { return upload(inputs[input], f32, nchw, device); };
  for (const int device : {1, 0, 1}) {
    const Tensor y = conv(on(device, 0), on(device, 1));
    EXPECT_EQ(y.device, device);
    EXPECT_TRUE(is_close(download(y), expected_conv(inputs, {}), 0));
  }
  EXPECT_TRUE(throws([&] { conv(on(1, 0), on(0, 1)); }, {"w is on GPU 0", "x on GPU 1"}));
}

TEST(OneCallDeathTest, EachDeviceHasItsOwnKernelsAndScratchMemory) {
  in_new_process("CONVOLT_SIM_DEVICES", "2", [] {
    if (device_count() > 1) convolve_on_two_devices();
  });
}

TEST(OneCall, MemoryIsFlatOverManyCallsAndShapes) {
  const Tensor space(tensor_spec({4096}));
  const Tensor w = upload({{1, 1, 1}, {2}});
  const auto call = [&](std::int64_t length) { conv({tensor_spec({1, 1, length}), space.data}, w); };
  const auto host_bytes = [] { return mallinfo2().uordblks; };
  // Sizes are odd, so that all take the same kernels. The first thousand fill the cache of plans.
  std::size_t peak = 0;
  for (int i = 0; i < 1000; ++i) {
    call(2 * i + 3);
    peak = std::max(peak, host_bytes());
  }
  const std::size_t device = free_device_bytes();
  for (int i = 0; i < 11000; ++i) {
    call(i < 1000 ? 2003 + 2 * i : 3);
    if (i % 100 == 0) {
      ASSERT_LT(host_bytes(), peak + (1 << 20)) << "after " << i << " calls";
    }
  }
  if (is_simulated()) {
    EXPECT_EQ(free_device_bytes(), device);
  }
}

}  // namespace
}  // namespace convolt::test
