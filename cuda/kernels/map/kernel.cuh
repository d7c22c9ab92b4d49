// Copies, element-wise arithmetic, reductions and normalisations. A team passes over its row once for each
// reduction in the expression and once more for the result; passes after the first are served by the caches.
#pragma once

#include "cuda/core/space.cuh"
#include "cuda/core/team.cuh"
#include "cuda/kernels/map/config.hpp"

namespace convolt {

template <const MapConfig& config>
__forceinline__ void map(const Pointers& pointers, const MapArgs& args) {
  using Index = IndexType<config.space.wide>;
  using Lanes = Team<config.teams>;
  constexpr int vector = config.space.vector;
  constexpr bool vector_is_reduced = config.space.vector_axis >= config.kept;
  constexpr int totals = vector_is_reduced ? 1 : vector;

  // Teams past the end repeat the first row, since they must reach the barriers.
  const auto row = Lanes::template number<Index>();
  const bool valid = row < static_cast<Index>(args.rows);
  Position<config.space> position;
  position.template seek<0, config.kept>(valid ? row : 0, args.sizes);

  Floats<vector> reduced[config.expression.length];
  // Loads that the step does not need are dropped by the compiler.
  const auto values_of = [&](auto step) {
    Floats<vector> operands[max_operands];
    repeat<config.operand_count>([&](auto i) {
      operands[i] = position.template load<config.operands[i]>(pointers.operands[i], args.operands[i]);
    });
    Floats<vector> values;
#pragma unroll
    for (int e = 0; e < vector; ++e) {
      values.at[e] = evaluate_step<config.expression, step.value>([&](auto i) { return operands[i].at[e]; },
                                                                  [&](auto i) { return reduced[i].at[e]; });
    }
    return values;
  };
  const auto along_row = [&](const auto& visit) {
#pragma unroll 2
    for (Index column = Lanes::lane(); column < static_cast<Index>(args.columns);
         column += config.teams.lanes) {
      position.template seek<config.kept, config.space.rank>(column, args.sizes);
      visit();
    }
  };

  pdl_wait();
  repeat<config.expression.length>([&](auto i) {
    constexpr StaticExpression::Step step = config.expression.steps[i];
    if constexpr (is_reduction(step.fn)) {
      Floats<totals> total = broadcast<totals>(identity_of<step.fn>());
      along_row([&] {
        const Floats<vector> values = values_of(Constant<step.a>{});
#pragma unroll
        for (int e = 0; e < vector; ++e) {
          float& into = total.at[vector_is_reduced ? 0 : e];
          into = compute<step.fn>(into, values.at[e]);
        }
      });
      Lanes::template all_reduce<step.fn>(total);
#pragma unroll
      for (int e = 0; e < vector; ++e) reduced[i].at[e] = total.at[vector_is_reduced ? 0 : e];
    }
  });
  if (!valid) return;

  constexpr Constant<config.expression.length - 1> result;
  if constexpr (config.y.axes >> config.kept != 0) {
    along_row([&] { position.template store<config.y>(pointers.y, args.y, values_of(result)); });
  } else if (Lanes::lane() == 0) {
    position.template seek<config.kept, config.space.rank>(0, args.sizes);
    if constexpr (vector_is_reduced) {
      position.template store<config.y>(pointers.y, args.y, Floats<1>{values_of(result).at[0]});
    } else {
      position.template store<config.y>(pointers.y, args.y, values_of(result));
    }
  }
}

}  // namespace convolt
