#include "host/runtime/replay.hpp"

#include <algorithm>

namespace convolt {
namespace {

CUgraphNode last_captured(Stream stream) {
  CUstreamCaptureStatus status{};
  const CUgraphNode* nodes = nullptr;
  const CUgraphEdgeData* edges = nullptr;
  std::size_t count = 0;
  CONVOLT_CUDA(cuStreamGetCaptureInfo, stream, &status, nullptr, nullptr, &nodes, &edges, &count);
  return nodes[count - 1];
}

}  // namespace

CapturedGraph::CapturedGraph(int device, const std::function<void(Stream)>& enqueue, Stream on) {
  const SetupScope scope(device);
  const auto own = on ? nullptr : make_stream(device);
  Stream stream = on ? on : own.get();
  const auto end_capture = [&] {
    CUgraph graph = nullptr;
    const CUresult result = CONVOLT_TRY_CUDA(cuStreamEndCapture, stream, &graph);
    if (graph) graph_ = owned(graph, device, [](CUgraph old) { CONVOLT_CUDA(cuGraphDestroy, old); });
    return result;
  };
  CONVOLT_CUDA(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_RELAXED);
  try {
    enqueue(stream);
  } catch (...) {
    end_capture();
    throw;
  }
  check_cuda(end_capture(), "cuStreamEndCapture");
  CUgraphExec executable = nullptr;
  CONVOLT_CUDA(cuGraphInstantiateWithFlags, &executable, graph_.get(), 0);
  executable_ = owned(executable, device, [](CUgraphExec old) { CONVOLT_CUDA(cuGraphExecDestroy, old); });
}

Replay::Replay(const Program& program, const Launcher& launcher, const Memory& memory, int device)
    : launcher_(launcher),
      ports_(memory.buffers.begin(),
             memory.buffers.begin() + std::ssize(program.inputs) + std::ssize(program.outputs)),
      graph_(device, [&](Stream stream) {
        for (std::size_t index = 0; index < program.launches.size(); ++index) {
          launcher.enqueue(index, memory, stream);
          std::vector<BufferId> ports;
          for (const Address& address : program.launches[index].addresses()) {
            if (address.buffer < std::ssize(ports_)) ports.push_back(address.buffer);
          }
          if (!ports.empty()) exposed_.push_back({index, last_captured(stream), std::move(ports)});
        }
      }) {}

void Replay::launch(const Memory& memory, Stream stream) {
  try {
    for (const Exposed& exposed : exposed_) {
      if (std::ranges::all_of(exposed.ports, [&](BufferId id) { return ports_[id] == memory.buffers[id]; }))
        continue;
      // Runs that are already queued keep the pointers that they were queued with.
      LaunchParameters parameters = launcher_.parameters(exposed.launch, memory);
      const CUDA_KERNEL_NODE_PARAMS node = parameters.node();
      CONVOLT_CUDA(cuGraphExecKernelNodeSetParams, graph_.get(), exposed.node, &node);
    }
  } catch (...) {
    // Some nodes have the new pointers and some the old, so the next run must set them all.
    std::ranges::fill(ports_, nullptr);
    throw;
  }
  std::copy_n(memory.buffers.begin(), ports_.size(), ports_.begin());
  graph_.launch(stream);
}

}  // namespace convolt
