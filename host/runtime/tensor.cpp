#include "host/runtime/tensor.hpp"

#include <algorithm>

#include "host/base/error.hpp"
#include "host/families/view.hpp"
#include "host/io/half.hpp"
#include "host/io/strided.hpp"
#include "host/runtime/bindings.hpp"
#include "host/runtime/driver.hpp"

namespace convolt {
namespace {

std::vector<int> memory_order(const TensorSpec& spec) {
  require_strides(spec);
  std::vector<int> order = axis_order(View{spec.shape, spec.strides});
  require_spec("a tensor with no gaps", spec, {spec.shape, spec.dtype, dense_strides(spec.shape, order)});
  return order;
}

}  // namespace

TensorSpec tensor_spec(Shape shape, DType dtype, Layout layout) {
  element_count(shape);
  Shape strides = dense_strides(shape, axis_order(static_cast<int>(shape.size()), layout));
  return {std::move(shape), dtype, std::move(strides)};
}

Tensor::Tensor(TensorSpec spec, int on_device) : TensorRef{std::move(spec), nullptr, on_device} {
  memory_order(*this);
  owner = DeviceBuffer(bytes(), device);
  data = owner.data();
}

void to_device_bytes(const HostTensor& tensor, const TensorSpec& spec, void* bytes) {
  if (tensor.shape != spec.shape || std::ssize(tensor.values) != element_count(spec.shape)) {
    throw input_error("{} values of shape {} do not fit a tensor of shape {}", tensor.values.size(),
                      to_string(tensor.shape), to_string(spec.shape));
  }
  const std::vector<int> order = memory_order(spec);
  if (tensor.values.empty() || std::ranges::is_sorted(order)) return encode(tensor.values, spec.dtype, bytes);
  std::vector<float> moved(tensor.values.size());
  Walk(reordered(spec.shape, order), reordered(strides_of(spec.shape), order))
      .read_all(tensor.values.data(), moved.data());
  encode(moved, spec.dtype, bytes);
}

HostTensor from_device_bytes(const void* bytes, const TensorSpec& spec) {
  HostTensor stored{spec.shape, std::vector<float>(element_count(spec.shape))};
  decode(bytes, spec.dtype, stored.values);
  if (std::ranges::is_sorted(memory_order(spec)) || stored.values.empty()) return stored;
  HostTensor moved{spec.shape, std::vector<float>(stored.values.size())};
  Walk(spec.shape, spec.strides).read_all(stored.values.data(), moved.values.data());
  return moved;
}

void upload(const HostTensor& values, const TensorRef& target, Stream stream) {
  const auto bytes = std::make_unique_for_overwrite<char[]>(target.bytes());
  to_device_bytes(values, target, bytes.get());
  const SetupScope scope(common_device({{"the tensor", &target}}, stream));
  if (target.bytes() > 0)
    CONVOLT_CUDA(cuMemcpyHtoDAsync, device_address(target.data), bytes.get(), target.bytes(), stream);
  CONVOLT_CUDA(cuStreamSynchronize, stream);
}

HostTensor download(const TensorRef& source, Stream stream) {
  memory_order(source);
  const auto bytes = std::make_unique_for_overwrite<char[]>(source.bytes());
  const SetupScope scope(common_device({{"the tensor", &source}}, stream));
  if (source.bytes() > 0)
    CONVOLT_CUDA(cuMemcpyDtoHAsync, bytes.get(), device_address(source.data), source.bytes(), stream);
  CONVOLT_CUDA(cuStreamSynchronize, stream);
  return from_device_bytes(bytes.get(), source);
}

Tensor upload(const HostTensor& values, DType dtype, Layout layout, int device) {
  Tensor tensor(tensor_spec(values.shape, dtype, layout), device);
  upload(values, tensor);
  return tensor;
}

}  // namespace convolt
