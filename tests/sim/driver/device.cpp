// Devices and contexts.
#include <algorithm>
#include <charconv>
#include <cstdio>
#include <cstdlib>

#include "tests/sim/driver/driver.hpp"

namespace convolt::sim {
namespace {

constexpr std::array<Model, 4> models = {{
    {80, "Simulated A100", 108, 2048, 166912, 40 << 20, 1410000, 1593000, 5120, u64{80} << 30},
    {86, "Simulated RTX 3090", 82, 1536, 101376, 6 << 20, 1695000, 9751000, 384, u64{24} << 30},
    {90, "Simulated H100", 132, 2048, 232448, 50 << 20, 1980000, 2619000, 5120, u64{80} << 30},
    {120, "Simulated RTX 5090", 170, 1536, 101376, 96 << 20, 2407000, 14001000, 512, u64{32} << 30},
}};

// A plain array, since calls may come after this thread's destructors have run.
thread_local std::array<Context*, 64> context_stack;
thread_local size_t context_depth = 0;

u64 setting(const char* name, u64 otherwise) {
  const char* text = std::getenv(name);
  if (!text || !*text) return otherwise;
  u64 value = 0;
  const auto [end, error] = std::from_chars(text, text + std::strlen(text), value);
  require(error == std::errc() && !*end, "{} must be a whole number, not '{}'", name, text);
  return value;
}

void initialise() {
  const u64 architecture = setting("CONVOLT_SIM_ARCH", 90), devices = setting("CONVOLT_SIM_DEVICES", 1);
  const auto* model = std::ranges::find(models, architecture, &Model::architecture);
  require(model != models.end(), "CONVOLT_SIM_ARCH must be 80, 86, 90 or 120, not {}", architecture);
  require(devices <= 16, "CONVOLT_SIM_DEVICES must be at most 16, not {}", devices);
  if (devices == 0) fail(CUDA_ERROR_NO_DEVICE, "CONVOLT_SIM_DEVICES is 0");
  driver().model = *model;
  driver().model.memory = setting("CONVOLT_SIM_MEMORY", model->memory);
  driver().has_pools = setting("CONVOLT_SIM_POOLS", 1) != 0;
  for (int device = 0; device < static_cast<int>(devices); ++device) driver().contexts.push_back({device});
  driver().initialised = true;
}

int attribute_of(const Model& model, CUdevice_attribute attribute) {
  const int architecture = static_cast<int>(model.architecture);
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return architecture / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return architecture % 10;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return model.multiprocessors;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
      return model.threads_per_multiprocessor;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR:
      return architecture == 86 ? 16 : architecture == 120 ? 24 : 32;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
      return 48 << 10;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      return model.shared_per_block;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
      return model.shared_per_block + int{shared_start};
    case CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK:
      return shared_start;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR:
      return 65536;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X:
      return 0x7fffffff;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z:
      return 65535;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
      return warp_size;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE:
      return model.l2_bytes;
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE:
      return model.clock_khz;
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE:
      return model.memory_clock_khz;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH:
      return model.bus_bits;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
      return 1;
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
      return driver().has_pools;
    case CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH:
    case CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED:
      return architecture >= 90;
    default:
      fail(CUDA_ERROR_INVALID_VALUE, "attribute {} is not simulated", static_cast<int>(attribute));
  }
}

Context& context_of(CUcontext handle) {
  const auto found =
      std::ranges::find(driver().contexts, reinterpret_cast<Context*>(handle), [](Context& c) { return &c; });
  if (found == driver().contexts.end()) fail(CUDA_ERROR_INVALID_CONTEXT, "the handle is no context");
  return *found;
}

void push_context(CUcontext handle) {
  Context& context = context_of(handle);
  require(context_depth < context_stack.size(), "{} contexts were pushed and not popped", context_depth);
  context_stack[context_depth++] = &context;
}

CUcontext top_context() {
  return context_depth ? reinterpret_cast<CUcontext>(context_stack[context_depth - 1]) : nullptr;
}

}  // namespace

Context& context_of_device(CUdevice device) {
  if (static_cast<size_t>(device) >= driver().contexts.size())
    fail(CUDA_ERROR_INVALID_DEVICE, "there is no device {}", device);
  return driver().contexts[device];
}

Context& current_context() {
  if (context_depth == 0) fail(CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
  Context& context = *context_stack[context_depth - 1];
  if (context.retained == 0) fail(CUDA_ERROR_INVALID_CONTEXT, "the current context has been released");
  if (context.sticky != CUDA_SUCCESS) fail(context.sticky, "");
  return context;
}

}  // namespace convolt::sim

using namespace convolt::sim;

CUresult cuInit(unsigned flags) {
  return call_uninitialised(__func__, [&] {
    require(flags == 0, "the flags must be 0");
    if (!driver().initialised) initialise();
  });
}

CUresult cuDriverGetVersion(int* version) {
  return call_uninitialised(__func__, [&] {
    out(version) = static_cast<int>(setting("CONVOLT_SIM_DRIVER_VERSION", CUDA_VERSION));
  });
}

CUresult cuDeviceGetCount(int* count) {
  return call(__func__, [&] { out(count) = static_cast<int>(driver().contexts.size()); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return call(__func__, [&] { out(device) = context_of_device(ordinal).device; });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return call(__func__, [&] {
    context_of_device(device), std::snprintf(&out(name), length, "%s", driver().model.name);
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return call(__func__,
              [&] { context_of_device(device), out(value) = attribute_of(driver().model, attribute); });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return call(__func__, [&] { context_of_device(device), out(bytes) = driver().model.memory; });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return call(__func__, [&] {
    out(context) = reinterpret_cast<CUcontext>(&context_of_device(device));
    ++context_of_device(device).retained;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return call(__func__, [&] {
    Context& context = context_of_device(device);
    if (context.retained == 0) fail(CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
    --context.retained;
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return call(__func__, [&] { push_context(context); });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return call(__func__, [&] {
    if (context_depth == 0) fail(CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
    if (context) *context = top_context();
    --context_depth;
  });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return call(__func__, [&] {
    context_depth -= context_depth > 0;
    if (context) push_context(context);
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return call(__func__, [&] { out(context) = top_context(); });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return call(__func__, [&] { out(device) = current_context().device; });
}

CUresult cuCtxGetDevice_v2(CUdevice* device, CUcontext context) {
  if (!context) return cuCtxGetDevice(device);
  return call(__func__, [&] { out(device) = context_of(context).device; });
}
