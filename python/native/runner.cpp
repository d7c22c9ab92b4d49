// A model on one device, for calls with any sizes, from any thread and on any stream.
#include <algorithm>
#include <list>
#include <mutex>

#include "convolt/engine.hpp"
#include "host/base/lru_cache.hpp"
#include "host/import/weights.hpp"
#include "host/reference/evaluate.hpp"
#include "host/runtime/buffer.hpp"
#include "host/summary/trace.hpp"
#include "python/native/arrays.hpp"
#include "python/native/network.hpp"

namespace convolt::python {
namespace {

template <class Tensors>
std::vector<Shape> shapes_of(const Tensors& tensors) {
  std::vector<Shape> shapes;
  shapes.reserve(tensors.size());
  for (const auto& tensor : tensors) shapes.push_back(tensor.shape);
  return shapes;
}

std::vector<TensorRef> refs_of(const std::vector<Array>& arrays) {
  std::vector<TensorRef> refs(arrays.size());
  std::ranges::transform(arrays, refs.begin(), ref_of);
  return refs;
}

/// The contexts that a model has used lately. Unless the caller has an allocator, those of one stream share
/// an arena, as their runs cannot overlap.
class Contexts {
 public:
  Contexts(Model model, int device) : model_(std::move(model)), device_(device) {}

  const Model& model() const { return model_; }

  void run(const std::vector<TensorRef>& inputs, const std::vector<TensorRef>& outputs, Stream stream,
           const ScratchAllocator& allocate) {
    const std::vector<Binding> from(inputs.begin(), inputs.end());
    const std::vector<Binding> to(outputs.begin(), outputs.end());
    const std::lock_guard lock(mutex_);
    Entry& entry = entry_for(shapes_of(inputs), stream);
    const std::int64_t bytes = entry.engine.plan().arena().bytes;
    if (!allocate) grow(*entry.arena, bytes, device_);
    void* const arena = allocate && bytes > 0 ? allocate(bytes) : entry.arena->data();
    if (!entry.context) entry.context = entry.engine.context(arena, bytes);
    entry.context->set_arena(arena, bytes);
    entry.context->run(from, to, stream);
  }

 private:
  using Key = std::pair<unsigned long long, std::vector<Shape>>;  ///< A stream's id, and the inputs' shapes.

  struct Entry {
    Engine engine;
    std::shared_ptr<DeviceBuffer> arena = std::make_shared<DeviceBuffer>();
    std::optional<Context> context;
  };

  Entry& entry_for(std::vector<Shape> shapes, Stream stream) {
    const DeviceScope scope(device_);
    // A graph may be replayed at any time and on any stream, so it gets memory of its own, for good.
    if (is_capturing(stream)) return captured_.emplace_back(Entry{model_.engine(shapes)});
    const Key key{stream_id(stream), std::move(shapes)};
    return recent_.get(key, [&] {
      Entry entry{model_.engine(key.second)};
      for (const auto& other : recent_.entries()) {
        if (other.key.first == key.first) entry.arena = other.value.arena;
      }
      return entry;
    });
  }

  Model model_;
  int device_;
  std::mutex mutex_;
  LruCache<Key, Entry> recent_{64};
  std::list<Entry> captured_;
};

class Runner {
 public:
  Runner(const Source& source, const nb::dict& arrays, const PlanOptions& options, std::optional<int> device)
      : source_(source), options_(options) {
    if (source.own_weights) weights_ = without_gil(source.own_weights);
    for (const auto& [name, array] : arrays)
      weights_[nb::cast<std::string>(name)] = read_host(ref_of(nb::cast<Array>(array)));
    if (device) gpu_.emplace(Model(source.network, std::move(weights_), options, *device), *device);
  }

  nb::list run_on_host_arrays(const std::vector<Array>& arrays) const {
    std::vector<HostTensor> outputs = without_gil([&] {
      std::vector<HostTensor> inputs;
      for (const TensorRef& tensor : refs_of(arrays)) inputs.push_back(read_host(tensor));
      if (gpu_) return gpu_->model().engine(shapes_of(inputs)).run(inputs);
      const Graph graph = trace(source_.network, shapes_of(inputs), options_.dtype).graph;
      require_weights(source_.network, graph, weights_, options_.strict);
      return evaluate(graph, inputs, weights_, options_.dtype);
    });
    nb::list results;
    for (HostTensor& output : outputs) results.append(to_numpy(std::move(output)));
    return results;
  }

  nb::tuple ports(const std::vector<Shape>& shapes) const {
    const Engine engine = without_gil([&] { return gpu_.value().model().engine(shapes); });
    const auto specs = [](const std::vector<Port>& ports) {
      return std::vector<TensorSpec>(ports.begin(), ports.end());
    };
    return nb::make_tuple(specs(engine.plan().inputs()), specs(engine.plan().outputs()));
  }

  void run(const std::vector<Array>& inputs, const std::vector<Array>& outputs, StreamHandle stream,
           nb::handle allocate) {
    const BorrowedScratch scratch(allocate);
    without_gil(
        [&] { gpu_.value().run(refs_of(inputs), refs_of(outputs), stream_of(stream), scratch.allocator()); });
  }

 private:
  Source source_;
  PlanOptions options_;
  Weights weights_;  ///< For the CPU.
  std::optional<Contexts> gpu_;
};

}  // namespace

void bind_runner(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Runner>(module, "Runner")
      .def(nb::init<const Source&, const nb::dict&, const PlanOptions&, std::optional<int>>(), "network"_a,
           "weights"_a, "options"_a, "device"_a.none())
      .def("run_on_host_arrays", &Runner::run_on_host_arrays)
      .def("ports", &Runner::ports)
      .def("run", &Runner::run, "inputs"_a, "outputs"_a, "stream"_a, "allocate"_a.none());
}

}  // namespace convolt::python
