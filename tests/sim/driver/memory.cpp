// Allocation, copies and fills.
#include <algorithm>

#include "tests/sim/driver/driver.hpp"

namespace convolt::sim {
namespace {

u64 free_bytes(int device) {
  return driver().model.memory - std::min(memory_in_use(device), driver().model.memory);
}

std::shared_ptr<Allocation> reserve(size_t size) {
  const int device = current_context().device;
  require(size > 0, "the size is 0");
  if (size > free_bytes(device))
    fail(CUDA_ERROR_OUT_OF_MEMORY, "{} bytes were asked for and {} are free", size, free_bytes(device));
  ++driver().driver_counters.allocations;
  return std::make_shared<Allocation>(size, device, Allocation::device_memory);
}

std::shared_ptr<Allocation> freeable(u64 address, Allocation::Kind kind) {
  auto found = allocation_at(address);
  require(found && found->address == address && found->kind == kind,
          "{:#x} is not the start of a live allocation", address);
  return found;
}

void add_memory(const std::shared_ptr<Allocation>& allocation) {
  map_memory(allocation);
  ++driver().live_allocations;
}

/// It waits for nothing, which the driver's header allows, so work that is still queued on it faults.
void remove_memory(u64 address, Allocation::Kind kind) {
  unmap_memory(*freeable(address, kind));
  --driver().live_allocations;
}

/// Managed memory is pinned memory here, which the host and every device can reach. These are its addresses.
std::set<u64>& managed_allocations() {
  static auto* addresses = new std::set<u64>;
  return *addresses;
}

u64 allocate_pinned(size_t size) {
  forbid_during_capture();
  const auto allocation = std::make_shared<Allocation>(size, current_context().device, Allocation::pinned);
  add_memory(allocation);
  ++driver().driver_counters.allocations;
  return allocation->address;
}

void require_pools() {
  if (!driver().has_pools) fail(CUDA_ERROR_NOT_SUPPORTED, "the device has no memory pools");
}

/// Memory allocated in a capture exists only while its graph runs; until then it is found here.
std::map<u64, std::weak_ptr<Allocation>>& captured_allocations() {
  static auto* allocations = new std::map<u64, std::weak_ptr<Allocation>>;
  return *allocations;
}

/// A range that is checked when work is queued and again when it runs, which for a graph is later.
struct DeviceRange {
  DeviceRange(u64 address, u64 size, CUstream stream)
      : address(address), size(size), device(current_context().device) {
    if (size > 0 && !is_capturing(stream)) allocation_for(address, size, device, CUDA_ERROR_INVALID_VALUE);
  }

  u8* data() const {
    const auto allocation = allocation_for(address, size, device, CUDA_ERROR_ILLEGAL_ADDRESS);
    return allocation->data() + (address - allocation->address);
  }

  u64 address, size;
  int device;
};

bool is_pageable(const void* host) { return !allocation_at(reinterpret_cast<u64>(host)); }

/// The host's side of a copy, when the copy runs.
template <class Byte>
Byte* checked_host(Byte* host, u64 size, bool pageable) {
  if (!pageable) allocation_for(reinterpret_cast<u64>(host), size, 0, CUDA_ERROR_ILLEGAL_ADDRESS);
  return host;
}

std::shared_ptr<Allocation> pointed_at(u64 pointer) {
  for (const auto& [start, captured] : captured_allocations()) {
    if (auto held = captured.lock(); held && held->holds(pointer, 1)) return held;
  }
  return allocation_at(pointer);
}

/// With no allocation, the values that the driver gives for a pointer that it does not know.
void read_attribute(void* value, CUpointer_attribute attribute, const Allocation* found) {
  const auto give = [&]<class T>(T answer) { out(static_cast<T*>(value)) = answer; };
  const bool managed = found && managed_allocations().contains(found->address);
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return give(found ? found->device : int{CU_DEVICE_INVALID});
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      if (!found) return give(0U);
      return give(found->kind == Allocation::pinned && !managed ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return give(unsigned{managed});
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return give(found ? found->address : 0);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return give(found ? found->size : 0);
    default:
      fail(CUDA_ERROR_INVALID_VALUE, "attribute {} is not simulated", static_cast<int>(attribute));
  }
}

/// The calls that have no stream wait for the legacy one.
CUresult wait_for_legacy_stream() {
  return call("cuStreamSynchronize", [] { synchronize(nullptr); });
}

void transfer(CUstream stream, CUgraphNodeType type, u64 size, std::function<void()> work) {
  if (size > 0) enqueue(stream, {type, std::move(work)});
}

template <class T>
CUresult fill(const char* name, CUdeviceptr to, T value, size_t count, CUstream stream) {
  return call(name, [&] {
    require(to % sizeof(T) == 0, "the address is not a multiple of {}", sizeof(T));
    const DeviceRange range(to, count * sizeof(T), stream);
    transfer(stream, CU_GRAPH_NODE_TYPE_MEMSET, count,
             [=] { std::fill_n(reinterpret_cast<T*>(range.data()), count, value); });
  });
}

}  // namespace
}  // namespace convolt::sim

using namespace convolt::sim;

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return call(__func__, [&] {
    out(free) = free_bytes(current_context().device);
    out(total) = driver().model.memory;
  });
}

CUresult cuMemAlloc(CUdeviceptr* pointer, size_t size) {
  return call(__func__, [&] {
    forbid_during_capture();
    const auto allocation = reserve(size);
    out(pointer) = allocation->address;
    add_memory(allocation);
  });
}

CUresult cuMemAllocManaged(CUdeviceptr* pointer, size_t size, unsigned flags) {
  return call(__func__, [&] {
    require(size > 0 && flags == CU_MEM_ATTACH_GLOBAL,
            "the size is 0, or the memory is not for every stream");
    managed_allocations().insert(out(pointer) = allocate_pinned(size));
  });
}

CUresult cuMemFree(CUdeviceptr pointer) {
  return call(__func__, [&] {
    forbid_during_capture();
    if (pointer != 0)
      remove_memory(pointer,
                    managed_allocations().erase(pointer) ? Allocation::pinned : Allocation::device_memory);
  });
}

CUresult cuMemAllocAsync(CUdeviceptr* pointer, size_t size, CUstream stream) {
  return call(__func__, [&] {
    require_pools();
    out(pointer) = 0;
    if (size == 0) return;
    const bool captured = is_capturing(stream);
    const auto allocation = reserve(size);
    *pointer = allocation->address;
    if (!captured) return add_memory(allocation);
    enqueue(stream, {CU_GRAPH_NODE_TYPE_MEM_ALLOC, [=] {
                       require(!allocation_at(allocation->address),
                               "a graph was launched again before its allocation was freed");
                       add_memory(allocation);
                     }});
    std::erase_if(captured_allocations(), [](const auto& entry) { return entry.second.expired(); });
    captured_allocations()[allocation->address] = allocation;
  });
}

// A pool holds nothing here, so its handle only has to say which device it is for.
CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  return call(__func__, [&] {
    require_pools();
    require(out(properties).allocType == CU_MEM_ALLOCATION_TYPE_PINNED &&
                properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE,
            "a pool must be of pinned memory on a device");
    out(pool) = reinterpret_cast<CUmemoryPool>(&context_of_device(properties->location.id));
  });
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
  return call(__func__, [&] {
    require(pool && value && attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
            "only the release threshold is simulated");
  });
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* pointer, size_t size, CUmemoryPool pool, CUstream stream) {
  const CUresult result = call(__func__, [&] {
    require(reinterpret_cast<Context*>(pool) == &current_context(), "the pool belongs to another device");
  });
  return result == CUDA_SUCCESS ? cuMemAllocAsync(pointer, size, stream) : result;
}

CUresult cuMemFreeAsync(CUdeviceptr pointer, CUstream stream) {
  return call(__func__, [&] {
    if (pointer == 0) return;
    if (is_capturing(stream))
      require(captured_allocations().contains(pointer), "a capture can free only what a capture allocated");
    else
      freeable(pointer, Allocation::device_memory);
    enqueue(stream,
            {CU_GRAPH_NODE_TYPE_MEM_FREE, [=] { remove_memory(pointer, Allocation::device_memory); }});
  });
}

CUresult cuMemAllocHost(void** pointer, size_t size) {
  return call(__func__, [&] { out(pointer) = reinterpret_cast<void*>(allocate_pinned(size)); });
}

CUresult cuMemFreeHost(void* pointer) {
  return call(__func__, [&] {
    forbid_during_capture();
    remove_memory(reinterpret_cast<u64>(pointer), Allocation::pinned);
  });
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr pointer) {
  return call(__func__, [&] {
    const auto found = pointed_at(pointer);
    // Programs ask this of host pointers on purpose, so the refusal goes unreported.
    require(found != nullptr, "");
    read_attribute(value, attribute, found.get());
  });
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** values,
                                CUdeviceptr pointer) {
  return call(__func__, [&] {
    for (unsigned i = 0; i < count; ++i) read_attribute(values[i], attributes[i], pointed_at(pointer).get());
  });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  return call("cuMemcpyHtoD", [&] {
    const DeviceRange range(to, size, stream);
    const bool pageable = is_pageable(from);
    // The driver stages pageable memory before it returns, unless it is capturing.
    const auto staged = pageable && !is_capturing(stream)
                            ? std::make_shared<const std::string>(static_cast<const char*>(from), size)
                            : nullptr;
    transfer(stream, CU_GRAPH_NODE_TYPE_MEMCPY, size, [=] {
      std::memcpy(range.data(), staged ? staged->data() : checked_host(from, size, pageable), size);
    });
  });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  return call("cuMemcpyDtoH", [&] {
    const DeviceRange range(from, size, stream);
    transfer(stream, CU_GRAPH_NODE_TYPE_MEMCPY, size, [=, pageable = is_pageable(to)] {
      std::memcpy(checked_host(to, size, pageable), range.data(), size);
    });
  });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return call("cuMemcpyDtoD", [&] {
    const DeviceRange target(to, size, stream), source(from, size, stream);
    transfer(stream, CU_GRAPH_NODE_TYPE_MEMCPY, size,
             [=] { std::memmove(target.data(), source.data(), size); });
  });
}

CUresult cuMemsetD8Async(CUdeviceptr to, u8 value, size_t count, CUstream stream) {
  return fill("cuMemsetD8", to, value, count, stream);
}
CUresult cuMemsetD16Async(CUdeviceptr to, u16 value, size_t count, CUstream stream) {
  return fill("cuMemsetD16", to, value, count, stream);
}
CUresult cuMemsetD32Async(CUdeviceptr to, u32 value, size_t count, CUstream stream) {
  return fill("cuMemsetD32", to, value, count, stream);
}

// From pageable memory, it returns once the bytes are staged, which is before they have arrived.
CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t size) {
  CUresult result = wait_for_legacy_stream();
  if (result == CUDA_SUCCESS) result = cuMemcpyHtoDAsync(to, from, size, nullptr);
  return result == CUDA_SUCCESS && !is_pageable(from) ? wait_for_legacy_stream() : result;
}
CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t size) {
  const CUresult result = cuMemcpyDtoHAsync(to, from, size, nullptr);
  return result == CUDA_SUCCESS ? wait_for_legacy_stream() : result;
}
CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return cuMemcpyDtoDAsync(to, from, size, nullptr);
}
CUresult cuMemsetD8(CUdeviceptr to, u8 value, size_t count) {
  return cuMemsetD8Async(to, value, count, nullptr);
}
CUresult cuMemsetD16(CUdeviceptr to, u16 value, size_t count) {
  return cuMemsetD16Async(to, value, count, nullptr);
}
CUresult cuMemsetD32(CUdeviceptr to, u32 value, size_t count) {
  return cuMemsetD32Async(to, value, count, nullptr);
}
