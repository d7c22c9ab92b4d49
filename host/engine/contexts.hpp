#pragma once

#include <list>
#include <mutex>

#include "convolt/engine.hpp"
#include "convolt/functions.hpp"
#include "host/base/lru_cache.hpp"

namespace convolt {

/// Runs engines of one GPU from any thread and on any stream, and keeps the contexts that it has used lately.
/// Unless the caller has an allocator, those of one stream share an arena, as their runs cannot overlap.
class Contexts {
 public:
  void run(const Engine& engine, std::span<const Binding> inputs, std::span<const Binding> outputs,
           Stream stream, const ScratchAllocator& allocate);

 private:
  using Key = std::pair<unsigned long long, const Engine::State*>;  ///< The first is a stream's id.

  struct Entry {
    Engine engine;
    std::shared_ptr<DeviceBuffer> arena = std::make_shared<DeviceBuffer>();
    std::optional<Context> context;
  };

  Entry& entry_for(const Engine& engine, Stream stream);

  std::mutex mutex_;
  LruCache<Key, Entry> recent_{64};
  std::list<Entry> captured_;
};

}  // namespace convolt
