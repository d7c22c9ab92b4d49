// Adds buffers and launches to a Program.
#pragma once

#include "host/plan/program.hpp"

namespace convolt {

/// What kernels are chosen by.
struct Choosing {
  const PlanOptions& options;
  const Chooser& choose;
  const SizeClass* sizes = nullptr;
};

class ProgramBuilder {
 public:
  /// Adds a buffer for every number that `placements` might use.
  ProgramBuilder(Program& program, const Placements& placements);

  const DeviceFacts& device() const { return program.device; }

  BufferId add_buffer(Buffer::Kind kind, Offset bytes, std::size_t index = 0);
  /// A dense tensor in the arena, whose axes lie in `order`.
  Placement temporary(const Shape& shape, std::span<const int> order, Storage type, Spreads spreads = {});

  /// A launch of one operator, with no slots and no call yet.
  Launch start(Region::Operator head) const { return {.layer = layer, .region = {{std::move(head)}}}; }
  void bind(Launch& launch, Role role, const Placement& place) const;
  /// Gives a launch that has its call whatever else that needs, and appends it.
  void add(Launch launch);

  /// A launch of a Map or of Statistics, with no call yet.
  Launch map(Region::Operator map, const Placement& y, std::span<const Placement> operands) const;
  void add_map(Launch launch);
  /// Nothing, if the two are the same memory.
  void copy(Placement to, const Placement& from);

  Program& program;
  std::string layer;  ///< What launches are named after.
};

}  // namespace convolt
