// The driver's state. Work runs on the calling thread as soon as it is queued, outside the driver's lock.
#pragma once

#include <chrono>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "tests/sim/machine/machine.hpp"

namespace convolt::sim {

struct Model {
  u32 architecture;
  const char* name;
  int multiprocessors, threads_per_multiprocessor, shared_per_block, l2_bytes, clock_khz, memory_clock_khz,
      bus_bits;
  u64 memory;
};

struct Context {
  int device = 0;
  int retained = 0;
  CUresult sticky = CUDA_SUCCESS;
};

/// One piece of queued work.
struct Node {
  CUgraphNodeType type;
  std::function<void()> run;
  std::size_t index = 0;  ///< In its graph.
};

struct Graph {
  std::deque<Node> nodes;  ///< Their addresses are their handles.
};

struct Stream;

struct Capture {
  Graph graph;
  const Stream* origin;
  CUstreamCaptureMode mode;
  std::thread::id thread;
  bool invalidated = false, ended = false;
};

struct Stream {
  Context* context;
  bool blocking;
  std::shared_ptr<Capture> capture;
  std::set<size_t> behind;          ///< The captured nodes that its next one would follow.
  CUgraphNode last_node = nullptr;  ///< That it captured.
};

struct Event {
  Context* context;
  bool timed;
  std::optional<std::chrono::steady_clock::time_point> time;
  std::shared_ptr<Capture> capture;
  std::set<size_t> behind;
};

/// Objects of one kind, by handles that are never reused, so that a stale one is refused.
template <class Handle, class T>
class Handles {
 public:
  Handle add(std::shared_ptr<T> object) {
    const auto handle = reinterpret_cast<Handle>(next_ += 16);
    all[handle] = std::move(object);
    return handle;
  }

  const std::shared_ptr<T>& operator[](Handle handle) const {
    const auto found = all.find(handle);
    if (found == all.end()) fail(CUDA_ERROR_INVALID_HANDLE, "the handle is not, or is no longer, valid");
    return found->second;
  }

  void remove(Handle handle) {
    (*this)[handle];
    all.erase(handle);
  }

  std::map<Handle, std::shared_ptr<T>> all;

 private:
  std::uintptr_t next_ = 0x1000;
};

struct Driver {
  std::mutex mutex;
  bool initialised = false;
  Model model;
  std::vector<Context> contexts;  ///< Each device's primary one.
  Handles<CUstream, Stream> streams;
  Counters counters;
  RunOptions options;
  std::string last_fault;
};

Driver& driver();

/// The calling thread's context; fails without one, or with its sticky error.
Context& current_context();
Context& context_of_device(CUdevice device);

/// Runs `body` under the lock, then whatever it queued, and turns a Fault into its status.
CUresult call(const char* name, const std::function<void()>& body);
/// The same for the few functions that work before cuInit.
CUresult call_uninitialised(const char* name, const std::function<void()>& body);

/// Runs `work` after this call has let go of the lock. A Fault in it becomes the context's sticky error.
void run_unlocked(std::function<void()> work);

/// Runs a node on a stream, or adds it to the stream's capture.
void enqueue(CUstream handle, Node node);
bool is_capturing(CUstream handle);

/// Gives a node of an executable graph other work, from its next launch on.
void replace_node(CUgraphExec executable, CUgraphNode handle, Node node);

/// Fails, and invalidates the captures concerned, if a capture forbids calls such as cuMemAlloc on this
/// thread.
void forbid_during_capture();

/// A result pointer.
template <class T>
T& out(T* pointer) {
  require(pointer != nullptr, "a pointer argument is null");
  return *pointer;
}

}  // namespace convolt::sim
