#include "host/compare/captured_graph.hpp"

#include "host/runtime/kernel_graph.hpp"

namespace convolt {

CapturedGraph::CapturedGraph(int device, const std::function<void(Stream)>& enqueue, Stream stream) {
  const SetupScope scope(device);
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
  executable_ = instantiate(graph_.get(), device);
}

}  // namespace convolt
