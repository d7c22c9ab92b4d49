#include "python/native/arrays.hpp"

#include "cuda/core/arithmetic.hpp"
#include "host/base/error.hpp"
#include "host/io/half.hpp"
#include "host/io/strided.hpp"
#include "host/plan/arena.hpp"
#include "host/runtime/driver.hpp"

namespace convolt::python {
namespace {

using namespace nb::literals;

nb::dlpack::dtype dlpack_type(DType dtype) {
  const auto code = dtype == bf16 ? nb::dlpack::dtype_code::Bfloat : nb::dlpack::dtype_code::Float;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * element_bytes(dtype)), 1};
}

DType dtype_of(const Array& array) {
  for (const DType dtype : {f32, f16, bf16}) {
    if (array.dtype() == dlpack_type(dtype)) return dtype;
  }
  const bool is_float = array.dtype().code == dlpack_type(f32).code;
  throw input_error("tensors must be float32, float16 or bfloat16, and one holds {}-bit {}",
                    array.dtype().bits, is_float ? "floats" : "values of another kind");
}

nb::object tuple_of(const Shape& values) { return nb::tuple(nb::cast(values)); }

/// A tensor that knows when its values will be ready, so that it can be handed to any stream.
class DeviceArray {
 public:
  DeviceArray(const TensorSpec& spec, int device) : tensor_(spec, device) {}

  const Tensor& tensor() const { return tensor_; }

  void written_on(Stream stream) {
    const SetupScope scope(tensor_.device);
    // A captured event could not be waited for outside its graph.
    if (is_capturing(stream)) return;
    if (!written_) written_ = make_event(tensor_.device);
    CONVOLT_CUDA(cuEventRecord, written_.get(), stream);
  }

  void ready_for(Stream stream) const {
    if (!written_) return;
    const SetupScope scope(tensor_.device);
    if (is_capturing(stream)) {
      CONVOLT_CUDA(cuEventSynchronize, written_.get());
    } else {
      CONVOLT_CUDA(cuStreamWaitEvent, stream, written_.get(), 0);
    }
  }

 private:
  Tensor tensor_;
  std::shared_ptr<CUevent_st> written_;
};

nb::object export_dlpack(const DeviceArray& self, std::optional<std::int64_t> stream,
                         const nb::kwargs& options) {
  // In DLPack, -1 asks for no ordering, and 1 is the legacy default stream.
  if (const std::int64_t handle = stream.value_or(1); handle != -1)
    self.ready_for(stream_of(handle == 1 ? 0 : handle));
  const Tensor& tensor = self.tensor();
  const std::vector<std::size_t> shape(tensor.shape.begin(), tensor.shape.end());
  nb::ndarray<nb::array_api> array(tensor.data, shape.size(), shape.data(), nb::find(self),
                                   tensor.strides.data(), dlpack_type(tensor.dtype), nb::device::cuda::value,
                                   tensor.device);
  return array.cast(nb::rv_policy::reference).attr("__dlpack__")(**options);
}

void bind_device_array(nb::module_& module) {
  nb::class_<DeviceArray>(module, "DeviceArray",
                          "A tensor on a GPU. Other libraries take it by `from_dlpack`.")
      .def(nb::init<const TensorSpec&, int>(), nb::call_guard<nb::gil_scoped_release>())
      .def_prop_ro("shape", [](const DeviceArray& self) { return tuple_of(self.tensor().shape); })
      .def_prop_ro("dtype", [](const DeviceArray& self) { return to_python(to_string(self.tensor().dtype)); })
      .def_prop_ro("device",
                   [](const DeviceArray& self) { return fmt::format("cuda:{}", self.tensor().device); })
      .def(
          "numpy",
          [](const DeviceArray& self) {
            self.ready_for(nullptr);
            return to_numpy(without_gil([&] { return download(self.tensor()); }));
          },
          "Waits for the values, and copies them to the host as float32.")
      .def("__repr__",
           [](const DeviceArray& self) {
             const Tensor& tensor = self.tensor();
             return fmt::format("<DeviceArray {} {} on cuda:{}>", to_string(tensor.shape),
                                to_string(tensor.dtype), tensor.device);
           })
      .def("__dlpack__", export_dlpack, nb::kw_only(), "stream"_a = nb::none(), "options"_a)
      .def("__dlpack_device__", [](const DeviceArray& self) {
        return nb::make_tuple(int{nb::device::cuda::value}, self.tensor().device);
      });

  module.def("written_on",
             [](DeviceArray& array, StreamHandle stream) { array.written_on(stream_of(stream)); });
  module.def("upload", [](const Array& values, const DeviceArray& target) {
    without_gil([&] { upload(read_host(ref_of(values)), target.tensor()); });
  });
}

}  // namespace

TensorRef ref_of(const Array& array) {
  const std::size_t rank = array.ndim();
  if (!array.data() && array.size() > 0) throw input_error("a tensor has no memory of its own to read");
  return {{Shape(array.shape_ptr(), array.shape_ptr() + rank), dtype_of(array),
           Shape(array.stride_ptr(), array.stride_ptr() + rank)},
          const_cast<void*>(array.data()),
          array.device_id()};
}

BorrowedScratch::BorrowedScratch(nb::handle allocate) {
  if (allocate.is_none()) return;
  allocator_ = [this, allocate](std::int64_t bytes) {
    const nb::gil_scoped_acquire held;
    // PyTorch's allocator can be replaced by one that aligns less.
    tensor_ = allocate(bytes + arena_alignment);
    return reinterpret_cast<void*>(round_up(nb::cast<Offset>(tensor_.attr("data_ptr")()), arena_alignment));
  };
}

HostTensor read_host(const TensorRef& tensor) {
  const std::int64_t count = element_count(tensor.shape);
  HostTensor result{tensor.shape, std::vector<float>(count)};
  if (count == 0) return result;
  const Walk walk(tensor.shape, tensor.strides);
  if (element_bytes(tensor.dtype) == sizeof(float)) {
    walk.read_all(static_cast<const float*>(tensor.data), result.values.data());
  } else {
    std::vector<std::uint16_t> halves(count);
    walk.read(static_cast<const std::uint16_t*>(tensor.data), 0, count, halves.data());
    decode(halves.data(), tensor.dtype, result.values);
  }
  return result;
}

nb::object to_numpy(HostTensor tensor) {
  auto* values = new std::vector<float>(std::move(tensor.values));
  const nb::capsule owner(values, [](void* old) noexcept { delete static_cast<std::vector<float>*>(old); });
  const std::vector<std::size_t> shape(tensor.shape.begin(), tensor.shape.end());
  return nb::ndarray<nb::numpy, float>(values->data(), shape.size(), shape.data(), owner).cast();
}

void bind_arrays(nb::module_& module) {
  nb::class_<TensorSpec>(module, "Spec")
      .def("__init__",
           [](TensorSpec* self, const Shape& shape, const std::string& dtype, const std::string& layout) {
             new (self) TensorSpec(tensor_spec(shape, parse_dtype(dtype), parse_layout(layout)));
           })
      .def("__init__",
           [](TensorSpec* self, const Shape& shape, const std::string& dtype, const Shape& strides) {
             new (self) TensorSpec{shape, parse_dtype(dtype), strides};
           })
      .def_prop_ro("shape", [](const TensorSpec& self) { return tuple_of(self.shape); })
      .def_prop_ro("strides", [](const TensorSpec& self) { return tuple_of(self.strides); })
      .def_prop_ro("dtype", [](const TensorSpec& self) { return to_python(to_string(self.dtype)); });
  module.def("spec_of", [](const Array& array) { return TensorSpec(ref_of(array)); });
  module.def(
      "synchronize", [](StreamHandle stream, int device) { synchronize(stream_of(stream), device); },
      nb::call_guard<nb::gil_scoped_release>());
  bind_device_array(module);
}

}  // namespace convolt::python
