#pragma once

#include <functional>

#include "host/runtime/driver.hpp"

namespace convolt {

/// Work recorded as a CUDA graph.
class CapturedGraph {
 public:
  /// Records what `enqueue` puts on the stream that it is given.
  CapturedGraph(int device, const std::function<void(Stream)>& enqueue, Stream stream);

  /// The device's context must be current.
  void launch(Stream stream) const { CONVOLT_CUDA(cuGraphLaunch, executable_.get(), stream); }

 private:
  std::shared_ptr<CUgraph_st> graph_;
  std::shared_ptr<CUgraphExec_st> executable_;
};

}  // namespace convolt
