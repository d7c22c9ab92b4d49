// What every driver call goes through, the names of errors, and the probe.
#include "tests/sim/driver/driver.hpp"

#include <algorithm>
#include <cstdio>
#include <utility>

namespace convolt::sim {
namespace {

// A plain pointer, since calls may come after this thread's destructors have run.
thread_local std::vector<std::shared_ptr<Task>>* awaited = nullptr;

void report(const std::string& text) {
  std::fprintf(stderr, "simulated GPU: %s\n", text.c_str());
  driver().last_fault = text;
}

CUresult describe_error(CUresult error, const char** result, bool as_name) {
#define CONVOLT_ERROR(name, text) \
  {                               \
    name, { #name, text }         \
  }
  static const std::map<CUresult, std::pair<const char*, const char*>> errors = {
      CONVOLT_ERROR(CUDA_SUCCESS, "no error"),
      CONVOLT_ERROR(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
      CONVOLT_ERROR(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
      CONVOLT_ERROR(CUDA_ERROR_NOT_INITIALIZED, "initialization error"),
      CONVOLT_ERROR(CUDA_ERROR_NO_DEVICE, "no CUDA-capable device is detected"),
      CONVOLT_ERROR(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
      CONVOLT_ERROR(CUDA_ERROR_INVALID_IMAGE, "device kernel image is invalid"),
      CONVOLT_ERROR(CUDA_ERROR_INVALID_CONTEXT, "invalid device context"),
      CONVOLT_ERROR(CUDA_ERROR_NO_BINARY_FOR_GPU, "no kernel image is available for the device"),
      CONVOLT_ERROR(CUDA_ERROR_INVALID_HANDLE, "invalid resource handle"),
      CONVOLT_ERROR(CUDA_ERROR_ILLEGAL_STATE, "the operation cannot be performed in the present state"),
      CONVOLT_ERROR(CUDA_ERROR_NOT_FOUND, "named symbol not found"),
      CONVOLT_ERROR(CUDA_ERROR_NOT_READY, "device not ready"),
      CONVOLT_ERROR(CUDA_ERROR_ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
      CONVOLT_ERROR(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "too many resources requested for launch"),
      CONVOLT_ERROR(CUDA_ERROR_LAUNCH_TIMEOUT, "the launch timed out and was terminated"),
      CONVOLT_ERROR(CUDA_ERROR_ILLEGAL_INSTRUCTION, "an illegal instruction was encountered"),
      CONVOLT_ERROR(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned address"),
      CONVOLT_ERROR(CUDA_ERROR_LAUNCH_FAILED, "unspecified launch failure"),
      CONVOLT_ERROR(CUDA_ERROR_NOT_SUPPORTED, "operation not supported"),
      CONVOLT_ERROR(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                    "operation not permitted when stream is capturing"),
      CONVOLT_ERROR(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error invalidated the capture"),
      CONVOLT_ERROR(CUDA_ERROR_STREAM_CAPTURE_MERGE, "operation would merge separate captures"),
      CONVOLT_ERROR(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "capture was not ended in the stream that began it"),
      CONVOLT_ERROR(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "capturing stream has unjoined work"),
      CONVOLT_ERROR(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "dependency created on uncaptured work"),
      CONVOLT_ERROR(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                    "the legacy stream would depend on a capturing stream"),
      CONVOLT_ERROR(CUDA_ERROR_CAPTURED_EVENT, "the event was last recorded in a capturing stream"),
      CONVOLT_ERROR(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "capture was ended from another thread"),
      CONVOLT_ERROR(CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE, "the graph update was not performed"),
      CONVOLT_ERROR(CUDA_ERROR_INVALID_CLUSTER_SIZE, "invalid cluster size"),
      CONVOLT_ERROR(CUDA_ERROR_UNKNOWN, "unknown error"),
  };
#undef CONVOLT_ERROR
  const auto found = errors.find(error);
  if (result)
    *result = found == errors.end() ? nullptr : as_name ? found->second.first : found->second.second;
  return result && *result ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/// A Fault becomes the context's sticky error, after which the context runs nothing more.
void run_once(Task& task) {
  const std::lock_guard running(task.running);
  if (task.done) return;
  std::unique_lock lock(driver().mutex);
  if (const auto work = std::exchange(task.work, {}); work && task.context->sticky == CUDA_SUCCESS) {
    try {
      lock.unlock();
      work();
      lock.lock();
    } catch (const Fault& fault) {
      lock.lock();
      report(fault.what());
      task.context->sticky = fault.code;
    }
  }
  task.after.clear();
  task.ended = std::chrono::steady_clock::now();
  task.done = true;
}

/// Runs a task, what it must follow, and nothing else.
void force(std::shared_ptr<Task> last) {
  for (std::vector stack{std::move(last)}; !stack.empty();) {
    std::unique_lock lock(driver().mutex);
    const auto& after = stack.back()->after;
    if (const auto earlier = std::ranges::find_if(after, [](const auto& task) { return !task->done; });
        earlier != after.end()) {
      stack.push_back(*earlier);
      continue;
    }
    lock.unlock();
    run_once(*stack.back());
    stack.pop_back();
  }
}

/// Takes the lock once all queued work has run.
std::unique_lock<std::mutex> lock_when_idle() {
  std::unique_lock lock(driver().mutex);
  for (Context& context : driver().contexts) {
    const auto end = end_of(context);
    lock.unlock();
    force(end);
    lock.lock();
  }
  return lock;
}

bool has(std::string_view name, std::string_view part) { return name.find(part) != std::string_view::npos; }

bool is_chosen_to_fail(std::string_view name) {
  if (driver().calls_before_failure < 0) return false;
  for (const char* part : {"Free", "Destroy", "Current", "CaptureMode"}) {
    if (has(name, part)) return false;
  }
  return driver().calls_before_failure-- == 0;
}

}  // namespace

Driver& driver() {
  // Never destroyed: a program's static destructors may still call the driver.
  static auto* state = new Driver;
  return *state;
}

void wait_for(std::shared_ptr<Task> task) {
  if (task && !task->done) awaited->push_back(std::move(task));
}

CUresult call_uninitialised(const char* name, const std::function<void()>& body) {
  std::vector<std::shared_ptr<Task>> tasks;
  awaited = &tasks;
  std::unique_lock lock(driver().mutex);
  try {
    const bool fails = is_chosen_to_fail(name);
    // A wait fails because its work did, so that work is over by then.
    if (!fails || has(name, "Synchronize")) body();
    for (const auto& task : tasks) {
      lock.unlock();
      force(task);
      lock.lock();
      if (task->context->sticky != CUDA_SUCCESS) return task->context->sticky;
    }
    if (!fails) return CUDA_SUCCESS;
    return has(name, "Alloc") ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_UNKNOWN;
  } catch (const std::exception& error) {
    if (!lock) lock.lock();
    // A sticky error was reported when it arose.
    if (*error.what()) report(fmt::format("{}: {}", name, error.what()));
    const auto* fault = dynamic_cast<const Fault*>(&error);
    return fault ? fault->code : CUDA_ERROR_UNKNOWN;
  }
}

CUresult call(const char* name, const std::function<void()>& body) {
  return call_uninitialised(name, [&] {
    if (!driver().initialised) fail(CUDA_ERROR_NOT_INITIALIZED, "cuInit has not been called");
    body();
  });
}

}  // namespace convolt::sim

using namespace convolt::sim;

CUresult cuGetErrorName(CUresult error, const char** name) { return describe_error(error, name, true); }
CUresult cuGetErrorString(CUresult error, const char** text) { return describe_error(error, text, false); }

// NVRTC looks for the driver's private tables, and crashes if the function is missing.
CUresult cuGetExportTable(const void**, const CUuuid*) { return CUDA_ERROR_NOT_SUPPORTED; }

void convolt_sim_read_driver_counters(DriverCounters* counters) {
  const std::lock_guard lock(driver().mutex);
  const Driver& now = driver();
  *counters = now.driver_counters;
  counters->live_objects = now.live_allocations + std::ssize(now.streams.all) + std::ssize(now.events.all) +
                           std::ssize(now.graphs.all) + std::ssize(now.executables.all);
}

bool convolt_sim_fail_call(std::int64_t calls) {
  const std::lock_guard lock(driver().mutex);
  return std::exchange(driver().calls_before_failure, calls) >= 0;
}

void convolt_sim_reset_counters() {
  const auto lock = lock_when_idle();
  driver().counters = {};
  driver().options.count_traffic = true;
  forget_touched_sectors();
}

void convolt_sim_read_counters(Counters* counters) {
  const auto lock = lock_when_idle();
  *counters = driver().counters;
  driver().options.count_traffic = false;
}

const char* convolt_sim_last_fault() {
  thread_local std::string text;
  const auto lock = lock_when_idle();
  text = driver().last_fault;
  return text.c_str();
}

void convolt_sim_clear_fault() {
  const auto lock = lock_when_idle();
  driver().last_fault.clear();
  for (Context& context : driver().contexts) context.sticky = CUDA_SUCCESS;
}

void convolt_sim_select_blocks(const std::int64_t* blocks, std::size_t count) {
  const auto lock = lock_when_idle();
  driver().options.only_blocks.assign(blocks, blocks + count);
}
