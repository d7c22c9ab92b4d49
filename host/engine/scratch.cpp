#include "host/engine/scratch.hpp"

#include <map>
#include <mutex>

#include "host/base/error.hpp"
#include "host/plan/arena.hpp"
#include "host/runtime/buffer.hpp"

namespace convolt {
namespace {

/// The most that stays allocated between calls.
constexpr std::int64_t kept_bytes = 128 << 20;

/// Null if the card has none, as some virtual GPUs. The driver's own pool gives its memory back at every
/// synchronisation, which makes the next call slow.
CUmemoryPool scratch_pool(int device) {
  static std::mutex mutex;
  static std::map<int, CUmemoryPool> pools;
  const std::lock_guard lock(mutex);
  if (const auto known = pools.find(device); known != pools.end()) return known->second;
  if (!device_attribute(device, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)) return pools[device] = nullptr;
  const CUmemPoolProps properties{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                  .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
  CUmemoryPool pool = nullptr;
  CONVOLT_CUDA(cuMemPoolCreate, &pool, &properties);
  pools[device] = pool;
  cuuint64_t threshold = kept_bytes;
  CONVOLT_CUDA(cuMemPoolSetAttribute, pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold);
  return pool;
}

/// A graph may be replayed at any time and on any stream, so its memory is its own, and is never freed.
DeviceBuffer buffer_for_graph(std::int64_t bytes, int device) {
  static std::mutex mutex;
  static auto* kept = new std::vector<DeviceBuffer>;
  const std::lock_guard lock(mutex);
  return kept->emplace_back(bytes, device);
}

/// A thread's calls on one stream cannot overlap, so they share a buffer. Two threads' launches may
/// interleave.
DeviceBuffer buffer_for_stream(std::int64_t bytes, int device, Stream stream) {
  constexpr std::size_t kept_streams = 8;
  thread_local std::map<std::pair<int, unsigned long long>, DeviceBuffer> buffers;
  if (bytes > kept_bytes) return DeviceBuffer(bytes, device);
  const std::pair key(device, stream_id(stream));
  if (!buffers.contains(key) && buffers.size() == kept_streams) buffers.erase(buffers.begin());
  grow(buffers[key], bytes, device);
  return buffers[key];
}

}  // namespace

Scratch::Scratch(std::int64_t bytes, const ScratchAllocator& allocate, int device, Stream stream)
    : device_(device), stream_(stream) {
  if (bytes == 0) return;
  if (allocate) {
    data_ = static_cast<char*>(allocate(bytes));
    if (!data_) throw input_error("the scratch allocator gave a null pointer for {} bytes", bytes);
    if (device_address(data_) % arena_alignment != 0)
      throw input_error("scratch memory must be aligned to {} bytes", arena_alignment);
    return;
  }
  const SetupScope scope(device);
  if (CUmemoryPool pool = scratch_pool(device)) {
    CUdeviceptr address = 0;
    CONVOLT_CUDA(cuMemAllocFromPoolAsync, &address, bytes, pool, stream);
    data_ = reinterpret_cast<char*>(address);
    is_pooled_ = true;
  } else {
    buffer_ =
        is_capturing(stream) ? buffer_for_graph(bytes, device) : buffer_for_stream(bytes, device, stream);
    data_ = buffer_.data();
  }
}

Scratch::~Scratch() {
  if (!is_pooled_) return;
  ignoring_errors([&] {
    const SetupScope scope(device_);
    CONVOLT_CUDA(cuMemFreeAsync, device_address(data_), stream_);
  });
}

}  // namespace convolt
