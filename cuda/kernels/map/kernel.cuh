// Copies, element-wise arithmetic, reductions and normalisations. A team of threads takes a row. It passes
// over the row once for each reduction in the expression and once more for the results, in registers if it
// fits.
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
  static_assert(config.teams.threads % (config.teams.lanes * config.teams.spacing) == 0,
                "a block holds whole teams");

  // Teams past the end repeat the first row, since they must reach the barriers.
  const auto row = Lanes::template number<Index>();
  const bool valid = row < static_cast<Index>(args.rows);
  const auto columns = static_cast<Index>(args.columns);
  Position<config.space> position;
  position.template seek<0, config.kept>(valid ? row : 0, args.sizes);
  const auto seek_column = [&](Index column) {
    position.template seek<config.kept, config.space.rank>(column, args.sizes);
  };
  const auto load = [&](auto i) {
    return position.template load<config.operands[i]>(pointers.operands[i], args.operands[i]);
  };

  // All of these loads are in flight together. Those that no step needs are dropped by the compiler.
  pdl_wait();
  Floats<vector> of_row[max_operands];
  Floats<vector> held[greater(config.held, 1)][max_operands];
  repeat<config.held>([&](auto k) {
    seek_column(lesser(Index{Lanes::lane() + k * config.teams.lanes}, columns - 1));
    repeat<config.operand_count>([&](auto i) { held[k][i] = load(i); });
  });
  repeat<config.operand_count>([&](auto i) { of_row[i] = load(i); });

  Floats<vector> reduced[config.expression.length];
  const auto values_of = [&](auto step, auto k) {
    Floats<vector> operands[max_operands];
    repeat<config.operand_count>([&](auto i) {
      if constexpr (!config.varies_along_row(config.operands[i])) {
        operands[i] = of_row[i];
      } else if constexpr (config.held > 0 && config.is_full(config.operands[i])) {
        operands[i] = held[k][i];
      } else {
        operands[i] = load(i);
      }
    });
    Floats<vector> values;
#pragma unroll
    for (int e = 0; e < vector; ++e) {
      values.at[e] = evaluate_step<config.expression, step.value>(
          [&](auto i) {
            if constexpr (i < max_operands) {
              return operands[i].at[e];
            } else {
              return args.constants[i - max_operands];
            }
          },
          [&](auto i) { return reduced[i].at[e]; });
    }
    return values;
  };
  const auto along_row = [&](const auto& visit) {
    repeat<config.held>([&](auto k) {
      const Index column = Lanes::lane() + k * config.teams.lanes;
      seek_column(column);
      if (config.teams.lanes == 1 || column < columns) visit(k);
    });
    if constexpr (config.held == 0) {
#pragma unroll 4
      for (Index column = Lanes::lane(); column < columns; column += config.teams.lanes) {
        seek_column(column);
        visit(Constant<0>{});
      }
    }
  };

  repeat<config.expression.length>([&](auto i) {
    constexpr StaticExpression::Step step = config.expression.steps[i];
    if constexpr (is_reduction(step.fn)) {
      Floats<totals> total = broadcast<totals>(identity_of<step.fn>());
      along_row([&](auto k) {
        const Floats<vector> values = values_of(Constant<step.a>{}, k);
#pragma unroll
        for (int e = 0; e < vector; ++e)
          total.at[e % totals] = compute<step.fn>(total.at[e % totals], values.at[e]);
      });
      Lanes::template all_reduce<step.fn>(total);
#pragma unroll
      for (int e = 0; e < vector; ++e) reduced[i].at[e] = total.at[e % totals];
    }
  });
  if (!valid) return;

  const auto store = [&](auto k) {
    if (!position.template is_first_for<config.y>()) return;
    repeat<config.result_count>([&](auto i) {
      const Floats<vector> values = values_of(Constant<config.results[i]>{}, k);
      char* const y = pointers.y + i * args.result_bytes;
      if constexpr (config.y.vector == 0) {
        position.template store<config.y>(y, args.y, Floats<1>{values.at[0]});
      } else {
        position.template store<config.y>(y, args.y, values);
      }
    });
  };
  if constexpr (config.varies_along_row(config.y)) {
    along_row(store);
  } else if (Lanes::lane() == 0) {
    seek_column(0);
    store(Constant<0>{});
  }
}

}  // namespace convolt
