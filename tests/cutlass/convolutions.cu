// CUTLASS's own Hopper convolutions, and the host code of theirs that makes the tensor maps.
// convolutions_test.py launches them through the driver, so that nothing here needs the CUDA runtime to work.
#include <cstring>

// clang-format off
#include "cute/tensor.hpp"
#include "cutlass/kernel_hardware_info.hpp"
#include "cutlass/conv/convnd_problem_shape.hpp"
#include "cutlass/conv/collective/collective_builder.hpp"
#include "cutlass/epilogue/collective/collective_builder.hpp"
#include "cutlass/conv/kernel/conv_universal.hpp"
// clang-format on

using cutlass::half_t;
using cutlass::conv::Operator;

/// Lists have the outermost axis first, and tensors are channels-last.
struct Layer {
  int image[5];  ///< The input of a forward convolution, and the output of its transpose.
  int filter[5];
  int pad_begin[3], pad_end[3], stride[3], dilation[3];
  const half_t *x, *w;
  float* y;
};

struct Launch {
  unsigned grid[3], cluster[3], threads, shared_bytes;
  char params[2048];
};

template <Operator op, int rank, int cluster_m, int cluster_n, int channels>
struct Convolution {
  using Layout =
      cute::tuple_element_t<rank - 1, cute::tuple<cutlass::layout::TensorNWC, cutlass::layout::TensorNHWC,
                                                  cutlass::layout::TensorNDHWC>>;
  using Tile = cute::Shape<cute::_64, cute::_64, cute::Shape<cute::Int<channels>>>;
  using Cluster = cute::Shape<cute::Int<cluster_m>, cute::Int<cluster_n>, cute::_1>;
  using Epilogue = typename cutlass::epilogue::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Tile, Cluster,
      cutlass::epilogue::collective::EpilogueTileAuto, float, float, float, Layout, 4, float, Layout, 4,
      cutlass::epilogue::NoSmemWarpSpecialized>::CollectiveOp;
  using Mainloop = typename cutlass::conv::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, op, half_t, Layout, 8, half_t, Layout, 8, float,
      Tile, Cluster, cutlass::conv::collective::StageCount<3>,
      cutlass::conv::collective::KernelScheduleAuto>::CollectiveOp;
  using Shape = cutlass::conv::ConvProblemShape<op, rank>;
  using Kernel = cutlass::conv::kernel::ConvUniversal<Shape, Mainloop, Epilogue>;
  using Params = typename Kernel::Params;

  template <int count>
  static cute::array<int, count> first(const int* values) {
    cute::array<int, count> list;
    for (int i = 0; i < count; ++i) list[i] = values[i];
    return list;
  }

  static bool prepare(const Layer& layer, Launch& launch) {
    const Shape shape(cutlass::conv::Mode::kCrossCorrelation, first<rank + 2>(layer.image),
                      first<rank + 2>(layer.filter), first<rank>(layer.pad_begin), first<rank>(layer.pad_end),
                      first<rank>(layer.stride), first<rank>(layer.dilation), 1);
    typename Kernel::StrideD strides;
    cute::for_each(cute::make_seq<rank + 1>{},
                   [&](auto i) { cute::get<0, i>(strides) = shape.stride_C[rank - i]; });
    const typename Kernel::Arguments arguments{
        shape, {layer.x, layer.w}, {{1, 0}, nullptr, strides, layer.y, strides}};
    if (!Kernel::can_implement(arguments)) return false;
    const Params params = Kernel::to_underlying_arguments(arguments, nullptr);
    const dim3 grid = Kernel::get_grid_shape(params);
    launch = {{grid.x, grid.y, grid.z},
              {cluster_m, cluster_n, 1},
              Kernel::MaxThreadsPerBlock,
              Kernel::SharedStorageSize};
    static_assert(sizeof params <= sizeof launch.params);
    std::memcpy(launch.params, &params, sizeof params);
    return true;
  }
};

#define CONVOLUTION(name, ...)                                            \
  using name##_type = Convolution<__VA_ARGS__>;                           \
  extern "C" __global__ void __launch_bounds__(256)                       \
      name##_kernel(const __grid_constant__ name##_type::Params params) { \
    extern __shared__ char shared[];                                      \
    name##_type::Kernel()(params, shared);                                \
  }                                                                       \
  extern "C" bool name(const Layer* layer, Launch* launch) { return name##_type::prepare(*layer, *launch); }

CONVOLUTION(forward_1d, Operator::kFprop, 1, 1, 2, 64)
CONVOLUTION(forward_2d, Operator::kFprop, 2, 2, 1, 32)
CONVOLUTION(forward_3d, Operator::kFprop, 3, 1, 1, 64)
CONVOLUTION(transposed_2d, Operator::kDgrad, 2, 2, 2, 64)
