#include "host/compare/cudnn_layer.hpp"

#include <algorithm>

#include "host/base/error.hpp"

namespace convolt::cudnn {
namespace {

Shape with_spatial_axes(const Shape& shape, int axes) {
  const Extents extents = spatial_extents(shape);
  Shape result{shape[0], shape[1]};
  result.insert(result.end(), extents.end() - axes, extents.end());
  return result;
}

Window window_of(const Operation& operation) {
  if (operation.conv()) return operation.conv()->window;
  if (!operation.pool()->adaptive) return operation.pool()->window;
  Window window;
  for (int a = 0; a < 3; ++a) {
    const std::int64_t in = spatial_extents(operation.x)[a];
    const std::int64_t out = spatial_extents(operation.y)[a];
    if (in % out != 0) throw input_error("cuDNN has no adaptive pool whose windows differ in size");
    window[a] = {in / out, in / out};
  }
  return window;
}

/// cuDNN rounds the number of windows down, so several end paddings give the same result. Equal ones are
/// taken where they can be, since more of its engines serve them.
std::int64_t end_padding(const Axis& axis, std::int64_t covered, std::int64_t windows, bool is_counted) {
  const std::int64_t least = (windows - 1) * axis.stride + axis.extent() - covered - axis.pad_begin;
  if (axis.pad_begin < 0 || least + axis.stride <= 0) throw input_error("cuDNN has no negative padding");
  if (is_counted && least > axis.pad_end)
    throw input_error("cuDNN cannot count only a part of an average's padding");
  const bool can_be_equal = axis.pad_begin >= least && axis.pad_begin < least + axis.stride;
  return can_be_equal ? axis.pad_begin : std::max<std::int64_t>(least, 0);
}

}  // namespace

const Library& library() {
  static const Library opened(
      "libcudnn.so.9",
      "comparing needs cuDNN 9: install the nvidia-cudnn-cu13 wheel, and put its lib folder on "
      "LD_LIBRARY_PATH");
  return opened;
}

void check(cudnnStatus_t status, const char* function) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> reason{};
  CONVOLT_TRY_CUDNN(cudnnGetLastErrorString, reason.data(), reason.size() - 1);
  throw machine_error("{} failed with {}: {}", function, CONVOLT_TRY_CUDNN(cudnnGetErrorString, status),
                      reason.data());
}

Layer::Layer(const Operation& operation)
    : type(operation.dtype == f16    ? CUDNN_DATA_HALF
           : operation.dtype == bf16 ? CUDNN_DATA_BFLOAT16
                                     : CUDNN_DATA_FLOAT) {
  if (element_count(operation.x) == 0 || element_count(operation.y) == 0)
    throw input_error("cuDNN has no empty tensors");
  const int axes = operation.x.size() == 5 ? 3 : 2;
  x = tensor_spec(with_spatial_axes(operation.x, axes), operation.dtype, operation.x_layout);
  y = tensor_spec(with_spatial_axes(operation.y, axes), operation.dtype, operation.y_layout);
  if (const op::Conv* conv = operation.conv()) {
    w = with_spatial_axes(operation.w, axes);
    groups = conv->groups;
    transposed = conv->transposed;
  } else {
    pool_mode = operation.pool()->mode;
    if (operation.pool()->divisor != 0) throw input_error("cuDNN has no average with a given divisor");
  }
  const Window window = window_of(operation);
  for (int a = 0; a < axes; ++a) {
    const Axis& axis = window[3 - axes + a];
    if (is_pool() && axis.extent() != axis.kernel) throw input_error("cuDNN has no dilated pool");
    kernel.push_back(axis.kernel);
    stride.push_back(axis.stride);
    dilation.push_back(axis.dilation);
    pad_begin.push_back(axis.pad_begin);
    pad_end.push_back(end_padding(axis, covered().shape[2 + a], windows().shape[2 + a],
                                  pool_mode == op::Pool::Mode::average_with_padding));
  }
}

cudnnHandle_t Stage::on(const RunArgs& run_args) const {
  CONVOLT_CUDNN(cudnnSetStream, handle.get(), run_args.stream);
  return handle.get();
}

void Stage::require_workspace(std::int64_t bytes) const {
  if (bytes > workspace.size())
    throw machine_error("it needs a workspace of {} bytes, and there are {}", bytes, workspace.size());
}

std::string Stage::name(std::string_view api, std::string_view plan) const {
  return fmt::format("cuDNN {} {}{}", api, plan,
                     layer.is_pool() ? "" : fmt::format(" filter {}", to_string(filter_layout)));
}

}  // namespace convolt::cudnn
