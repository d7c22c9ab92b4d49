#include "tests/sim/tests/harness.hpp"

#include <nvrtc.h>

#include <fstream>
#include <map>
#include <numeric>
#include <random>
#include <sstream>

namespace convolt::sim {

void ok(CUresult status) {
  if (status != CUDA_SUCCESS)
    throw std::runtime_error(fmt::format("status {}: {}", int{status}, convolt_sim_last_fault()));
}

std::string read_file(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot open " + path);
  return (std::ostringstream() << file.rdbuf()).str();
}

const std::string& compile(const std::string& file, const std::string& target, bool with_lines) {
  static std::map<std::tuple<std::string, std::string, bool>, std::string> cubins;
  std::string& cubin = cubins[{file, target, with_lines}];
  if (!cubin.empty()) return cubin;
  const std::string source = read_file(CONVOLT_SOURCE_DIR "/tests/sim/tests/kernels/" + file),
                    arch = "-arch=" + target;
  std::vector<const char*> options = {arch.c_str(), "-std=c++20", "-default-device",
                                      "--no-cache", "-I",         CONVOLT_SOURCE_DIR};
  if (with_lines) options.push_back("-lineinfo");
  nvrtcProgram program = nullptr;
  nvrtcCreateProgram(&program, source.c_str(), file.c_str(), 0, nullptr, nullptr);
  const bool compiled =
      nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data()) == NVRTC_SUCCESS;
  size_t size = 0;
  (compiled ? nvrtcGetCUBINSize : nvrtcGetProgramLogSize)(program, &size);
  std::string output(size, '\0');
  (compiled ? nvrtcGetCUBIN : nvrtcGetProgramLog)(program, output.data());
  nvrtcDestroyProgram(&program);
  if (!compiled) throw std::runtime_error(output);
  return cubin = output;
}

CUfunction kernel(const std::string& file, const char* name, const std::string& target) {
  static std::map<std::string, CUmodule> modules;
  CUmodule& module = modules[file + target];
  if (!module) ok(cuModuleLoadData(&module, compile(file, target).data()));
  CUfunction function = nullptr;
  ok(cuModuleGetFunction(&function, module, name));
  return function;
}

CUresult launch_packed(CUfunction function, const Shape& shape, std::vector<void*> arguments) {
  std::array<CUlaunchAttribute, 2> attributes = {
      {{CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION}, {CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION}}};
  attributes[0].value.programmaticStreamSerializationAllowed = shape.dependent;
  attributes[1].value.clusterDim = {shape.cluster, 1, 1};
  const CUlaunchConfig config = {
      shape.blocks, 1, 1, shape.threads, 1, 1, shape.shared_bytes, shape.stream, attributes.data(), 2};
  return cuLaunchKernelEx(&config, function, arguments.data(), nullptr);
}

namespace {

template <class Encode, class... Box>
CUtensorMap encode_map(Encode encode, const TensorView& tensor, Box... box) {
  std::vector<cuuint64_t> strides(tensor.sizes.size());
  std::inclusive_scan(tensor.sizes.begin(), tensor.sizes.end(), strides.begin(), std::multiplies{},
                      cuuint64_t{tensor.element_bytes});
  CUtensorMap map;
  ok(encode(&map, tensor.element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT32,
            tensor.sizes.size(), reinterpret_cast<void*>(tensor.address), tensor.sizes.data(), strides.data(),
            box..., tensor.steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
            static_cast<CUtensorMapSwizzle>(std::bit_width(tensor.swizzle_bytes / 32)),
            CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  return map;
}

}  // namespace

CUtensorMap tiled_map(const TensorView& tensor, const std::vector<u32>& box) {
  return encode_map(cuTensorMapEncodeTiled, tensor, box.data());
}

CUtensorMap im2col_map(const TensorView& tensor, const std::vector<int>& lower, const std::vector<int>& upper,
                       u32 channels, u32 pixels) {
  return encode_map(cuTensorMapEncodeIm2col, tensor, lower.data(), upper.data(), channels, pixels);
}

testing::AssertionResult reported(const std::string& text) {
  const std::string report = convolt_sim_last_fault();
  convolt_sim_clear_fault();
  return testing::AssertionResult(report.find(text) != std::string::npos) << "the report is: " << report;
}

void SimTest::SetUp() {
  CUcontext context = nullptr;
  ok(cuInit(0));
  ok(cuDevicePrimaryCtxRetain(&context, 0));
  ok(cuCtxSetCurrent(context));
}

void SimTest::TearDown() {
  EXPECT_EQ(cuCtxSynchronize(), CUDA_SUCCESS);
  convolt_sim_clear_fault();
}

std::vector<float> small_integers(size_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(random() % 9) - 4;
  return values;
}

std::vector<u16> halves(const std::vector<float>& values) {
  std::vector<u16> bits(values.size());
  std::ranges::transform(values, bits.begin(), to_half);
  return bits;
}

std::vector<u16> bfloats(const std::vector<float>& values) {
  std::vector<u16> bits(values.size());
  std::ranges::transform(values, bits.begin(), to_bfloat);
  return bits;
}

std::vector<float> product(const std::vector<float>& a, const std::vector<float>& b, size_t k) {
  std::vector<float> result;
  for (const float* row = a.data(); row < a.data() + a.size(); row += k) {
    for (const float* column = b.data(); column < b.data() + b.size(); column += k) {
      result.push_back(std::inner_product(row, row + k, column, 0.0F));
    }
  }
  return result;
}

std::vector<float> transpose(const std::vector<float>& matrix, size_t columns) {
  std::vector<float> result(matrix.size());
  for (size_t i = 0; i < matrix.size(); ++i)
    result[i % columns * (matrix.size() / columns) + i / columns] = matrix[i];
  return result;
}

}  // namespace convolt::sim
