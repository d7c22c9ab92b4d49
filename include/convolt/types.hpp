// The plain values that the rest of the API is written in.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#define CONVOLT_API __attribute__((visibility("default")))

namespace convolt {

/// The base of everything that convolt throws.
class CONVOLT_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A layer, shape, file or argument is wrong.
class CONVOLT_API InputError : public Error {
 public:
  using Error::Error;
};

/// The machine lacks something (a GPU, its memory, NVRTC, cuDNN), or the GPU failed.
class CONVOLT_API MachineError : public Error {
 public:
  using Error::Error;
};

/// The type of tensors on the GPU. Sums are always kept in f32.
/// `tf32` is stored as f32 and multiplied with a 10-bit mantissa.
enum class DType { f32, tf32, f16, bf16 };
using enum DType;

/// The memory order of a tensor of rank 3 or more: channels before or after the spatial axes.
enum class Layout { nchw, nhwc };
using enum Layout;

using Shape = std::vector<std::int64_t>;

/// One value for every spatial axis, or a value for each: `2` or `{2, 1}`.
struct PerAxis {
  PerAxis() = default;
  PerAxis(std::int64_t all) : values{all} {}
  PerAxis(std::initializer_list<std::int64_t> each) : values(each) {}
  PerAxis(std::vector<std::int64_t> each) : values(std::move(each)) {}
  bool operator==(const PerAxis&) const = default;

  std::vector<std::int64_t> values;
};

/// Values in host memory, in row-major order.
struct HostTensor {
  Shape shape;
  std::vector<float> values;
};

using Weights = std::map<std::string, HostTensor, std::less<>>;

constexpr int element_bytes(DType dtype) { return dtype == f16 || dtype == bf16 ? 2 : 4; }

/// Throws InputError for a negative size, or for a count past 2^60.
CONVOLT_API std::int64_t element_count(const Shape& shape);

/// Such as "64x12x12", or "scalar" for rank 0.
CONVOLT_API std::string to_string(const Shape& shape);
CONVOLT_API std::string_view to_string(DType dtype);
CONVOLT_API std::string_view to_string(Layout layout);

/// The inverses of `to_string`. They throw InputError, listing the names that exist.
CONVOLT_API DType parse_dtype(std::string_view name);
CONVOLT_API Layout parse_layout(std::string_view name);

}  // namespace convolt
