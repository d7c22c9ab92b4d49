#pragma once

#include "convolt/arena.hpp"
#include "convolt/network.hpp"
#include "convolt/plan_options.hpp"
#include "convolt/summary.hpp"
#include "convolt/tensor.hpp"

namespace convolt {

/// A network at one set of input sizes: its shapes, its kernels and its arena. It holds no weights, and
/// making one needs no GPU.
class CONVOLT_API Plan {
 public:
  struct State;
  explicit Plan(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  /// The layers as they were written, with the arena.
  const Summary& summary() const;
  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  const Arena& arena() const;
  int launches() const;

  const State& state() const { return *state_; }

 private:
  std::shared_ptr<const State> state_;
};

/// `inputs` may be empty if the network states its own sizes.
CONVOLT_API Plan plan(const Network& network, const std::vector<Shape>& inputs,
                      const PlanOptions& options = {});
CONVOLT_API Plan plan(const Network& network, const Shape& input, const PlanOptions& options = {});

inline Plan plan(const Network& network, std::initializer_list<std::int64_t> input,
                 const PlanOptions& options = {}) {
  return plan(network, Shape(input), options);
}

}  // namespace convolt
