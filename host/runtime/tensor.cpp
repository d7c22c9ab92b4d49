#include "host/runtime/tensor.hpp"

#include <algorithm>

#include "host/families/view.hpp"
#include "host/io/half.hpp"
#include "host/io/strided.hpp"
#include "host/runtime/bindings.hpp"
#include "host/runtime/driver.hpp"
#include "host/shape/error.hpp"

namespace convolt {
namespace {

std::vector<int> memory_order(const TensorSpec& spec) {
  if (spec.strides.size() != spec.shape.size())
    refuse("a tensor of shape {} has strides {}", to_string(spec.shape), to_string(spec.strides));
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
  buffer_ = DeviceBuffer(bytes(), device);
  data = buffer_.data();
}

void to_device_bytes(std::span<const float> values, const TensorSpec& spec, void* bytes) {
  const std::vector<int> order = memory_order(spec);
  if (std::ranges::is_sorted(order)) return encode(values, spec.dtype, bytes);
  std::vector<float> moved(values.size());
  Walk(reordered(spec.shape, order), reordered(strides_of(spec.shape), order))
      .read_all(values.data(), moved.data());
  encode(moved, spec.dtype, bytes);
}

void from_device_bytes(const void* bytes, const TensorSpec& spec, std::span<float> values) {
  if (std::ranges::is_sorted(memory_order(spec))) return decode(bytes, spec.dtype, values);
  std::vector<float> stored(values.size());
  decode(bytes, spec.dtype, stored);
  Walk(spec.shape, spec.strides).read_all(stored.data(), values.data());
}

void upload(const HostTensor& values, const TensorRef& target, Stream stream) {
  if (values.shape != target.shape || std::ssize(values.values) != element_count(target.shape)) {
    refuse("{} values of shape {} do not fit a tensor of shape {}", values.values.size(),
           to_string(values.shape), to_string(target.shape));
  }
  if (values.values.empty()) return;
  const auto bytes = std::make_unique_for_overwrite<char[]>(target.bytes());
  to_device_bytes(values.values, target, bytes.get());
  const SetupScope scope(target.device);
  CONVOLT_CUDA(cuMemcpyHtoDAsync, device_address(target.data), bytes.get(), target.bytes(), stream);
  CONVOLT_CUDA(cuStreamSynchronize, stream);
}

HostTensor download(const TensorRef& source, Stream stream) {
  HostTensor result{source.shape, std::vector<float>(element_count(source.shape))};
  if (result.values.empty()) return result;
  const auto bytes = std::make_unique_for_overwrite<char[]>(source.bytes());
  const SetupScope scope(source.device);
  CONVOLT_CUDA(cuMemcpyDtoHAsync, bytes.get(), device_address(source.data), source.bytes(), stream);
  CONVOLT_CUDA(cuStreamSynchronize, stream);
  from_device_bytes(bytes.get(), source, result.values);
  return result;
}

Tensor upload(const HostTensor& values, DType dtype, Layout layout, int device) {
  Tensor tensor(tensor_spec(values.shape, dtype, layout), device);
  upload(values, tensor);
  return tensor;
}

}  // namespace convolt
