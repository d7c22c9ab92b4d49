#include "host/compare/compile_pool.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "convolt/types.hpp"
#include "host/compare/background.hpp"

namespace convolt {
namespace {

/// An exception must not unwind into the copy of the parent's stack.
[[noreturn]] void work(std::size_t first, std::size_t step, std::size_t count, int pipe,
                       const std::function<void(std::size_t)>& compile) try {
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  run_in_background();
  for (std::size_t index = first; index < count; index += step) {
    try {
      compile(index);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it fails again where the kernel is needed.
    }
    if (write(pipe, "", 1) != 1) break;
  }
  _exit(0);
} catch (...) {
  _exit(1);
}

}  // namespace

CompilePool::CompilePool(std::size_t count, std::size_t processes,
                         const std::function<void(std::size_t)>& compile)
    : workers_(std::min(count, processes)) {
  for (std::size_t first = 0; first < workers_.size(); ++first) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) return;
    workers_[first] = {fork(), ends[0]};
    if (workers_[first].process == 0) {
      close(ends[0]);
      work(first, workers_.size(), count, ends[1], compile);
    }
    close(ends[1]);
  }
}

CompilePool::~CompilePool() {
  for (const Worker& worker : workers_) {
    if (worker.process > 0) kill(worker.process, SIGTERM);
  }
  for (const Worker& worker : workers_) {
    if (worker.process > 0) waitpid(worker.process, nullptr, 0);
    if (worker.pipe >= 0) close(worker.pipe);
  }
}

void CompilePool::await(std::size_t index) {
  if (workers_.empty()) return;
  Worker& worker = workers_[index % workers_.size()];
  for (char byte = 0; worker.done <= index / workers_.size() && read(worker.pipe, &byte, 1) == 1;)
    ++worker.done;
}

}  // namespace convolt
