// Compiles for many cases in processes of its own. NVRTC holds one lock for a fifth of each compilation, so
// the threads of one process keep only four or five cores busy.
#pragma once

#include <sys/types.h>

#include <functional>
#include <vector>

namespace convolt {

class CompilePool {
 public:
  /// Forks up to `processes` workers, which between them call `compile` with each index below `count`, in
  /// order and in the background. It must leave its kernels in the cache, and not use the GPU. No other
  /// thread may be at work during the fork.
  CompilePool(std::size_t count, std::size_t processes, const std::function<void(std::size_t)>& compile);
  CompilePool(const CompilePool&) = delete;
  CompilePool& operator=(const CompilePool&) = delete;
  /// Stops the workers.
  ~CompilePool();

  /// Returns once that index is done, or its worker has died. Whatever is missing then is a plain cache miss.
  void await(std::size_t index);

 private:
  struct Worker {
    pid_t process = -1;
    int pipe = -1;  ///< A byte comes through it for each index.
    std::size_t done = 0;
  };

  std::vector<Worker> workers_;
};

}  // namespace convolt
