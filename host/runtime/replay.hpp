#pragma once

#include <functional>

#include "host/runtime/launcher.hpp"

namespace convolt {

/// Work recorded as a CUDA graph.
class CapturedGraph {
 public:
  /// Records what `enqueue` puts on the stream that it is given: `on`, or else a new one.
  CapturedGraph(int device, const std::function<void(Stream)>& enqueue, Stream on = nullptr);

  CUgraphExec get() const { return executable_.get(); }
  /// The device's context must be current.
  void launch(Stream stream) const { CONVOLT_CUDA(cuGraphLaunch, get(), stream); }

 private:
  std::shared_ptr<CUgraph_st> graph_;  ///< Its nodes name those of the executable.
  std::shared_ptr<CUgraphExec_st> executable_;
};

/// A program's launches as one graph, which follows the caller's pointers when they change.
class Replay {
 public:
  Replay(const Program& program, const Launcher& launcher, const Memory& memory, int device);

  void launch(const Memory& memory, Stream stream);

 private:
  struct Exposed {
    std::size_t launch;
    CUgraphNode node;
    std::vector<BufferId> ports;  ///< The inputs and outputs that it uses.
  };

  const Launcher& launcher_;
  std::vector<char*> ports_;  ///< As the graph has them.
  std::vector<Exposed> exposed_;
  CapturedGraph graph_;
};

}  // namespace convolt
