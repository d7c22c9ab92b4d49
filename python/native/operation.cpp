// One convolution or pool, on a GPU or through the reference.
#include <variant>

#include "convolt/functions.hpp"
#include "host/base/error.hpp"
#include "host/graph/single_op.hpp"
#include "host/reference/evaluate.hpp"
#include "host/runtime/tensor.hpp"
#include "python/native/arrays.hpp"

namespace convolt::python {
namespace {

using namespace nb::literals;

struct Operands {
  TensorRef x;
  std::optional<TensorRef> w;
  std::optional<TensorRef> bias;
  TensorRef y;
};

struct Operation {
  std::variant<ConvOptions, PoolOptions> options;
  bool allow_tf32 = false;

  const ConvOptions* conv() const { return std::get_if<ConvOptions>(&options); }
  const PoolOptions& pool() const { return std::get<PoolOptions>(options); }

  TensorSpec output(const TensorSpec& x, const Shape& w) const {
    return conv() ? conv_output(x, w, *conv()) : pool_output(x, pool());
  }

  void run_on_gpu(const Operands& on, Stream stream, const ScratchAllocator& scratch) const {
    if (!conv()) return pool_into(on.y, on.x, pool(), stream, scratch);
    conv_into(on.y, on.x, *on.w, on.bias ? &*on.bias : nullptr, *conv(), stream, scratch);
  }

  void run_on_cpu(const Operands& on) const {
    const Graph graph = conv() ? conv_graph(on.x.shape, on.w->shape, on.bias.has_value(), *conv())
                               : pool_graph(on.x.shape, pool());
    std::vector<HostTensor> inputs;
    inputs.push_back(read_host(on.x));
    for (const auto& tensor : {on.w, on.bias}) {
      if (tensor) inputs.push_back(read_host(*tensor));
    }
    to_device_bytes(evaluate(graph, inputs, {}, on.x.dtype)[0], on.y, on.y.data);
  }
};

bool is_on_gpu(const Array& array) {
  return array.device_type() == nb::device::cuda::value ||
         array.device_type() == nb::device::cuda_managed::value;
}

void run(const Operation& operation, const Array& x, const Array& w, const Array& bias, const Array& y,
         std::optional<StreamHandle> stream, nb::handle allocate) {
  if (operation.conv() && !w.is_valid()) throw input_error("a convolution needs a weight");
  const auto beside_x = [&](const char* name, const Array& array) -> std::optional<TensorRef> {
    if (!array.is_valid()) return {};
    // Which GPU each is on, the library checks.
    if (is_on_gpu(array) != is_on_gpu(x))
      throw input_error("the {} and the input are on different devices", name);
    TensorRef tensor = ref_of(array);
    if (array.dtype() != x.dtype())
      throw input_error("the {} is {}, and the input is {}", name, to_string(tensor.dtype),
                        to_string(ref_of(x).dtype));
    return tensor;
  };
  Operands on{ref_of(x), beside_x("weight", w), beside_x("bias", bias), *beside_x("output", y)};
  if (operation.allow_tf32 && on.x.dtype == f32) on.x.dtype = tf32;
  const BorrowedScratch scratch(allocate);
  without_gil([&] {
    stream ? operation.run_on_gpu(on, stream_of(*stream), scratch.allocator()) : operation.run_on_cpu(on);
  });
}

}  // namespace

void bind_operation(nb::module_& module) {
  nb::class_<Operation>(module, "Operation")
      .def("output", &Operation::output)
      .def("run", run, "x"_a, "w"_a.none(), "bias"_a.none(), "y"_a, "stream"_a.none(), "allocate"_a.none());
  module.def("convolution", [](const Shape& stride, const Shape& padding, const Shape& dilation,
                               std::int64_t groups, bool same, bool transposed, const Shape& output_padding,
                               bool relu, bool allow_tf32) {
    return Operation{ConvOptions{stride, padding, dilation, groups, same, transposed, output_padding, relu},
                     allow_tf32};
  });
  module.def("pooling", [](bool is_max, const Shape& kernel, const Shape& stride, const Shape& padding,
                           const Shape& dilation, bool ceil_mode, bool count_include_pad,
                           std::int64_t divisor, const Shape& output_size) {
    return Operation{PoolOptions{is_max ? PoolKind::max : PoolKind::average, kernel, stride, padding,
                                 dilation, ceil_mode, count_include_pad, divisor, output_size}};
  });
}

}  // namespace convolt::python
