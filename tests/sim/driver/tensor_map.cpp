// Tensor maps, with the preconditions that cuda.h lists.
#include "tests/sim/machine/tensor_map.hpp"

#include "tests/sim/driver/driver.hpp"

namespace convolt::sim {
namespace {

struct Format {
  CUtensorMapDataType type;
  CUtensorMapInterleave interleave;
  CUtensorMapSwizzle swizzle;
  CUtensorMapFloatOOBfill fill;
};

TensorMap describe_tensor(Format format, u32 rank, const void* address, const cuuint64_t* sizes,
                          const cuuint64_t* strides, const u32* steps) {
  current_context();
  if (driver().model.architecture < 90) fail(CUDA_ERROR_NOT_SUPPORTED, "tensor maps need sm_90");
  if (format.type > CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 || format.interleave != CU_TENSOR_MAP_INTERLEAVE_NONE ||
      format.swizzle > CU_TENSOR_MAP_SWIZZLE_128B) {
    fail(CUDA_ERROR_NOT_SUPPORTED,
         "converting types, interleaving and swizzles with atoms are not simulated");
  }
  constexpr std::array<u8, 10> element_bytes = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2};
  TensorMap map = {
      .address = reinterpret_cast<u64>(address), .magic = TensorMap::valid, .rank = static_cast<u8>(rank)};
  map.element_bytes = element_bytes[format.type];
  map.swizzle_bytes = format.swizzle == CU_TENSOR_MAP_SWIZZLE_NONE ? 0 : 16 << format.swizzle;
  map.fills_with_nan = format.fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;
  require(!map.fills_with_nan || format.type >= CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
          "only floats can be filled with NaN");
  require(rank >= 1 && rank <= 5, "the rank is {}, not 1 to 5", rank);
  require(map.address % 16 == 0, "the tensor's address is not a multiple of 16");
  for (u32 i = 0; i < rank; ++i) {
    require(sizes[i] >= 1 && sizes[i] <= u64{1} << 32, "size {} is {}, not 1 to 2^32", i, sizes[i]);
    require(steps[i] >= 1 && steps[i] <= 8, "element stride {} is {}, not 1 to 8", i, steps[i]);
    map.last[i] = sizes[i] - 1;
    map.steps[i] = steps[i];
  }
  for (u32 i = 0; i + 1 < rank; ++i) {
    require(strides[i] % 16 == 0 && strides[i] < u64{1} << 40,
            "stride {} is {} bytes, not a multiple of 16 below 2^40", i, strides[i]);
    map.strides[i] = strides[i];
  }
  return map;
}

void set_box_side(TensorMap& map, u32 index, u32 side, u32 most) {
  require(side >= 1 && side <= most, "side {} of the box is {}, not 1 to {}", index, side, most);
  map.box[index] = side;
}

void store(const TensorMap& map, CUtensorMap* to) {
  const u32 row = map.box[0] * map.element_bytes;
  require(row % 16 == 0, "the box's rows have {} bytes, not a multiple of 16", row);
  require(map.swizzle_bytes == 0 || row <= map.swizzle_bytes,
          "the box's rows have {} bytes, more than the swizzle's {}", row, map.swizzle_bytes);
  if (row < map.swizzle_bytes)
    fail(CUDA_ERROR_NOT_SUPPORTED,
         "rows narrower than the swizzle are not simulated: their layout is unconfirmed");
  require(reinterpret_cast<u64>(to) % 64 == 0, "the map's own address is not a multiple of 64");
  std::memset(&out(to), 0, sizeof *to);
  std::memcpy(to, &map, sizeof map);
}

}  // namespace
}  // namespace convolt::sim

using namespace convolt::sim;

CUresult cuTensorMapEncodeTiled(CUtensorMap* result, CUtensorMapDataType type, u32 rank, void* address,
                                const cuuint64_t* sizes, const cuuint64_t* strides, const u32* box,
                                const u32* steps, CUtensorMapInterleave interleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion,
                                CUtensorMapFloatOOBfill fill) {
  return call(__func__, [&] {
    TensorMap map = describe_tensor({type, interleave, swizzle, fill}, rank, address, sizes, strides, steps);
    for (u32 i = 0; i < rank; ++i) set_box_side(map, i, box[i], 256);
    store(map, result);
  });
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap* result, CUtensorMapDataType type, u32 rank, void* address,
                                 const cuuint64_t* sizes, const cuuint64_t* strides, const int* lower,
                                 const int* upper, u32 channels, u32 pixels, const u32* steps,
                                 CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                 CUtensorMapL2promotion, CUtensorMapFloatOOBfill fill) {
  return call(__func__, [&] {
    TensorMap map = describe_tensor({type, interleave, swizzle, fill}, rank, address, sizes, strides, steps);
    require(rank >= 3, "the rank is {}, not 3 to 5", rank);
    map.is_im2col = true;
    set_box_side(map, 0, channels, 256);
    set_box_side(map, 1, pixels, 1024);
    const int reach = 1 << (im2col_bits(rank) - 1);
    for (u32 i = 0; i + 2 < rank; ++i) {
      require(std::min(lower[i], upper[i]) >= -reach && std::max(lower[i], upper[i]) < reach,
              "corners {} and {} are not both from {} to {}", lower[i], upper[i], -reach, reach - 1);
      require(lower[i] <= s64{map.last[i + 1]} + upper[i], "the box is empty along dimension {}", i + 1);
      map.lower[i] = static_cast<s16>(lower[i]);
      map.upper[i] = static_cast<s16>(upper[i]);
    }
    store(map, result);
  });
}

CUresult cuTensorMapReplaceAddress(CUtensorMap* result, void* address) {
  return call(__func__, [&] {
    auto map = load<TensorMap>(&out(result));
    map.address = reinterpret_cast<u64>(address);
    require(map.magic == TensorMap::valid && map.address % 16 == 0,
            "the map is not encoded, or the address is not a multiple of 16");
    store(map, result);
  });
}
