// A model on one device, for calls with any sizes, from any thread and on any stream.
#include <algorithm>

#include "convolt/engine.hpp"
#include "host/engine/contexts.hpp"
#include "host/import/weights.hpp"
#include "host/reference/evaluate.hpp"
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

class Runner {
 public:
  Runner(const Source& source, const nb::dict& arrays, const PlanOptions& options, std::optional<int> device)
      : source_(source), options_(options) {
    if (source.own_weights) weights_ = without_gil(source.own_weights);
    for (const auto& [name, array] : arrays)
      weights_[nb::cast<std::string>(name)] = read_host(ref_of(nb::cast<Array>(array)));
    if (device) gpu_.emplace(source.network, std::move(weights_), options, *device);
  }

  nb::list run_on_host_arrays(const std::vector<Array>& arrays) const {
    std::vector<HostTensor> outputs = without_gil([&] {
      std::vector<HostTensor> inputs;
      for (const TensorRef& tensor : refs_of(arrays)) inputs.push_back(read_host(tensor));
      if (gpu_) return gpu_->engine(shapes_of(inputs)).run(inputs);
      const Graph graph = trace(source_.network, shapes_of(inputs), options_.dtype).graph;
      require_weights(source_.network, graph, weights_, options_.strict);
      return evaluate(graph, inputs, weights_, options_.dtype);
    });
    nb::list results;
    for (HostTensor& output : outputs) results.append(to_numpy(std::move(output)));
    return results;
  }

  std::vector<std::string> compile(const std::vector<std::string>& shapes) const {
    std::vector<ShapeRange> ranges(shapes.size());
    std::ranges::transform(shapes, ranges.begin(), parse_range);
    return without_gil([&] { return gpu_ ? gpu_->compile(ranges) : std::vector<std::string>{}; });
  }

  nb::tuple ports(const std::vector<Shape>& shapes) const {
    const Engine engine = without_gil([&] { return gpu_.value().engine(shapes); });
    const auto specs = [](const std::vector<Port>& ports) {
      return std::vector<TensorSpec>(ports.begin(), ports.end());
    };
    return nb::make_tuple(specs(engine.plan().inputs()), specs(engine.plan().outputs()));
  }

  void run(const std::vector<Array>& inputs, const std::vector<Array>& outputs, StreamHandle stream,
           nb::handle allocate) {
    const BorrowedScratch scratch(allocate);
    without_gil([&] {
      const std::vector<TensorRef> from = refs_of(inputs);
      const std::vector<TensorRef> to = refs_of(outputs);
      contexts_.run(gpu_.value().engine(shapes_of(from)), std::vector<Binding>(from.begin(), from.end()),
                    std::vector<Binding>(to.begin(), to.end()), stream_of(stream), scratch.allocator());
    });
  }

 private:
  Source source_;
  PlanOptions options_;
  Weights weights_;  ///< For the CPU.
  std::optional<Model> gpu_;
  Contexts contexts_;
};

}  // namespace

void bind_runner(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Runner>(module, "Runner")
      .def(nb::init<const Source&, const nb::dict&, const PlanOptions&, std::optional<int>>(), "network"_a,
           "weights"_a, "options"_a, "device"_a.none())
      .def("run_on_host_arrays", &Runner::run_on_host_arrays)
      .def("compile", &Runner::compile)
      .def("ports", &Runner::ports)
      .def("run", &Runner::run, "inputs"_a, "outputs"_a, "stream"_a, "allocate"_a.none());
}

}  // namespace convolt::python
