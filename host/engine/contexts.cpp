#include "host/engine/contexts.hpp"

#include "host/runtime/buffer.hpp"

namespace convolt {

void Contexts::run(const Engine& engine, std::span<const Binding> inputs, std::span<const Binding> outputs,
                   Stream stream, const ScratchAllocator& allocate) {
  const std::lock_guard lock(mutex_);
  Entry& entry = entry_for(engine, stream);
  const std::int64_t bytes = engine.plan().arena().bytes;
  if (!allocate) grow(*entry.arena, bytes, engine.device());
  void* const arena = allocate && bytes > 0 ? allocate(bytes) : entry.arena->data();
  if (!entry.context) entry.context = engine.context(arena, bytes);
  entry.context->set_arena(arena, bytes);
  entry.context->run(inputs, outputs, stream);
}

Contexts::Entry& Contexts::entry_for(const Engine& engine, Stream stream) {
  const DeviceScope scope(engine.device());
  // A graph may be replayed at any time and on any stream, so it gets memory of its own, for good.
  if (is_capturing(stream)) return captured_.emplace_back(Entry{engine});
  const Key key{stream_id(stream), &engine.state()};
  return recent_.get(key, [&] {
    Entry entry{engine};
    for (const auto& other : recent_.entries()) {
      if (other.key.first == key.first) entry.arena = other.value.arena;
    }
    return entry;
  });
}

}  // namespace convolt
