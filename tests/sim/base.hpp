#pragma once

// The build hides every symbol but the driver API.
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop
#include <fmt/core.h>

#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>

namespace convolt::sim {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using s16 = std::int16_t;
using s32 = std::int32_t;
using s64 = std::int64_t;

/// A NaN in every float type, and an index or address that is out of bounds.
constexpr u8 poison = 0xff;

/// A broken rule, and the status that the driver gives for it.
struct Fault : std::runtime_error {
  Fault(CUresult code, const std::string& message) : std::runtime_error(message), code(code) {}
  CUresult code;
};

[[noreturn, gnu::cold, gnu::noinline]] inline void raise_fault(CUresult code, fmt::string_view text,
                                                               fmt::format_args values) {
  throw Fault(code, fmt::vformat(text, values));
}

template <class... T>
[[noreturn, gnu::cold, gnu::noinline]] void fail(CUresult code, const char* text, T... values) {
  raise_fault(code, text, fmt::make_format_args(values...));
}

/// For an argument of a driver call.
template <class... T>
void require(bool holds, const char* text, const T&... values) {
  if (!holds) fail(CUDA_ERROR_INVALID_VALUE, text, values...);
}

/// For what the ISA leaves undefined, where hardware would fault, hang or compute nonsense.
template <class... T>
void expect(bool holds, const char* text, const T&... values) {
  if (!holds) [[unlikely]] {
    fail(CUDA_ERROR_LAUNCH_FAILED, text, values...);
  }
}

template <class T>
T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

constexpr u64 round_up(u64 value, u64 step) { return (value + step - 1) / step * step; }

}  // namespace convolt::sim
