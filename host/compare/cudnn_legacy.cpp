#include "host/compare/cudnn_legacy.hpp"

#include <fmt/core.h>

#include <climits>

namespace convolt::cudnn {
namespace {

constexpr float one = 1;
constexpr float zero = 0;

std::vector<int> ints(const Shape& numbers) { return {numbers.begin(), numbers.end()}; }

template <class Struct>
std::shared_ptr<Struct> created(cudnnStatus_t (*create)(Struct**), cudnnStatus_t (*destroy)(Struct*)) {
  Struct* raw = nullptr;
  check(create(&raw), "creating a descriptor");
  return {raw, destroy};
}

#define CONVOLT_CREATE(Kind)                                        \
  created(CONVOLT_SYMBOL(library(), cudnnCreate##Kind##Descriptor), \
          CONVOLT_SYMBOL(library(), cudnnDestroy##Kind##Descriptor))

auto tensor(const Layer& layer, const TensorSpec& spec) {
  auto tensor = CONVOLT_CREATE(Tensor);
  CONVOLT_CUDNN(cudnnSetTensorNdDescriptor, tensor.get(), layer.type, static_cast<int>(spec.shape.size()),
                ints(spec.shape).data(), ints(spec.strides).data());
  return tensor;
}

auto filter(const Layer& layer, Layout layout) {
  auto filter = CONVOLT_CREATE(Filter);
  CONVOLT_CUDNN(cudnnSetFilterNdDescriptor, filter.get(), layer.type,
                layout == nhwc ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW, static_cast<int>(layer.w.size()),
                ints(layer.w).data());
  return filter;
}

auto convolution(const Layer& layer, cudnnMathType_t math) {
  auto window = CONVOLT_CREATE(Convolution);
  CONVOLT_CUDNN(cudnnSetConvolutionNdDescriptor, window.get(), static_cast<int>(layer.kernel.size()),
                ints(layer.pad_begin).data(), ints(layer.stride).data(), ints(layer.dilation).data(),
                CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT);
  CONVOLT_CUDNN(cudnnSetConvolutionGroupCount, window.get(), static_cast<int>(layer.groups));
  CONVOLT_CUDNN(cudnnSetConvolutionMathType, window.get(), math);
  return window;
}

auto pooling(const Layer& layer) {
  const cudnnPoolingMode_t average = layer.pool_mode == op::Pool::Mode::average_inside
                                         ? CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING
                                         : CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING;
  auto window = CONVOLT_CREATE(Pooling);
  CONVOLT_CUDNN(cudnnSetPoolingNdDescriptor, window.get(),
                layer.pool_mode == op::Pool::Mode::max ? CUDNN_POOLING_MAX : average, CUDNN_PROPAGATE_NAN,
                static_cast<int>(layer.kernel.size()), ints(layer.kernel).data(),
                ints(layer.pad_begin).data(), ints(layer.stride).data());
  return window;
}

Runnable pool_runnable(const Stage& stage) {
  const Layer& layer = stage.layer;
  return [stage, window = pooling(layer), x = tensor(layer, layer.x),
          y = tensor(layer, layer.y)](const RunArgs& run_args) {
    CONVOLT_CUDNN(cudnnPoolingForward, stage.on(run_args), window.get(), &one, x.get(), run_args.x, &zero,
                  y.get(), run_args.y);
  };
}

Runnable conv_runnable(const Stage& stage, int algorithm, cudnnMathType_t math) {
  const auto x = tensor(stage.layer, stage.layer.x);
  const auto y = tensor(stage.layer, stage.layer.y);
  const auto w = filter(stage.layer, stage.filter_layout);
  const auto window = convolution(stage.layer, math);
  std::size_t bytes = 0;
  if (stage.layer.transposed) {
    const auto which = static_cast<cudnnConvolutionBwdDataAlgo_t>(algorithm);
    CONVOLT_CUDNN(cudnnGetConvolutionBackwardDataWorkspaceSize, stage.handle.get(), w.get(), x.get(),
                  window.get(), y.get(), which, &bytes);
    stage.require_workspace(static_cast<std::int64_t>(bytes));
    return [=](const RunArgs& run_args) {
      CONVOLT_CUDNN(cudnnConvolutionBackwardData, stage.on(run_args), &one, w.get(),
                    stage.filters[run_args.copy], x.get(), run_args.x, window.get(), which,
                    stage.workspace.data(), bytes, &zero, y.get(), run_args.y);
    };
  }
  const auto which = static_cast<cudnnConvolutionFwdAlgo_t>(algorithm);
  CONVOLT_CUDNN(cudnnGetConvolutionForwardWorkspaceSize, stage.handle.get(), x.get(), w.get(), window.get(),
                y.get(), which, &bytes);
  stage.require_workspace(static_cast<std::int64_t>(bytes));
  return [=](const RunArgs& run_args) {
    CONVOLT_CUDNN(cudnnConvolutionForward, stage.on(run_args), &one, x.get(), run_args.x, w.get(),
                  stage.filters[run_args.copy], window.get(), which, stage.workspace.data(), bytes, &zero,
                  y.get(), run_args.y);
  };
}

}  // namespace

bool fits_legacy(const Layer& layer) {
  return layer.pad_begin == layer.pad_end &&
         std::max({element_count(layer.x.shape), element_count(layer.y.shape), element_count(layer.w)}) <=
             INT_MAX;
}

Shape legacy_shape(const Layer& layer) {
  const auto covered = tensor(layer, layer.covered());
  std::vector<int> shape(layer.x.shape.size());
  const int rank = static_cast<int>(shape.size());
  if (layer.is_pool()) {
    CONVOLT_CUDNN(cudnnGetPoolingNdForwardOutputDim, pooling(layer).get(), covered.get(), rank, shape.data());
  } else {
    CONVOLT_CUDNN(cudnnGetConvolutionNdForwardOutputDim, convolution(layer, CUDNN_DEFAULT_MATH).get(),
                  covered.get(), filter(layer, nchw).get(), rank, shape.data());
  }
  return {shape.begin(), shape.end()};
}

std::vector<Algorithm> legacy_algorithms(const Stage& stage) {
  if (!fits_legacy(stage.layer)) return {};
  if (stage.layer.is_pool())
    return {{stage.name("legacy", "pool"), [stage] { return pool_runnable(stage); }}};
  // The default arithmetic allows TF32.
  const std::vector maths = stage.layer.x.dtype == f32
                                ? std::vector{CUDNN_FMA_MATH}
                                : std::vector{CUDNN_TENSOR_OP_MATH, CUDNN_DEFAULT_MATH};
  const int count = stage.layer.transposed ? int{CUDNN_CONVOLUTION_BWD_DATA_ALGO_COUNT}
                                           : int{CUDNN_CONVOLUTION_FWD_ALGO_COUNT};
  std::vector<Algorithm> algorithms;
  for (const cudnnMathType_t math : maths) {
    for (int algorithm = 0; algorithm < count; ++algorithm) {
      algorithms.push_back(
          {stage.name("legacy", fmt::format("algorithm {} math {}", algorithm, static_cast<int>(math))),
           [=] { return conv_runnable(stage, algorithm, math); }});
    }
  }
  return algorithms;
}

}  // namespace convolt::cudnn
