#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <thread>

namespace convolt {

/// Lowers the calling thread, and those that it starts, below the one that feeds the GPU. With few cores
/// there are few such threads, and lowering them far would only starve them beside other programs.
inline void run_in_background() {
  const int steps = std::min(10, static_cast<int>(std::thread::hardware_concurrency()) - 1);
  // On Linux each thread has its own priority.
  setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + steps);
}

}  // namespace convolt
