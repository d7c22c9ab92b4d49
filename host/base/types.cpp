#include "convolt/types.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "host/base/error.hpp"

namespace convolt {
namespace {

constexpr std::array<std::string_view, 4> dtype_names{"f32", "tf32", "f16", "bf16"};
constexpr std::array<std::string_view, 2> layout_names{"nchw", "nhwc"};

template <class Enum, std::size_t count>
Enum parse_name(std::string_view what, std::string_view name,
                const std::array<std::string_view, count>& names) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end())
    throw input_error("unknown {} '{}'; choose from {}", what, name, fmt::join(names, ", "));
  return static_cast<Enum>(found - names.begin());
}

}  // namespace

std::int64_t element_count(const Shape& shape) {
  constexpr std::int64_t limit = std::int64_t{1} << 60;
  // Empty axes are passed over, so that the strides of an empty tensor cannot overflow either.
  std::int64_t count = 1;
  bool empty = false;
  for (const std::int64_t size : shape) {
    if (size < 0) throw input_error("shape {} has a negative size", to_string(shape));
    if (size == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(count, size, &count) || count > limit) {
      throw input_error("shape {} has more than 2^60 elements", to_string(shape));
    }
  }
  return empty ? 0 : count;
}

std::string to_string(const Shape& shape) {
  std::string text;
  for (const std::int64_t size : shape) text += (text.empty() ? "" : "x") + std::to_string(size);
  return shape.empty() ? "scalar" : text;
}

std::string_view to_string(DType dtype) { return dtype_names.at(static_cast<std::size_t>(dtype)); }
std::string_view to_string(Layout layout) { return layout_names.at(static_cast<std::size_t>(layout)); }

DType parse_dtype(std::string_view name) { return parse_name<DType>("type", name, dtype_names); }
Layout parse_layout(std::string_view name) { return parse_name<Layout>("layout", name, layout_names); }

}  // namespace convolt
