// Whose memory a call uses, where it is, and how long it lives.
#include "host/runtime/guarded.hpp"
#include "tests/runtime/small_network.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/runtime.hpp"

namespace convolt::test {
namespace {

/// The caller's own memory, in a TensorRef that does not say which GPU has it. It is never freed.
TensorRef unlabelled(const TensorSpec& spec, int device, bool managed = false) {
  const DeviceScope scope(device);
  CUdeviceptr address = 0;
  if (managed) {
    CONVOLT_CUDA(cuMemAllocManaged, &address, spec.bytes(), CU_MEM_ATTACH_GLOBAL);
  } else {
    CONVOLT_CUDA(cuMemAlloc, &address, spec.bytes());
  }
  return {spec, reinterpret_cast<void*>(address)};
}

TensorRef unlabelled(const HostTensor& values, int device, bool managed = false) {
  TensorRef tensor = unlabelled(tensor_spec(values.shape), device, managed);
  upload(values, tensor);
  return tensor;
}

TEST(Lifetime, ATensorRefKeepsTheTensorThatItWasCopiedFrom) {
  const DeepLayer layer;
  std::vector<TensorRef> results;
  results.push_back(conv(upload(layer.x), upload(layer.w)));
  TensorRef assigned;
  assigned = upload(layer.x);
  EXPECT_EQ(download(results[0]).values, layer.y);
  EXPECT_EQ(download(assigned).values, layer.x.values);
  if (!is_simulated()) return;
  const std::size_t before = free_device_bytes();
  assigned = {};
  EXPECT_EQ(free_device_bytes(), before + layer.x.values.size() * sizeof(float));
}

TEST(Lifetime, ABindingMayBeToATemporary) {
  const SmallNetwork small;
  const Tensor output(small.planned.outputs()[0]);
  const std::vector<Binding> inputs{upload(small.x)};
  const std::vector<Binding> outputs{TensorRef{small.planned.outputs()[0], output.data}};
  const std::vector<Binding> wrong{upload(small.x, f16)};
  Context context = Engine(small.planned, small.weights).context();
  context.run(inputs, outputs);
  EXPECT_EQ(download(output).values, small.y);
  EXPECT_TRUE(throws([&] { context.run(wrong, outputs); }, {"1x2x32 of f16"}));
  EXPECT_TRUE(throws([&] { return Binding(TensorRef{{{2, 2}, f32, {1}}}); }, {"2x2", "strides 1"}));
  EXPECT_TRUE(throws([&] { return Binding(TensorRef{tensor_spec(Shape(9, 1))}); }, {"more axes"}));
}

TEST(Lifetime, MemoryOutlivesTheWorkOfEveryStreamThatUsesIt) {
  const DeepLayer layer;
  const auto streams = {make_stream(0), make_stream(0)};
  std::vector<TensorRef> results;
  {
    const Tensor x = upload(layer.x);
    const Tensor w = upload(layer.w);
    for (const auto& stream : streams) {
      const TensorRef& y = results.emplace_back(unlabelled(conv_output(x, w.shape), 0));
      // Views, which keep nothing themselves.
      conv_into(y, {TensorSpec(x), x.data}, {TensorSpec(w), w.data}, nullptr, {}, stream.get());
    }
  }
  for (const TensorRef& y : results) EXPECT_EQ(download(y).values, layer.y);
}

TEST(Lifetime, AContextWaitsForItsRuns) {
  const SmallNetwork small;
  const TensorRef x = unlabelled(small.x, 0);
  const TensorRef y = unlabelled(small.planned.outputs()[0], 0);
  Engine(small.planned, small.weights).context().run({x}, {y}, make_stream(0).get());
  EXPECT_EQ(download(y).values, small.y);
}

TEST(Scratch, MayComeFromTheCaller) {
  const DeepLayer layer;
  const Tensor x = upload(layer.x);
  const Tensor w = upload(layer.w);
  const Tensor y(conv_output(x, w.shape));
  std::vector<GuardedTensor> given;
  conv_into(y, x, w, nullptr, {}, nullptr,
            [&](std::int64_t bytes) { return given.emplace_back(tensor_spec({(bytes + 1) / 2}, f16)).data; });
  EXPECT_EQ(download(y).values, layer.y);
  ASSERT_EQ(given.size(), 1);
  EXPECT_TRUE(given[0].bands_are_intact());

  const auto call_with = [&](void* memory) {
    conv_into(y, x, w, nullptr, {}, nullptr, [&](std::int64_t) { return memory; });
  };
  EXPECT_TRUE(throws([&] { call_with(nullptr); }, {"scratch", "null"}));
  EXPECT_TRUE(throws([&] { call_with(static_cast<char*>(given[0].data) + 16); }, {"scratch", "256"}));
  EXPECT_TRUE(throws([&] { call_with(x.data); }, {"scratch memory overlaps x"}));
  if (!is_simulated()) return;
  const std::int64_t before = driver_counters().allocations;
  call_with(given[0].data);
  EXPECT_EQ(driver_counters().allocations, before);
}

TEST(Scratch, AContextsArenaMayMoveBetweenRuns) {
  const SmallNetwork small;
  const Engine engine(small.planned, small.weights);
  const std::int64_t bytes = engine.plan().arena().bytes;
  const Tensor x = upload(small.x);
  DeviceBuffer arena(bytes);
  Context context = engine.context(arena.data(), bytes);
  for (int run = 0; run < 3; ++run) {
    const Tensor y(small.planned.outputs()[0]);
    context.run({x}, {y});
    arena = DeviceBuffer(bytes);
    context.set_arena(arena.data(), bytes);
    EXPECT_EQ(download(y).values, small.y);
  }
  EXPECT_TRUE(throws([&] { context.set_arena(arena.data(), bytes - 1); }, {"this engine needs"}));
}

void convolve_on_streams_and_in_a_graph() {
  const DeepLayer layer;
  const Tensor x = upload(layer.x);
  const Tensor w = upload(layer.w);
  const Tensor captured(conv_output(x, w.shape));
  const StrictCapture graph([&](Stream stream) { conv_into(captured, x, w, nullptr, {}, stream); });
  // More streams than have memory kept for them.
  for (int round = 0; round < 10; ++round) {
    const auto stream = make_stream(0);
    EXPECT_EQ(download(conv(x, w, {}, stream.get()), stream.get()).values, layer.y);
  }
  graph.launch();
  EXPECT_EQ(download(captured).values, layer.y);
  if (!is_simulated()) return;
  conv_into(captured, x, w);
  const std::int64_t before = driver_counters().allocations;
  conv_into(captured, x, w);
  EXPECT_EQ(driver_counters().allocations, before);
}

TEST(ScratchDeathTest, ACardNeedsNoMemoryPools) {
  in_new_process("CONVOLT_SIM_POOLS", "0", convolve_on_streams_and_in_a_graph);
}

void run_where_the_memory_is() {
  const DeepLayer layer;
  const TensorRef x = unlabelled(layer.x, 1);
  const TensorRef managed_x = unlabelled(layer.x, 0, true);
  const TensorRef managed_w = unlabelled(layer.w, 0, true);
  const auto stream = make_stream(1);
  const std::pair<Tensor, Stream> results[] = {{conv(x, unlabelled(layer.w, 1)), nullptr},
                                               {conv(x, managed_w), nullptr},
                                               {conv(managed_x, upload(layer.w, f32, nchw, 1)), nullptr},
                                               {conv(managed_x, managed_w, {}, stream.get()), stream.get()}};
  for (const auto& [y, on] : results) {
    EXPECT_EQ(y.device, 1);
    EXPECT_EQ(download(y, on).values, layer.y);
  }
  EXPECT_EQ(pool(x, {.kernel = 2}).device, 1);
  EXPECT_TRUE(throws([&] { conv(x, unlabelled(layer.w, 0)); }, {"w is on GPU 0", "x on GPU 1"}));

  const SmallNetwork small;
  const TensorRef input = unlabelled(small.x, 1);
  const TensorRef output = unlabelled(small.planned.outputs()[0], 0, true);
  Engine(small.planned, small.weights, 1).context().run({input}, {output});
  EXPECT_EQ(download(output).values, small.y);
  EXPECT_TRUE(throws([&] { Engine(small.planned, small.weights).context().run({input}, {output}); },
                     {"is on GPU 1", "engine on GPU 0"}));
}

TEST(PlacementDeathTest, ACallRunsOnTheGpuThatHoldsItsMemoryAndManagedMemoryGoesWithAny) {
  in_new_process("CONVOLT_SIM_DEVICES", "2", [] {
    if (device_count() > 1) run_where_the_memory_is();
  });
}

}  // namespace
}  // namespace convolt::test
