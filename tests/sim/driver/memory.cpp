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
  return std::make_shared<Allocation>(size, device, Allocation::device_memory);
}

std::shared_ptr<Allocation> freeable(u64 address, Allocation::Kind kind) {
  auto found = allocation_at(address);
  require(found && found->address == address && found->kind == kind,
          "{:#x} is not the start of a live allocation", address);
  return found;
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
    map_memory(allocation);
  });
}

CUresult cuMemFree(CUdeviceptr pointer) {
  return call(__func__, [&] {
    forbid_during_capture();
    if (pointer != 0) unmap_memory(*freeable(pointer, Allocation::device_memory));
  });
}

CUresult cuMemAllocAsync(CUdeviceptr* pointer, size_t size, CUstream stream) {
  return call(__func__, [&] {
    out(pointer) = 0;
    if (size == 0) return;
    const auto allocation = reserve(size);
    enqueue(stream, {CU_GRAPH_NODE_TYPE_MEM_ALLOC, [=] {
                       require(!allocation_at(allocation->address),
                               "a graph was launched again before its allocation was freed");
                       map_memory(allocation);
                     }});
    std::erase_if(captured_allocations(), [](const auto& entry) { return entry.second.expired(); });
    if (is_capturing(stream)) captured_allocations()[allocation->address] = allocation;
    *pointer = allocation->address;
  });
}

// A pool holds nothing here, so its handle only has to say which device it is for.
CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  return call(__func__, [&] {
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
    enqueue(stream, {CU_GRAPH_NODE_TYPE_MEM_FREE,
                     [=] { unmap_memory(*freeable(pointer, Allocation::device_memory)); }});
  });
}

CUresult cuMemAllocHost(void** pointer, size_t size) {
  return call(__func__, [&] {
    forbid_during_capture();
    const auto allocation = std::make_shared<Allocation>(size, current_context().device, Allocation::pinned);
    out(pointer) = allocation->data();
    map_memory(allocation);
  });
}

CUresult cuMemFreeHost(void* pointer) {
  return call(__func__, [&] {
    forbid_during_capture();
    unmap_memory(*freeable(reinterpret_cast<u64>(pointer), Allocation::pinned));
  });
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr pointer) {
  return call(__func__, [&] {
    auto found = allocation_at(pointer);
    for (const auto& [start, captured] : captured_allocations()) {
      if (const auto held = captured.lock(); held && held->holds(pointer, 1)) found = held;
    }
    // Programs ask this of host pointers on purpose, so the refusal goes unreported.
    require(found != nullptr, "");
    const auto give = [&]<class T>(T answer) { out(static_cast<T*>(value)) = answer; };
    switch (attribute) {
      case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return give(found->device);
      case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return give(found->kind == Allocation::pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
      case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return give(found->address);
      case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return give(found->size);
      default:
        fail(CUDA_ERROR_INVALID_VALUE, "attribute {} is not simulated", static_cast<int>(attribute));
    }
  });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  return call("cuMemcpyHtoD", [&] {
    const DeviceRange range(to, size, stream);
    transfer(stream, CU_GRAPH_NODE_TYPE_MEMCPY, size, [=] { std::memcpy(range.data(), from, size); });
  });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  return call("cuMemcpyDtoH", [&] {
    const DeviceRange range(from, size, stream);
    transfer(stream, CU_GRAPH_NODE_TYPE_MEMCPY, size, [=] { std::memcpy(to, range.data(), size); });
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

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t size) {
  return cuMemcpyHtoDAsync(to, from, size, nullptr);
}
CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t size) {
  return cuMemcpyDtoHAsync(to, from, size, nullptr);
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
