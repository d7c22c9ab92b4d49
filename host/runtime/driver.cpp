#include "host/runtime/driver.hpp"

#include <array>
#include <atomic>

#include "host/base/error.hpp"

namespace convolt {
namespace {

const Library& opened_driver() {
  static const Library library("libcuda.so.1",
                               "convolt needs an NVIDIA driver for CUDA 13 (R580 or later) to use a GPU");
  return library;
}

int count_devices() {
  int count = 0;
  CONVOLT_CUDA(cuDeviceGetCount, &count);
  return count;
}

CUdevice handle_of(int device) {
  const int count = count_devices();
  if (device < 0 || device >= count)
    throw machine_error("there is no GPU {}; this machine has {}, numbered from 0", device, count);
  CUdevice handle = 0;
  CONVOLT_CUDA(cuDeviceGet, &handle, device);
  return handle;
}

CUcontext primary_context(int device) {
  static std::array<std::atomic<CUcontext>, 256> contexts;
  if (device >= 0 && device < std::ssize(contexts) && contexts[device]) return contexts[device];
  // It is never released, so retaining it twice in a race does no harm.
  CUcontext context = nullptr;
  CONVOLT_CUDA(cuDevicePrimaryCtxRetain, &context, handle_of(device));
  return contexts.at(device) = context;
}

}  // namespace

void check_cuda(CUresult result, const char* function) {
  if (result == CUDA_SUCCESS) return;
  const char* name = nullptr;
  const char* meaning = nullptr;
  CONVOLT_SYMBOL(opened_driver(), cuGetErrorName)(result, &name);
  CONVOLT_SYMBOL(opened_driver(), cuGetErrorString)(result, &meaning);
  throw machine_error("{} failed with {}: {}{}", function, name ? name : std::to_string(result),
                      meaning ? meaning : "unknown error",
                      result == CUDA_ERROR_OUT_OF_MEMORY ? memory_advice : "");
}

const Library& driver() {
  static const Library& library = []() -> const Library& {
    int version = 0;
    check_cuda(CONVOLT_SYMBOL(opened_driver(), cuDriverGetVersion)(&version), "cuDriverGetVersion");
    if (version < 13000) {
      throw machine_error(
          "the NVIDIA driver is for CUDA {}.{}, and convolt needs CUDA 13; install driver R580 or later",
          version / 1000, version % 1000 / 10);
    }
    check_cuda(CONVOLT_SYMBOL(opened_driver(), cuInit)(0), "cuInit");
    return opened_driver();
  }();
  return library;
}

DeviceScope::DeviceScope(int device) { CONVOLT_CUDA(cuCtxPushCurrent, primary_context(device)); }

DeviceScope::~DeviceScope() {
  CUcontext popped = nullptr;
  pop_(&popped);
}

SetupScope::SetupScope(int device) : DeviceScope(device) {
  CONVOLT_CUDA(cuThreadExchangeStreamCaptureMode, &mode_);
}

SetupScope::~SetupScope() { exchange_(&mode_); }

std::shared_ptr<CUstream_st> make_stream(int device) {
  const SetupScope scope(device);
  CUstream stream = nullptr;
  CONVOLT_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  return owned(stream, device, [](CUstream old) { CONVOLT_CUDA(cuStreamDestroy, old); });
}

std::shared_ptr<CUevent_st> make_event(int device) {
  const SetupScope scope(device);
  CUevent event = nullptr;
  CONVOLT_CUDA(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
  return owned(event, device, [](CUevent old) { CONVOLT_CUDA(cuEventDestroy, old); });
}

bool is_capturing(Stream stream) {
  CUstreamCaptureStatus status{};
  CONVOLT_CUDA(cuStreamIsCapturing, stream, &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

unsigned long long stream_id(Stream stream) {
  unsigned long long id = 0;
  CONVOLT_CUDA(cuStreamGetId, stream, &id);
  return id;
}

int device_attribute(int device, CUdevice_attribute which) {
  int value = 0;
  CONVOLT_CUDA(cuDeviceGetAttribute, &value, which, handle_of(device));
  return value;
}

std::optional<int> device_holding(const void* pointer) {
  static const int devices = count_devices();
  if (devices == 1) return 0;
  unsigned type = 0;
  unsigned managed = 0;
  int device = 0;
  CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                      CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  void* values[] = {&type, &managed, &device};
  if (pointer)
    CONVOLT_CUDA(cuPointerGetAttributes, std::size(values), attributes, values, device_address(pointer));
  return type == CU_MEMORYTYPE_DEVICE && !managed ? std::optional(device) : std::nullopt;
}

std::optional<int> device_of(Stream stream) {
  if (stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD) return {};
  CUcontext context = nullptr;
  CUdevice device = 0;
  CONVOLT_CUDA(cuStreamGetCtx, stream, &context);
  CONVOLT_CUDA(cuCtxGetDevice_v2, &device, context);
  return device;
}

int device_count() {
  try {
    return count_devices();
  } catch (const MachineError&) {
    return 0;
  }
}

DeviceFacts device_facts(int device) {
  const CUdevice handle = handle_of(device);
  std::array<char, 256> name{};
  CONVOLT_CUDA(cuDeviceGetName, name.data(), static_cast<int>(name.size()), handle);
  const auto of = [&](CUdevice_attribute which) { return device_attribute(device, which); };
  DeviceFacts facts{
      .name = name.data(),
      .arch = 10 * of(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
              of(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
      .multiprocessors = of(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
      .threads_per_multiprocessor = of(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR),
      .shared_bytes_per_multiprocessor = of(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
      .shared_bytes_per_block = of(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
      .l2_bytes = of(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE),
  };
  if (facts.arch < 80)
    throw machine_error("{} is sm_{}, and convolt needs sm_80 (Ampere) or later", facts.name, facts.arch);
  // Clocks and buses come from the architecture's typical card, so that a cache which `compile` filled for
  // that architecture holds the kernels that this GPU goes on to choose.
  const int like = facts.arch >= 120                    ? 120
                   : facts.arch >= 100                  ? 100
                   : facts.arch > 86 && facts.arch < 89 ? 86
                                                        : facts.arch;
  const DeviceFacts typical = typical_device(fmt::format("sm_{}", like));
  facts.clocks_per_us = typical.clocks_per_us;
  facts.memory_bytes_per_us = typical.memory_bytes_per_us * facts.multiprocessors / typical.multiprocessors;
  return facts;
}

void synchronize(Stream stream, int device) {
  const SetupScope scope(device);
  CONVOLT_CUDA(cuStreamSynchronize, stream);
}

}  // namespace convolt
