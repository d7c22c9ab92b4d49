// A part of a PyTorch graph at fixed sizes and strides, whose weights stay PyTorch's. Python has checked the
// tensors of a call, so they arrive as addresses.
#include <nanobind/stl/pair.h>

#include "host/base/error.hpp"
#include "host/engine/contexts.hpp"
#include "host/graph/definition.hpp"
#include "host/plan/arena.hpp"
#include "host/plan/preparation.hpp"
#include "host/plan/size_class.hpp"
#include "host/reference/evaluate.hpp"
#include "host/runtime/cache.hpp"
#include "host/runtime/engine.hpp"
#include "host/runtime/tensor.hpp"
#include "host/tune/choices.hpp"
#include "host/tune/tuner.hpp"
#include "python/native/arrays.hpp"
#include "python/native/network.hpp"

namespace convolt::python {
namespace {

using Specs = std::vector<TensorSpec>;
using Addresses = std::vector<std::uintptr_t>;
using NamedSpecs = std::vector<std::pair<std::string, TensorSpec>>;

void* pointer_to(std::uintptr_t address) { return reinterpret_cast<void*>(address); }

std::vector<Binding> bindings_of(const Addresses& addresses) {
  std::vector<Binding> bindings;
  bindings.reserve(addresses.size());
  for (const std::uintptr_t address : addresses) bindings.emplace_back(pointer_to(address));
  return bindings;
}

std::vector<View> views_of(const Specs& specs) {
  std::vector<View> views;
  for (const TensorSpec& spec : specs) views.push_back({spec.shape, spec.strides, stored_as(spec.dtype)});
  return views;
}

/// With no advice on other sizes, as these are PyTorch's.
Graph graph_of(const Network& network, const std::vector<Shape>& inputs, DType dtype) {
  std::vector<Sizes> sizes(inputs.size());
  std::ranges::transform(inputs, sizes.begin(), to_sizes);
  Trace traced = network.definition().trace_at(sizes, dtype, Tracer::Goal::graph);
  if (!traced.doubt.empty()) throw InputError(traced.doubt);
  return std::move(traced.graph);
}

/// Equal for preparations that make the same block of the same weights.
std::string key_of(const Program& preparation) {
  std::string text;
  const auto append = [&](const auto& values) {
    const std::vector<char> bytes = bytes_in(values.data(), values.size());
    text.append(bytes.begin(), bytes.end());
  };
  for (const Launch& launch : preparation.launches) {
    text += launch.call.kernel.config;
    for (const auto& call : launch.jobs.empty() ? std::span(&launch, 1) : std::span(launch.jobs)) {
      append(call.call.args);
      append(call.call.table);
    }
    for (const Address& address : launch.addresses())
      text += fmt::format(" {}+{}", address.buffer, address.bytes);
  }
  for (const Buffer& buffer : preparation.buffers) {
    if (buffer.kind == Buffer::Kind::constant)
      append(evaluate_node(preparation.graph, buffer.index, {}).values);
  }
  return digest(text);
}

class Subgraph {
 public:
  Subgraph(const Source& source, Specs inputs, Specs outputs, NamedSpecs weights, PlanOptions options,
           std::optional<int> device, SizeHistory* history)
      : inputs_(std::move(inputs)),
        outputs_(std::move(outputs)),
        weights_(std::move(weights)),
        dtype_(options.dtype) {
    std::vector<Shape> shapes(inputs_.size());
    std::ranges::transform(inputs_, shapes.begin(), &TensorSpec::shape);
    graph_ = graph_of(source.network, shapes, dtype_);
    for (std::size_t i = 0; i < inputs_.size(); ++i) graph_.inputs[i].in_f32 = inputs_[i].dtype == f32;
    for (std::size_t i = 0; i < outputs_.size(); ++i) graph_.outputs.at(i).in_f32 = outputs_[i].dtype == f32;
    if (device) without_gil([&] { build(std::move(options), *device, history); });
  }

  /// With room to align it.
  Offset block_bytes() const { return preparation_.value().plan().outputs()[0].bytes() + arena_alignment; }
  const std::string& block_key() const { return block_key_; }
  std::pair<int, int> launches() const {
    return {engine_ ? engine_->plan().launches() : 0, preparation_ ? preparation_->plan().launches() : 0};
  }

  bool is_captured(StreamHandle stream) const {
    const DeviceScope scope(engine_.value().device());
    return is_capturing(stream_of(stream));
  }

  void prepare(const Addresses& weights, std::uintptr_t block, StreamHandle stream, nb::handle allocate) {
    const Binding output(pointer_to(aligned(block)));
    launch(preparation_.value(), bindings_of(weights), {&output, 1}, stream, allocate);
  }

  void run(Addresses inputs, std::uintptr_t block, const Addresses& outputs, StreamHandle stream,
           nb::handle allocate) {
    inputs.push_back(aligned(block));
    launch(engine_.value(), bindings_of(inputs), bindings_of(outputs), stream, allocate);
  }

  void run_on_cpu(const Addresses& inputs, const Addresses& weights, const Addresses& outputs) const {
    const nb::gil_scoped_release released;
    std::vector<HostTensor> given;
    given.reserve(inputs_.size());
    for (std::size_t i = 0; i < inputs_.size(); ++i)
      given.push_back(read_host({inputs_[i], pointer_to(inputs.at(i))}));
    Weights values;
    for (std::size_t i = 0; i < weights_.size(); ++i)
      values[weights_[i].first] = read_host({weights_[i].second, pointer_to(weights.at(i))});
    const std::vector<HostTensor> results = evaluate(graph_, given, values, dtype_);
    for (std::size_t i = 0; i < outputs_.size(); ++i)
      to_device_bytes(results[i], outputs_[i], pointer_to(outputs.at(i)));
  }

 private:
  static std::uintptr_t aligned(std::uintptr_t block) {
    return round_up(static_cast<Offset>(block), arena_alignment);
  }

  void build(PlanOptions options, int device, SizeHistory* history) {
    options.device = device_facts(device);
    const SizeClass* sizes =
        history ? history->class_of(graph_, input_layout(views_of(inputs_)), options) : nullptr;
    const auto plan_with = [&](const Chooser& choose) {
      return make_program(graph_, views_of(inputs_), views_of(outputs_), options, choose, sizes);
    };
    if (options.tune) tune(plan_with({}), options, device, Retune::no);
    Program program = plan_with(remembered_choices(options));
    std::vector<NamedView> weights;
    for (const auto& [name, spec] : weights_)
      weights.push_back({name, {spec.shape, spec.strides, stored_as(spec.dtype), element_bytes(spec.dtype)}});
    Program preparation = split_off_preparation(program, weights);
    block_key_ = key_of(preparation);
    // One batch keeps more cores busy than two.
    std::vector<Kernel> kernels = kernels_of(program);
    std::ranges::move(kernels_of(preparation), std::back_inserter(kernels));
    load_kernels(kernels, device);
    engine_ = make_engine(std::move(program), {}, device);
    preparation_ = make_engine(std::move(preparation), {}, device);
  }

  void launch(const Engine& engine, std::span<const Binding> inputs, std::span<const Binding> outputs,
              StreamHandle stream, nb::handle allocate) {
    if (engine.plan().launches() == 0) return;
    const BorrowedScratch scratch(allocate);
    without_gil([&] { contexts_.run(engine, inputs, outputs, stream_of(stream), scratch.allocator()); });
  }

  Specs inputs_;
  Specs outputs_;
  NamedSpecs weights_;
  DType dtype_;
  Graph graph_;
  std::optional<Engine> engine_;
  std::optional<Engine> preparation_;
  std::string block_key_;
  Contexts contexts_;
};

}  // namespace

void bind_subgraph(nb::module_& module) {
  using namespace nb::literals;
  module.def("require_runnable", [](const Source& source, const std::vector<Shape>& inputs) {
    graph_of(source.network, inputs, f32);
  });
  nb::class_<SizeHistory>(module, "SizeHistory").def(nb::init<>());
  nb::class_<Subgraph>(module, "Subgraph")
      .def(nb::init<const Source&, Specs, Specs, NamedSpecs, PlanOptions, std::optional<int>, SizeHistory*>(),
           "network"_a, "inputs"_a, "outputs"_a, "weights"_a, "options"_a, "device"_a.none(),
           "history"_a.none())
      .def_prop_ro("block_bytes", &Subgraph::block_bytes)
      .def_prop_ro("block_key", &Subgraph::block_key)
      .def_prop_ro("launches", &Subgraph::launches)
      .def("is_captured", &Subgraph::is_captured)
      .def("prepare", &Subgraph::prepare)
      .def("run", &Subgraph::run)
      .def("run_on_cpu", &Subgraph::run_on_cpu);
}

}  // namespace convolt::python
