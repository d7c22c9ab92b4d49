// A model on one device, for calls with any sizes, from any thread and on any stream.
#include <algorithm>
#include <list>
#include <mutex>
#include <thread>

#include "convolt/engine.hpp"
#include "host/reference/evaluate.hpp"
#include "host/runtime/driver.hpp"
#include "host/shape/trace.hpp"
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

/// The contexts that a model has used lately. Those of one stream share an arena, as their runs cannot
/// overlap.
class Contexts {
 public:
  Contexts(Model model, int device) : model_(std::move(model)), device_(device) {}
  Contexts(const Contexts&) = delete;
  Contexts& operator=(const Contexts&) = delete;

  ~Contexts() {
    try {
      if (!recent_.empty() || !captured_.empty()) wait_for_all();
    } catch (const MachineError&) {  // NOLINT(bugprone-empty-catch): a failed GPU runs nothing more.
    }
  }

  const Model& model() const { return model_; }

  void run(const std::vector<TensorRef>& inputs, const std::vector<TensorRef>& outputs, Stream stream) {
    const std::vector<Binding> from(inputs.begin(), inputs.end());
    const std::vector<Binding> to(outputs.begin(), outputs.end());
    const std::lock_guard lock(mutex_);
    const DeviceScope scope(device_);
    // A graph may be replayed at any time and on any stream, so it gets memory of its own, for good.
    Context& context = is_capturing(stream)
                           ? captured_.emplace_back(model_.engine(shapes_of(inputs)).context())
                           : context_for(shapes_of(inputs), stream);
    context.run(from, to, stream);
  }

 private:
  /// The per-thread stream has one handle, and is another stream in each thread.
  using Queue = std::pair<Stream, std::thread::id>;

  struct Entry {
    Queue queue;
    std::vector<Shape> shapes;
    DeviceBuffer arena;
    Context context;
  };

  Context& context_for(std::vector<Shape> shapes, Stream stream) {
    constexpr std::size_t kept = 64;
    const Queue queue{stream,
                      stream == CU_STREAM_PER_THREAD ? std::this_thread::get_id() : std::thread::id()};
    const auto known = std::ranges::find_if(
        recent_, [&](const Entry& entry) { return entry.queue == queue && entry.shapes == shapes; });
    if (known != recent_.end()) {
      recent_.splice(recent_.begin(), recent_, known);
      return known->context;
    }
    const Engine engine = model_.engine(shapes);
    const DeviceBuffer arena = arena_for(queue, engine.plan().arena().bytes);
    if (recent_.size() == kept) {
      wait_for_all();
      recent_.pop_back();
    }
    return recent_.emplace_front(Entry{queue, std::move(shapes), arena, engine.context(arena)}).context;
  }

  DeviceBuffer arena_for(const Queue& queue, std::int64_t bytes) {
    if (const auto other = std::ranges::find(recent_, queue, &Entry::queue); other != recent_.end()) {
      if (other->arena.size() >= bytes) return other->arena;
      synchronize(queue.first, device_);
      recent_.remove_if([&](const Entry& entry) { return entry.queue == queue; });
    }
    return DeviceBuffer(bytes, device_);
  }

  /// A context must outlive its work, and its stream may be gone.
  void wait_for_all() const {
    const SetupScope scope(device_);
    CONVOLT_CUDA(cuCtxSynchronize);
  }

  Model model_;
  int device_;
  std::mutex mutex_;
  std::list<Entry> recent_;  ///< The last used first.
  std::list<Context> captured_;
};

class Runner {
 public:
  Runner(const Source& source, const nb::dict& arrays, const PlanOptions& options, std::optional<int> device)
      : source_(source), dtype_(options.dtype) {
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
      return evaluate(trace(source_.network, shapes_of(inputs), dtype_).graph, inputs, weights_, dtype_);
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

  void run(const std::vector<Array>& inputs, const std::vector<Array>& outputs, StreamHandle stream) {
    without_gil([&] { gpu_.value().run(refs_of(inputs), refs_of(outputs), stream_of(stream)); });
  }

 private:
  Source source_;
  DType dtype_;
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
      .def("run", &Runner::run);
}

}  // namespace convolt::python
