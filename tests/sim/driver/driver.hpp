// The driver's state. Work runs only when a wait covers it, on the waiting thread, outside the driver's lock.
#pragma once

#include <atomic>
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

struct Context;

/// Work on a stream, and what it must follow.
struct Task {
  Context* context;
  std::function<void()> work;
  std::vector<std::shared_ptr<Task>> after;  ///< Guarded by the driver's lock, and emptied once it has run.
  int depth = 0;                             ///< The longest chain of work before it that had not run.
  bool polled = false;
  std::mutex running;
  std::atomic<bool> done = false;
  std::chrono::steady_clock::time_point ended;
};

struct Function;

/// A piece of work, for a stream or a graph.
struct Node {
  CUgraphNodeType type;
  std::function<void()> run;           ///< Of any but a kernel.
  std::shared_ptr<Function> function;  ///< Of a kernel,
  Launch launch{};                     ///< with this.
  std::size_t index = 0;               ///< In its graph,
  std::vector<std::size_t> after;      ///< where it follows these.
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
  unsigned long long id;
  std::shared_ptr<Task> last;
  std::shared_ptr<Capture> capture;
  std::set<size_t> behind;  ///< The captured nodes that its next one would follow.
};

struct Event {
  Context* context;
  bool timed;
  std::shared_ptr<Task> mark;
  std::shared_ptr<Capture> capture;
  std::set<size_t> behind;
};

struct Context {
  int device = 0;
  int retained = 0;
  CUresult sticky = CUDA_SUCCESS;
  std::shared_ptr<Stream> legacy;
  std::map<std::thread::id, std::shared_ptr<Stream>> per_thread;
  std::vector<std::shared_ptr<Stream>> streams;  ///< All of them, and destroyed ones that still have work.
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
  bool has_pools = true;
  std::vector<Context> contexts;  ///< Each device's primary one.
  Handles<CUstream, Stream> streams;
  Handles<CUevent, Event> events;
  Handles<CUgraph, Graph> graphs;
  Handles<CUgraphExec, Graph> executables;
  std::atomic<s64> live_allocations = 0;
  s64 calls_before_failure = -1;
  Counters counters;
  DriverCounters driver_counters;
  RunOptions options;
  std::string last_fault;
};

Driver& driver();

/// The calling thread's context; fails without one, or with its sticky error.
Context& current_context();
Context& context_of_device(CUdevice device);

/// Runs `body` under the lock, then the work that it waits for, and turns a Fault into its status.
CUresult call(const char* name, const std::function<void()>& body);
/// The same for the few functions that work before cuInit.
CUresult call_uninitialised(const char* name, const std::function<void()>& body);

/// Makes the present call wait for a task, which may be null. A fault in its context becomes the call's
/// status.
void wait_for(std::shared_ptr<Task> task);

/// A task that ends after all the work that the context has now.
std::shared_ptr<Task> end_of(Context& context);

/// Queues a node on a stream, or adds it to the stream's capture.
void enqueue(CUstream handle, Node node);
/// Waits for the work on a stream.
void synchronize(CUstream handle);
bool is_capturing(CUstream handle);

/// Fails, and invalidates the stream's capture, if it has one.
void forbid_capturing(CUstream handle, const char* why);

Node kernel_node(const CUlaunchConfig& config, CUfunction handle, void** arguments, void** extra);
void apply_attribute(const CUlaunchAttribute& attribute, Launch& launch);
void check_launch(const Launch& launch, const Function& function);

/// Does a node's work. It is called without the lock.
void run(const Node& node);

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
