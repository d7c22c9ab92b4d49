#pragma once

#include <functional>

#include "host/runtime/driver.hpp"

namespace convolt {

/// A chain of launches as a CUDA graph. It is built from nodes, since a stream capture fails as soon as any
/// thread of the program waits for the whole device.
class KernelGraph {
 public:
  /// The launches that `enqueue` makes through LaunchParameters become its nodes, and reach no stream.
  KernelGraph(int device, const std::function<void()>& enqueue);

  /// The graph that this thread is building, if any.
  static KernelGraph* under_construction();
  /// With `early`, the kernel may start before the one ahead of it ends.
  void append(const CUDA_KERNEL_NODE_PARAMS& kernel, unsigned cluster, bool early);

  // These two need the device's context to be current.

  /// Launches of the graph that are already queued keep the arguments that they were queued with.
  void update(std::size_t index, const CUDA_KERNEL_NODE_PARAMS& kernel);
  void launch(Stream stream) const { CONVOLT_CUDA(cuGraphLaunch, executable_.get(), stream); }

 private:
  std::shared_ptr<CUgraph_st> graph_;  ///< Its nodes name those of the executable.
  std::vector<CUgraphNode> nodes_;
  std::shared_ptr<CUgraphExec_st> executable_;
};

/// A graph that can be launched.
std::shared_ptr<CUgraphExec_st> instantiate(CUgraph graph, int device);

}  // namespace convolt
