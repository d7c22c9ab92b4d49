#include "tests/support/runtime.hpp"

#include <cstdlib>

namespace convolt::test {

StrictCapture::StrictCapture(const std::function<void(Stream)>& enqueue) {
  const DeviceScope scope(0);
  const auto stream = make_stream(0);
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  CONVOLT_CUDA(cuStreamBeginCapture, stream.get(), CU_STREAM_CAPTURE_MODE_GLOBAL);
  enqueue(stream.get());
  CONVOLT_CUDA(cuStreamEndCapture, stream.get(), &graph);
  CONVOLT_CUDA(cuGraphInstantiateWithFlags, &executable, graph, 0);
  CONVOLT_CUDA(cuGraphDestroy, graph);
  executable_ = owned(executable, 0, [](CUgraphExec old) { CONVOLT_CUDA(cuGraphExecDestroy, old); });
}

void StrictCapture::launch() const {
  const DeviceScope scope(0);
  CONVOLT_CUDA(cuGraphLaunch, executable_.get(), nullptr);
  synchronize();
}

ScratchCache::ScratchCache() {
  if (const char* folder = std::getenv("CONVOLT_CACHE_DIR")) before_ = folder;
  setenv("CONVOLT_CACHE_DIR", path().c_str(), 1);
}

ScratchCache::~ScratchCache() {
  before_ ? setenv("CONVOLT_CACHE_DIR", before_->c_str(), 1) : unsetenv("CONVOLT_CACHE_DIR");
}

std::size_t free_device_bytes() {
  const DeviceScope scope(0);
  std::size_t free = 0;
  std::size_t total = 0;
  CONVOLT_CUDA(cuMemGetInfo, &free, &total);
  return free;
}

}  // namespace convolt::test
