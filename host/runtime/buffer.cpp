#include "host/runtime/buffer.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "host/base/error.hpp"

namespace convolt {
namespace {

using Event = std::shared_ptr<CUevent_st>;

/// Every DeviceBuffer, by address, so that a bare pointer or a view into one finds it too.
class Buffers {
 public:
  void add(const char* data, std::int64_t bytes) {
    const std::lock_guard lock(mutex_);
    buffers_[data] = {data + bytes};
  }

  /// Gives the events that end its uses.
  std::vector<Event> remove(const char* data) {
    const std::lock_guard lock(mutex_);
    auto entry = buffers_.extract(data);
    return entry ? std::move(entry.mapped().uses) : std::vector<Event>();
  }

  bool hold_any(std::span<const Extent> extents) {
    const std::lock_guard lock(mutex_);
    return std::ranges::any_of(extents, [&](const Extent& extent) { return find(extent.begin) != nullptr; });
  }

  /// All the buffers that a stream uses share one event, so a call records just one.
  Event event_for(Stream stream, int device) {
    const std::pair key(device, stream_id(stream));
    const std::lock_guard lock(mutex_);
    if (Event known = events_[key].lock()) return known;
    std::erase_if(events_, [](const auto& entry) { return entry.second.expired(); });
    Event made = make_event(device);
    events_[key] = made;
    return made;
  }

  void add_use(std::span<const Extent> extents, const Event& event, int device) {
    const std::lock_guard lock(mutex_);
    for (const Extent& extent : extents) {
      Buffer* buffer = find(extent.begin);
      if (!buffer || std::ranges::count(buffer->uses, event) > 0) continue;
      // A buffer may outlive any number of streams.
      const SetupScope scope(device);
      std::erase_if(buffer->uses, [](const Event& use) {
        return CONVOLT_TRY_CUDA(cuEventQuery, use.get()) == CUDA_SUCCESS;
      });
      buffer->uses.push_back(event);
    }
  }

 private:
  struct Buffer {
    const char* end = nullptr;
    std::vector<Event> uses;
  };

  Buffer* find(const char* pointer) {
    const auto found = buffers_.lower_bound(pointer);
    return found != buffers_.end() && pointer < found->second.end ? &found->second : nullptr;
  }

  std::mutex mutex_;
  std::map<const char*, Buffer, std::greater<>> buffers_;
  std::map<std::pair<int, unsigned long long>, std::weak_ptr<CUevent_st>> events_;
};

Buffers& buffers() {
  // Never destroyed: a program's static destructors may still free tensors.
  static auto* all = new Buffers;
  return *all;
}

void wait_and_free(char* data) {
  // A wait fails only where the GPU has, and then runs nothing more.
  for (const Event& use : buffers().remove(data)) CONVOLT_TRY_CUDA(cuEventSynchronize, use.get());
  CONVOLT_CUDA(cuMemFree, device_address(data));
}

}  // namespace

DeviceBuffer::DeviceBuffer(std::int64_t bytes, int device) : size_(bytes), device_(device) {
  if (bytes < 0) throw input_error("a buffer cannot have {} bytes", bytes);
  const SetupScope scope(device);
  if (bytes == 0) return;
  CUdeviceptr address = 0;
  const CUresult result = CONVOLT_TRY_CUDA(cuMemAlloc, &address, bytes);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    std::size_t free = 0;
    std::size_t total = 0;
    CONVOLT_CUDA(cuMemGetInfo, &free, &total);
    throw machine_error("GPU {} is out of memory: {} bytes are needed and {} of {} are free{}", device, bytes,
                        free, total, memory_advice);
  }
  check_cuda(result, "cuMemAlloc");
  data_ = owned(reinterpret_cast<char*>(address), device, wait_and_free);
  buffers().add(data(), bytes);
}

void grow(DeviceBuffer& buffer, std::int64_t bytes, int device) {
  if (buffer.size() >= bytes) return;
  buffer = {};
  buffer = DeviceBuffer(bytes, device);
}

StreamUse::StreamUse(std::span<const Extent> extents, Stream stream, int device)
    : extents_(extents), stream_(stream), device_(device) {
  if (buffers().hold_any(extents) && !is_capturing(stream)) event_ = buffers().event_for(stream, device);
}

StreamUse::~StreamUse() {
  if (!event_) return;
  try {
    CONVOLT_CUDA(cuEventRecord, event_.get(), stream_);
    buffers().add_use(extents_, event_, device_);
  } catch (...) {
    // With no event to wait for later, the wait is now.
    ignoring_errors([&] { synchronize(stream_, device_); });
  }
}

}  // namespace convolt
