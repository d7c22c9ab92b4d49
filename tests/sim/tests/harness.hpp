#pragma once

#include <cuda.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "tests/sim/machine/floats.hpp"
#include "tests/sim/probe.hpp"

namespace convolt::sim {

/// Throws unless the call succeeded.
void ok(CUresult status);

std::string read_file(const std::string& path);

/// The cubin of a file in tests/sim/tests/kernels, compiled once.
const std::string& compile(const std::string& file, const std::string& target = "sm_90a",
                           bool with_lines = true);

/// A kernel of that file, loaded once.
CUfunction kernel(const std::string& file, const char* name, const std::string& target = "sm_90a");

template <class T>
class Buffer {
 public:
  explicit Buffer(size_t count) : count_(count) { ok(cuMemAlloc(&address, count * sizeof(T))); }
  explicit Buffer(const std::vector<T>& values) : Buffer(values.size()) {
    ok(cuMemcpyHtoD(address, values.data(), count_ * sizeof(T)));
    ok(cuStreamSynchronize(nullptr));
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() {
    cuStreamSynchronize(nullptr);
    cuMemFree(address);
  }

  std::vector<T> read() const {
    std::vector<T> values(count_);
    ok(cuMemcpyDtoH(values.data(), address, count_ * sizeof(T)));
    return values;
  }

  CUdeviceptr address = 0;

 private:
  size_t count_;
};

struct Shape {
  unsigned blocks = 1, threads = 32, shared_bytes = 0, cluster = 1;
  bool dependent = false;
  CUstream stream = nullptr;
};

CUresult launch_packed(CUfunction function, const Shape& shape, std::vector<void*> arguments);

template <class... T>
CUresult launch(CUfunction function, const Shape& shape, T... arguments) {
  return launch_packed(function, shape, {&arguments...});
}

/// A dense tensor, innermost dimension first.
struct TensorView {
  CUdeviceptr address;
  u32 element_bytes;
  std::vector<cuuint64_t> sizes;
  u32 swizzle_bytes = 0;
  std::vector<u32> steps = {1, 1, 1, 1, 1};
};

CUtensorMap tiled_map(const TensorView& tensor, const std::vector<u32>& box);
CUtensorMap im2col_map(const TensorView& tensor, const std::vector<int>& lower, const std::vector<int>& upper,
                       u32 channels, u32 pixels);

/// Whether the last fault's report holds `text`. Clears the fault.
testing::AssertionResult reported(const std::string& text);

/// Has a current context, and fails a test that leaves a fault unexamined.
class SimTest : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;
};

/// Seeded integers from -4 to 4: their products sum exactly in any order.
std::vector<float> small_integers(size_t count, unsigned seed);
std::vector<u16> halves(const std::vector<float>& values);
std::vector<u16> bfloats(const std::vector<float>& values);

/// a is [m][k] and b is [n][k]; the result is [m][n].
std::vector<float> product(const std::vector<float>& a, const std::vector<float>& b, size_t k);
std::vector<float> transpose(const std::vector<float>& matrix, size_t columns);

}  // namespace convolt::sim
