// The CUDA driver, in the primary contexts, where the runtime API and PyTorch keep their memory and streams.
#pragma once

#include <cuda.h>

#include <memory>
#include <optional>

#include "convolt/device.hpp"
#include "host/runtime/library.hpp"

/// Calls a function of the driver, and throws MachineError if it fails.
#define CONVOLT_CUDA(function, ...) ::convolt::check_cuda(CONVOLT_TRY_CUDA(function, __VA_ARGS__), #function)

/// Calls it and gives its result.
#define CONVOLT_TRY_CUDA(function, ...) CONVOLT_SYMBOL(::convolt::driver(), function)(__VA_ARGS__)

namespace convolt {

/// Initialised. Throws MachineError if there is no driver, no GPU, or too old a driver.
const Library& driver();

/// Ends a message about running out of memory.
constexpr const char* memory_advice = "; use a smaller batch, or f16";

void check_cuda(CUresult result, const char* function);

inline CUdeviceptr device_address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

/// Makes a device's primary context current while it lives.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  // What undoes a scope is looked up first, so that undoing it cannot throw.
  decltype(&cuCtxPopCurrent) pop_ = CONVOLT_SYMBOL(driver(), cuCtxPopCurrent);
};

/// Also lets this thread allocate and load modules while a stream is being captured.
class SetupScope : DeviceScope {
 public:
  explicit SetupScope(int device);
  ~SetupScope();

 private:
  decltype(&cuThreadExchangeStreamCaptureMode) exchange_ =
      CONVOLT_SYMBOL(driver(), cuThreadExchangeStreamCaptureMode);
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

/// For cleaning up, where a failure can be dropped: after a fault or at exit the driver has ended all work
/// and freed everything already.
template <class Action>
void ignoring_errors(const Action& action) noexcept {
  try {
    action();
  } catch (...) {  // NOLINT(bugprone-empty-catch): see above.
  }
}

/// Owns something of the driver's. `release` runs in its device's context.
template <class Handle, class Release>
std::shared_ptr<Handle> owned(Handle* handle, int device, Release release) {
  return {handle, [=](Handle* old) noexcept {
            ignoring_errors([&] {
              const SetupScope scope(device);
              release(old);
            });
          }};
}

/// A stream that does not wait for the default one.
std::shared_ptr<CUstream_st> make_stream(int device);

/// An event that keeps no time.
std::shared_ptr<CUevent_st> make_event(int device);

/// The stream's context must be current for these two.
bool is_capturing(Stream stream);
/// Unlike its handle, no other stream ever has it. The stream must not be capturing.
unsigned long long stream_id(Stream stream);

int device_attribute(int device, CUdevice_attribute which);

/// The GPU whose memory a pointer is in. None for managed or host memory, which any of several may use.
std::optional<int> device_holding(const void* pointer);
/// None for the default streams, which every GPU has.
std::optional<int> device_of(Stream stream);

}  // namespace convolt
