// One launch of one kernel, complete but for its pointers.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "cuda/core/weight_layout.hpp"
#include "host/families/config_text.hpp"

namespace convolt {

/// The instantiation `name<config>` of the function template in cuda/kernels/NAME/kernel.cuh.
struct Kernel {
  std::string name;
  std::string type;  ///< The config is a TYPEConfig, and the arguments are a TYPEArgs.
  std::string config;
  int threads = 0;
  int shared_bytes = 0;
  int min_blocks = 1;  ///< That must fit a multiprocessor together, which caps a thread's registers.
  int cluster = 1;     ///< Blocks along x that form a cluster.
  /// What each thread must be launched with, if the kernel moves registers with `setmaxnreg`.
  int registers = 0;
  int jobs = 0;  ///< If not zero, it takes `Jobs` of that many in place of one call's pointers and arguments.

  auto operator<=>(const Kernel&) const = default;
};

/// A tensor map among a kernel's arguments. It holds a pointer, so it is encoded anew for each launch.
/// Its arrays list the innermost dimension first.
struct MapRecipe {
  /// Makes an im2col map, whose box is `box[0]` channels of `box[1]` pixels.
  struct Corners {
    std::array<int, 3> lower{};
    std::array<int, 3> upper{};
  };

  std::size_t offset = 0;  ///< In the arguments.
  const char* Pointers::* tensor = nullptr;
  Storage type = Storage::f32;
  unsigned rank = 0;
  std::array<std::uint64_t, 5> sizes{};
  std::array<std::uint64_t, 4> strides{};  ///< In bytes, from the second dimension on.
  std::array<unsigned, 5> box{};           ///< Its rows have 32, 64 or 128 bytes, and are swizzled.
  std::array<unsigned, 5> steps{1, 1, 1, 1, 1};
  std::optional<Corners> corners;
};

/// Of a kernel that has tensor maps.
constexpr std::size_t max_mapped_args_bytes = 1024;

struct InputCopy;

struct Call {
  Kernel kernel;
  Offset blocks = 0;
  int blocks_y = 1;
  std::vector<char> args;
  std::vector<MapRecipe> maps;
  std::optional<WeightLayout> packing;        ///< Of the weights, which arrive in `Pointers::w`.
  std::vector<char> table;                    ///< Arrives in `Pointers::w` where there are no weights.
  std::vector<WeightLayout> chain_packings;   ///< In place of `packing`: one for each layer of a chain.
  std::array<std::int64_t, 3> summed_tile{};  ///< The outputs in each sum, if a chain writes sums.
  Offset workspace_bytes = 0;
  Offset counters = 0;
  std::shared_ptr<const InputCopy> input_copy;  ///< If set, that must be launched first.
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
  return call;
}

}  // namespace convolt
