#pragma once

#include "host/runtime/kernel_graph.hpp"
#include "host/runtime/launcher.hpp"

namespace convolt {

/// A program's launches as one graph, which follows its buffers when they move.
class Replay {
 public:
  Replay(const Program& program, const Launcher& launcher, const Memory& memory, int device);

  void launch(const Memory& memory, Stream stream);

 private:
  void follow(const Memory& memory);

  const Launcher& launcher_;
  std::vector<std::vector<Address>> addresses_;  ///< Of each launch.
  std::vector<char*> buffers_;                   ///< As the graph has them.
  KernelGraph graph_;
};

}  // namespace convolt
