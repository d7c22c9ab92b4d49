#include "host/runtime/weight_store.hpp"

#include <fmt/core.h>

#include "host/reference/evaluate.hpp"
#include "host/runtime/cache.hpp"

namespace convolt {
namespace {

template <class Value>
std::string_view as_bytes(const std::vector<Value>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(Value)};
}

}  // namespace

class WeightStore::Loading {
 public:
  Loading(WeightStore& store, const Program& program, const Launcher& launcher)
      : store_(store),
        program_(program),
        launcher_(launcher),
        scope_(store.device_),
        stream_(make_stream(store.device_)) {}

  Held load(BufferId id) {
    const Buffer& buffer = program_.buffers[id];
    if (buffer.kind == Buffer::Kind::constant) return upload(constant(buffer.index));
    if (buffer.kind == Buffer::Kind::packed) return pack(buffer.index);
    if (buffer.kind != Buffer::Kind::table) return nullptr;
    const std::string_view table = as_bytes(program_.launches[buffer.index].call.table);
    return upload({digest(table), table});
  }

 private:
  /// Bytes on the host, and a key that only equal bytes have.
  struct Content {
    std::string key;
    std::string_view bytes;
    std::vector<float> computed;
  };

  Content constant(NodeId id) const {
    const Node& node = program_.graph[id];
    if (const auto* weight = node.as<op::Weight>())
      return {"weight " + weight->name, as_bytes(weight_of(node, store_.weights_).values)};
    Content content{.computed = evaluate_node(program_.graph, id, store_.weights_).values};
    content.bytes = as_bytes(content.computed);
    content.key = digest(content.bytes);
    return content;
  }

  template <class Fill>
  Held find_or_make(const std::string& key, Offset bytes, const Fill& fill) {
    if (Held known = store_.known_[key].lock()) return known;
    auto made = std::make_shared<const DeviceBuffer>(bytes, store_.device_);
    if (bytes > 0) fill(made->data());
    CONVOLT_CUDA(cuStreamSynchronize, stream_.get());
    store_.known_[key] = made;
    return made;
  }

  Held upload(const Content& content) {
    return find_or_make(content.key, std::ssize(content.bytes), [&](char* target) {
      CONVOLT_CUDA(cuMemcpyHtoDAsync, device_address(target), content.bytes.data(), content.bytes.size(),
                   stream_.get());
    });
  }

  Held pack(int index) {
    const Launch& launch = program_.setup[index];
    const Address& from = launch.address_of(Role::input);
    const Address& to = launch.address_of(Role::output);
    const Content filter = constant(program_.buffers[from.buffer].index);
    const std::string key = fmt::format("{} {} {} {}", digest(filter.key), from.bytes,
                                        launch.call.kernel.config, digest(as_bytes(launch.call.args)));
    Held source;
    return find_or_make(key, program_.buffers[to.buffer].bytes, [&](char* target) {
      source = upload(filter);
      memory_.buffers[from.buffer] = source->data();
      memory_.buffers[to.buffer] = target;
      launcher_.setup(index, memory_).launch(stream_.get(), false);
    });
  }

  WeightStore& store_;
  const Program& program_;
  const Launcher& launcher_;
  SetupScope scope_;
  std::shared_ptr<CUstream_st> stream_;
  Memory memory_{std::vector<char*>(program_.buffers.size())};
};

std::vector<WeightStore::Held> WeightStore::load(const Program& program, const Launcher& launcher) {
  std::erase_if(known_, [](const auto& entry) { return entry.second.expired(); });
  Loading loading(*this, program, launcher);
  std::vector<Held> held(program.buffers.size());
  for (const Launch& launch : program.launches) {
    for (const Address& address : launch.addresses()) {
      if (!held[address.buffer]) held[address.buffer] = loading.load(address.buffer);
    }
  }
  return held;
}

}  // namespace convolt
