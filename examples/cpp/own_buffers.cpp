// One convolution on memory and a stream that the caller owns: an edge detector over a 4x4 image.
#include <array>
#include <iostream>

#include "convolt/convolt.hpp"
#include "driver.hpp"

namespace {

convolt::TensorRef allocate(const convolt::TensorSpec& spec) {
  CUdeviceptr address = 0;
  check(cuMemAlloc(&address, spec.bytes()));
  return {spec, reinterpret_cast<void*>(address)};
}

CUdeviceptr address_of(const convolt::TensorRef& tensor) {
  return reinterpret_cast<CUdeviceptr>(tensor.data);
}

}  // namespace

int main() try {
  use_first_gpu();
  CUstream stream = nullptr;
  check(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));

  const std::array<float, 16> image{0, 0, 1, 1, 0, 0, 1, 1, 0, 0, 2, 2, 0, 0, 2, 2};
  const std::array<float, 9> sobel{-1, 0, 1, -2, 0, 2, -1, 0, 1};
  const convolt::ConvOptions options{.stride = 2, .padding = 1};
  const convolt::TensorRef x = allocate(convolt::tensor_spec({1, 1, 4, 4}));
  const convolt::TensorRef w = allocate(convolt::tensor_spec({1, 1, 3, 3}));
  const convolt::TensorRef y = allocate(convolt::conv_output(x, w.shape, options));

  std::vector<float> edges(convolt::element_count(y.shape));
  check(cuMemcpyHtoDAsync(address_of(x), image.data(), x.bytes(), stream));
  check(cuMemcpyHtoDAsync(address_of(w), sobel.data(), w.bytes(), stream));
  convolt::conv_into(y, x, w, nullptr, options, stream);
  check(cuMemcpyDtoHAsync(edges.data(), address_of(y), y.bytes(), stream));
  check(cuStreamSynchronize(stream));

  std::cout << convolt::to_string(y.shape) << ":";
  for (const float value : edges) std::cout << ' ' << value;
  std::cout << '\n';
  for (const convolt::TensorRef& tensor : {x, w, y}) check(cuMemFree(address_of(tensor)));
  check(cuStreamDestroy(stream));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
