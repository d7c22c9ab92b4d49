#include "host/tune/seeded_view.hpp"

#include <cmath>

#include "host/io/half.hpp"
#include "host/io/strided.hpp"
#include "host/reference/evaluate.hpp"
#include "host/runtime/driver.hpp"

namespace convolt {
namespace {

/// Room for the elements that negative strides put before the first.
std::int64_t origin_of(const View& view) {
  std::int64_t before = 0;
  for (int axis = 0; axis < view.rank(); ++axis)
    before -= (view.shape[axis] - 1) * lesser(view.strides[axis], 0);
  return round_up(before, chunk_elements(view.type));
}

}  // namespace

SeededView::SeededView(View view, std::uint64_t seed, float step)
    : view_(std::move(view)),
      origin_(origin_of(view_)),
      values_(in_steps(seeded_tensor({origin_ + view_.span()}, seed), step)),
      bytes_(std::make_unique_for_overwrite<char[]>(values_.values.size() * bytes_of(view_.type))) {
  encode(values_.values, dtype_of(view_.type), bytes_.get());
}

GuardedTensor SeededView::upload(int device) const {
  GuardedTensor memory(tensor_spec(values_.shape, dtype_of(view_.type)), device);
  const SetupScope scope(device);
  if (memory.bytes() > 0)
    CONVOLT_CUDA(cuMemcpyHtoDAsync, device_address(memory.data), bytes_.get(), memory.bytes(), nullptr);
  synchronize(nullptr, device);
  return memory;
}

float SeededView::at(std::int64_t index) const {
  return values_.values[origin_ + Walk(view_.shape, view_.strides).offset(index)];
}

HostTensor SeededView::row_major() const {
  HostTensor tensor{view_.shape, std::vector<float>(element_count(view_.shape))};
  Walk(view_.shape, view_.strides).read_all(values_.values.data() + origin_, tensor.values.data());
  return tensor;
}

HostTensor in_steps(HostTensor tensor, float step) {
  if (step == 0) return tensor;
  for (float& value : tensor.values) value = std::round(value / step) * step;
  return tensor;
}

}  // namespace convolt
