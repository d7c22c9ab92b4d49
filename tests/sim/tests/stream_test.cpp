// When queued work runs, the rules of capture, and graphs built from nodes.
#include <thread>

#include "tests/sim/tests/harness.hpp"

namespace convolt::sim {
namespace {

using Streams = SimTest;
using Values = std::vector<u32>;

CUstream new_stream(unsigned flags = CU_STREAM_NON_BLOCKING) {
  CUstream made = nullptr;
  ok(cuStreamCreate(&made, flags));
  return made;
}

CUevent recorded_on(CUstream stream) {
  CUevent event = nullptr;
  ok(cuEventCreate(&event, 0));
  ok(cuEventRecord(event, stream));
  return event;
}

DriverCounters counters() {
  DriverCounters now;
  convolt_sim_read_driver_counters(&now);
  return now;
}

TEST_F(Streams, WorkRunsOnlyWhenAWaitCoversIt) {
  const Buffer value(Values{0});
  const CUstream stream = new_stream();
  ok(cuMemsetD32Async(value.address, 1, 1, stream));
  const CUevent between = recorded_on(stream);
  ok(cuMemsetD32Async(value.address, 2, 1, stream));
  EXPECT_EQ(value.read()[0], 0);
  ok(cuEventSynchronize(between));
  EXPECT_EQ(value.read()[0], 1);
  ok(cuStreamWaitEvent(nullptr, recorded_on(stream), 0));
  EXPECT_EQ(value.read()[0], 2);

  ok(cuMemsetD32Async(value.address, 3, 1, stream));
  EXPECT_EQ(cuStreamQuery(stream), CUDA_ERROR_NOT_READY);
  EXPECT_EQ(cuStreamQuery(stream), CUDA_SUCCESS);
  EXPECT_EQ(value.read()[0], 3);

  ok(cuMemsetD32Async(value.address, 4, 1, stream));
  ok(cuStreamDestroy(stream));
  ok(cuCtxSynchronize());
  EXPECT_EQ(value.read()[0], 4);
}

TEST_F(Streams, TheLegacyStreamAndBlockingOnesWaitForEachOther) {
  const Buffer from(Values{0}), to(Values{0});
  for (const CUstream stream : {new_stream(CU_STREAM_DEFAULT), CU_STREAM_PER_THREAD}) {
    const u32 value = from.read()[0] + 1;
    ok(cuMemsetD32(from.address, value, 1));
    ok(cuMemcpyDtoDAsync(to.address, from.address, 4, stream));
    EXPECT_EQ(to.read()[0], value);
  }
}

TEST_F(Streams, PinnedMemoryIsReadLateAndPageableMemoryAtOnce) {
  const Buffer<u32> value(1);
  void* pinned = nullptr;
  ok(cuMemAllocHost(&pinned, 4));
  u32 pageable = 0;
  for (const auto& [host, expected] : {std::pair(static_cast<u32*>(pinned), 2), {&pageable, 1}}) {
    *host = 1;
    ok(cuMemcpyHtoDAsync(value.address, host, 4, nullptr));
    *host = 2;
    EXPECT_EQ(value.read()[0], expected);
  }
  ok(cuMemcpyDtoHAsync(pinned, value.address, 4, nullptr));
  ok(cuMemFreeHost(pinned));
  EXPECT_EQ(cuStreamSynchronize(nullptr), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_TRUE(reported("out of bounds"));
}

TEST_F(Streams, FreeingDoesNotWait) {
  const CUstream stream = new_stream();
  ok(cuMemsetD32Async(Buffer<u32>(1).address, 0, 1, stream));
  EXPECT_EQ(cuStreamSynchronize(stream), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_TRUE(reported("no live allocation"));
}

TEST_F(Streams, CallsAreCountedAndAChosenOneFails) {
  const DriverCounters before = counters();
  CUdeviceptr memory = 0;
  EXPECT_FALSE(convolt_sim_fail_call(1));
  ok(cuCtxSynchronize());
  EXPECT_EQ(cuMemAlloc(&memory, 4), CUDA_ERROR_OUT_OF_MEMORY);
  ok(cuMemAlloc(&memory, 4));
  EXPECT_FALSE(convolt_sim_fail_call(-1));
  EXPECT_EQ(counters().device_waits, before.device_waits + 1);
  EXPECT_EQ(counters().allocations, before.allocations + 1);
  EXPECT_EQ(counters().live_objects, before.live_objects + 1);
  ok(cuMemFree(memory));
  EXPECT_EQ(counters().live_objects, before.live_objects);
}

TEST_F(Streams, AGraphsNodesFollowOnlyTheirEdges) {
  const Buffer<u32> value(1);
  // The first node writes 0, and the second adds 1.
  const auto result = [&](const CUgraphEdgeData* edge, bool waits_first) {
    CUgraph graph = nullptr;
    ok(cuGraphCreate(&graph, 0));
    const auto add = [&](const char* name, auto second) {
      CUdeviceptr first = value.address;
      void* arguments[] = {&first, &second};
      const CUDA_KERNEL_NODE_PARAMS parameters{kernel("probes.cuh", name), 1, 1, 1, 1, 1, 1, 0, arguments};
      CUgraphNode node = nullptr;
      ok(cuGraphAddKernelNode(&node, graph, nullptr, 0, &parameters));
      return node;
    };
    const CUgraphNode from = add("number", u64{0}), to = add("increment", waits_first);
    if (edge) ok(cuGraphAddDependencies(graph, &from, &to, edge, 1));
    CUgraphExec executable = nullptr;
    ok(cuGraphInstantiateWithFlags(&executable, graph, 0));
    ok(cuGraphLaunch(executable, nullptr));
    return cuStreamSynchronize(nullptr) == CUDA_SUCCESS ? value.read() : Values();
  };
  const CUgraphEdgeData plain{};
  const CUgraphEdgeData early{CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, 0,
                              CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
  EXPECT_EQ(result(nullptr, true), Values{0});
  EXPECT_EQ(result(&plain, false), Values{1});
  EXPECT_EQ(result(&early, true), Values{1});
  EXPECT_EQ(result(&early, false), Values());
  EXPECT_TRUE(reported("before griddepcontrol.wait"));
}

class Capture : public SimTest {
 protected:
  /// The status of ending a capture in which `body` ran.
  CUresult capture(const std::function<void()>& body, unsigned flags = CU_STREAM_NON_BLOCKING) {
    stream = new_stream(flags);
    ok(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    body();
    return cuStreamEndCapture(stream, &graph);
  }

  CUstream stream = nullptr;
  CUgraph graph = nullptr;
};

TEST_F(Capture, AGraphRunsOnlyWhenLaunched) {
  const Buffer value(Values{0});
  const CUfunction increment = kernel("probes.cuh", "increment");
  ok(capture([&] {
    CUdeviceptr scratch = 0;
    ok(cuMemAllocAsync(&scratch, 4, stream));
    ok(cuMemcpyDtoDAsync(scratch, value.address, 4, stream));
    ok(launch(increment, {.threads = 1, .stream = stream}, scratch, true));
    ok(cuMemcpyDtoDAsync(value.address, scratch, 4, stream));
    ok(cuMemFreeAsync(scratch, stream));
  }));
  size_t nodes = 0;
  ok(cuGraphGetNodes(graph, nullptr, &nodes));
  EXPECT_EQ(nodes, 5);
  CUgraphExec executable = nullptr;
  ok(cuGraphInstantiateWithFlags(&executable, graph, 0));
  ok(cuGraphDestroy(graph));
  EXPECT_EQ(value.read()[0], 0);
  for (int i = 0; i < 3; ++i) ok(cuGraphLaunch(executable, stream));
  ok(cuStreamSynchronize(stream));
  EXPECT_EQ(value.read()[0], 3);
}

TEST_F(Capture, ForbiddenCallsInvalidateIt) {
  constexpr CUresult invalidated = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
                     unsupported = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  const Buffer<u32> value(1);
  CUdeviceptr memory = 0;
  EXPECT_EQ(capture([&] { EXPECT_EQ(cuMemAlloc(&memory, 4), unsupported); }), invalidated);
  EXPECT_EQ(capture([&] { EXPECT_EQ(cuStreamSynchronize(stream), unsupported); }), invalidated);
  EXPECT_EQ(capture([&] { EXPECT_EQ(cuCtxSynchronize(), unsupported); }), invalidated);
  EXPECT_EQ(capture([&] { EXPECT_EQ(cuMemsetD8(value.address, 0, 1), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT); },
                    CU_STREAM_DEFAULT),
            invalidated);
  EXPECT_EQ(cuStreamBeginCapture(nullptr, CU_STREAM_CAPTURE_MODE_GLOBAL), unsupported);

  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  ok(cuThreadExchangeStreamCaptureMode(&mode));
  EXPECT_EQ(capture([&] { const Buffer<u32> allowed(1); }), CUDA_SUCCESS);
  ok(cuThreadExchangeStreamCaptureMode(&mode));
}

TEST_F(Capture, AForkMustBeJoined) {
  const Buffer<u32> value(1);
  const CUstream side = new_stream();
  CUevent event = nullptr;
  ok(cuEventCreate(&event, 0));
  const auto follow = [&](CUstream later, CUstream earlier) {
    ok(cuEventRecord(event, earlier)), ok(cuStreamWaitEvent(later, event, 0));
  };
  const auto fork = [&] { follow(side, stream), ok(cuMemsetD32Async(value.address, 0, 1, side)); };
  EXPECT_EQ(capture(fork), CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
  EXPECT_EQ(capture([&] { fork(), follow(stream, side); }), CUDA_SUCCESS);
  EXPECT_EQ(cuEventSynchronize(event), CUDA_ERROR_CAPTURED_EVENT);
}

TEST_F(Capture, ADeviceWideWaitInAnyThreadEndsItInAnyMode) {
  stream = new_stream();
  ok(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  std::jthread([&] {
    SetUp();
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    ok(cuThreadExchangeStreamCaptureMode(&mode));
    EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  }).join();
  EXPECT_EQ(cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

}  // namespace
}  // namespace convolt::sim
