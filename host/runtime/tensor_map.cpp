#include "host/runtime/tensor_map.hpp"

namespace convolt {
namespace {

/// Drivers up to CUDA 13.1 set a bit in the map of a tensor under 128 KiB that must be clear. CUTLASS clears
/// it under the same conditions.
bool has_stray_bit(const MapRecipe& recipe) {
  static const int version = [] {
    int number = 0;
    CONVOLT_CUDA(cuDriverGetVersion, &number);
    return number;
  }();
  std::uint64_t span = recipe.sizes[0] * bytes_of(recipe.type);
  for (unsigned i = 1; i < recipe.rank; ++i) span += (recipe.sizes[i] - 1) * recipe.strides[i - 1];
  return version <= 13010 && span < 131072;
}

}  // namespace

CUtensorMap encode_map(const MapRecipe& recipe, const Pointers& pointers) {
  const CUtensorMapDataType type = recipe.type == Storage::f32   ? CU_TENSOR_MAP_DATA_TYPE_FLOAT32
                                   : recipe.type == Storage::f16 ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16
                                                                 : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
  const unsigned row_bytes = recipe.box[0] * bytes_of(recipe.type);
  const CUtensorMapSwizzle swizzle = row_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                                     : row_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                       : CU_TENSOR_MAP_SWIZZLE_32B;
  // Fetching whole lines would bring in the pixels that a stride skips, if a pixel is shorter than a line.
  const CUtensorMapL2promotion promotion = recipe.sizes[0] * bytes_of(recipe.type) >= 128
                                               ? CU_TENSOR_MAP_L2_PROMOTION_L2_128B
                                               : CU_TENSOR_MAP_L2_PROMOTION_L2_64B;
  void* const address = const_cast<char*>(pointers.*recipe.tensor);
  CUtensorMap map{};
  if (recipe.corners) {
    CONVOLT_CUDA(cuTensorMapEncodeIm2col, &map, type, recipe.rank, address, recipe.sizes.data(),
                 recipe.strides.data(), recipe.corners->lower.data(), recipe.corners->upper.data(),
                 recipe.box[0], recipe.box[1], recipe.steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                 promotion, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  } else {
    CONVOLT_CUDA(cuTensorMapEncodeTiled, &map, type, recipe.rank, address, recipe.sizes.data(),
                 recipe.strides.data(), recipe.box.data(), recipe.steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                 swizzle, promotion, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  }
  if (has_stray_bit(recipe)) map.opaque[1] &= ~(cuuint64_t{1} << 21);
  return map;
}

}  // namespace convolt
