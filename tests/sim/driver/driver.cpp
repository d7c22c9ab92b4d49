// What every driver call goes through, the names of errors, and the probe.
#include "tests/sim/driver/driver.hpp"

#include <cstdio>

namespace convolt::sim {
namespace {

// A plain pointer, since calls may come after this thread's destructors have run.
thread_local std::vector<std::function<void()>>* queued = nullptr;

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

}  // namespace

Driver& driver() {
  // Never destroyed: a program's static destructors may still call the driver.
  static auto* state = new Driver;
  return *state;
}

void run_unlocked(std::function<void()> work) {
  queued->emplace_back([work = std::move(work), context = &current_context()] {
    try {
      work();
    } catch (const Fault& fault) {
      const std::lock_guard lock(driver().mutex);
      report(fault.what());
      context->sticky = fault.code;
    }
  });
}

CUresult call_uninitialised(const char* name, const std::function<void()>& body) {
  std::vector<std::function<void()>> work_list;
  queued = &work_list;
  std::unique_lock lock(driver().mutex);
  try {
    body();
    lock.unlock();
    for (const auto& work : work_list) work();
    return CUDA_SUCCESS;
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

void convolt_sim_reset_counters() {
  const std::lock_guard lock(driver().mutex);
  driver().counters = {};
  driver().options.count_traffic = true;
  forget_touched_sectors();
}

void convolt_sim_read_counters(Counters* counters) {
  const std::lock_guard lock(driver().mutex);
  *counters = driver().counters;
  driver().options.count_traffic = false;
}

const char* convolt_sim_last_fault() {
  thread_local std::string text;
  const std::lock_guard lock(driver().mutex);
  text = driver().last_fault;
  return text.c_str();
}

void convolt_sim_clear_fault() {
  const std::lock_guard lock(driver().mutex);
  driver().last_fault.clear();
  for (Context& context : driver().contexts) context.sticky = CUDA_SUCCESS;
}

void convolt_sim_select_blocks(const std::int64_t* blocks, std::size_t count) {
  const std::lock_guard lock(driver().mutex);
  driver().options.only_blocks.assign(blocks, blocks + count);
}
