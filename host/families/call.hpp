// One launch of one kernel, complete but for its pointers.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "cuda/common/packing.hpp"
#include "host/families/config_text.hpp"

namespace convolt {

/// The instantiation `name<config>` of the function template in cuda/kernels/NAME.cuh.
struct Kernel {
  std::string name;
  std::string type;  ///< The config is a TYPEConfig, and the arguments are a TYPEArgs.
  std::string config;
  int threads = 0;
  int shared_bytes = 0;
  int min_blocks = 1;  ///< That must fit a multiprocessor together, which caps a thread's registers.

  auto operator<=>(const Kernel&) const = default;
};

/// A filter as a dense array of `digits`, the outermost first.
struct Packing {
  std::vector<Digit> digits;
  int flat_channels = 1;  ///< What FilterAxis::flat counts for each tap. Channels past the last hold zero.
  std::array<int, filter_axes> start{};
  Storage type = Storage::f32;
};

struct Call {
  Kernel kernel;
  Offset blocks = 0;
  int blocks_y = 1;
  std::vector<char> args;
  std::optional<Packing> packing;  ///< Of the filter, which arrives in `Pointers::w`.
  std::vector<char> table;         ///< Arrives in `Pointers::w` where there is no filter.
  Offset workspace_bytes = 0;
  Offset counters = 0;
};

template <class Value>
std::vector<char> bytes_in(const Value* first, std::size_t count = 1) {
  static_assert(std::is_trivially_copyable_v<Value>);
  return {reinterpret_cast<const char*>(first), reinterpret_cast<const char*>(first + count)};
}

/// `Config` has `threads()` and `shared_bytes()`.
template <class Config, class Args>
Call make_call(std::string name, std::string type, const Config& config, const Args& args, Offset blocks) {
  Call call{.kernel = {std::move(name), std::move(type), {}, config.threads(), config.shared_bytes()},
            .blocks = blocks,
            .args = bytes_in(&args)};
  append_config(call.kernel.config, config);
  if (call.kernel.config.empty()) call.kernel.config = "{}";
  return call;
}

}  // namespace convolt
