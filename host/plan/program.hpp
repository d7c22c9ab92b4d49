// A graph as launches over numbered buffers: all that the runtime needs, and all made without a GPU.
#pragma once

#include <functional>

#include "convolt/arena.hpp"
#include "convolt/plan_options.hpp"
#include "convolt/tensor.hpp"
#include "host/families/family.hpp"
#include "host/graph/operation.hpp"
#include "host/plan/placement.hpp"

namespace convolt {

class SizeClass;

struct Buffer {
  enum class Kind {
    input,     ///< `index` is its number among the graph's inputs.
    output,    ///< Likewise.
    arena,     ///< It lies at `offset` in the arena.
    constant,  ///< The value of node `index`, as dense f32.
    table,     ///< The `table` of launch `index`.
    packed,    ///< What set-up launch `index` writes.
  };

  Kind kind = Kind::arena;
  int index = 0;
  Offset bytes = 0;
  Offset offset = 0;
};

struct Address {
  BufferId buffer = -1;  ///< Negative for none.
  Offset bytes = 0;
};

struct Launch {
  std::string layer;
  Region region;
  Call call;
  std::vector<Address> slots;  ///< One for each of the region's.
  Address table;               ///< These two hold what the call asks for.
  Address workspace;
  std::vector<Launch> jobs;  ///< If its kernel takes several calls at once, these, in place of all the above.

  // For a convolution or pool:
  std::string candidate;                   ///< The name of the one that was chosen.
  std::vector<std::string_view> families;  ///< Those that had one, the chosen first.

  std::string_view family() const { return families.empty() ? call.kernel.name : families.front(); }
  const Address& address_of(Role role) const { return slots.at(region.find(role)); }
  std::vector<Address> addresses() const;
};

template <class AnyLaunch, class Visit>
void for_each_address(AnyLaunch& launch, const Visit& visit) {
  for (auto& address : launch.slots) visit(address);
  for (auto* address : {&launch.table, &launch.workspace}) {
    if (address->buffer >= 0) visit(*address);
  }
  for (auto& job : launch.jobs) for_each_address(job, visit);
}

struct Program {
  struct Layer {
    std::string name;
    Region region;
  };

  Graph graph;  ///< After rewrites.
  DeviceFacts device;
  int alignment = 0;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Buffer> buffers;  ///< Inputs and outputs first, in order. Then only those that a launch uses.
  std::vector<Launch> setup;    ///< These run once, and pack the filters that are constant.
  std::vector<Launch> launches;
  Arena arena;
  Offset counters = 0;  ///< The most that any launch needs.
  /// Each distinct region that was weighed: those of the launches, and a convolution both with and without
  /// the pool, the prologue or the moments that it could take in. In a class, they have its typical sizes.
  std::vector<Layer> layers;
};

struct Chosen {
  const Candidate* candidate = nullptr;  ///< With none, the cost model decides.
  double us = 0;                         ///< If it was timed on this very problem.
};

using Chooser = std::function<Chosen(const Problem&, const Candidates&)>;

/// Takes the candidate of this name wherever there is one.
Chooser by_name(std::string name);

/// Gives each buffer of the arena its offset, for the launches in the order that they have.
void lay_out_arena(Program& program);

DeviceFacts device_of(const PlanOptions& options);

/// Whether rewrites take the inputs to be channels-last.
Layout input_layout(std::span<const View> inputs);
Layout input_layout(const Graph& graph, const PlanOptions& options);

/// With `sizes`, its kernels are those of that class.
Program make_program(const Graph& graph, const PlanOptions& options, const Chooser& choose = {},
                     const SizeClass* sizes = nullptr);

/// For inputs and outputs with strides and alignments of their own. The options' layouts are not used.
Program make_program(const Graph& graph, std::span<const View> inputs, std::span<const View> outputs,
                     const PlanOptions& options, const Chooser& choose = {},
                     const SizeClass* sizes = nullptr);

/// One operation in its own type and layouts, with the candidate of that name, or else the default.
Program make_program(const Operation& operation, PlanOptions options, const std::string& candidate = {});
Program make_program(const Operation& operation, PlanOptions options, const Chooser& choose);

/// One call for a region, on the weight "w". Its buffers are x, y and then the operands, and it has no ports.
Program make_program(const Region& region, Call call, const DeviceFacts& device);

struct Ranked {
  std::string name;
  std::string_view family;
  double cost = 0;
};

/// The candidates for an operation on its own, the default first.
std::vector<Ranked> ranked_candidates(const Operation& operation, const PlanOptions& options);
std::vector<std::string> candidate_names(const Operation& operation, const PlanOptions& options);

}  // namespace convolt
