// What convolt asks of the driver: which waits, captures and allocations, and what follows a failed call.
#include <thread>

#include "host/engine/batches.hpp"
#include "tests/runtime/small_network.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/runtime.hpp"
#include "tests/support/scoped_variable.hpp"

namespace convolt::test {
namespace {

class Streams : public testing::Test, protected SmallNetwork {
 protected:
  std::vector<float> run_on_host_tensors(const Model& model, const HostTensor& input) const {
    return model.engine({input.shape}).run({&input, 1})[0].values;
  }

  /// From nothing to a result, by every way that there is to run.
  void use_everything(const PlanOptions& options = {}) const {
    const Model model(network, weights, options);
    EXPECT_EQ(run_on_host_tensors(model, x), y);
    const Engine engine = model.engine({x.shape});
    run_batches(
        engine, 3, [&](std::int64_t) { return HostTensors{x}; },
        [&](const HostTensors& outputs) { EXPECT_EQ(outputs[0].values, y); });
    const auto stream = make_stream(0);
    const Tensor output(engine.plan().outputs()[0]);
    engine.context().run({upload(x)}, {output}, stream.get());
    EXPECT_EQ(download(output, stream.get()).values, y);
    const Tensor pooled = pool(upload(x), {.kernel = 2}, stream.get());
    const Tensor sums =
        conv(pooled, upload(weights.at("1.weight")), upload(weights.at("1.bias")), {}, stream.get());
    EXPECT_EQ(download(pool(sums, {.kernel = 3, .stride = 2}, stream.get()), stream.get()).values, y);
  }
};

TEST_F(Streams, NothingCapturesOrWaitsForTheWholeDevice) {
  SKIP_ON_HARDWARE();
  const sim::DriverCounters before = driver_counters();
  use_everything();
  const sim::DriverCounters after = driver_counters();
  EXPECT_GT(after.graphs, before.graphs);
  EXPECT_EQ(after.captures, before.captures);
  EXPECT_EQ(after.device_waits, before.device_waits);
}

TEST_F(Streams, AnotherThreadMayWaitForTheWholeDevice) {
  const std::jthread waiter([](const std::stop_token& stop) {
    const DeviceScope scope(0);
    while (!stop.stop_requested()) {
      ASSERT_EQ(CONVOLT_TRY_CUDA(cuCtxSynchronize), CUDA_SUCCESS);
      std::this_thread::yield();
    }
  });
  for (int round = 0; round < 10; ++round) use_everything();
}

TEST_F(Streams, AModelMayBeMadeRunAndDroppedDuringTheCallersCapture) {
  const Tensor input = upload(x);
  const Tensor output(planned.outputs()[0]);
  Context kept = Engine(planned, weights).context();
  const auto busy_stream = make_stream(0);
  std::optional<Context> busy = Engine(planned, weights).context();
  busy->run({input}, {output}, busy_stream.get());
  const StrictCapture graph([&](Stream stream) {
    busy.reset();
    EXPECT_EQ(run_on_host_tensors(Model(network, weights), x), y);
    kept.run({input}, {output}, stream);
  });
  upload({output.shape, std::vector<float>(y.size())}, output);
  graph.launch();
  EXPECT_EQ(download(output).values, y);
}

TEST_F(Streams, AWarmCallOnHostTensorsMakesNoAllocationStreamOrGraph) {
  SKIP_ON_HARDWARE();
  const Model model(network, weights);
  const HostTensor inputs[] = {x, dice.integers({5, 2, 32}), dice.integers({2, 2, 32})};
  for (const HostTensor& input : inputs) run_on_host_tensors(model, input);
  const sim::DriverCounters before = driver_counters();
  for (const HostTensor& input : inputs) EXPECT_EQ(run_on_host_tensors(model, input), expected(input));
  const sim::DriverCounters after = driver_counters();
  EXPECT_EQ(after.allocations, before.allocations);
  EXPECT_EQ(after.streams, before.streams);
  EXPECT_EQ(after.graphs, before.graphs);
}

TEST_F(Streams, AModelsSizesShareTheBuffersOfTheLargest) {
  SKIP_ON_HARDWARE();
  const Model model(network, weights);
  const HostTensor largest = dice.integers({64, 2, 32});
  run_on_host_tensors(model, largest);
  const std::size_t before = free_device_bytes();
  for (const std::int64_t batch : {63, 62, 61}) run_on_host_tensors(model, dice.integers({batch, 2, 32}));
  EXPECT_LT(before - free_device_bytes(), largest.values.size() * sizeof(float));
}

TEST_F(Streams, DependentLaunchCanBeTurnedOff) {
  SKIP_ON_HARDWARE();
  // In a graph of ours, and then plainly.
  const auto dependent_launches = [&] {
    const std::int64_t before = driver_counters().dependent_launches;
    const Engine engine(planned, weights);
    EXPECT_EQ(engine.run({&x, 1})[0].values, y);
    Context context = engine.context();
    const Tensor input = upload(x);
    const Tensor output(planned.outputs()[0]);
    StrictCapture([&](Stream stream) { context.run({input}, {output}, stream); }).launch();
    return driver_counters().dependent_launches - before;
  };
  ASSERT_EQ(planned.launches(), 3);
  EXPECT_EQ(dependent_launches(), device_facts().arch >= 90 ? 4 : 0);
  const ScopedVariable off("CONVOLT_PDL", "0");
  EXPECT_EQ(dependent_launches(), 0);
  const ScopedVariable wrong("CONVOLT_PDL", "off");
  EXPECT_TRUE(throws(dependent_launches, {"CONVOLT_PDL", "'off'"}));
}

/// Fails each driver call of `action` in turn. Gives how many of those failures it reported.
int fail_each_call(const std::function<void()>& action) {
  action();
  SIM_PROBE(convolt_sim_clear_fault)();
  const std::int64_t objects = driver_counters().live_objects;
  for (int call = 0, errors = 0;; ++call) {
    SIM_PROBE(convolt_sim_fail_call)(call);
    std::string message;
    try {
      action();
    } catch (const MachineError& error) {
      message = error.what();
      ++errors;
      EXPECT_TRUE(message.starts_with("cu") || message.find("out of memory") != std::string::npos) << message;
    }
    if (SIM_PROBE(convolt_sim_fail_call)(-1)) return errors;
    SCOPED_TRACE("call " + std::to_string(call) + ": " + message);
    // Work that was left queued on freed memory faults here.
    EXPECT_STREQ(SIM_PROBE(convolt_sim_last_fault)(), "");
    EXPECT_EQ(driver_counters().live_objects, objects);
    if (testing::Test::HasFailure()) return errors;
  }
}

TEST_F(Streams, AnyFailedCallGivesAnErrorAndLeaksNothing) {
  SKIP_ON_HARDWARE();
  EXPECT_GT(fail_each_call([&] { use_everything(); }), 100);
}

TEST_F(Streams, WhatOutlivesAFailedCallStillWorks) {
  SKIP_ON_HARDWARE();
  const HostTensor larger = dice.integers({3, 2, 32});
  const std::vector<float> larger_y = expected(larger);
  for (int call = 0;; ++call) {
    const Model model(network, weights);
    run_on_host_tensors(model, x);
    SIM_PROBE(convolt_sim_fail_call)(call);
    // The buffers grow, and then the first graph has to follow them.
    const auto both = [&] {
      ASSERT_EQ(run_on_host_tensors(model, larger), larger_y) << call;
      ASSERT_EQ(run_on_host_tensors(model, x), y) << call;
    };
    const bool failed = throws<MachineError>(both, {});
    if (SIM_PROBE(convolt_sim_fail_call)(-1)) {
      EXPECT_FALSE(failed);
      EXPECT_GT(call, 30);
      break;
    }
    both();
  }
}

}  // namespace
}  // namespace convolt::test
